// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter.hpp"

#include <algorithm>
#include <optional>
#include <span>

namespace vcntr {

/// Counters that move together, and the device counter, if there is one, that counts for them.
///
/// A device moves one counter for a request. That is either the group's own, to which its counters
/// subscribe, or that of a counter in memory. In the second case the host counts for the others.
class CounterGroup {
public:
    /// Makes groups as operations, addresses and regions need them.
    class Pool {
    public:
        /// Whether nothing is under way on the group's lanes. If something is, this flushes them.
        virtual bool drain(CounterGroup &group) = 0;
        /// Takes a counter that is closing out of the group, which no operation uses after that.
        /// Returns false if it has to be called again.
        virtual bool part(CounterGroup &group, Counter &counter) = 0;

    protected:
        ~Pool() = default;
    };

    /// `events` are FI_WRITE and so on.
    explicit CounterGroup(uint64_t events, Pool *pool = nullptr, uint32_t id = 0)
        : events_(events), pool_(pool), id_(id)
    {}
    CounterGroup(const CounterGroup &) = delete;
    CounterGroup &operator=(const CounterGroup &) = delete;
    ~CounterGroup() { unbind_all(); }

    uint64_t events() const { return events_; }
    /// Null for the groups that every endpoint has.
    Pool *pool() const { return pool_; }
    /// The number by which the transport and peers know a group of the pool's.
    uint32_t id() const { return id_; }

    std::span<Counter *const> counters() const { return counters_; }
    bool has(const Counter &counter) const { return std::ranges::count(counters_, &counter) > 0; }
    void bind(Counter &counter);
    /// The group must have no device counter.
    void unbind(Counter &counter);
    /// The same for any group, and a counter that is not in memory.
    void release(Counter &counter);
    void unbind_all();

    // No QP may have the group's device counter attached during these two.
    /// Takes the device counter of its first counter in memory, or else pauses the lock to make
    /// one. `own_work` says that it will count this endpoint's operations, and not those of peers.
    void count_on(const Device &device, Worker &worker, bool own_work);
    /// Gives up its device counter. `reason` is for the counters' queries.
    void count_on_host(const char *reason);

    /// For peers that are nearby, or for the others. Only one device can count in a word in memory.
    bool on_device(bool nearby = false) const
    {
        return nearby ? nearby_.has_value() : hw_ != nullptr;
    }
    /// Whether there is any use in having the device count an operation.
    bool counts_on_device(bool nearby) const { return counts_on_device_[nearby]; }
    DeviceCounters device_counter() const
    {
        return {hw_ ? hw_->handle() : nullptr, nearby_ ? nearby_->handle() : nullptr};
    }
    /// Whether a QP has its own device counter.
    bool attached() const { return (own_ && own_->attached()) || (nearby_ && nearby_->attached()); }
    /// Keeps a narrow device counter from wrapping unseen.
    void sample()
    {
        if (hw_)
            hw_->sample();
    }
    void catch_up(Lag lag, Worker &worker)
    {
        if (own_)
            own_->catch_up(lag, worker);
        if (nearby_)
            nearby_->catch_up(lag, worker);
    }

    /// Whether what the device counts shows in that counter.
    bool serves(const Counter &counter) const
    {
        return lender_ ? &counter == lender_ : !counter.counts_bytes() && !counter.in_memory();
    }
    /// Whether the host must learn of an operation's success.
    bool needs_host(bool device_counts_it) const { return needs_host_[device_counts_it]; }
    /// Has its counters' queries tell who counts those events. `host_reason` overrides the device.
    void publish(uint64_t events, const char *host_reason = nullptr);

    /// The host has seen an operation succeed that the device has counted.
    void note_completion(bool nearby = false)
    {
        if (std::optional<HwCounter> &hw = nearby ? nearby_ : own_)
            hw->note_completion();
    }
    /// Moves the counters that the device has not moved.
    void succeeded(uint64_t operations, uint64_t bytes, bool device_counted);
    /// As Counter::count_failure().
    [[gnu::noinline]] void failed(const std::shared_ptr<const void> &entry, bool recalled);

    /// The operations that will move it, and are not on its lanes.
    size_t holds = 0;

private:
    void review();
    void subscribe(Counter &counter);
    void unsubscribe(Counter &counter);
    const char *why_host_counts(const Counter &counter) const;

    std::vector<Counter *> counters_;
    // Each operation asks these, so they are kept by review().
    std::array<bool, 2> counts_on_device_{};
    std::array<bool, 2> needs_host_{};
    /// There is a nearby device, which cannot count in the lender's word.
    bool lacks_nearby_ = false;
    HwCounter *hw_ = nullptr;
    const Counter *lender_ = nullptr; ///< the counter in memory whose device counter it uses
    uint64_t events_;
    Pool *pool_;
    uint32_t id_;
    std::optional<HwCounter> own_;
    std::optional<HwCounter> nearby_; ///< the same on the nearby device
    const char *host_reason_ = nullptr;
};

} // namespace vcntr
