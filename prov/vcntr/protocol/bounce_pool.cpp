// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/bounce_pool.hpp"

#include "vcntr/base/log.hpp"

#include <bit>

namespace vcntr {

BouncePool::~BouncePool()
{
    chores_.ungrouped().add_or_do([slabs = slabs_] { slabs->clear(); });
}

void BouncePool::stock() noexcept
try {
    if (free_.size() >= kPerSlab / 2 || growing_)
        return;
    struct Growth {
        std::optional<Slab> slab;
        int failure = 0;
    };
    const auto growth = std::make_shared<Growth>();
    chores_.add(
        [this, growth] {
            try {
                growth->slab.emplace(device_, size_, kPerSlab, access_);
            } catch (const std::exception &) {
                growth->failure = -report_exception(FI_LOG_MR);
            }
        },
        [this, growth] {
            growing_ = false;
            failure_ = growth->failure;
            if (growth->slab)
                add(std::move(*growth->slab));
        });
    growing_ = true;
} catch (const std::exception &) {
    report_exception(FI_LOG_MR);
}

void BouncePool::add(Slab slab)
{
    // A lease gives its buffer back with no allocation.
    free_.reserve(std::bit_ceil((slabs_->size() + 1) * kPerSlab));
    const Slab &kept = slabs_->emplace_back(std::move(slab));
    for (size_t index = 0; index < kPerSlab; ++index)
        free_.push_back(kept[index]);
}

BouncePool::Lease BouncePool::try_take()
{
    stock();
    if (free_.empty())
        return {};
    Lease lease(free_.back(), *this);
    free_.pop_back();
    return lease;
}

BouncePool::Lease BouncePool::take()
{
    Lease lease = try_take();
    if (!lease)
        throw Error(failure_ != 0 ? failure_ : FI_EAGAIN,
                    "there is no registered buffer to copy the data into");
    return lease;
}

void BouncePool::await(Timer &timer) const
{
    // About as long as the registration of a slab takes
    constexpr std::chrono::milliseconds kPause{1};
    if (failure_ != 0)
        timer.fire_at_tick();
    else
        timer.fire_by(util::Clock::now() + kPause);
}

} // namespace vcntr
