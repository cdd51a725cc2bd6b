// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd/requester.hpp"

#include "shmverbs/core/store.hpp"

namespace shmverbs::srd {
namespace {

/// The most pieces of one request in flight, so that a long request leaves room for others.
constexpr uint32_t kMostUnanswered = 16;

/// The delay before a retry for lack of a receive, and how often it doubles.
constexpr std::chrono::microseconds kFirstBackOff{50};
constexpr unsigned kDoublings = 6;

unsigned access_for(const Request &request)
{
    return request.opcode == Opcode::read ? IBV_ACCESS_LOCAL_WRITE : 0;
}

} // namespace

Requester::Requester(Port &port, Channel channel)
    : ChannelEnd(std::move(channel)), port_(port), requests_(channel_.segment().requests),
      responses_(channel_.segment().responses)
{}

void Requester::start(const Request &request)
{
    queue(transfers_.emplace(++last_id_, Transfer{request, static_cast<uint32_t>(request.length)})
              .first);
}

void Requester::send_queued()
{
    if (transmit())
        channel_.wake_peer(port_.common.stats.doorbells);
}

void Requester::queue(Transfers::iterator transfer)
{
    if (!transfer->second.queued)
        queue_.push_back(transfer->first);
    transfer->second.queued = true;
}

bool Requester::advance()
{
    Segment &segment = channel_.segment();
    channel_.served = segment.requests_done.load(std::memory_order_acquire);

    bool moved = responses_.ready();
    if (moved) {
        for (; responses_.ready(); responses_.pop())
            handle(responses_.front<Frame>());
        segment.responses_done.store(responses_.position(), std::memory_order_release);
    }
    for (; !retries_.empty() && next_timer() <= util::Clock::now();
         retries_.erase(retries_.begin()))
        if (const auto transfer = transfers_.find(retries_.begin()->second);
            transfer != transfers_.end())
            queue(transfer);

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
    assert(port_.common.lock.held());
    const bool ordered = port_.common.settings.srd.ordered;
    const uint64_t start = requests_.position();
    while (!queue_.empty()) {
        const auto transfer = transfers_.find(queue_.front());
        if (transfer == transfers_.end()) {
            queue_.pop_front();
            continue;
        }
        const Step taken = step(transfer->first, transfer->second);
        if (taken == Step::no_room || (ordered && taken == Step::waits))
            break;
        if (ordered && taken == Step::has_more)
            continue;

        queue_.pop_front();
        transfer->second.queued = false;
        if (taken == Step::has_more)
            queue(transfer);
        else if (taken == Step::failed)
            finish(transfer);
    }
    return requests_.position() != start;
}

Requester::Step Requester::step(uint64_t id, Transfer &transfer)
{
    if (transfer.status == IBV_WC_SUCCESS)
        transfer.status = check(transfer);
    const bool failed = transfer.status != IBV_WC_SUCCESS;
    const bool needs_answers =
        failed || (transfer.refused_ranges.empty() && transfer.unsent == transfer.head());
    if (transfer.unanswered >= (needs_answers ? 1 : kMostUnanswered))
        return Step::waits;
    if (failed)
        return Step::failed;

    if (!send_piece(id, transfer))
        return Step::no_room;
    return transfer.unsent == 0 ? Step::committed : Step::has_more;
}

/// Runs before each piece, since the application can destroy a request's AH or region at any time.
ibv_wc_status Requester::check(const Request &request) const
{
    const ibv_pd *pd = request.qp->qp_base.pd;
    if (port_.addresses.number_of(request.route) == Addresses::kUnknown)
        return IBV_WC_LOC_QP_OP_ERR;
    if (request.opcode != Opcode::send && !request.is_inline && request.sge_count == 0)
        return IBV_WC_LOC_PROT_ERR;
    for (const ibv_sge &sge : request.sges())
        if (!port_.common.regions.view(pd, sge.lkey, access_for(request))
                 .resolve(sge.addr, sge.length))
            return IBV_WC_LOC_PROT_ERR;
    return request.loss == Loss::request ? IBV_WC_RESP_TIMEOUT_ERR : IBV_WC_SUCCESS;
}

/// Returns false if the ring has no room.
bool Requester::send_piece(uint64_t id, Transfer &transfer)
{
    static_assert(kSrdLimits.message <= kMaxPiece, "only RDMA has several pieces, and one SGE");
    static_assert(kMaxPiece % kWord == 0 && CmaDescriptor::kLongest % kWord == 0);
    const bool resends = !transfer.refused_ranges.empty();
    const Range range =
        resends ? transfer.refused_ranges.front()
                : Range{transfer.unsent == transfer.head() ? 0 : transfer.head(), transfer.unsent};
    const uint32_t left = range.end - range.begin;
    const bool by_cma = channel_.segment().allows_cma(left) && !port_.common.regions.pins();
    const uint32_t longest = by_cma ? CmaDescriptor::kLongest : kMaxPiece;
    const uint32_t offset =
        left <= longest ? range.begin : (range.end - longest + kWord - 1) / kWord * kWord;
    const uint32_t piece = range.end - offset;
    const bool is_read = transfer.opcode == Opcode::read;
    const size_t payload = Frame::payload_for(by_cma ? sizeof(CmaDescriptor) : is_read ? 0 : piece);
    if (!requests_.has_room(payload, channel_.served))
        return false;

    const ibv_qp &qp = transfer.qp->qp_base;
    const Regions &regions = port_.common.regions;
    auto &frame = requests_.next<Frame>();
    if (by_cma) {
        regions.walk(qp.pd, transfer.sges(), offset, piece, access_for(transfer),
                     [&](const std::byte *memory, size_t, uint32_t lkey) {
                         new (frame.data()) CmaDescriptor{
                             piece, reinterpret_cast<uintptr_t>(memory), lkey, qp.qp_num};
                     });
        channel_.descriptors_end = packet_end(position(), payload);
    } else if (transfer.is_inline) {
        std::copy_n(transfer.data.begin(), piece, frame.data());
    } else if (!is_read && !regions.gather(qp.pd, transfer.sges(), offset, {frame.data(), piece})) {
        transfer.status = IBV_WC_LOC_PROT_ERR;
        return true;
    }

    frame.set_route(transfer.qpn, transfer.opcode, 0, transfer.flags | (by_cma ? kCma : 0));
    frame.remaining = transfer.length;
    frame.key = transfer.rkey;
    frame.word = transfer.immediate;
    frame.address = transfer.address;
    frame.id = id;
    frame.qkey = transfer.qkey;
    frame.source_qpn = qp.qp_num;
    frame.offset = offset;
    frame.piece = piece;
    requests_.publish(frame, payload);

    if (!resends)
        transfer.unsent = offset;
    else if (offset == range.begin)
        transfer.refused_ranges.erase(transfer.refused_ranges.begin());
    else
        transfer.refused_ranges.front().end = offset;
    ++transfer.unanswered;
    return true;
}

/// If it runs out of memory, it is called again with the same response.
void Requester::handle(Frame &response)
{
    const auto found = transfers_.find(response.id);
    if (found == transfers_.end())
        return;
    Transfer &transfer = found->second;
    assert(transfer.unanswered > 0);
    if (!response.commits())
        queue(found);

    auto status = static_cast<ibv_wc_status>(response.word);
    answered_ |= status != IBV_WC_RESP_TIMEOUT_ERR;
    if (response.opcode() == Opcode::again)
        transfer.refused_ranges.push_back({response.offset, response.offset + response.remaining});
    else if (response.opcode() == Opcode::read_data &&
             !port_.common.regions.scatter(transfer.qp->qp_base.pd, transfer.sges(),
                                           response.offset, {response.data(), response.piece}))
        status = IBV_WC_LOC_PROT_ERR;
    if (transfer.status == IBV_WC_SUCCESS)
        transfer.status = status;

    if (!response.commits())
        --transfer.unanswered;
    else if (response.opcode() == Opcode::not_ready)
        retry(found);
    else
        finish(found);
}

void Requester::retry(Transfers::iterator transfer)
{
    Transfer &refused = transfer->second;
    const uint8_t allowed = refused.qp->attr().rnr_retry;
    if (allowed != Qp::kRetryForever && refused.rnr_naks == allowed) {
        refused.status = IBV_WC_RNR_RETRY_EXC_ERR;
        finish(transfer);
        return;
    }
    const auto wait = kFirstBackOff * (1U << std::min(refused.rnr_naks, kDoublings));
    retries_.emplace(util::Clock::now() + wait, transfer->first);
    refused.unsent = refused.head();
    ++refused.rnr_naks;
    --refused.unanswered;
}

void Requester::finish(Transfers::iterator transfer)
{
    const Transfer &ended = transfer->second;
    port_.outcomes.push(
        {ended, ended.loss == Loss::ack ? IBV_WC_RESP_TIMEOUT_ERR : ended.status, answered_});
    transfers_.erase(transfer);
}

void Requester::abandon(const Qp *qp, ibv_wc_status status)
{
    end(
        qp, [&](const Transfer &transfer) { return !qp || transfer.qp == qp; }, status);
}

void Requester::flush(const std::function<bool(const Request &)> &which)
{
    progress();
    const auto ends = [&](const Transfer &transfer) {
        return which(transfer) &&
               (transfer.rnr_naks == 0 || transfer.qp->attr().rnr_retry != Qp::kRetryForever);
    };
    if (const auto first = std::ranges::find_if(transfers_, ends, &Transfers::value_type::second);
        first != transfers_.end())
        end(first->second.qp, ends, IBV_WC_WR_FLUSH_ERR);
}

/// It withdraws all the direct copies of the QP. Those of requests that go on are sent again.
void Requester::end(const Qp *qp, const std::function<bool(const Transfer &)> &which,
                    ibv_wc_status status)
{
    const auto of_qp = [&](const CmaDescriptor &descriptor) {
        return !qp || descriptor.qpn == qp->qp_base.qp_num;
    };
    channel_.withdraw(of_qp, Wait::yes);
    std::erase_if(transfers_, [&](const auto &transfer) {
        const bool ends = which(transfer.second);
        if (ends)
            port_.outcomes.push({transfer.second, status, answered_});
        return ends;
    });
}

} // namespace shmverbs::srd
