// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/target_qp.hpp"

namespace vcntr {

TargetQp::TargetQp(DeviceContext &context, CmConnection &connection, ibv_srq *receives, ibv_cq *cq,
                   uint32_t epoch, uint32_t counter)
    : connection_(connection), epoch_(epoch), counter_(counter),
      reservation_(context.worker.data_cqs(), *this, 1)
{
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = reservation_.cq();
    attr.recv_cq = cq;
    attr.srq = receives;
    attr.cap = {1, 0, 1, 0, 0};
    qp_ = context.device.create_qp(attr, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
}

std::optional<Sign> TargetQp::diagnose()
{
    if (state_ == State::probing)
        return std::nullopt;
    if (state_ == State::stopped)
        return Sign::nothing;
    if (std::exchange(state_, State::idle) == State::answered)
        return Sign::answers;
    ibv_send_wr wr{};
    wr.wr_id = reservation_.wr_id(0);
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr *refused = nullptr;
    state_ = ibv_post_send(qp_.get(), &wr, &refused) == 0 ? State::probing : State::stopped;
    return std::nullopt;
}

void TargetQp::completed(const ibv_wc &wc, uint32_t /*cookie*/)
{
    state_ = wc.status == IBV_WC_SUCCESS ? State::answered : State::stopped;
    if (state_ == State::stopped)
        connection_.begin_era();
}

} // namespace vcntr
