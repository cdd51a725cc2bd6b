// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/remote_fence.hpp"
#include "vcntr/counter/source.hpp"

#include <sched.h>

namespace vcntr {

/// A counter's last value, with which a thread that spins on it can do without the lock. The device
/// is still read each time.
///
/// It serves one thread for good, the first to note a value, so most of it needs no protection.
class Memo {
public:
    /// Whether value() is still right. These two alone need no lock.
    [[gnu::always_inline]] bool holds()
    {
        if (util::seldom(!is_reader()) || util::seldom(uses_ == 0))
            return false;
        inside_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        const Source *source = source_.load(std::memory_order_relaxed);
        const bool holds = util::usually(source) && source->rests_at(reading_, fetched_);
        inside_.store(false, std::memory_order_release);
        if (!holds) [[unlikely]] {
            uses_ = 0;
            return false;
        }
        --uses_;
        return true;
    }
    uint64_t value() const { return value_; }

    /// Notes, for so many reads, the value that goes with the source's last sample. Returns false
    /// if it cannot serve this thread.
    bool note(const Source &source, uint64_t value, unsigned uses)
    {
        if (!reader_.load(std::memory_order_relaxed))
            reader_ = util::RemoteFence::prepare() ? __builtin_thread_pointer() : this;
        if (!is_reader())
            return false;
        reading_ = source.last_reading();
        value_ = value;
        uses_ = uses;
        source_.store(&source, std::memory_order_relaxed);
        noted_ = true;
        return true;
    }

    void drop() { source_.store(nullptr, std::memory_order_relaxed); }

    /// The same, and when this returns the reader has let go of the source.
    void revoke()
    {
        drop();
        if (!std::exchange(noted_, false) || is_reader())
            return;
        util::RemoteFence::raise();
        while (inside_.load(std::memory_order_acquire))
            sched_yield();
    }

private:
    bool is_reader() const
    {
        return reader_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
    }

    std::atomic<const void *> reader_ = nullptr;
    std::atomic<const Source *> source_ = nullptr;
    std::atomic<bool> inside_ = false;
    bool noted_ = false; ///< since the last revoke()

    // The reader's own
    unsigned uses_ = 0;
    Source::Reading reading_{};
    uint64_t value_ = 0;
    uint64_t fetched_ = 0; ///< not on the stack, where it would prevent a tail call
};

} // namespace vcntr
