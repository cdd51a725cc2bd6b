// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/windows.hpp"

#include "shmverbs/core/limits.hpp"

#include <utility>

namespace shmverbs {
namespace {

constexpr unsigned kTagBits = 8;

uint32_t handle_in(uint32_t key)
{
    return (key - kFirstWindowKey) >> kTagBits;
}

RegionView whole(const Mr &region)
{
    return {static_cast<std::byte *>(region.addr), region.iova, region.length};
}

void unbind(Window &window)
{
    if (Mr *region = std::exchange(window.region, nullptr))
        --region->windows;
}

bool may_bind(const Mr *region, const ibv_qp &qp, const ibv_mw_bind_info &info)
{
    const unsigned needed =
        IBV_ACCESS_MW_BIND |
        (info.mw_access_flags & IBV_ACCESS_REMOTE_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
    return region && region->pd == qp.pd && (region->access & needed) == needed &&
           !(info.mw_access_flags & ~(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) &&
           whole(*region).resolve(info.addr, info.length);
}

} // namespace

Window *Windows::add(Pd &pd, ibv_mw_type type)
{
    require(type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2);
    require(windows_.size() < kCapacity, ENOMEM);
    do
        last_ = (last_ + 1) % kCapacity;
    while (windows_.contains(last_));
    const uint32_t key = kFirstWindowKey | last_ << kTagBits;
    auto window = std::make_unique<Window>(Window{{pd.context, &pd, key, last_, type}, key});
    windows_.emplace(last_, window.get());
    ++pd.users;
    return window.release();
}

void Windows::remove(Window *window)
{
    unbind(*window);
    windows_.erase(window->handle);
    --static_cast<Pd *>(window->pd)->users;
    delete window;
}

bool Windows::bind(const ibv_qp &qp, Window &window, uint32_t key, const ibv_mw_bind_info &info)
{
    // A window of type 1 is unbound by an empty bind, and one of type 2 has to be invalidated.
    const bool unbinds = window.type == IBV_MW_TYPE_1 && info.length == 0;
    auto *region = static_cast<Mr *>(info.mr);
    if (window.pd != qp.pd || handle_in(key) != window.handle ||
        (window.type == IBV_MW_TYPE_2 && window.region) ||
        (!unbinds && !may_bind(region, qp, info)))
        return false;
    unbind(window);
    window.key = key;
    if (!unbinds) {
        window.region = region;
        window.bound = info;
        window.qpn = qp.qp_num;
        ++region->windows;
    }
    return true;
}

Window *Windows::find(const ibv_qp &qp, uint32_t key) const
{
    const auto found = windows_.find(handle_in(key));
    Window *window = found != windows_.end() ? found->second : nullptr;
    const bool reaches = window && window->region && window->key == key && window->pd == qp.pd &&
                         (window->type == IBV_MW_TYPE_1 || window->qpn == qp.qp_num);
    return reaches ? window : nullptr;
}

bool Windows::invalidate(const ibv_qp &qp, uint32_t key)
{
    Window *window = find(qp, key);
    if (!window || window->type != IBV_MW_TYPE_2)
        return false;
    unbind(*window);
    return true;
}

RegionView Window::view(unsigned access) const
{
    if (!(bound.mw_access_flags & access))
        return {};
    return {whole(*region).resolve(bound.addr, bound.length), bound.addr, bound.length};
}

} // namespace shmverbs
