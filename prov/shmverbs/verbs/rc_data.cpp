// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The verbs of a context's table, which mostly post and poll, on the `rc` and `plain` profiles.
#include "shmverbs/verbs/context.hpp"

#include <thread>

namespace shmverbs::rc {
namespace {

int post_send(ibv_qp *qp, ibv_send_wr *list, ibv_send_wr **bad)
{
    Context &context = Context::of(qp->context);
    const util::Guard guard(context.port.lock);
    return context.rc().post_send(*static_cast<Qp *>(qp), list, bad);
}

int post_recv(ibv_qp *qp, ibv_recv_wr *list, ibv_recv_wr **bad)
{
    const util::Guard guard(Context::of(qp->context).port.lock);
    return post_each(
        list, bad, [&](const ibv_recv_wr &wr) { return static_cast<Qp *>(qp)->post_receive(wr); });
}

int post_srq_recv(ibv_srq *srq, ibv_recv_wr *list, ibv_recv_wr **bad)
{
    const util::Guard guard(Context::of(srq->context).port.lock);
    return post_each(
        list, bad, [&](const ibv_recv_wr &wr) { return static_cast<Srq *>(srq)->queue.post(wr); });
}

int poll_cq(ibv_cq *cq, int count, ibv_wc *out)
{
    Context &context = Context::of(cq->context);
    const util::Guard guard(context.port.lock);
    context.engine.poll(Acks::when_due);
    const int taken = static_cast<Cq *>(cq)->poll(count, out);
    if (taken > 0)
        context.port.stats.cq_entries += taken;
    return taken;
}

int req_notify_cq(ibv_cq *cq, int solicited_only)
{
    return verb(cq->context, [&](Context &context) {
        static_cast<Cq *>(cq)->arm(solicited_only);
        context.engine.hand_over();
    });
}

ibv_mw *alloc_mw(ibv_pd *pd, ibv_mw_type type)
{
    return control_verb(pd->context, [&](Context &context) -> ibv_mw * {
        return context.port.windows.add(*static_cast<Pd *>(pd), type);
    });
}

/// For a key that has ended. A peer can be stopped in its copy, so this waits outside the lock.
void await_copies(ibv_context *raw, uint32_t rkey)
{
    constexpr std::chrono::microseconds kPause{50};
    for (Context &context = Context::of(raw);; std::this_thread::sleep_for(kPause))
        if (const util::Guard guard(context.port.lock); !context.rc().is_copying_with(rkey))
            return;
}

int dealloc_mw(ibv_mw *mw)
{
    ibv_context *const raw = mw->context;
    const uint32_t rkey = mw->rkey;
    const int error = control_verb(
        raw, [&](Context &context) { context.port.windows.remove(static_cast<Window *>(mw)); });
    await_copies(raw, rkey);
    return error;
}

int bind_mw(ibv_qp *qp, ibv_mw *mw, ibv_mw_bind *bind)
{
    ibv_send_wr wr{};
    wr.wr_id = bind->wr_id;
    wr.opcode = IBV_WR_BIND_MW;
    wr.send_flags = bind->send_flags;
    wr.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
    ibv_send_wr *bad = nullptr;
    const int error = post_send(qp, &wr, &bad);
    if (error == 0)
        await_copies(qp->context, std::exchange(mw->rkey, wr.bind_mw.rkey));
    return error;
}

} // namespace

ibv_context_ops context_ops()
{
    ibv_context_ops ops{};
    ops.post_send = post_send;
    ops.post_recv = post_recv;
    ops.post_srq_recv = post_srq_recv;
    ops.poll_cq = poll_cq;
    ops.req_notify_cq = req_notify_cq;
    ops.alloc_mw = alloc_mw;
    ops.dealloc_mw = dealloc_mw;
    ops.bind_mw = bind_mw;
    return ops;
}

} // namespace shmverbs::rc
