// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/completion_queue.hpp"

#include <algorithm>
#include <cstring>

namespace vcntr {

std::shared_ptr<const CompletionQueue::Failure> CompletionQueue::push(Failure failure)
{
    failures_.push_back(std::make_shared<Failure>(std::move(failure)));
    wake_all();
    return failures_.back();
}

ssize_t CompletionQueue::take(void *entries, size_t count, fi_addr_t *sources)
{
    count = std::min(count, size());
    for (size_t index = 0; index < count; ++index) {
        const Success &success = ring_[tail_++ & mask_];
        std::memcpy(static_cast<std::byte *>(entries) + index * entry_size_, &success.entry,
                    entry_size_);
        if (sources)
            sources[index] = success.source;
    }
    return static_cast<ssize_t>(count);
}

void CompletionQueue::grow()
{
    std::vector<Success> larger(2 * ring_.size());
    for (size_t index = tail_; index != head_; ++index)
        larger[index & (larger.size() - 1)] = ring_[index & mask_];
    ring_ = std::move(larger);
    mask_ = ring_.size() - 1;
}

ssize_t CompletionQueue::wait(void *entries, size_t count, fi_addr_t *sources, int timeout)
{
    // Before the lock, on which a signal and another waiter can overtake this thread.
    const uint64_t heard_before = signals_heard_;
    ssize_t result = -FI_EAGAIN;
    WaitObject::wait(timeout, OnSignal::give_up, [&] {
        worker_.progress();
        result = read(entries, count, sources);
        return result != -FI_EAGAIN || hear_signal(heard_before);
    });
    return result;
}

int CompletionQueue::try_wait(bool clears_fd)
{
    worker_.progress();
    arm_fd(clears_fd);
    const bool signalled = signals_heard_.exchange(signals_) != signals_;
    return signalled || head_ != tail_ || !failures_.empty() ? -FI_EAGAIN : 0;
}

std::optional<CompletionQueue::Failure> CompletionQueue::read_failure()
{
    worker_.progress();
    if (failures_.empty())
        return std::nullopt;
    Failure failure = std::move(*failures_.front());
    failures_.pop_front();
    return failure;
}

void CompletionQueue::move_to(CompletionQueue &other)
{
    for (; tail_ != head_; ++tail_)
        other.push(ring_[tail_ & mask_].entry, ring_[tail_ & mask_].source);
    for (; !failures_.empty(); failures_.pop_front())
        other.push(*failures_.front());
}

void CompletionQueue::signal()
{
    ++signals_;
    wake_all();
}

} // namespace vcntr
