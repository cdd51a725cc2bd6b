// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <rdma/fi_ext_vcntr.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <vector>

namespace vcntr {

/// The words by which a schedule and its application take turns. The schedule *gives* a task its
/// turn when that is due, and gives FI_VCNTR_ROUND's when a round has finished. A thread, a stream
/// or a kernel gives it back, to say that the task is done or to start the next round.
class Turns {
public:
    /// It has words of its own if `of_gpu` is empty.
    Turns(std::span<const fi_vcntr_step> steps, std::span<fi_vcntr_turn> of_gpu)
        : own_(of_gpu.empty() ? steps.size() + 1 : 0), words_(of_gpu.empty() ? own_ : of_gpu)
    {
        out_.reserve(words_.size());
        words_[0] = {};
        // A kernel that waits for any other step is told so at once.
        for (size_t index = 0; index < steps.size(); ++index)
            words_[index + 1] = {0, steps[index].kind != FI_VCNTR_STEP_TASK};
        give(FI_VCNTR_ROUND);
    }

    bool is_given(uint32_t task) const { return given(task).load(std::memory_order_acquire) != 0; }
    void give(uint32_t task)
    {
        out_.push_back(task);
        given(task).store(1, std::memory_order_release);
    }
    void give_back(uint32_t task) { given(task).store(0, std::memory_order_release); }
    /// Calls `take` once for each turn that has come back. That must give none.
    template <class Take>
    void collect(Take take)
    {
        std::erase_if(out_, [&](uint32_t task) { return !is_given(task) && (take(task), true); });
    }

    bool failed() const { return failed_; }
    /// Ends every wait, now and later.
    void fail()
    {
        failed_ = true;
        for (fi_vcntr_turn &word : words_)
            std::atomic_ref(word.failed).store(1, std::memory_order_release);
    }

private:
    std::atomic_ref<uint32_t> given(uint32_t task) const
    {
        return std::atomic_ref(words_[uint32_t{task + 1}].given);
    }

    std::vector<fi_vcntr_turn> own_;
    std::span<fi_vcntr_turn> words_;
    std::vector<uint32_t> out_;
    bool failed_ = false;
};

} // namespace vcntr
