// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace vcntr {

class Counter;
class TriggerQueue;
class TriggerScheduler;

/// Work that waits for a counter to reach a threshold.
class Trigger : public util::List<Trigger>::Links {
public:
    struct Terms {
        uint64_t threshold;
        /// It is deferred work, for which errors count towards the threshold too.
        bool deferred;
        const void *name; ///< by which the application can cancel it
    };

    using Owned = std::unique_ptr<Trigger>;
    using Test = std::function<bool(const Trigger &)>;

    /// It takes itself off the scheduler's books.
    virtual ~Trigger();

    /// Returns false if it has to be tried again later.
    virtual bool fire() noexcept = 0;
    /// Reports that it will never start. It returns what fire() does.
    virtual bool cancel() noexcept = 0;
    /// The counter that it names, to be counted on or to change. It can be null.
    virtual Counter *target() const = 0;

    /// Triggers become due in this order: by threshold, and then by arrival.
    using Rank = std::pair<uint64_t, uint64_t>;
    Rank rank() const { return {terms.threshold, arrival_}; }

    const Terms terms;
    const void *const owner; ///< the context that will post it, if it is a transfer

protected:
    Trigger(const Terms &on, const void *of) : Links{}, terms(on), owner(of) {}

private:
    friend class ThresholdQueue;
    friend TriggerQueue;
    friend TriggerScheduler;

    enum class Place : uint8_t { in_order, out_of_order, due };
    /// Why it is due.
    enum class Cause : uint8_t { value, errors, cancelled };

    uint64_t arrival_ = 0;
    TriggerScheduler *scheduler_ = nullptr;
    TriggerQueue *queue_ = nullptr;
    Place place_ = Place::in_order;
    Cause cause_ = Cause::value;
    bool indexed_ = false;
};

} // namespace vcntr
