// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/schedule/dependencies.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>

namespace vcntr {

Dependencies::Dependencies(std::span<const fi_vcntr_step> steps) : steps_(steps.size())
{
    ready_.reserve(steps.size());
    for (uint32_t index = 0; index < steps.size(); ++index) {
        count_at(steps[index].done, index);
        for (const fi_vcntr_wait &wait : steps[index].waits) {
            if (wait.count != 0)
                add(wait, index);
            else if (wait.threshold != 0 || wait.per_round != 0)
                throw Error(FI_EINVAL, "step %u waits for count 0, which stands for none", index);
        }
        if (steps_[index].waits == 0)
            add({}, index);
    }
    for (Count &count : counts_)
        std::ranges::stable_sort(count.waits, {}, &Wait::threshold);
}

Dependencies::Count &Dependencies::count_at(uint32_t index, size_t step)
{
    if (index >= kMaxCounts)
        throw Error(FI_EINVAL, "step %zu names count %u, and the last is %u", step, index,
                    kMaxCounts - 1);
    if (index >= counts_.size())
        counts_.resize(index + 1);
    return counts_[index];
}

void Dependencies::add(const fi_vcntr_wait &wait, uint32_t step)
{
    Count &count = count_at(wait.count, step);
    if (!count.waits.empty() && count.per_round != wait.per_round)
        throw Error(FI_EINVAL, "steps %u and %u differ on the per_round of count %u",
                    count.waits.front().step, step, wait.count);
    count.per_round = wait.per_round;
    count.waits.push_back({wait.threshold, step});
    ++steps_[step].waits;
}

void Dependencies::begin_round(uint64_t round)
{
    round_ = round;
    ready_.clear();
    taken_ = 0;
    for (Count &count : counts_) {
        count.passed = 0;
        collect(count);
    }
}

void Dependencies::raise(uint32_t count, uint64_t amount)
{
    counts_[count].value += amount;
    collect(counts_[count]);
}

void Dependencies::collect(Count &count)
{
    for (; count.passed < count.waits.size(); ++count.passed) {
        const Wait &wait = count.waits[count.passed];
        if (count.value < wait.threshold + round_ * count.per_round)
            return;
        if (Step &step = steps_[wait.step]; ++step.passed == step.waits) {
            step.passed = 0;
            ready_.push_back(wait.step);
        }
    }
}

} // namespace vcntr
