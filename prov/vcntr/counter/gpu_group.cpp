// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/gpu_group.hpp"

#include "vcntr/counter/counter.hpp"

namespace vcntr {

void GpuGroup::Loan::begin(GpuGroup &group)
{
    group_ = &group;
    recalls_ = group.recalls_;
    ++group.loans_;
}

void GpuGroup::Loan::end()
{
    if (!group_)
        return;
    group_->recalled_ -= recalled() ? 1 : 0;
    --group_->loans_;
    group_ = nullptr;
}

void GpuGroup::Loan::join_recall(GpuGroup &group)
{
    end();
    begin(group);
    --recalls_;
    ++group.recalled_;
}

bool GpuGroup::urgent() const
{
    return std::ranges::any_of(counters_, &Counter::urgent);
}

void GpuGroup::one_fails()
{
    if (!halted()) {
        draining_ = recall_due_ = true;
        // No wait has ended early yet, so the adds so far are good.
        for (Counter *counter : counters_)
            counter->halt();
    }
    ++failed_;
}

void GpuGroup::one_recovers()
{
    if (--failed_ > 0)
        return;
    draining_ = recall_due_ = false;
    // Once no word ends a wait early, only adds that are enqueued already can follow a failed one.
    for (Counter *counter : counters_)
        counter->forget_dropped_adds();
    for (Counter *counter : counters_)
        counter->void_gpu_adds();
}

void GpuGroup::fail_all(const std::shared_ptr<const void> &entry)
{
    for (Counter *counter : counters_)
        counter->count_failure(entry);
}

bool GpuGroup::take_recall()
{
    if (!std::exchange(recall_due_, false))
        return false;
    ++recalls_;
    recalled_ = loans_;
    return true;
}

void GpuGroup::finish_draining()
{
    if (recall_due_ || recalled_ > 0)
        return;
    draining_ = false;
    for (Counter *counter : counters_)
        counter->show_errors_to_gpu();
}

} // namespace vcntr
