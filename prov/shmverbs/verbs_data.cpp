// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Verbs that post, poll and wait.
#include "shmverbs/context.hpp"

using namespace shmverbs;
using Guard = Engine::Guard;

namespace {

[[gnu::noinline]] int post_send_list(ibv_qp *raw, ibv_send_wr *list, ibv_send_wr **bad)
{
    Context &context = Context::of(raw->context);
    Qp &qp = *static_cast<Qp *>(raw);
    const Guard guard(context.engine);
    const uint32_t head = qp.sq.head;
    const int error = post_each(
        list, bad, [&](const ibv_send_wr &wr) { return qp.enqueue(wr, context.port.faults); });
    context.port.note_posted(qp.sq.head - head, true);
    context.engine.transmit(qp);
    return error;
}

/// Gives a lone request to one of the requester's short paths, if it suits that.
template <auto Suits, auto Send>
[[gnu::always_inline]] inline bool post_short(ibv_qp *raw, const ibv_send_wr *wr)
{
    Context &context = Context::of(raw->context);
    Qp &qp = *static_cast<Qp *>(raw);
    return context.engine.lock().if_favourite([&]() __attribute__((always_inline)) {
        context.engine.close_run();
        return util::usually(!wr->next) && util::usually(!context.port.faults.loses()) &&
               (qp.*Suits)(*wr) && (qp.requester->*Send)(qp, *wr);
    });
}

template <ibv_wr_opcode Kind>
[[gnu::noinline]] int post_send_packet(ibv_qp *qp, ibv_send_wr *wr, ibv_send_wr **bad)
{
    return post_short<&Qp::is_express, &Requester::send_express<Kind>>(qp, wr)
               ? 0
               : post_send_list(qp, wr, bad);
}

/// Anything but a plain write.
int post_send_other(ibv_qp *qp, ibv_send_wr *wr, ibv_send_wr **bad)
{
    Context::of(qp->context).port.next_line.fetch();
    if (wr && wr->opcode == IBV_WR_SEND) [[likely]]
        return post_send_packet<IBV_WR_SEND>(qp, wr, bad);
    if (wr && wr->opcode == IBV_WR_SEND_WITH_IMM)
        return post_send_packet<IBV_WR_SEND_WITH_IMM>(qp, wr, bad);
    if (wr && wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        return post_send_packet<IBV_WR_RDMA_WRITE_WITH_IMM>(qp, wr, bad);
    return post_send_list(qp, wr, bad);
}

[[gnu::noinline]] int post_send_sequel(ibv_qp *qp, ibv_send_wr *wr, ibv_send_wr **bad)
{
    return post_short<&Qp::is_sequel, &Requester::send_sequel>(qp, wr)
               ? 0
               : post_send_packet<IBV_WR_RDMA_WRITE>(qp, wr, bad);
}

[[gnu::noinline]] int wake_responder(ibv_qp *qp)
{
    Context &context = Context::of(qp->context);
    const Guard guard(context.engine);
    if (Requester *requester = static_cast<Qp *>(qp)->requester)
        requester->channel().wake_peer(context.port.stats.doorbells);
    return 0;
}

/// A write that continues a run calls nothing, and so needs no stack frame.
int post_send(ibv_qp *qp, ibv_send_wr *wr, ibv_send_wr **bad)
{
    Context &context = Context::of(qp->context);
    if (!wr || wr->opcode != IBV_WR_RDMA_WRITE) [[unlikely]]
        return post_send_other(qp, wr, bad);
    bool asleep = false;
    const auto follow = [&]() __attribute__((always_inline))
    {
        if (!context.port.run.take(qp, *wr)) [[unlikely]]
            return false;
        std::atomic_signal_fence(std::memory_order_seq_cst);
        asleep = context.port.run.responder_wishes->load(std::memory_order_relaxed) != 0;
        return true;
    };
    if (!context.engine.lock().if_favourite(follow)) [[unlikely]]
        return post_send_sequel(qp, wr, bad);
    return util::seldom(asleep) ? wake_responder(qp) : 0;
}

int post_recv(ibv_qp *qp, ibv_recv_wr *list, ibv_recv_wr **bad)
{
    const Guard guard(Context::of(qp->context).engine);
    return post_each(
        list, bad, [&](const ibv_recv_wr &wr) { return static_cast<Qp *>(qp)->post_receive(wr); });
}

int post_srq_recv(ibv_srq *srq, ibv_recv_wr *list, ibv_recv_wr **bad)
{
    const Guard guard(Context::of(srq->context).engine);
    return post_each(
        list, bad, [&](const ibv_recv_wr &wr) { return static_cast<Srq *>(srq)->queue.post(wr); });
}

[[gnu::noinline]] int poll_busy_cq(ibv_cq *cq, int count, ibv_wc *out)
{
    Context &context = Context::of(cq->context);
    const Guard guard(context.engine);
    const int taken = static_cast<Cq *>(cq)->poll(
        count, out, [&]() __attribute__((always_inline)) { context.engine.poll(); });
    if (taken > 0)
        context.port.stats.cq_entries += taken;
    return taken;
}

/// Nearly all polls find nothing, and this way they call nothing either.
int poll_cq(ibv_cq *cq, int count, ibv_wc *out)
{
    Engine &engine = Context::of(cq->context).engine;
    const auto quiet = [&] {
        if (!static_cast<Cq *>(cq)->quiet()) [[unlikely]]
            return false;
        return engine.poll_if_idle();
    };
    if (engine.lock().if_favourite(quiet)) [[likely]]
        return 0;
    return poll_busy_cq(cq, count, out);
}

int req_notify_cq(ibv_cq *cq, int solicited_only)
{
    return verb(cq->context, [&](Context &context) {
        static_cast<Cq *>(cq)->arm(solicited_only);
        context.engine.hand_over();
    });
}

} // namespace

ibv_context_ops shmverbs::data_path()
{
    ibv_context_ops ops{};
    ops.post_send = post_send;
    ops.post_recv = post_recv;
    ops.post_srq_recv = post_srq_recv;
    ops.poll_cq = poll_cq;
    ops.req_notify_cq = req_notify_cq;
    return ops;
}

int ibv_get_cq_event(ibv_comp_channel *channel, ibv_cq **cq, void **cq_context)
{
    auto &events = static_cast<CompChannel *>(channel)->events;
    // The semaphore can run ahead of the queue when a CQ is destroyed with an event pending.
    for (eventfd_t one = 0; eventfd_read(channel->fd, &one) == 0;) {
        const Guard guard(Context::of(channel->context).engine);
        if (events.empty())
            continue;
        ++events.front()->unacknowledged_events;
        *cq = events.front();
        *cq_context = events.front()->cq_context;
        events.pop_front();
        return 0;
    }
    return -1;
}

void ibv_ack_cq_events(ibv_cq *cq, unsigned nevents)
{
    const Guard guard(Context::of(cq->context).engine);
    static_cast<Cq *>(cq)->unacknowledged_events -= nevents;
}

const char *ibv_wc_status_str(ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_SUCCESS:
        return "success";
    case IBV_WC_LOC_LEN_ERR:
        return "local length error";
    case IBV_WC_LOC_PROT_ERR:
        return "local protection error";
    case IBV_WC_WR_FLUSH_ERR:
        return "flushed";
    case IBV_WC_REM_INV_REQ_ERR:
        return "invalid request at the responder";
    case IBV_WC_REM_ACCESS_ERR:
        return "remote access error";
    case IBV_WC_REM_OP_ERR:
        return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR:
        return "no answer from the responder";
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return "no receive posted at the responder";
    default:
        return "unknown";
    }
}
