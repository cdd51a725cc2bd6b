// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/receive_pool.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

/// Further buffers are kept for so long after a burst, and not asked for after a refusal.
constexpr std::chrono::seconds kBurstMemory{3};

uint32_t capacity_for(const DeviceContext &context, const ReceivePool::Memory &memory)
{
    const size_t lockable = context.device.share_of_lockable() / memory.buffer_size;
    const size_t most =
        memory.further ? std::min<size_t>(context.sizes.most_receives, lockable) : 0;
    return std::max<size_t>(context.sizes.receives, std::bit_floor(most));
}

} // namespace

ReceivePool::ReceivePool(DeviceContext &context, const Memory &memory,
                         std::function<void(uint32_t)> post)
    : context_(context), memory_(memory), post_(std::move(post)),
      first_size_(context.sizes.receives), capacity_(capacity_for(context, memory))
{
    buffers_.reserve(capacity_);
    retired_.reserve(capacity_ - first_size_);
    for (uint32_t index = 0; index < first_size_; ++index)
        buffers_.push_back(memory.first[index]);
}

void ReceivePool::meet_demand()
{
    const util::Time now = context_.worker.timers().coarse_now();
    needed_until_ = now + kBurstMemory;
    try {
        while (!retired_.empty()) {
            const uint32_t index = retired_.back();
            retired_.pop_back();
            post_(index);
        }
        if (burst_.length >= size() - size() / 4 && size() < capacity_ && !growth_.running() &&
            now >= next_growth_)
            growth_.start(
                context_.worker.chores(),
                [&device = context_.device, bytes = buffer_size(), count = size()] {
                    return std::make_shared<Slab>(device, bytes, count);
                },
                std::bind_front(&ReceivePool::add, this));
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_DATA);
    }
}

void ReceivePool::add(const Job::Result &result)
{
    const uint32_t count = size();
    try {
        memory_.further->push_back(result.get<Slab>());
    } catch (const std::exception &error) {
        next_growth_ = util::Clock::now() + kBurstMemory;
        return inform(FI_LOG_EP_DATA, "there are no more than %u receives: %s", count,
                      error.what());
    }
    for (uint32_t index = 0; index < count; ++index)
        buffers_.push_back((*memory_.further->back())[index]);
    for (uint32_t index = count; index < 2 * count; ++index)
        post_(index);
}

bool ReceivePool::retire(uint32_t index)
{
    // A slab that is on its way is as large as all the others.
    if (growth_.running() || context_.worker.timers().coarse_now() < needed_until_)
        return false;
    retired_.push_back(index);
    if (retired_.size() == size() - first_size_) {
        retired_.clear();
        buffers_.resize(first_size_);
        context_.worker.chores().add_or_do([slabs = std::exchange(*memory_.further, {})] {});
    }
    return true;
}

} // namespace vcntr
