// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Work that waits for a counter.
#pragma once

#include "util/list.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <tuple>

namespace vcntr {

class Counter;
class TriggerQueue;

class Trigger : public util::List<Trigger>::Links {
public:
    struct Terms {
        uint64_t threshold;
        /// It is deferred work, for which errors count towards the threshold too.
        bool deferred;
        const void *name; ///< by which it can be cancelled
    };

    /// Returns it to the memory that CounterMonitor::make() took it from.
    struct Dispose {
        void operator()(Trigger *trigger) const;
    };
    using Owned = std::unique_ptr<Trigger, Dispose>;
    using Test = std::function<bool(const Trigger &)>;

    Trigger(const Trigger &) = delete;
    Trigger &operator=(const Trigger &) = delete;
    virtual ~Trigger() = default;

    /// Returns false if it has to be tried again later.
    virtual bool fire() noexcept = 0;
    /// Reports that it will never start. It returns what fire() does.
    virtual bool cancel() noexcept = 0;
    /// The counter that it names to count it, or to change. It can be null.
    virtual Counter *target() const = 0;

    const Terms terms;
    const void *const owner; ///< its endpoint, if it has one

protected:
    Trigger(const Terms &on, const void *of) : Links{}, terms(on), owner(of) {}

private:
    friend class CounterMonitor;
    friend class TriggerIndex;
    friend class TriggerQueue;
    friend class ThresholdQueue;

    enum class Place : uint8_t { run, rest, due };
    /// Why it is due.
    enum class Cause : uint8_t { value, errors, cancelled };

    uint64_t arrival_ = 0;
    class CounterMonitor *monitor_ = nullptr;
    TriggerQueue *home_ = nullptr;
    uint32_t size_ = 0;
    Place place_ = Place::run;
    Cause cause_ = Cause::value;
    bool named_ = false; ///< it is among the TriggerIndex
};

/// A domain's triggers by their names. Few programs cancel any, so it is kept only from a cancel
/// until no trigger is left.
class TriggerIndex {
public:
    explicit TriggerIndex(std::pmr::memory_resource &memory) : triggers_(&memory) {}

    /// Whether it has all of the domain's triggers, and so must be given each new one.
    bool complete = false;

    void add(Trigger &trigger);
    void remove(Trigger &trigger);
    /// The endpoint's triggered operation of that name with the lowest threshold, or null.
    Trigger *find_operation(const void *owner, const void *name) const;
    /// The counter's first deferred work with that threshold and name, or null.
    Trigger *find_work(const TriggerQueue &home, uint64_t threshold, const void *name) const;

private:
    /// The name, the endpoint or the home of deferred work, the threshold, the arrival, the home.
    using Key = std::tuple<uintptr_t, uintptr_t, uint64_t, uint64_t, uintptr_t>;

    static Key key(const Trigger &trigger);
    Trigger *find(const void *name, const void *scope, uint64_t lowest) const;

    std::pmr::map<Key, Trigger *> triggers_;
};

/// TriggerQueue in the order of threshold, and then of arrival. Nearly all come in that order, and
/// those need no search and no memory.
class ThresholdQueue {
public:
    explicit ThresholdQueue(std::pmr::memory_resource &memory) : rest_(&memory) {}
    ThresholdQueue(const ThresholdQueue &) = delete;
    ThresholdQueue &operator=(const ThresholdQueue &) = delete;
    ~ThresholdQueue();

    static bool precedes(const Trigger &one, const Trigger &other) { return key(one) < key(other); }

    size_t size() const { return size_; }
    /// Null if there is none.
    Trigger *first() const { return rest_.empty() ? run_.first() : first_of_both(); }
    void add(Trigger::Owned trigger);
    Trigger::Owned take(Trigger &trigger);
    void name_all(TriggerIndex &names);
    void discard(const Trigger::Test &test);

private:
    using Key = std::pair<uint64_t, uint64_t>;
    using Map = std::pmr::map<Key, Trigger::Owned>;

    static Key key(const Trigger &trigger) { return {trigger.terms.threshold, trigger.arrival_}; }
    Trigger *first_of_both() const;

    util::List<Trigger> run_; ///< it owns them
    Map rest_;
    size_t size_ = 0;
};

/// The triggers of one counter. They become due by threshold, and then in the order of their
/// arrival, and fire in that order.
class TriggerQueue {
public:
    TriggerQueue(std::pmr::memory_resource &memory, TriggerIndex &names)
        : names_(names), plain_(memory), deferred_(memory)
    {}
    TriggerQueue(const TriggerQueue &) = delete;
    TriggerQueue &operator=(const TriggerQueue &) = delete;
    ~TriggerQueue();

    bool any_waiting() const { return waiting() > 0; }
    size_t waiting() const { return plain_.size() + deferred_.size(); }
    bool any_due() const { return due_.first(); }

    void add(Trigger::Owned trigger);
    /// Makes those due that these values have reached. They stay due whatever comes after.
    void collect(uint64_t value, uint64_t errors);
    /// The lowest value at which any that waits becomes due.
    uint64_t wanted(uint64_t errors) const;
    /// Makes those that wait due for Trigger::cancel().
    void cancel_waiting();
    /// The same, and for those that are due already.
    void cancel_all();
    /// Returns false if one has to be tried again, which holds up the rest. They are `counter`'s.
    bool fire(const Counter &counter, uint64_t &fired);

    /// Takes it from the counter that has it, whether it waits or is due.
    static Trigger::Owned take(Trigger &trigger);
    void name_all();
    void discard(const Trigger::Test &test);

private:
    static bool fire_after_error(Trigger &trigger, uint64_t &fired);
    Trigger::Owned take_due(Trigger &trigger);

    TriggerIndex &names_;
    ThresholdQueue plain_;
    ThresholdQueue deferred_;
    util::List<Trigger> due_; ///< it owns them
    uint64_t arrivals_ = 0;
};

} // namespace vcntr
