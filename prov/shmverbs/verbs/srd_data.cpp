// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The `srd` profile's verbs that post and poll, with libefa's checks.
#include "shmverbs/verbs/context.hpp"

namespace shmverbs::srd {
namespace {

Qp &qp_of(ibv_qp_ex *qp)
{
    return *static_cast<Qp *>(qp);
}

/// Runs one ibv_wr_* call. The first error fails the whole batch, and ibv_wr_complete() returns it.
template <class Step>
void build(ibv_qp_ex *raw, Step step)
{
    Qp &qp = qp_of(raw);
    if (qp.batch_error == 0)
        qp.batch_error = verb(qp.qp_base.context, [&](Context &) { step(qp); });
}

/// The calls that begin a request. `immediate` is there for those that have one.
template <Opcode Kind, class... Immediate>
void wr_rdma(ibv_qp_ex *raw, uint32_t rkey, uint64_t address, Immediate... immediate)
{
    build(raw, [&](Qp &qp) {
        Request &request = qp.begin_request(qp.wr_id, qp.wr_flags, Kind);
        request.rkey = rkey;
        request.address = address;
        request.flags = sizeof...(immediate) > 0 ? kImmediate : 0;
        request.immediate = __be32{immediate...};
    });
}

template <class... Immediate>
void wr_send(ibv_qp_ex *qp, Immediate... immediate)
{
    wr_rdma<Opcode::send>(qp, 0, 0, immediate...);
}

void wr_set_sge_list(ibv_qp_ex *raw, size_t count, const ibv_sge *list)
{
    build(raw, [&](Qp &qp) { qp.set_sges({list, count}); });
}

void wr_set_sge(ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    const ibv_sge sge{address, length, lkey};
    wr_set_sge_list(qp, 1, &sge);
}

void wr_set_inline_data_list(ibv_qp_ex *raw, size_t count, const ibv_data_buf *list)
{
    build(raw, [&](Qp &qp) { qp.set_inline({list, count}); });
}

void wr_set_inline_data(ibv_qp_ex *qp, void *address, size_t length)
{
    const ibv_data_buf buffer{address, length};
    wr_set_inline_data_list(qp, 1, &buffer);
}

void wr_set_ud_addr(ibv_qp_ex *raw, ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
    build(raw, [&](Qp &qp) { qp.set_destination(ah, qpn, qkey); });
}

void wr_start(ibv_qp_ex *qp)
{
    qp_of(qp).posting.lock();
}

void wr_abort(ibv_qp_ex *raw)
{
    Qp &qp = qp_of(raw);
    qp.batch.clear();
    qp.batch_error = 0;
    qp.posting.unlock();
}

int wr_complete(ibv_qp_ex *raw)
{
    build(raw, [](Qp &qp) {
        Context &context = Context::of(qp.qp_base.context);
        context.srd().post(qp);
        context.engine.finish_in_background();
    });
    const int error = qp_of(raw).batch_error;
    wr_abort(raw);
    return error;
}

void build_send(Qp &qp, const ibv_send_wr &wr)
{
    Request &request = qp.begin_request(wr.wr_id, wr.send_flags, Opcode::send);
    require((wr.opcode == IBV_WR_SEND || wr.opcode == IBV_WR_SEND_WITH_IMM) && wr.num_sge >= 0);
    request.flags = flags_of(wr.opcode, wr.send_flags);
    request.immediate = wr.imm_data;
    qp.set_destination(wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey);

    const Sges sges(wr.sg_list, wr.num_sge);
    if (wr.send_flags & IBV_SEND_INLINE) {
        std::vector<ibv_data_buf> buffers;
        for (const ibv_sge &sge : sges)
            buffers.push_back({reinterpret_cast<void *>(sge.addr), sge.length});
        qp.set_inline(buffers);
    } else {
        qp.set_sges(sges);
    }
}

int post_send(ibv_qp *raw, ibv_send_wr *list, ibv_send_wr **bad)
{
    ibv_qp_ex *qp = &Qp::of(raw);
    return post_each(list, bad, [&](const ibv_send_wr &wr) {
        wr_start(qp);
        build(qp, [&](Qp &self) { build_send(self, wr); });
        return wr_complete(qp);
    });
}

int post_recv(ibv_qp *qp, ibv_recv_wr *list, ibv_recv_wr **bad)
{
    return post_each(list, bad, [&](const ibv_recv_wr &wr) {
        return verb(qp->context, [&](Context &context) {
            Qp::of(qp).post_receive(wr);
            context.engine.finish_in_background();
        });
    });
}

int poll_cq(ibv_cq *cq, int count, ibv_wc *out)
{
    int taken = 0;
    const int error = verb(cq->context, [&](Context &context) {
        context.engine.poll(Acks::now);
        taken = context.srd().poll(*static_cast<Cq *>(cq), count, out);
    });
    return error ? -error : taken;
}

int req_notify_cq(ibv_cq *cq, int solicited_only)
{
    return solicited_only ? EOPNOTSUPP : rc::context_ops().req_notify_cq(cq, 0);
}

} // namespace

ibv_context_ops context_ops()
{
    ibv_context_ops ops{};
    ops.post_send = post_send;
    ops.post_recv = post_recv;
    ops.poll_cq = poll_cq;
    ops.req_notify_cq = req_notify_cq;
    return ops;
}

void set_wr_builders(ibv_qp_ex &qp, uint64_t operations)
{
    qp.wr_start = wr_start;
    qp.wr_complete = wr_complete;
    qp.wr_abort = wr_abort;
    qp.wr_set_sge = wr_set_sge;
    qp.wr_set_sge_list = wr_set_sge_list;
    qp.wr_set_inline_data = wr_set_inline_data;
    qp.wr_set_inline_data_list = wr_set_inline_data_list;
    qp.wr_set_ud_addr = wr_set_ud_addr;

    if (operations & IBV_QP_EX_WITH_SEND)
        qp.wr_send = wr_send;
    if (operations & IBV_QP_EX_WITH_SEND_WITH_IMM)
        qp.wr_send_imm = wr_send;
    if (operations & IBV_QP_EX_WITH_RDMA_READ)
        qp.wr_rdma_read = wr_rdma<Opcode::read>;
    if (operations & IBV_QP_EX_WITH_RDMA_WRITE)
        qp.wr_rdma_write = wr_rdma<Opcode::write>;
    if (operations & IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
        qp.wr_rdma_write_imm = wr_rdma<Opcode::write>;
}

} // namespace shmverbs::srd
