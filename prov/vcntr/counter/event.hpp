// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter.hpp"

namespace vcntr {

/// One kind of event on one endpoint, such as its writes: who counts it, and for which counters.
class Event {
public:
    explicit Event(uint64_t flag) : flag_(flag) {}
    Event(const Event &) = delete;
    Event &operator=(const Event &) = delete;
    ~Event() { unbind_all(); }

    uint64_t flag() const { return flag_; }

    /// Gives it a device counter, before any counter is bound.
    void count_on(const Device &device) { source_.emplace(device); }
    /// Leaves it without one, and says why.
    void count_on_host(const char *reason)
    {
        source_.reset();
        host_reason_ = reason;
    }
    bool on_device() const { return source_.has_value(); }
    ibv_comp_cntr *device_counter() const { return source_ ? source_->handle() : nullptr; }

    /// The device's count, or 0. Sampling keeps a narrow counter from wrapping unseen.
    uint64_t sample() { return source_ ? source_->sample() : 0; }

    bool has(const Counter &counter) const
    {
        return std::ranges::find(counters_, &counter) != counters_.end();
    }

    void bind(Counter &counter)
    {
        counters_.reserve(counters_.size() + 1);
        counter.bind(binding(counter));
        counters_.push_back(&counter);
        any_bytes_ |= counter.counts_bytes();
    }

    void unbind_all()
    {
        for (Counter *counter : counters_)
            counter->unbind(*this);
        counters_.clear();
        any_bytes_ = false;
    }

    /// Whether the host must learn of an operation's success.
    bool needs_host(bool device_counts_it) const
    {
        return device_counts_it ? any_bytes_ : !counters_.empty();
    }

    void succeeded(uint64_t operations, uint64_t bytes, bool device_counted)
    {
        for (Counter *counter : counters_)
            if (counter->counts_bytes() || !device_counted)
                counter->count_on_host(counter->counts_bytes() ? bytes : operations);
    }

    void failed(const std::shared_ptr<const void> &entry)
    {
        for (Counter *counter : counters_)
            counter->count_failure(entry);
    }

private:
    Counter::Binding binding(const Counter &counter)
    {
        if (counter.counts_bytes())
            return {this, flag_, nullptr, "the device counts operations, not bytes"};
        return {this, flag_, source_ ? &*source_ : nullptr, host_reason_};
    }

    std::vector<Counter *> counters_;
    bool any_bytes_ = false;
    std::optional<Source> source_;
    uint64_t flag_;
    const char *host_reason_ = nullptr;
};

} // namespace vcntr
