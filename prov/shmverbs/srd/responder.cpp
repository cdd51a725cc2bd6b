// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd/responder.hpp"

namespace shmverbs::srd {
namespace {

/// How much to serve before other peers have a turn, and how many bytes a frame counts as, besides
/// its data.
constexpr int64_t kBatchBytes = int64_t{256} * 1024;
constexpr int64_t kFrameCost = 2048;

} // namespace

Responder::Responder(Port &port, Channel channel)
    : ChannelEnd(std::move(channel)), port_(port), requests_(channel_.segment().requests),
      responses_(channel_.segment().responses),
      pending_(port.common.settings, RandomStream::execution)
{
    if (port.common.settings.may_copy_directly() && channel_.can_copy())
        channel_.segment().cma_threshold = CmaDescriptor::kShortest;
}

bool Responder::serve()
{
    assert(port_.common.lock.held());
    for (; requests_.ready(); requests_.pop()) {
        pending_.push(requests_.position());
        unserved_.insert(requests_.position());
    }

    Segment &segment = channel_.segment();
    int64_t budget = kBatchBytes;
    bool blocked = false;
    while (budget > 0 && pending_.ready()) {
        Frame &request = *segment.requests.at<Frame>(pending_.front());
        blocked = !serve(request);
        if (blocked)
            break;
        budget -= kFrameCost + request.piece;
        unserved_.erase(pending_.front());
        pending_.pop();
    }
    if (budget == kBatchBytes)
        return !blocked && !pending_.empty();

    segment.requests_done.store(unserved_.empty() ? requests_.position() : *unserved_.begin(),
                                std::memory_order_release);
    channel_.wake_peer(port_.common.stats.doorbells);
    return true;
}

/// Returns false, having done nothing, if there is no room for the response.
bool Responder::serve(Frame &request)
{
    const bool returns_data = request.opcode() == Opcode::read && !(request.flags() & kCma);
    if (!responses_.has_room(Frame::payload_for(returns_data ? request.piece : 0),
                             channel_.segment().responses_done.load(std::memory_order_acquire)))
        return false;

    auto &response = responses_.next<Frame>();
    const Answer answer = execute(request, response);
    response.set_route(request.qpn(), answer.opcode, 0, 0);
    response.word = answer.word;
    response.remaining = request.piece;
    response.id = request.id;
    response.offset = request.offset;
    response.piece = answer.opcode == Opcode::read_data ? request.piece : 0;
    responses_.publish(response, Frame::payload_for(response.piece));
    return true;
}

Answer Responder::execute(Frame &request, Frame &response)
{
    if (port_.common.faults.link_down())
        return {Opcode::failed, IBV_WC_RESP_TIMEOUT_ERR};
    Qp *qp = port_.find(request.qpn());
    if (!qp || !qp->accepts(request.qkey))
        return {Opcode::failed, IBV_WC_REM_INV_RD_REQ_ERR};
    const uint16_t sender =
        port_.addresses.number_of({qp->qp_base.pd, port_.subnet, channel_.peer_lid()});
    const bool sends = request.opcode() == Opcode::send;
    if (!sends && sender == Addresses::kUnknown)
        return {Opcode::failed, IBV_WC_REM_OP_ERR};

    const bool needs_receive = sends || (request.commits() && (request.flags() & kImmediate));
    if (needs_receive &&
        (!qp->has_receive() || port_.common.faults.hits(SHMVERBS_FAULT_NO_RECEIVE))) {
        ++port_.common.stats.rnr_naks;
        return {Opcode::not_ready};
    }
    if (sends)
        return receive(*qp, request, sender);
    const Answer answer = transfer(*qp, request, response);
    if (request.commits() && answer.word == IBV_WC_SUCCESS) {
        qp->count_remote(request.opcode());
        if (needs_receive)
            receive(*qp, request, sender);
    }
    return answer;
}

/// Completes the next receive, and fills it if the request is a send.
Answer Responder::receive(Qp &qp, Frame &request, uint16_t sender)
{
    const Receive &posted = qp.take_receive();
    ibv_wc wc = receive_completion(request, request.remaining, sender, request.source_qpn);
    wc.wr_id = posted.wr_id;

    Answer answer;
    if (request.opcode() == Opcode::send) {
        if (request.piece > total_length(posted.sges())) {
            wc.status = IBV_WC_LOC_LEN_ERR;
            answer = {Opcode::failed, IBV_WC_REM_INV_REQ_ERR};
        } else if (!port_.common.regions.scatter(qp.qp_base.pd, posted.sges(), 0,
                                                 {request.data(), request.piece})) {
            wc.status = IBV_WC_LOC_PROT_ERR;
            answer = {Opcode::failed, IBV_WC_BAD_RESP_ERR};
        }
    }
    qp.complete_receive(wc);
    return answer;
}

Answer Responder::transfer(const Qp &qp, Frame &request, Frame &response)
{
    const bool is_read = request.opcode() == Opcode::read;
    const RegionView region = port_.common.regions.view(
        qp.qp_base.pd, request.key, is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
    std::byte *whole = region.resolve(request.address, request.remaining);
    if (!whole)
        return {Opcode::failed, IBV_WC_REM_ACCESS_ERR};

    std::byte *memory = whole + request.offset;
    if (request.flags() & kCma)
        return copy_directly(request, memory);
    const Regions &regions = port_.common.regions;
    if (!(is_read ? regions.load(request.key, response.data(), memory, request.piece)
                  : regions.store(request.key, memory, request.data(), request.piece)))
        return {Opcode::failed, IBV_WC_REM_ACCESS_ERR};
    return is_read ? Answer{Opcode::read_data} : Answer{};
}

Answer Responder::copy_directly(Frame &request, std::byte *memory)
{
    CmaDescriptor &descriptor = CmaDescriptor::of(request);
    if (!descriptor.by_responder.claim(CmaCopy::copying))
        return {Opcode::again};
    const iovec local{memory, request.piece};
    const bool copied = !port_.common.faults.hits(SHMVERBS_FAULT_DIRECT_COPY) &&
                        channel_.copy(descriptor.by_responder, request.opcode() == Opcode::read,
                                      {&local, 1}, descriptor.address, request.piece);
    descriptor.by_responder.state.store(CmaCopy::closed);

    if (!copied) {
        channel_.segment().cma_threshold = 0;
        return {Opcode::again};
    }
    ++port_.common.stats.direct_copies;
    return {};
}

} // namespace shmverbs::srd
