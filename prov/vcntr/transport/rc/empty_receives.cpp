// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/empty_receives.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

uint32_t EmptyReceives::depth_on(const DeviceContext &context)
{
    constexpr uint32_t kWanted = 4096;
    const uint32_t depth =
        depth_within(context.device, kWanted, context.device.limits().max_srq_wr);
    return depth > Sizes::kWantedReceives ? depth : 0;
}

/// What is not reserved is for CQ data and flush requests, or waits for its batch.
EmptyReceives::EmptyReceives(const DeviceContext &context, std::shared_ptr<ibv_srq> srq,
                             uint32_t depth, uint64_t wr_id)
    : context_(context), srq_(std::move(srq)),
      reservations_((depth - Sizes::kWantedReceives - kBatch) / Connection::kReservedReceives)
{
    for (ibv_recv_wr &wr : batch_)
        wr = {wr_id, &wr != &batch_.back() ? &wr + 1 : nullptr, nullptr, 0};
    for (uint32_t left = depth; left > 0; --left)
        repost();
}

void EmptyReceives::repost()
{
    if (++unposted_ < kBatch)
        return;
    context_.worker.thread().note_reposted_receives();
    ibv_recv_wr *refused = batch_.data();
    const int error = ibv_post_srq_recv(srq_.get(), batch_.data(), &refused);
    unposted_ -= error != 0 ? refused - batch_.data() : kBatch;
    if (error != 0)
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
}

} // namespace vcntr
