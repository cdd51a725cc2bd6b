// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/counter_group.hpp"

namespace vcntr {

void CounterGroup::bind(Counter &counter)
{
    if (has(counter))
        return;
    counters_.reserve(counters_.size() + 1);
    counter.join(*this);
    counters_.push_back(&counter);
    review();
    subscribe(counter);
}

void CounterGroup::review()
{
    const bool any = !counters_.empty();
    counts_on_device_ = {any && on_device(false), any && on_device(true)};
    needs_host_ = {any, !std::ranges::all_of(counters_, [&](auto *one) { return serves(*one); })};
}

void CounterGroup::subscribe(Counter &counter)
{
    for (std::optional<HwCounter> *hw : {&nearby_, &own_})
        if (*hw && serves(counter))
            counter.subscribe(**hw);
}

void CounterGroup::unsubscribe(Counter &counter)
{
    for (std::optional<HwCounter> *hw : {&nearby_, &own_})
        if (*hw)
            counter.unsubscribe(**hw);
}

void CounterGroup::unbind(Counter &counter)
{
    std::erase(counters_, &counter);
    review();
    counter.leave(*this);
}

void CounterGroup::release(Counter &counter)
{
    assert(!counter.in_memory());
    unsubscribe(counter);
    unbind(counter);
}

void CounterGroup::unbind_all()
{
    for (Counter *counter : counters_) {
        unsubscribe(*counter);
        counter->leave(*this);
    }
    counters_.clear();
    review();
}

void CounterGroup::count_on(const Device &device, Worker &worker, bool own_work)
{
    count_on_host(host_reason_);
    const auto lender = std::ranges::find_if(counters_, &Counter::in_memory);
    lender_ = lender != counters_.end() ? *lender : nullptr;
    if (lender_) {
        hw_ = (*lender)->in_memory();
        lacks_nearby_ = device.nearby();
    } else {
        DeviceCounters made;
        {
            const util::Pause pause(worker.lock());
            made.own = worker.chores().share(device.create_counter());
            if (device.nearby())
                made.nearby = worker.chores().share(device.nearby()->create_counter());
        }
        hw_ = &own_.emplace(device, made.own, own_work && device.signals_all());
        if (made.nearby)
            nearby_.emplace(*device.nearby(), made.nearby);
    }
    review();
    for (Counter *counter : counters_)
        subscribe(*counter);
}

void CounterGroup::count_on_host(const char *reason)
{
    for (Counter *counter : counters_)
        unsubscribe(*counter);
    hw_ = nullptr;
    lacks_nearby_ = false;
    nearby_.reset();
    own_.reset();
    host_reason_ = reason;
    review();
}

void CounterGroup::publish(uint64_t events, const char *host_reason)
{
    events_ |= events;
    for (Counter *counter : counters_) {
        if (lacks_nearby_)
            counter->note(events,
                          "only the NIC counts in memory, and peers on this host bypass it");
        counter->note(events, host_reason ? host_reason : why_host_counts(*counter));
    }
}

void CounterGroup::succeeded(uint64_t operations, uint64_t bytes, bool device_counted)
{
    for (Counter *counter : counters_)
        if (!device_counted || !serves(*counter))
            counter->count_on_host(operations, bytes);
}

void CounterGroup::failed(const std::shared_ptr<const void> &entry, bool recalled)
{
    for (Counter *counter : counters_)
        counter->count_failure(entry, recalled);
}

const char *CounterGroup::why_host_counts(const Counter &counter) const
{
    if (counter.counts_bytes())
        return "the device counts operations, not bytes";
    if (!hw_)
        return host_reason_;
    if (serves(counter))
        return nullptr;
    return lender_ ? "the device counts that operation in another counter's word"
                   : "a counter in memory must be bound before fi_enable";
}

} // namespace vcntr
