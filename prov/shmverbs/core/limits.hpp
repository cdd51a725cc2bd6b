// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The device's limits, and require(), by which a verb refuses its arguments.
#pragma once

#include <cstdint>
#include <system_error>

namespace shmverbs {

inline constexpr uint8_t kPort = 1;
inline constexpr uint32_t kMtu = 4096;
inline constexpr uint32_t kMaxCounters = 4096;

/// The limits that SHMVERBS_LIMITS can lower.
struct Limits {
    uint32_t send_wr;
    uint32_t recv_wr;
    uint32_t send_sge;
    uint32_t recv_sge;
    uint32_t rdma_sge;
    uint32_t inline_data;
    uint32_t cqe;
    uint32_t message;
    uint32_t rdma;
    uint32_t reads; ///< RDMA reads in flight on one QP
    uint32_t qps;
    uint32_t address_handles; ///< only `srd` enforces it
};

inline constexpr uint32_t kMaxSge = 4;
inline constexpr Limits kRcLimits{.send_wr = 1U << 15,
                                  .recv_wr = 1U << 15,
                                  .send_sge = kMaxSge,
                                  .recv_sge = kMaxSge,
                                  .rdma_sge = kMaxSge,
                                  .inline_data = 512,
                                  .cqe = 1U << 20,
                                  .message = 1U << 30,
                                  .rdma = 1U << 30,
                                  .reads = 16,
                                  .qps = 0xffff,
                                  .address_handles = 1U << 20};
inline constexpr Limits kSrdLimits{.send_wr = 1U << 12,
                                   .recv_wr = 1U << 15,
                                   .send_sge = 2,
                                   .recv_sge = 3,
                                   .rdma_sge = 1,
                                   .inline_data = 80,
                                   .cqe = 1U << 20,
                                   .message = 8928,
                                   .rdma = 1U << 30,
                                   .reads = 0,
                                   .qps = 256,
                                   .address_handles = 1024};
/// More inline data than this needs wide send queue entries.
inline constexpr uint32_t kSrdNarrowInline = 32;

/// Fails the current control verb with `error` unless the condition holds.
inline void require(bool condition, int error = EINVAL)
{
    if (!condition)
        throw std::system_error(error, std::generic_category());
}

} // namespace shmverbs
