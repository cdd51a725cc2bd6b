// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter.hpp"

#include <span>

namespace vcntr {

/// The counters that some operations move, and the device counter, if any, that counts for them.
///
/// A device moves one counter for a request. That is either one of the group's own, to which its
/// counters subscribe, or that of a counter in memory, and then the host counts for the others.
class CounterGroup {
public:
    /// Makes groups for sets of counters as they are needed.
    class Pool {
    public:
        /// Whether nothing is under way on its lanes. Sets about that if something is.
        virtual bool drain(CounterGroup &group) = 0;
        /// Takes a counter that is closing out of it, after which no operation uses it.
        virtual void part(CounterGroup &group, Counter &counter) = 0;

    protected:
        ~Pool() = default;
    };

    /// `events` are FI_WRITE and so on.
    explicit CounterGroup(uint64_t events, Pool *pool = nullptr) : events_(events), pool_(pool) {}
    CounterGroup(const CounterGroup &) = delete;
    CounterGroup &operator=(const CounterGroup &) = delete;
    ~CounterGroup() { unbind_all(); }

    uint64_t events() const { return events_; }
    /// Null for the groups that every endpoint has.
    Pool *pool() const { return pool_; }
    std::span<Counter *const> counters() const { return counters_; }
    bool has(const Counter &counter) const
    {
        return std::ranges::find(counters_, &counter) != counters_.end();
    }
    void bind(Counter &counter);
    /// It must have no device counter.
    void unbind(Counter &counter);
    void unbind_all();

    /// Takes the device counter of its first counter in memory, or else makes one. It must not be
    /// attached to any QP meanwhile, and so for count_on_host().
    void count_on(const Device &device);
    /// Leaves it without one, and says why.
    void count_on_host(const char *reason);
    bool on_device() const { return source_; }
    /// Whether its device counter counts nothing else.
    bool exclusive() const { return own_.has_value(); }
    ibv_comp_cntr *device_counter() const { return source_ ? source_->handle() : nullptr; }
    /// The device's count, or 0. Sampling keeps a narrow counter from wrapping unseen.
    uint64_t sample() { return source_ ? source_->sample() : 0; }

    /// Whether what the device counts shows in that counter.
    bool serves(const Counter &counter) const
    {
        return lender_ ? &counter == lender_ : !counter.counts_bytes() && !counter.in_memory();
    }
    /// Whether the host must learn of an operation's success.
    bool needs_host(bool device_counts_it) const
    {
        return device_counts_it ? any_unserved_ : !counters_.empty();
    }

    /// Has its counters' queries tell who counts those events. `host_reason` overrides the device.
    void publish(uint64_t events, const char *host_reason = nullptr);

    void succeeded(uint64_t operations, uint64_t bytes, bool device_counted)
    {
        for (Counter *counter : counters_)
            if (!device_counted || !serves(*counter))
                counter->count_on_host(operations, bytes);
    }

    void failed(const std::shared_ptr<const void> &entry, bool recalled)
    {
        for (Counter *counter : counters_)
            counter->count_failure(entry, recalled);
    }

    /// Operations that are to move it, and are not on its lanes.
    size_t holds = 0;

private:
    void subscribe(Counter &counter);
    const char *why_host_counts(const Counter &counter) const;

    std::vector<Counter *> counters_;
    bool any_unserved_ = false;
    HwCounter *source_ = nullptr;
    const Counter *lender_ = nullptr;
    uint64_t events_;
    Pool *pool_;
    std::optional<HwCounter> own_;
    const char *host_reason_ = nullptr;
};

} // namespace vcntr
