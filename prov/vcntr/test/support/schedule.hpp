// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Schedules.
#pragma once

#include "transfer.hpp"

namespace test {

using Step = fi_vcntr_step;

// For a count that gets 1 in each round.
inline fi_vcntr_wait once(uint32_t count)
{
    return {count, 1, 1};
}

inline Step step_of(fi_vcntr_step_kind kind, fi_vcntr_wait first = {}, fi_vcntr_wait second = {},
                    uint32_t done = 0)
{
    Step step{};
    step.kind = kind;
    step.waits[0] = first;
    step.waits[1] = second;
    step.done = done;
    return step;
}

inline Step await_step(fi_vcntr_wait wait)
{
    return step_of(FI_VCNTR_STEP_AWAIT, wait);
}

// `local` and `remote` are empty for one that is only a signal.
inline Step put_step(fi_addr_t peer, uint32_t signal, iovec local = {}, void *descriptor = nullptr,
                     fi_rma_iov remote = {}, fi_vcntr_wait first = {}, fi_vcntr_wait second = {})
{
    Step step = step_of(FI_VCNTR_STEP_PUT, first, second);
    step.buf = local.iov_base;
    step.len = local.iov_len;
    step.desc = descriptor;
    step.peer = peer;
    step.addr = remote.addr;
    step.key = remote.key;
    step.signal = signal;
    return step;
}

class Schedule {
public:
    Schedule(const Endpoint &at, const std::vector<fi_addr_t> &peers,
             const std::vector<Step> &steps, uint64_t id = 1, uint64_t flags = 0)
        : ops(at.owner.ops())
    {
        const fi_vcntr_schedule_attr attr{sizeof attr,  flags,        id,          peers.data(),
                                          peers.size(), steps.data(), steps.size()};
        OK(ops.schedule_open(at.ep, &attr, &fid, &handle, nullptr));
    }
    ~Schedule() { close(); }
    Schedule(const Schedule &) = delete;
    Schedule &operator=(const Schedule &) = delete;

    void close()
    {
        if (fid != nullptr)
            OK(fi_close(&std::exchange(fid, nullptr)->fid));
    }
    int start() const { return ops.schedule_start(fid); }
    int wait(uint32_t task = FI_VCNTR_ROUND, int timeout = patience_ms) const
    {
        return ops.schedule_wait(fid, task, timeout);
    }
    bool is_waiting(uint32_t task = FI_VCNTR_ROUND) const { return wait(task, 0) == -FI_ETIMEDOUT; }
    fi_vcntr_schedule_info info() const
    {
        fi_vcntr_schedule_info info{};
        info.size = sizeof info;
        OK(ops.schedule_query(fid, &info));
        return info;
    }

    const fi_vcntr_ops &ops;
    fid_vcntr_schedule *fid = nullptr;
    fi_vcntr_gpu_schedule handle{};
};

} // namespace test
