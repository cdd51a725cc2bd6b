// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/responder.hpp"

#include "shmverbs/store.hpp"
#include "util/copy.hpp"

namespace shmverbs {
namespace {

/// How much to serve before acknowledging it and letting others have a turn.
constexpr int64_t kBatchBytes = int64_t{32} * 1024;
constexpr int64_t kPacketCost = 512;
/// From this size on, half of a copy outweighs a second system call.
constexpr uint32_t kMinShared = 128 * 1024;
constexpr uint32_t kLongestRun = 256;

/// Each look at the line that the requester is filling makes it wait to get the line back. So a
/// responder that has caught up with a burst looks away for this long, unless the requester waits.
constexpr std::chrono::nanoseconds kRest{1500};

/// The room that a UD receive keeps for the routing header.
constexpr uint32_t kGrh = sizeof(ibv_grh);

Offer &offer_of(Packet &request)
{
    return *reinterpret_cast<Offer *>(request.payload());
}

uint32_t piece_of(Packet &request)
{
    if (request.flags() & kOffer)
        return offer_of(request).length;
    return request.opcode() == Opcode::read ? request.word : request.size;
}

/// Serves and pops the sequels of a burst that have full length and lie in the window, and returns
/// how many those were.
uint32_t serve_followers(RingReader &reader, const Window &window, uint64_t lead_address)
{
    if (window.length < sizeof(Sequel::Payload))
        return 0;
    const uint64_t position = reader.position();
    const uint64_t most =
        std::min<uint64_t>(kLongestRun, (Ring::last_of_lap(position) - position) / sizeof(Sequel));
    const uint32_t head = Sequel::follower_head(Ring::stamp(position));
    Sequel *sequels = &reader.front<Sequel>();
    const uint64_t base = lead_address - window.iova;
    const uint64_t last = window.length - sizeof(Sequel::Payload);
    std::byte *memory = window.memory;
    uint64_t count = 0;
    for (; count < most && sequels[count].head() == head; ++count) {
        const uint64_t offset = base + sequels[count].offset;
        if (offset > last) [[unlikely]]
            break;
        std::memcpy(memory + offset, &sequels[count].payload, sizeof(Sequel::Payload));
    }
    reader.pop_sequels(count);
    return count;
}

void fail_receive(Qp &qp, ibv_wc_status status)
{
    ibv_wc wc{};
    wc.status = status;
    qp.complete_receive(wc, false);
    qp.enter_error();
}

} // namespace

Responder::Responder(Port &port, Channel channel)
    : requests_(channel.segment().requests), responses_(channel.segment().responses), port_(port),
      channel_(std::move(channel))
{
    advise();
    channel_.segment().offers_work = port.settings.may_copy_directly() && channel_.can_copy();
}

/// A lone write or send is what a program most often waits for.
[[gnu::noinline]] bool Responder::serve()
{
    if (resting_ && !end_rest()) [[unlikely]]
        return false;
    if (requests_.front().is_sequel())
        return requests_.front<Sequel>().is_lone_word() ? serve_first<&Responder::take_word>()
                                                        : serve_batch();
    return requests_.front<Packet>().opcode() == Opcode::send ? serve_first<&Responder::take_send>()
                                                              : serve_batch();
}

template <bool (Responder::*Take)()>
bool Responder::serve_first()
{
    if (!(this->*Take)()) [[unlikely]]
        return serve_batch();
    if (requests_.ready()) [[unlikely]]
        serve_batch(); // which acknowledges nothing if it has to wait
    acknowledge();
    return true;
}

inline void Responder::acknowledge()
{
    channel_.segment().requests_done.store(requests_.position(), std::memory_order_release);
    channel_.wake_peer(port_.stats.doorbells);
}

[[gnu::noinline]] bool Responder::serve_batch()
{
    fetch_to_write(&channel_.segment().requests_done);
    const uint64_t start = requests_.position();
    const bool was_helped = helped_;
    int64_t budget = kBatchBytes;
    bool in_burst = false;
    do {
        if (requests_.front().is_sequel()) {
            if (!serve_sequels(in_burst))
                break;
            budget -= kPacketCost;
        } else {
            auto &request = requests_.front<Packet>();
            in_burst = false;
            budget -= kPacketCost + piece_of(request);
            if (request.opcode() == Opcode::send && take_send())
                continue;
            if (request.flags() & kLeads)
                lead_ = {request.qpn(), request.psn() + 1, request.key, request.address};
            if (!serve_packet(request))
                break;
            requests_.pop_packet();
        }
    } while (budget > 0 && !in_burst && requests_.ready());
    if (requests_.position() == start)
        return helped_ && !was_helped;

    acknowledge();
    if (in_burst) {
        resting_ = true;
        rest_until_ = {};
    }
    return true;
}

/// Returns whether the rest is over, and there is something to serve.
bool Responder::end_rest()
{
    const uint64_t awaited = channel_.segment().awaited.load(std::memory_order_acquire);
    if (awaited > requests_.position()) {
        requests_.prefetch_until(awaited);
    } else {
        // The clock takes several times as long as a poll.
        if (++polls_at_rest_ % 4 != 0)
            return false;
        const util::Time now = util::Clock::now();
        if (rest_until_ == util::Time{})
            rest_until_ = now + kRest;
        if (now < rest_until_)
            return false;
    }
    resting_ = false;
    return requests_.ready();
}

void Responder::drain()
{
    do
        resting_ = false;
    while (progress());
}

inline bool Responder::is_next(const Qp *qp, uint32_t psn) const
{
    return util::usually(qp) && util::usually(qp->qp_type == IBV_QPT_RC) &&
           util::usually(qp->can_receive()) &&
           util::usually(qp->attr.ah_attr.dlid == channel_.peer_lid()) &&
           util::usually(qp->inbound.psn == psn);
}

/// What the next sequel may write to, through the lead's QP.
[[gnu::always_inline]] inline Window Responder::lead_window(const Qp *qp) const
{
    if (!is_next(qp, lead_.psn & kPsnMask) || !(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
        [[unlikely]]
        return {};
    return port_.regions.window(qp->pd, lead_.key, IBV_ACCESS_REMOTE_WRITE);
}

[[gnu::always_inline]] inline void Responder::count_sequels(Qp &qp, uint32_t count, uint64_t bytes)
{
    lead_.psn += count;
    qp.inbound.advance(count);
    qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, bytes, count);
}

/// Serves and pops a run of sequels, whose QP and key need only one check. Sets `caught_up` if that
/// was all of a burst so far. Returns false, having done nothing, if there is no room for a
/// response.
inline bool Responder::serve_sequels(bool &caught_up)
{
    Qp *qp = port_.qps.find(lead_.qpn);
    const Window window = lead_window(qp);

    // In locals, since the copies could alias anything else.
    RingReader reader = requests_;
    const uint64_t base = lead_.address;
    uint32_t count = 0;
    uint64_t bytes = 0;
    caught_up = false;
    for (bool more = true; more && count < kLongestRun;) {
        auto &sequel = reader.front<Sequel>();
        const uint32_t length = std::min<uint32_t>(sequel.length(), sizeof(sequel.payload));
        std::byte *memory = window.resolve(base + sequel.offset, length);
        if (!memory) [[unlikely]]
            break;
        const bool in_burst = sequel.in_burst();
        store(memory, sequel.payload.data(), length);
        reader.pop_sequels(1);
        const uint32_t followers = in_burst ? serve_followers(reader, window, base) : 0;
        count += 1 + followers;
        bytes += length + followers * sizeof(sequel.payload);
        if (!reader.ready()) {
            caught_up = in_burst;
            more = false;
        } else {
            more = reader.front().is_sequel();
        }
    }
    if (count == 0) [[unlikely]]
        return serve_in_full(requests_.front<Sequel>());

    requests_ = reader;
    count_sequels(*qp, count, bytes);
    return true;
}

/// The same for one sequel that something is wrong with, as the packet that it stands for.
[[gnu::noinline]] bool Responder::serve_in_full(Sequel &sequel)
{
    struct {
        Packet packet;
        Sequel::Payload payload;
    } full{{}, sequel.payload};
    full.packet.set_route(lead_.qpn, Opcode::write, lead_.psn, kFirst);
    full.packet.remaining = full.packet.size = sequel.length();
    full.packet.key = lead_.key;
    full.packet.address = lead_.address + sequel.offset;
    if (!serve_packet(full.packet))
        return false;
    ++lead_.psn;
    requests_.pop();
    return true;
}

/// Serves and pops a sequel of full length. Returns false, having done nothing, if it is to fail.
[[gnu::always_inline]] inline bool Responder::take_word()
{
    fetch_to_write(&channel_.segment().requests_done);
    const auto &sequel = requests_.front<Sequel>();
    Qp *qp = port_.qps.find(lead_.qpn);
    std::byte *memory =
        lead_window(qp).resolve(lead_.address + sequel.offset, sizeof(sequel.payload));
    if (!memory) [[unlikely]]
        return false;
    std::memcpy(memory, &sequel.payload, sizeof(sequel.payload));
    requests_.pop_sequels(1);
    count_sequels(*qp, 1, sizeof(sequel.payload));
    return true;
}

/// The same for a send in one packet, which fits the first buffer of the next receive.
[[gnu::always_inline]] inline bool Responder::take_send()
{
    auto &request = requests_.front<Packet>();
    Qp *qp = port_.qps.find(request.qpn());
    const uint32_t length = request.size;
    if ((request.flags() & ~kSolicited) != kFirst || length != request.remaining ||
        !is_next(qp, request.psn()) || qp->inbound.receive || qp->receives().empty()) [[unlikely]]
        return false;
    const Receive &receive = qp->receives().front();
    const ibv_sge &sge = receive.list[0];
    if (receive.sge_count == 0 || length > sge.length) [[unlikely]]
        return false;
    std::byte *memory = port_.regions.window(qp->receive_pd(), sge.lkey, IBV_ACCESS_LOCAL_WRITE)
                            .resolve(sge.addr, sge.length);
    if (!memory) [[unlikely]]
        return false;

    ibv_wc &wc = qp->receive_cq().add_receive();
    wc = {};
    wc.wr_id = qp->receives().pop().wr_id;
    wc.opcode = IBV_WC_RECV;
    wc.byte_len = length;
    wc.qp_num = qp->qp_num;
    wc.src_qp = qp->attr.dest_qp_num;
    wc.slid = channel_.peer_lid();
    util::copy(memory, request.payload(), length);
    qp->inbound.advance(1);
    qp->count(IBV_QP_ATTACH_COMP_CNTR_OP_RECV, length);
    qp->receive_cq().announce(request.flags() & kSolicited);
    requests_.pop_packet();
    return true;
}

/// Returns false if it must wait, for room for a response or for the requester's half of a copy.
[[gnu::noinline]] bool Responder::serve_packet(Packet &request)
{
    if (helped_ && offer_of(request).second_half.load() == Offer::copying)
        return false;
    Segment &segment = channel_.segment();
    const Way way = request.flags() & kOffer ? Way::direct : Way::ring;
    race_.begin(way, request.remaining);
    const bool returns_data = request.opcode() == Opcode::read && way == Way::ring;
    const size_t reply = returns_data ? request.word : 0;
    if (!responses_.has_room(reply, responses_done_)) [[unlikely]] {
        responses_done_ = segment.responses_done.load(std::memory_order_acquire);
        if (!responses_.has_room(reply, responses_done_))
            return false;
    }

    auto &response = responses_.next<Packet>();
    const Answer answer = execute(request, response);
    helped_ = answer.later();
    if (answer.needed) {
        response.set_route(request.qpn(), answer.opcode, request.psn(), 0);
        response.remaining = request.remaining;
        response.word = answer.word;
        response.address = requests_.position();
        responses_.publish(response, answer.opcode == Opcode::read_data ? reply : 0);
        segment.responses_made.store(responses_.position(), std::memory_order_release);
    }
    if (answer.refuses())
        race_.abandon();
    else if (!helped_ && race_.served(piece_of(request)))
        advise();
    return !helped_;
}

void Responder::advise()
{
    if (port_.settings.direct_copy != DirectCopy::if_faster)
        return;
    const uint32_t shortest = race_.advice() == Way::direct ? Race<>::kShortest : UINT32_MAX;
    // A store would take the line from the requester, which reads it at each post.
    auto &advice = channel_.segment().shortest_offered;
    if (advice.load(std::memory_order_relaxed) != shortest)
        advice.store(shortest, std::memory_order_relaxed);
}

inline Responder::Answer Responder::execute(Packet &request, Packet &response)
{
    Qp *qp = port_.qps.find(request.qpn());
    if (request.opcode() == Opcode::datagram) [[unlikely]] {
        take_datagram(qp, request);
        return {};
    }

    const bool first = request.flags() & kFirst;
    if (!is_next(qp, request.psn()) ||
        (!first && (qp->inbound.offset == 0 || qp->inbound.remaining != request.remaining)))
        [[unlikely]]
        return refuse(Opcode::unreachable);

    const bool needs_receive = request.opcode() == Opcode::send || (request.flags() & kImmediate);
    if (first) {
        qp->inbound.offset = 0;
        if (needs_receive && !qp->claim_receive())
            return refuse(Opcode::not_ready, qp->attr.min_rnr_timer);
    }

    const uint32_t piece = piece_of(request);
    const Answer answer = request.opcode() == Opcode::send
                              ? receive(*qp, request, piece)
                              : transfer(*qp, request, piece, response);
    if (answer.later())
        return answer;
    const auto advance = [&](uint32_t bytes) {
        qp->inbound.remaining = request.remaining - bytes;
        return qp->inbound.offset += bytes;
    };
    if (answer.refuses()) [[unlikely]] {
        // The requester goes on from there, so that nothing is stored twice.
        if (answer.opcode == Opcode::again)
            return refuse(Opcode::again, advance(answer.word));
        qp->inbound.offset = 0;
    } else if (piece == request.remaining) {
        finish(*qp, request, qp->inbound.offset + piece);
    } else {
        advance(piece);
    }
    return answer;
}

inline Responder::Answer Responder::transfer(Qp &qp, Packet &request, uint32_t piece,
                                             Packet &response)
{
    const bool is_read = request.opcode() == Opcode::read;
    const unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (!(qp.attr.qp_access_flags & access)) [[unlikely]]
        return fail(qp, IBV_WC_REM_INV_REQ_ERR);
    if (is_read && qp.attr.max_dest_rd_atomic <= request.flags() >> kOtherReadsShift) [[unlikely]]
        return fail(qp, IBV_WC_REM_INV_REQ_ERR);
    // The key of an empty transfer is not looked at.
    if (request.remaining == 0)
        return {};

    std::byte *memory = port_.regions.window(qp.pd, request.key, access)
                            .resolve(request.address, request.remaining);
    if (!memory) [[unlikely]]
        return fail(qp, IBV_WC_REM_ACCESS_ERR);
    if (request.flags() & kOffer) {
        const iovec local{memory, piece};
        return take_offer(qp, request, {&local, 1});
    }
    if (is_read) {
        util::copy(response.payload(), memory, piece);
        return {true, Opcode::read_data};
    }
    store(memory, request.payload(), piece);
    return {};
}

Responder::Answer Responder::receive(Qp &qp, Packet &request, uint32_t piece)
{
    const Sges sges = qp.inbound.receive->sges();
    const uint32_t offset = qp.inbound.offset;
    if (uint64_t{offset} + request.remaining > total_length(sges)) {
        fail_receive(qp, IBV_WC_LOC_LEN_ERR);
        return refuse(Opcode::failed, IBV_WC_REM_INV_REQ_ERR);
    }

    if (request.flags() & kOffer) {
        std::array<iovec, kMaxSge> parts{};
        size_t count = 0;
        const auto add = [&](std::byte *memory, size_t size, uint32_t) {
            parts[count++] = {memory, size};
        };
        if (port_.regions.walk(qp.receive_pd(), sges, offset, piece, IBV_ACCESS_LOCAL_WRITE, add))
            return take_offer(qp, request, {parts.data(), count});
    } else if (port_.regions.scatter(qp.receive_pd(), sges, offset, {request.payload(), piece})) {
        return {};
    }
    fail_receive(qp, IBV_WC_LOC_PROT_ERR);
    return refuse(Opcode::failed, IBV_WC_REM_OP_ERR);
}

/// An answer of `again` has the number of bytes at the start of the piece that have been copied.
Responder::Answer Responder::take_offer(Qp &qp, Packet &request, std::span<const iovec> local)
{
    Offer &offer = offer_of(request);
    if (helped_)
        return offer.second_half.load() == Offer::failed ? refuse(Opcode::again, offer.first_half())
                                                         : Answer{};
    Offer::State state = Offer::open;
    if (!offer.state.compare_exchange_strong(state, Offer::copying))
        return refuse(Opcode::again);

    // A receive's buffer is not shared, since a flush would hand it back in the middle of a copy.
    const bool to_peer = request.opcode() == Opcode::read;
    const bool shares = request.opcode() != Opcode::send && offer.length >= kMinShared;
    errno = EPERM;
    uint32_t copied = 0;
    if (!port_.faults.hits(SHMVERBS_FAULT_DIRECT_COPY)) {
        if (shares)
            copied = copy_shared(offer, to_peer, local.front());
        else if (channel_.copy(to_peer, local, offer.address, offer.length))
            copied = offer.length;
    }
    const int error = errno;
    offer.state.store(Offer::closed);

    if (copied == offer.length) {
        ++port_.stats.direct_copies;
        return helped_ ? later() : Answer{};
    }
    channel_.await_copy(offer.second_half);
    // One side has unmapped memory that is still registered.
    if (error == EFAULT)
        return fail(qp, IBV_WC_REM_OP_ERR);
    channel_.segment().offers_work = false;
    return refuse(Opcode::again, copied);
}

/// Copies the first half, and the second too unless the requester has taken that by then. Returns
/// how many bytes that accounts for.
uint32_t Responder::copy_shared(Offer &offer, bool to_peer, const iovec &local)
{
    offer.responder_address = reinterpret_cast<uintptr_t>(local.iov_base);
    offer.second_half.store(Offer::open);
    channel_.segment().help_wanted.store(requests_.position() + 1, std::memory_order_release);

    const auto copy = [&](uint32_t from, uint32_t to) {
        const iovec part{static_cast<std::byte *>(local.iov_base) + from, to - from};
        return channel_.copy(to_peer, {&part, 1}, offer.address + from, part.iov_len);
    };
    const bool copied = copy(0, offer.first_half());
    Offer::State state = Offer::open;
    helped_ = !offer.second_half.compare_exchange_strong(state, Offer::closed);
    if (!copied)
        return 0;
    return helped_ || copy(offer.first_half(), offer.length) ? offer.length : offer.first_half();
}

void Responder::await_help(const std::function<bool(const Packet &)> &which) const
{
    if (helped_ && which(requests_.front<Packet>()))
        channel_.await_copy(offer_of(requests_.front<Packet>()).second_half);
}

bool Responder::is_helped_with(uint32_t key) const
{
    return helped_ && requests_.front<Packet>().key == key &&
           channel_.is_copying(offer_of(requests_.front<Packet>()).second_half);
}

inline void Responder::finish(Qp &qp, const Packet &request, uint32_t length)
{
    qp.inbound.advance(1);
    if (request.opcode() == Opcode::write)
        qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, length);
    else if (request.opcode() == Opcode::read)
        qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ, length);
    if (request.opcode() == Opcode::send || (request.flags() & kImmediate))
        qp.complete_receive(arrival(request, length, channel_.peer_lid(), qp.attr.dest_qp_num),
                            request.flags() & kSolicited);
}

void Responder::take_datagram(Qp *qp, Packet &request)
{
    // A QP in RESET has yet to get its Q_Key.
    if (!qp || qp->qp_type != IBV_QPT_UD ||
        (qp->state != IBV_QPS_RESET && qp->attr.qkey != request.key))
        channel_.segment().bounces.add(request.qpn(), request.key);
    else if (qp->can_receive() && qp->claim_receive())
        deliver_datagram(*qp, request);
}

void Responder::deliver_datagram(Qp &qp, Packet &request)
{
    const Sges sges = qp.inbound.receive->sges();
    const uint32_t length = kGrh + request.size;
    if (length > total_length(sges))
        fail_receive(qp, IBV_WC_LOC_LEN_ERR);
    else if (!port_.regions.scatter(qp.receive_pd(), sges, kGrh, {request.payload(), request.size}))
        fail_receive(qp, IBV_WC_LOC_PROT_ERR);
    else
        qp.complete_receive(arrival(request, length, channel_.peer_lid(), request.address),
                            request.flags() & kSolicited);
}

Responder::Answer Responder::fail(Qp &qp, ibv_wc_status status)
{
    qp.enter_error();
    return refuse(Opcode::failed, status);
}

} // namespace shmverbs
