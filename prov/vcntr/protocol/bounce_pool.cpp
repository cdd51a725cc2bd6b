// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/bounce_pool.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>
#include <bit>
#include <span>

namespace vcntr {

BouncePool::~BouncePool()
{
    chores_.ungrouped().add_or_do([slabs = slabs_] { slabs->clear(); });
}

void BouncePool::grow() noexcept
try {
    if (growing_ || (failure_ != 0 && !slabs_->empty()))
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
            if (failure_ != 0 || slabs_->size() > kKeptSlabs)
                shrink_timer_.fire_by(util::Clock::now() +
                                      (failure_ != 0 ? TimerHeap::kTick : kIdleTime));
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

/// It also lets a pool that could not grow try again.
void BouncePool::shrink(util::Time now)
{
    failure_ = 0;
    const auto idle = std::span(free_).first(untouched_);
    std::ranges::sort(idle, {}, &Buffer::lkey);
    const auto is_used = [&](const Slab &slab) {
        const auto first = std::ranges::lower_bound(idle, slab[0].lkey, {}, &Buffer::lkey);
        return std::ranges::upper_bound(idle, slab[0].lkey, {}, &Buffer::lkey) - first != kPerSlab;
    };
    const auto kept = static_cast<ptrdiff_t>(std::min(kKeptSlabs, slabs_->size()));
    const auto first_spare = std::partition(slabs_->begin() + kept, slabs_->end(), is_used);
    const auto freed = std::make_shared<std::vector<Slab>>(std::make_move_iterator(first_spare),
                                                           std::make_move_iterator(slabs_->end()));
    slabs_->erase(first_spare, slabs_->end());

    const auto key_of = [](const Slab &slab) { return slab[0].lkey; };
    std::ranges::sort(*freed, {}, key_of);
    std::erase_if(free_, [&](const Buffer &buffer) {
        return std::ranges::binary_search(*freed, buffer.lkey, {}, key_of);
    });
    if (!freed->empty())
        chores_.ungrouped().add_or_do([freed] { freed->clear(); });
    untouched_ = free_.size();
    if (slabs_->size() > kKeptSlabs)
        shrink_timer_.fire_by(now + kIdleTime);
}

BouncePool::Lease BouncePool::try_take()
{
    stock();
    if (free_.empty())
        return {};
    Lease lease(free_.back(), *this);
    free_.pop_back();
    untouched_ = std::min(untouched_, free_.size());
    return lease;
}

BouncePool::Lease BouncePool::take()
{
    Lease lease = try_take();
    if (!lease)
        refuse();
    return lease;
}

void BouncePool::refuse() const
{
    throw Error(failure_ != 0 && slabs_->empty() ? failure_ : FI_EAGAIN,
                "there is no registered buffer to copy the data into");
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
