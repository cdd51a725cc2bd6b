// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The verbs that post and poll on the `rc` and `plain` profiles.
#include "shmverbs/verbs/context.hpp"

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

} // namespace

ibv_context_ops context_ops()
{
    ibv_context_ops ops{};
    ops.post_send = post_send;
    ops.post_recv = post_recv;
    ops.post_srq_recv = post_srq_recv;
    ops.poll_cq = poll_cq;
    ops.req_notify_cq = req_notify_cq;
    return ops;
}

} // namespace shmverbs::rc
