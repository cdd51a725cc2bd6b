// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <atomic>
#include <cstdint>

namespace util {

/// Tells a background thread whether the application is polling, so that it can keep out of the
/// way. It is a hint: a wrong answer costs time, and nothing else.
class PollActivity {
public:
    /// The application has polled. Call with the engine's lock held.
    void mark(uint64_t weight = 1) { polls_.store(polls() + weight, std::memory_order_relaxed); }

    /// The weight of a poll that did work, which can take as long as very many that do none.
    static constexpr uint64_t kBusy = 8;

    uint64_t polls() const { return polls_.load(std::memory_order_relaxed); }

    /// Forgets the polls so far.
    void reset() { baseline_.store(polls(), std::memory_order_relaxed); }

    /// Whether it has polled, since reset(), more than a thread does on its way to sleep.
    bool polling() const { return polls() - baseline_.load(std::memory_order_relaxed) > kFew; }

private:
    static constexpr uint64_t kFew = 32;

    std::atomic<uint64_t> polls_ = 0;
    std::atomic<uint64_t> baseline_ = 0;
};

} // namespace util
