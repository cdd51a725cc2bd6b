// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/counter.hpp"

#include "shmverbs/core/limits.hpp"
#include "shmverbs/core/memory.hpp"

#include <utility>

#include <sys/eventfd.h>

namespace shmverbs {

CounterWord::CounterWord(const shmverbs_counter_word &place)
    : pointer_(place.address), target_(place.address)
{
    if (place.fd < 0) {
        require(reinterpret_cast<uintptr_t>(target_) % sizeof(uint64_t) == 0);
        Regions::touch(target_, sizeof(uint64_t), IBV_ACCESS_LOCAL_WRITE);
        return;
    }

    mapping_ = Regions::map(place.fd, place.offset, sizeof(uint64_t), IBV_ACCESS_LOCAL_WRITE);
    require(place.offset % sizeof(uint64_t) == 0);
    target_ = static_cast<uint64_t *>(mapping_.get());
}

uint64_t CounterWord::load() const
{
    require(pointer_, EOPNOTSUPP);
    return std::atomic_ref(*pointer_).load(std::memory_order_acquire);
}

void Counter::place(const shmverbs_counter_word *count, const shmverbs_counter_word *errors,
                    bool zero)
{
    if (count)
        value_word_ = std::make_unique<CounterWord>(*count);
    if (errors)
        error_word_ = std::make_unique<CounterWord>(*errors);
    watch();
    if (zero) {
        set(0);
        set_errors(0);
    }
}

void Counter::set_errors(uint64_t errors)
{
    errors &= max_;
    if (error_word_)
        error_word_->store(errors);
    if (std::exchange(errors_, errors) != errors && eventfd_ >= 0)
        notify();
}

void Counter::notify_at(uint64_t threshold, int eventfd)
{
    threshold_ = eventfd_ >= 0 ? std::min(threshold_, threshold) : threshold;
    eventfd_ = eventfd;
    watch();
    set(value());
}

void Counter::publish()
{
    if (value_word_)
        value_word_->store(value());
    if (eventfd_ >= 0 && value() >= threshold_)
        notify();
}

void Counter::notify()
{
    eventfd_write(eventfd_, 1);
    eventfd_ = -1;
    watch();
}

void Counter::watch()
{
    watched_from_ = value_word_ ? 0 : eventfd_ >= 0 ? threshold_ : UINT64_MAX;
}

QpCounters::~QpCounters()
{
    for (Counter *counter : counters_)
        if (counter)
            --counter->attachments;
}

void QpCounters::attach(const ibv_qp &qp, Counter &counter, uint32_t operations)
{
    require(counter.context == qp.context && operations != 0);
    require(qp.state == IBV_QPS_RESET || qp.state == IBV_QPS_INIT);
    require(!(operations & ~kCountableOperations), EOPNOTSUPP);
    for (size_t index = 0; index < counters_.size(); ++index)
        require(!(operations >> index & 1) || !counters_[index], EBUSY);

    for (size_t index = 0; index < counters_.size(); ++index)
        if (operations >> index & 1)
            counters_[index] = &counter;
    counter.attachments += std::popcount(operations);
    counter.operations |= operations;
}

} // namespace shmverbs
