// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/chores.hpp"
#include "vcntr/core/timer.hpp"
#include "vcntr/verbs/slab.hpp"

namespace vcntr {

/// Registered buffers of one size, into which the provider copies data. Registration is slow, so
/// the pool grows by a chore, and if possible before it is empty. Slabs that have been idle for
/// some seconds are freed.
class BouncePool {
public:
    /// Holds a buffer, or none.
    class Lease : public Buffer {
    public:
        Lease() = default;
        Lease(Buffer buffer, BouncePool &pool) : Buffer(buffer), pool_(&pool) {}
        Lease(Lease &&other) noexcept : Buffer(other), pool_(std::exchange(other.pool_, nullptr)) {}
        Lease &operator=(Lease &&other) noexcept
        {
            std::swap<Buffer>(*this, other);
            std::swap(pool_, other.pool_);
            return *this;
        }
        ~Lease()
        {
            if (pool_)
                pool_->give_back(*this);
        }
        explicit operator bool() const { return pool_; }

    private:
        BouncePool *pool_ = nullptr;
    };

    BouncePool(const Device &device, size_t buffer_size, int access, ChoreGroup &chores,
               TimerHeap &timers)
        : device_(device), size_(buffer_size), access_(access), chores_(chores),
          shrink_timer_(timers, [this](util::Time now) { shrink(now); })
    {}
    BouncePool(const BouncePool &) = delete;
    BouncePool &operator=(const BouncePool &) = delete;
    ~BouncePool();

    /// Has the pool grow if it runs low.
    void stock() noexcept
    {
        if (free_.size() < kPerSlab / 2)
            grow();
    }
    /// The lease is empty if the pool is. The buffer that came back last goes out first, since it
    /// is still in the cache.
    Lease try_take();
    /// If the pool is empty, this throws FI_EAGAIN, or why it has never had a buffer.
    Lease take();
    /// Has the timer fire when try_take() is worth another try.
    void await(Timer &timer) const;

private:
    static constexpr size_t kPerSlab = 32;
    static constexpr size_t kKeptSlabs = 2;
    static constexpr std::chrono::seconds kIdleTime{2};

    [[gnu::noinline]] void grow() noexcept;
    [[noreturn, gnu::noinline]] void refuse() const;
    void add(Slab slab);
    [[gnu::noinline]] void give_back(const Buffer &buffer) { free_.push_back(buffer); }
    void shrink(util::Time now);

    const Device &device_;
    size_t size_;
    int access_;
    ChoreGroup &chores_;
    std::shared_ptr<std::vector<Slab>> slabs_ = std::make_shared<std::vector<Slab>>();
    std::vector<Buffer> free_;
    size_t untouched_ = 0; ///< so many at the bottom of those have lain there since shrink()
    Timer shrink_timer_;
    bool growing_ = false;
    int failure_ = 0; ///< why it could not grow at the last try
};

} // namespace vcntr
