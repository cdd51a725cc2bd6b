// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd_requester.hpp"

#include "shmverbs/store.hpp"

namespace shmverbs::srd {
namespace {

/// Of one request, so that a long one leaves room for others.
constexpr uint32_t kMostUnanswered = 16;

/// The wait for a receive doubles this often.
constexpr std::chrono::microseconds kFirstBackOff{50};
constexpr unsigned kDoublings = 6;

unsigned access_for(const Request &request)
{
    return request.opcode == Opcode::read ? IBV_ACCESS_LOCAL_WRITE : 0;
}

} // namespace

Requester::Requester(Port &port, Channel channel)
    : port_(port), channel_(std::move(channel)), requests_(channel_.segment().requests),
      responses_(channel_.segment().responses)
{}

Requester::~Requester()
{
    withdraw_offers([](const Offer &) { return true; });
}

void Requester::start(const Request &request)
{
    queue(
        flights_.emplace(++tickets_, Flight{request, static_cast<uint32_t>(request.length)}).first);
}

void Requester::send_queued()
{
    if (transmit())
        channel_.wake_peer(port_.common.stats.doorbells);
}

void Requester::queue(Flights::iterator flight)
{
    if (!std::exchange(flight->second.queued, true))
        queue_.push_back(flight->first);
}

bool Requester::advance()
{
    Segment &segment = channel_.segment();
    done_ = segment.requests_done.load(std::memory_order_acquire);
    while (!offers_.empty() && offers_.front().position < done_)
        offers_.pop_front();

    bool moved = responses_.ready();
    if (moved) {
        for (; responses_.ready(); responses_.pop())
            handle(responses_.front<Frame>());
        segment.responses_done.store(responses_.position(), std::memory_order_release);
    }
    for (; !retries_.empty() && next_timer() <= util::Clock::now();
         retries_.erase(retries_.begin()))
        if (const auto flight = flights_.find(retries_.begin()->second); flight != flights_.end())
            queue(flight);

    moved |= transmit();
    if (moved)
        channel_.wake_peer(port_.common.stats.doorbells);
    return moved;
}

util::Time Requester::next_timer() const
{
    return retries_.empty() ? util::kNever : retries_.begin()->first;
}

/// Returns whether it sent anything.
bool Requester::transmit()
{
    const bool ordered = port_.common.settings.srd.ordered;
    const uint64_t start = requests_.position();
    while (!queue_.empty()) {
        const auto flight = flights_.find(queue_.front());
        if (flight == flights_.end()) {
            queue_.pop_front();
            continue;
        }
        const Step taken = step(flight->first, flight->second);
        if (taken == Step::no_room || (ordered && taken == Step::waits))
            break;
        if (ordered && taken == Step::went_on)
            continue;

        queue_.pop_front();
        flight->second.queued = false;
        if (taken == Step::went_on)
            queue(flight);
        else if (taken == Step::failed)
            finish(flight);
    }
    return requests_.position() != start;
}

Requester::Step Requester::step(uint64_t ticket, Flight &flight)
{
    if (flight.status == IBV_WC_SUCCESS)
        flight.status = check(flight);
    const bool failed = flight.status != IBV_WC_SUCCESS;
    const bool needs_answers = failed || (flight.untaken.empty() && flight.unsent == flight.head());
    if (flight.unanswered >= (needs_answers ? 1 : kMostUnanswered))
        return Step::waits;
    if (failed)
        return Step::failed;

    if (!send_piece(ticket, flight))
        return Step::no_room;
    return flight.unsent == 0 ? Step::committed : Step::went_on;
}

/// The application can take a request's handle or region away at any time.
ibv_wc_status Requester::check(const Request &request) const
{
    const ibv_pd *pd = request.qp->qp_base.pd;
    if (port_.addresses.number_of(request.route) == Addresses::kUnknown)
        return IBV_WC_LOC_QP_OP_ERR;
    if (request.opcode != Opcode::send && !request.is_inline && request.sge_count == 0)
        return IBV_WC_LOC_PROT_ERR;
    for (const ibv_sge &sge : request.sges())
        if (!port_.common.regions.window(pd, sge.lkey, access_for(request))
                 .resolve(sge.addr, sge.length))
            return IBV_WC_LOC_PROT_ERR;
    return request.loss == Loss::request ? IBV_WC_RESP_TIMEOUT_ERR : IBV_WC_SUCCESS;
}

/// Returns false if there is no room.
bool Requester::send_piece(uint64_t ticket, Flight &flight)
{
    static_assert(kSrdLimits.message <= kMaxPiece, "only RDMA has several pieces, and one SGE");
    static_assert(kMaxPiece % kWord == 0 && Offer::kLongest % kWord == 0);
    const bool resends = !flight.untaken.empty();
    const Range range =
        resends ? flight.untaken.front()
                : Range{flight.unsent == flight.head() ? 0 : flight.head(), flight.unsent};
    const uint32_t left = range.end - range.begin;
    const bool offers = left >= Offer::kShortest && channel_.segment().offers_work.load();
    const uint32_t longest = offers ? Offer::kLongest : kMaxPiece;
    const uint32_t offset =
        left <= longest ? range.begin : (range.end - longest + kWord - 1) / kWord * kWord;
    const uint32_t piece = range.end - offset;
    const bool is_read = flight.opcode == Opcode::read;
    const size_t payload = Frame::payload_for(offers ? sizeof(Offer) : is_read ? 0 : piece);
    if (!requests_.has_room(payload, done_))
        return false;

    const ibv_qp &qp = flight.qp->qp_base;
    const Regions &regions = port_.common.regions;
    auto &frame = requests_.next<Frame>();
    if (offers) {
        regions.walk(qp.pd, flight.sges(), offset, piece, access_for(flight),
                     [&](const std::byte *memory, size_t, uint32_t lkey) {
                         new (frame.data())
                             Offer{Offer::open, piece, reinterpret_cast<uintptr_t>(memory), lkey,
                                   qp.qp_num};
                     });
        offers_.push_back({requests_.position(), &frame.offer()});
    } else if (flight.is_inline) {
        std::copy_n(flight.data.begin(), piece, frame.data());
    } else if (!is_read) {
        regions.gather(qp.pd, flight.sges(), offset, {frame.data(), piece});
    }

    frame.set_route(flight.qpn, flight.opcode, 0, flight.flags | (offers ? kOffer : 0));
    frame.remaining = flight.length;
    frame.key = flight.rkey;
    frame.word = flight.immediate;
    frame.address = flight.address;
    frame.ticket = ticket;
    frame.qkey = flight.qkey;
    frame.source_qpn = qp.qp_num;
    frame.offset = offset;
    frame.piece = piece;
    requests_.publish(frame, payload);

    if (!resends)
        flight.unsent = offset;
    else if (offset == range.begin)
        flight.untaken.erase(flight.untaken.begin());
    else
        flight.untaken.front().end = offset;
    ++flight.unanswered;
    return true;
}

void Requester::handle(Frame &response)
{
    const auto found = flights_.find(response.ticket);
    if (found == flights_.end())
        return;
    Flight &flight = found->second;
    --flight.unanswered;

    auto status = static_cast<ibv_wc_status>(response.word);
    if (response.opcode() == Opcode::again)
        flight.untaken.push_back({response.offset, response.offset + response.remaining});
    else if (response.opcode() == Opcode::read_data &&
             !port_.common.regions.scatter(flight.qp->qp_base.pd, flight.sges(), response.offset,
                                           {response.data(), response.piece}))
        status = IBV_WC_LOC_PROT_ERR;
    if (flight.status == IBV_WC_SUCCESS)
        flight.status = status;

    if (!response.commits())
        queue(found);
    else if (response.opcode() == Opcode::not_ready)
        retry(found);
    else
        finish(found);
}

void Requester::retry(Flights::iterator flight)
{
    Flight &refused = flight->second;
    const uint8_t allowed = refused.qp->attr().rnr_retry;
    if (allowed != Qp::kRetryForever && refused.refusals == allowed) {
        refused.status = IBV_WC_RNR_RETRY_EXC_ERR;
        finish(flight);
        return;
    }
    refused.unsent = refused.head();
    const auto wait = kFirstBackOff * (1U << std::min(refused.refusals++, kDoublings));
    retries_.emplace(util::Clock::now() + wait, flight->first);
}

void Requester::finish(Flights::iterator flight)
{
    const Flight &ended = flight->second;
    port_.outcomes.push({ended, ended.loss == Loss::ack ? IBV_WC_RESP_TIMEOUT_ERR : ended.status});
    flights_.erase(flight);
}

void Requester::abandon(const Qp *qp, ibv_wc_status status)
{
    withdraw_offers([&](const Offer &offer) { return !qp || offer.qpn == qp->qp_base.qp_num; });
    std::erase_if(flights_, [&](const auto &flight) {
        const bool ends = !qp || flight.second.qp == qp;
        if (ends)
            port_.outcomes.push({flight.second, status});
        return ends;
    });
}

bool Requester::withdraw_offers(const std::function<bool(const Offer &)> &which, Wait wait)
{
    bool withdrawn = true;
    for (const Offered &offered : offers_)
        if (which(*offered.offer))
            withdrawn &= channel_.withdraw(*offered.offer, wait);
    return withdrawn;
}

} // namespace shmverbs::srd
