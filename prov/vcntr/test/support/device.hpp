// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The test hooks of shmverbs, from the instance of the library that the provider uses.
#pragma once

#include "compat/comp_cntr.h"
#include "infiniband/shmverbs.h"

#include <cstdint>
#include <string>
#include <vector>

namespace test {

constexpr uint32_t device_sends = IBV_QP_ATTACH_COMP_CNTR_OP_SEND;
constexpr uint32_t device_writes = IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE;
constexpr uint32_t device_reads = IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ;
constexpr uint32_t device_remote_writes = IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE;
constexpr uint32_t device_remote_reads = IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ;

// Holds libvcntr-fi.so and libshmverbs.so.
std::string build_directory();

void *shmverbs_symbol(const char *name);
#define SHMVERBS(function) reinterpret_cast<decltype(&(function))>(test::shmverbs_symbol(#function))

// Oldest first.
std::vector<ibv_context *> open_contexts();

// On a real device, each of these skips the test.
struct Device {
    ibv_context *context = nullptr;

    void pause() const;
    void resume() const;
    void set_link(bool up) const;
    void raise(ibv_event_type event) const;
    void inject(shmverbs_fault_kind kind, uint32_t count = 1, uint32_t op_mask = 0,
                uint32_t skip = 0) const;
    // Loses the next handshakes that it sends. On SRD those are sends like any other.
    void drop_handshakes(uint32_t count, uint32_t skip = 0) const;
    shmverbs_stats stats() const;
    // The sum of ibv_read_comp_cntr() over the counters attached for those operations.
    uint64_t count(uint32_t op_mask) const;
    // Adds to each of them, as that many operations would.
    void advance(uint32_t op_mask, uint64_t amount) const;

private:
    ibv_context *model() const;
    std::vector<ibv_comp_cntr *> counters(uint32_t op_mask) const;
};

} // namespace test
