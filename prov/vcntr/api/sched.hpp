// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/ep.hpp"
#include "vcntr/api/gpu_access.hpp"
#include "vcntr/gpu/turns.hpp"
#include "vcntr/schedule/schedule.hpp"

namespace vcntr::api {

/// A schedule.
class Sched final : public Object<Sched, fid_vcntr_schedule, FI_CLASS_UNSPEC, FI_LOG_EP_DATA> {
public:
    Sched(Ep &ep, const fi_vcntr_schedule_attr &attr, void *context);
    ~Sched();

    int close();
    /// It is empty unless a GPU can use it.
    fi_vcntr_gpu_schedule handle() const
    {
        return gpu_turns_ ? gpu_turns_->handle() : fi_vcntr_gpu_schedule{};
    }

    int start() { return give_back(FI_VCNTR_ROUND); }
    int wait(uint32_t task, int timeout);
    int done(uint32_t task) { return give_back(checked(task)); }
    void start_on_stream(CUstream stream) { gpu_turns().enqueue_done(stream, FI_VCNTR_ROUND); }
    void wait_on_stream(uint32_t task, CUstream stream);
    void done_on_stream(uint32_t task, CUstream stream)
    {
        gpu_turns().enqueue_done(stream, checked(task));
    }
    void abort();
    void query(fi_vcntr_schedule_info *info);

private:
    void open(const fi_vcntr_schedule_attr &attr, std::span<const fi_vcntr_step> steps);
    int give_back(uint32_t task);
    uint32_t checked(uint32_t task);
    gpu::Turns &gpu_turns();

    Use<Ep> ep_;
    EpCore &core_;
    std::optional<gpu::Turns> gpu_turns_;
    std::optional<GpuFlush> flush_;
    std::unique_ptr<Schedule> schedule_; ///< it is made and destroyed under the lock
};

} // namespace vcntr::api
