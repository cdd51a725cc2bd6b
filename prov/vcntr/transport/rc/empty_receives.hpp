// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/device_context.hpp"

namespace vcntr {

/// A shared receive queue for the lanes of peers' RMA, whose receives need no buffers. Messages
/// cannot use these up, so some can be reserved for a peer. That waits for one only if a flood of
/// CQ data has met a process that is stopped.
class EmptyReceives {
public:
    /// How many the device has room for, or 0 if that is too few to reserve any.
    static uint32_t depth_on(const DeviceContext &context);

    /// Each receive completes with `wr_id`.
    EmptyReceives(const DeviceContext &context, std::shared_ptr<ibv_srq> srq, uint32_t depth,
                  uint64_t wr_id);
    EmptyReceives(const EmptyReceives &) = delete;
    EmptyReceives &operator=(const EmptyReceives &) = delete;

    const std::shared_ptr<ibv_srq> &srq() const { return srq_; }
    /// As Connection::reserve_receives().
    std::shared_ptr<const void> reserve() const
    {
        return tickets_.use_count() <= reservations_ ? tickets_ : nullptr;
    }
    /// One has been used.
    [[gnu::noinline]] void repost();

private:
    static constexpr uint32_t kBatch = 32;

    const DeviceContext &context_;
    std::shared_ptr<ibv_srq> srq_;
    long reservations_;
    std::shared_ptr<const void> tickets_ = std::make_shared<bool>();
    std::array<ibv_recv_wr, kBatch> batch_{};
    uint32_t unposted_ = 0;
};

} // namespace vcntr
