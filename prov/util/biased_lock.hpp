// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/remote_fence.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <mutex>
#include <utility>

#include <linux/futex.h>

namespace util {

/// A mutex that is nearly free for a thread that keeps taking it.
///
/// An atomic read-modify-write waits for all earlier stores, and on a data path those go to lines
/// that a peer is polling. So a thread that has taken the mutex many times in a row becomes the
/// favourite, and from then on only marks itself as inside, with a plain store. Any other thread
/// takes the mutex, ends the favour, and pays for both sides' fence with membarrier(2).
class BiasedLock {
    /// Belongs to one thread for good, so a former favourite cannot disturb the present one.
    struct Seat {
        std::atomic<const void *> thread = nullptr;
        std::atomic<uint32_t> inside = 0; ///< a futex
    };

public:
    /// Work for a thread to do as soon as it has let go of the lock.
    class Errand {
    public:
        virtual void run() noexcept = 0;

    protected:
        ~Errand() = default;
    };

    class Guard {
    public:
        explicit Guard(BiasedLock &lock)
            : lock_(lock), seat_(lock.favourite_.load(std::memory_order_relaxed))
        {
            if (!lock.enter(*seat_)) [[unlikely]] {
                seat_ = nullptr;
                lock.enter_by_mutex();
            }
        }
        Guard(const Guard &) = delete;
        Guard &operator=(const Guard &) = delete;
        ~Guard()
        {
            if (lock_.errand) [[unlikely]]
                lock_.leave_for_errand(seat_);
            else
                lock_.leave(seat_);
        }

    private:
        BiasedLock &lock_;
        Seat *seat_;
    };

    /// Holds the lock for a call that sets something up. Only within this may there be a Pause.
    class PausableGuard {
    public:
        explicit PausableGuard(BiasedLock &lock) : lock_(lock) { lock.enter_pausable(); }
        PausableGuard(const PausableGuard &) = delete;
        PausableGuard &operator=(const PausableGuard &) = delete;
        ~PausableGuard() { lock_.leave_pausable(); }

    private:
        BiasedLock &lock_;
    };

    /// Lets go of the lock for as long as it lives.
    class Pause {
    public:
        explicit Pause(BiasedLock &lock) : lock_(lock) { lock.leave_pausable(); }
        Pause(const Pause &) = delete;
        Pause &operator=(const Pause &) = delete;
        ~Pause() { lock_.enter_pausable(); }

    private:
        BiasedLock &lock_;
    };

    /// Whether the calling thread holds the lock.
    bool held() const
    {
        const void *self = __builtin_thread_pointer();
        return mutex_holder_ == self || std::ranges::any_of(seats_, [&](const Seat &seat) {
                   return seat.thread == self && seat.inside != 0;
               });
    }

    /// Null if there is none. Only the thread that holds the lock may use it.
    Errand *errand = nullptr;

private:
    static constexpr unsigned kStreakForFavour = 256;

    /// Enters if the seat is the caller's, and still the favourite.
    bool enter(Seat &seat)
    {
        if (seat.thread.load(std::memory_order_relaxed) != __builtin_thread_pointer()) [[unlikely]]
            return false;
        seat.inside.store(1, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (favourite_.load(std::memory_order_acquire) == &seat) [[likely]]
            return true;
        vacate(seat);
        return false;
    }

    void vacate(Seat &seat)
    {
        seat.inside.store(0, std::memory_order_release);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (favourite_.load(std::memory_order_relaxed) != &seat) [[unlikely]]
            wake_successor(seat);
    }

    [[gnu::noinline, gnu::cold]] static void wake_successor(Seat &seat)
    {
        syscall(SYS_futex, &seat.inside, FUTEX_WAKE_PRIVATE, 1);
    }

    /// `seat` is null for the mutex.
    void leave(Seat *seat)
    {
        if (seat) [[likely]]
            return vacate(*seat);
        mutex_holder_.store(nullptr, std::memory_order_relaxed);
        mutex_.unlock();
    }

    [[gnu::noinline, gnu::cold]] void leave_for_errand(Seat *seat)
    {
        Errand *own = std::exchange(errand, nullptr);
        leave(seat);
        if (own)
            own->run();
    }

    [[gnu::noinline]] void enter_by_mutex()
    {
        mutex_.lock();
        if (Seat *seat = favourite_.load(std::memory_order_relaxed); seat != &nobody_) {
            favourite_.store(&nobody_);
            RemoteFence::raise();
            while (seat->inside.load(std::memory_order_acquire) != 0)
                syscall(SYS_futex, &seat->inside, FUTEX_WAIT_PRIVATE, 1, nullptr);
            streak_ = 0;
        }

        const void *self = __builtin_thread_pointer();
        mutex_holder_.store(self, std::memory_order_relaxed);
        streak_ = last_ == self ? streak_ + 1 : 0;
        last_ = self;
        if (streak_ == kStreakForFavour && can_favour_)
            favour(self);
    }

    void enter_pausable()
    {
        enter_by_mutex();
        pausable_ = true;
    }

    void leave_pausable()
    {
        assert(pausable_ && held());
        pausable_ = false;
        leave_for_errand(nullptr);
    }

    void favour(const void *thread)
    {
        for (Seat &seat : seats_) {
            const void *holder = seat.thread.load(std::memory_order_relaxed);
            if (holder == thread || !holder) {
                seat.thread.store(thread, std::memory_order_relaxed);
                favourite_.store(&seat, std::memory_order_release);
                return;
            }
        }
    }

    std::atomic<Seat *> favourite_ = &nobody_;
    std::array<Seat, 16> seats_;
    Seat nobody_;

    std::mutex mutex_;
    std::atomic<const void *> mutex_holder_ = nullptr;
    const void *last_ = nullptr;
    unsigned streak_ = 0;
    bool pausable_ = false;
    const bool can_favour_ = RemoteFence::prepare();
};

using Guard = BiasedLock::Guard;
using PausableGuard = BiasedLock::PausableGuard;
using Pause = BiasedLock::Pause;

} // namespace util
