// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/requester.hpp"

#include "shmverbs/store.hpp"

#include <algorithm>

namespace shmverbs {
namespace {

using namespace std::chrono_literals;

constexpr uint8_t kRetryForever = 7;

/// InfiniBand's RNR timer encoding: 10 us, 20, 30, 40, 60, 80, 120 and so on, with 0 the longest.
util::Duration rnr_delay(uint32_t code)
{
    code = code == 0 ? 32 : code;
    return (code % 2 == 0 || code == 1 ? 10us : 15us) * (1U << (code / 2));
}

/// Every earlier request that is not complete is taken for a read.
uint32_t other_reads(const Qp &qp)
{
    const uint32_t earlier = qp.sq.sent - qp.sq.completed;
    if (earlier == 0 || qp.attr.max_rd_atomic == 0)
        return 0;
    return std::min({earlier, qp.attr.max_rd_atomic - 1U, kMostOtherReads});
}

/// Writes the header for the piece of a request that starts at `offset`.
void address_packet(Packet &packet, const Send &send, uint32_t qpn, uint32_t psn, uint32_t offset,
                    uint8_t flags)
{
    packet.set_route(qpn, send.opcode, psn, send.flags | flags | (offset == 0 ? kFirst : 0));
    packet.remaining = send.length - offset;
    packet.key = send.key;
    packet.word = send.immediate;
    packet.address = send.address + offset;
}

} // namespace

Requester::Requester(Port &port, Channel channel)
    : requests_(channel.segment().requests), port_(port), channel_(std::move(channel)),
      responses_(channel_.segment().responses), can_help_(port.settings.may_copy_directly())
{}

void Requester::park()
{
    parked = true;
    end_lead();
}

void Requester::adopt(Qp &qp)
{
    busy_.reserve(adopted_.size() + 1);
    adopted_.push_back(&qp);
    qp.requester = this;
}

void Requester::release(Qp &qp)
{
    withdraw_offers([&](const Offer &offer) { return offer.qpn == qp.qp_num; });
    std::erase(busy_, &qp);
    std::erase(adopted_, &qp);
    qp.requester = nullptr;
    qp.listed = qp.outbound.leads = false;
    if (leader_ == &qp)
        leader_ = nullptr;
}

void Requester::transmit(Qp &qp)
{
    list(qp);
    send_posted(qp);
    call_responder();
    if (stalled_) [[unlikely]]
        advance();
}

inline void Requester::send_posted(Qp &qp)
{
    SendQueue &sq = qp.sq;
    Qp::Outbound &outbound = qp.outbound;
    while (sq.sent != sq.head) {
        if (!outbound.backing_off && outbound.halt == IBV_WC_SUCCESS && send_piece(qp, sq[sq.sent]))
            continue;
        if (outbound.halt != IBV_WC_SUCCESS && sq.completed == sq.sent)
            qp.fail_send(outbound.halt);
        else
            stalled_ = true;
        return;
    }
}

inline bool Requester::fill(const Qp &qp, Send &send, std::byte *to, uint32_t size) const
{
    if (send.place == Send::Place::sges)
        return port_.regions.gather(qp.pd, send.sges(), qp.outbound.offset, {to, size});
    util::copy(to, send.data(), size);
    return true;
}

inline bool Requester::send_piece(Qp &qp, Send &send)
{
    const auto halt = [&](ibv_wc_status status) {
        qp.outbound.halt = status;
        return false;
    };
    if (send.loss == Loss::request) [[unlikely]]
        return halt(IBV_WC_RETRY_EXC_ERR);
    if (send.fenced && qp.sq.completed != qp.sq.sent) [[unlikely]]
        return false;

    const uint32_t offset = qp.outbound.offset;
    const uint32_t remaining = send.length - offset;
    const bool is_read = send.opcode == Opcode::read;

    // The first contiguous part of what remains, if that is worth offering.
    ibv_sge direct{};
    if (remaining >= Offer::kShortest && channel_.segment().wants_offer_of(send.length)) {
        const auto first = [&](const std::byte *memory, size_t size, uint32_t lkey) {
            if (direct.length == 0)
                direct = {reinterpret_cast<uintptr_t>(memory), static_cast<uint32_t>(size), lkey};
        };
        if (!port_.regions.walk(qp.pd, send.sges(), offset, std::min(remaining, Offer::kLongest),
                                is_read ? IBV_ACCESS_LOCAL_WRITE : 0, first))
            return halt(IBV_WC_LOC_PROT_ERR);
        if (direct.length < remaining)
            direct.length -= direct.length % kWord;
    }
    const bool offers = direct.length >= Offer::kShortest;
    const uint32_t piece = offers ? direct.length : std::min<uint32_t>(remaining, kMaxPayload);
    const size_t payload = offers ? sizeof(Offer) : is_read ? 0 : piece;

    full_ = full_ || !requests_.has_room(payload, done_, kDatagramRoom);
    if (full_) [[unlikely]]
        return false;
    auto &packet = requests_.next<Packet>();
    if (offers) {
        new (packet.payload()) Offer{Offer::open, piece, direct.addr, direct.lkey, qp.qp_num};
        offers_end_ = packet_end(requests_.position(), payload);
    } else if (!is_read && !fill(qp, send, packet.payload(), piece)) [[unlikely]] {
        return halt(IBV_WC_LOC_PROT_ERR);
    }
    address_packet(packet, send, qp.attr.dest_qp_num, qp.attr.sq_psn + qp.sq.sent, offset,
                   (offers ? kOffer : 0) | (is_read ? other_reads(qp) << kOtherReadsShift : 0));
    if (is_read)
        packet.word = piece;

    const uint64_t position = requests_.position();
    requests_.publish(packet, payload);
    awaited_end_ = requests_.position();
    passed_ = 0;
    if (offset == 0)
        send.begin = position;
    if (piece == remaining) {
        send.end = requests_.position();
        qp.outbound.offset = 0;
        ++qp.sq.sent;
    } else {
        qp.outbound.offset += piece;
    }
    return true;
}

void Requester::send_datagram(const Qp &qp, Send &send)
{
    progress();
    auto &packet = requests_.next<Packet>();
    const size_t passed = full_ ? passed_ + packet_end(0, send.length) : 0;
    if (passed > kDatagramRoom || !requests_.has_room(send.length, done_) ||
        !fill(qp, send, packet.payload(), send.length))
        return;
    passed_ = passed;
    address_packet(packet, send, static_cast<uint32_t>(send.address), 0, 0, 0);
    packet.address = qp.qp_num;
    requests_.publish(packet, send.length);
    call_responder();
}

void Requester::end_burst(bool more_likely)
{
    burst_ = more_likely ? Burst::expected : Burst::none;
    channel_.segment().awaited.store(requests_.position() + (more_likely ? 0 : 1),
                                     std::memory_order_release);
}

bool Requester::advance()
{
    Segment &segment = channel_.segment();
    if (burst_ == Burst::under_way)
        end_burst(requests_.position() - burst_begin_ >= kLongBurst);

    const bool helped = wants_help() && help();

    // In this order: a request before `done` has succeeded only if no response says otherwise.
    const uint64_t done = segment.requests_done.load(std::memory_order_acquire);
    const bool responded =
        segment.responses_made.load(std::memory_order_acquire) > responses_.position();
    const bool moved = done != done_ || responded || helped;
    if (!moved && !stalled_)
        return false;

    if (responded) {
        for (; responses_.ready(); responses_.pop())
            handle(responses_.front<Packet>());
        segment.responses_done.store(responses_.position(), std::memory_order_release);
    }
    done_ = done;

    const uint64_t sent_before = requests_.position();
    take_turns();
    if (responded || requests_.position() != sent_before)
        call_responder();
    return moved;
}

/// Each QP completes and sends what it can. If the ring fills up, the first that has got none of it
/// is the first next time, and until then no other takes what room is left.
inline void Requester::take_turns()
{
    stalled_ = full_ = false;
    ptrdiff_t had_turn = 0;
    std::erase_if(busy_, [&](Qp *qp) {
        complete_before(*qp, done_);
        if (qp->outbound.backing_off && util::Clock::now() >= qp->outbound.resume_at)
            qp->outbound.backing_off = false;
        const uint64_t start = requests_.position();
        send_posted(*qp);
        qp->listed = qp->sq.completed != qp->sq.head || qp->outbound.leads;
        if (qp->listed && (!full_ || requests_.position() != start))
            ++had_turn;
        return !qp->listed;
    });
    if (full_) [[unlikely]] {
        std::rotate(busy_.begin(), busy_.begin() + had_turn, busy_.end());
        end_lead();
    }
}

/// Copies the second half of the offer that the responder is at, unless that has got to it first.
bool Requester::help()
{
    helped_ = channel_.segment().help_wanted.load(std::memory_order_acquire);
    if (!can_help_ || helped_ <= done_)
        return false;
    Packet &packet = *channel_.segment().requests.at<Packet>(helped_ - 1);
    auto &offer = *reinterpret_cast<Offer *>(packet.payload());
    Offer::State state = Offer::open;
    if (!offer.second_half.compare_exchange_strong(state, Offer::copying))
        return false;

    const uint32_t skip = offer.first_half();
    const iovec own{reinterpret_cast<void *>(offer.address + skip), offer.length - skip};
    can_help_ = !port_.faults.hits(SHMVERBS_FAULT_DIRECT_COPY) &&
                channel_.copy(packet.opcode() == Opcode::write, {&own, 1},
                              offer.responder_address + skip, own.iov_len);
    offer.second_half.store(can_help_ ? Offer::closed : Offer::failed);
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

void Requester::complete_before(Qp &qp, uint64_t position)
{
    SendQueue &sq = qp.sq;
    while (sq.completed != sq.sent && sq[sq.completed].end <= position) {
        // Requests of one kind that ask for no entry are counted together.
        uint32_t index = sq.completed;
        const Opcode opcode = sq[index].opcode;
        uint64_t bytes = 0;
        while (index != sq.sent) {
            const Send &send = sq[index];
            if (send.end > position || send.opcode != opcode || send.signalled ||
                send.loss != Loss::none)
                break;
            const uint64_t done = 1 + (position - send.end) / sizeof(Sequel);
            if (done <= send.followers)
                split_run(sq, index, done);
            index += 1 + send.followers;
            bytes += uint64_t{send.length} * (1 + send.followers);
        }
        if (index != sq.completed)
            qp.count(counted_as(opcode), bytes, index - std::exchange(sq.completed, index));
        else if (sq[index].loss == Loss::ack) [[unlikely]]
            qp.fail_send(IBV_WC_RETRY_EXC_ERR);
        else
            qp.complete_send();
    }
}

/// Cuts the run at `index` to that length, and makes the rest a run of its own.
void Requester::split_run(SendQueue &sq, uint32_t index, uint32_t length)
{
    Send &first = sq[index];
    Send &rest = sq[index + length] = first;
    rest.begin += length * sizeof(Sequel);
    rest.end += length * sizeof(Sequel);
    rest.followers -= length;
    first.followers = length - 1;

    const Sequel &sequel = *channel_.segment().requests.at<Sequel>(rest.begin);
    rest.address += int64_t{sequel.offset} - static_cast<int32_t>(first.immediate);
    rest.immediate = sequel.offset;
    std::memcpy(rest.data(), &sequel.payload, sizeof(sequel.payload));
}

void Requester::spell_out(Qp &qp)
{
    for (uint32_t index = qp.sq.completed; index != qp.sq.head; ++index) {
        Send &send = qp.sq[index];
        if (send.followers > 0)
            split_run(qp.sq, index, 1);
        if (send.place == Send::Place::packet) {
            auto &packet = *channel_.segment().requests.at<Packet>(send.begin);
            util::copy(send.data(), packet.payload(), send.length);
            send.place = Send::Place::queue;
        }
    }
}

void Requester::handle(Packet &response)
{
    const uint64_t position = response.address;
    for (Qp *qp : busy_) {
        if (qp->attr.dest_qp_num != response.qpn())
            continue;
        complete_before(*qp, position);

        // Anything else answers a packet that has been given up since, or sent again.
        SendQueue &sq = qp->sq;
        const uint32_t index = sq.completed;
        const bool begun = index != sq.sent || qp->outbound.offset != 0;
        if (!begun || position < sq[index].begin ||
            ((qp->attr.sq_psn + index) & kPsnMask) != response.psn())
            continue;

        const Send &send = sq[index];
        if (response.opcode() != Opcode::read_data)
            handle_refusal(*qp, index, response);
        else if (!port_.regions.scatter(qp->pd, send.sges(), send.length - response.remaining,
                                        {response.payload(), response.size}))
            qp->fail_send(IBV_WC_LOC_PROT_ERR);
        return;
    }
}

void Requester::handle_refusal(Qp &qp, uint32_t index, const Packet &response)
{
    Qp::Outbound &outbound = qp.outbound;
    if (outbound.retried_index != index)
        outbound.retries = outbound.rnr_retries = 0;
    outbound.retried_index = index;

    util::Duration delay{};
    switch (response.opcode()) {
    case Opcode::not_ready:
        if (qp.attr.rnr_retry != kRetryForever && outbound.rnr_retries++ == qp.attr.rnr_retry)
            return qp.fail_send(IBV_WC_RNR_RETRY_EXC_ERR);
        delay = rnr_delay(response.word);
        break;
    case Opcode::unreachable:
        if (qp.attr.timeout != 0 && outbound.retries++ == qp.attr.retry_cnt)
            return qp.fail_send(IBV_WC_RETRY_EXC_ERR);
        delay = qp.ack_timeout();
        break;
    case Opcode::again:
        break;
    default:
        return qp.fail_send(static_cast<ibv_wc_status>(response.word));
    }

    spell_out(qp);
    qp.sq.sent = index;
    outbound.offset = response.opcode() == Opcode::again ? response.word : 0;
    // Its later pieces that are in the ring are refused as well, and those answers are stale.
    qp.sq[index].begin = requests_.position();
    outbound.halt = IBV_WC_SUCCESS;
    outbound.leads = false;
    outbound.backing_off = true;
    outbound.resume_at = util::Clock::now() + delay;
}

util::Time Requester::next_timer() const
{
    util::Time next = util::kNever;
    for (const Qp *qp : busy_)
        if (qp->outbound.backing_off)
            next = std::min(next, qp->outbound.resume_at);
    return next;
}

bool Requester::withdraw_offers(const std::function<bool(const Offer &)> &which, Wait wait)
{
    bool withdrawn = true;
    for (uint64_t position = done_; position < offers_end_;) {
        Record &record = *channel_.segment().requests.at(position);
        position = record.end(position);
        if (record.is_sequel())
            continue;
        auto &packet = static_cast<Packet &>(record);
        auto &offer = *reinterpret_cast<Offer *>(packet.payload());
        if ((packet.flags() & kOffer) && which(offer))
            withdrawn &= channel_.withdraw(offer, wait);
    }
    return withdrawn;
}

void Requester::hang_up(Stranded &stranded)
{
    advance();
    while (!adopted_.empty()) {
        Qp &qp = *adopted_.back();
        spell_out(qp);
        release(qp);
        if (qp.sq.completed != qp.sq.head)
            stranded.add(qp);
    }
}

} // namespace shmverbs
