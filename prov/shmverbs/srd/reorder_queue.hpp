// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/settings.hpp"
#include "util/clock.hpp"

#include <map>
#include <random>

namespace shmverbs::srd {

/// Each user of SHMVERBS_SEED draws from a sequence of its own, so that they do not disturb each
/// other.
enum class RandomStream : uint32_t { execution, completion, lag };

inline std::mt19937 random_for(const Settings &settings, RandomStream stream)
{
    std::seed_seq seed{static_cast<uint32_t>(settings.seed),
                       static_cast<uint32_t>(settings.seed >> 32), static_cast<uint32_t>(stream)};
    return std::mt19937(seed);
}

/// A queue that models a network with many paths: on average every second item lets a few later
/// ones overtake it. An item waits only briefly for those, so the seed alone decides the order of
/// items that arrive together.
template <class T>
class ReorderQueue {
public:
    ReorderQueue(const Settings &settings, RandomStream stream)
        : random_(random_for(settings, stream)), ordered_(settings.srd.ordered)
    {}

    void push(T item)
    {
        const uint64_t yields =
            ordered_ || random_() % 2 == 0 ? 0 : 2 + random_() % kMostOvertakers;
        items_.emplace(++pushed_ + yields,
                       Item{std::move(item), util::Clock::now() + kLongestWait});
    }

    bool empty() const { return items_.empty(); }

    /// Whether there is a front item that has been overtaken enough, or has waited long enough.
    bool ready() const
    {
        return !empty() && (items_.begin()->first <= pushed_ ||
                            items_.begin()->second.due <= util::Clock::now());
    }
    const T &front() const { return items_.begin()->second.value; }
    void pop() { items_.erase(items_.begin()); }

    template <class Which>
    void erase_if(Which which)
    {
        std::erase_if(items_, [&](const auto &entry) { return which(entry.second.value); });
    }

private:
    static constexpr unsigned kMostOvertakers = 8;
    static constexpr std::chrono::microseconds kLongestWait{20};

    struct Item {
        T value;
        util::Time due;
    };

    std::multimap<uint64_t, Item> items_; ///< by the place in the output that each has drawn
    uint64_t pushed_ = 0;
    std::mt19937 random_;
    bool ordered_;
};

} // namespace shmverbs::srd
