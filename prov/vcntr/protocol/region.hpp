// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/device/device.hpp"

#include <unordered_map>

namespace vcntr {

class Counter;

struct Memory {
    uint64_t address;
    size_t length;
    bool on_gpu = false; ///< only devices can reach it
    util::Fd dmabuf{};   ///< if there is one, devices reach it through that
    uint64_t offset = 0;
};

/// Memory that the application has registered. A descriptor is a pointer to one.
class Region {
public:
    Region(const Device &device, Memory memory, int access)
        : device_(device), memory_(std::move(memory)), access_(access), mr_(register_for(access))
    {}

    bool on_gpu() const { return memory_.on_gpu; }
    uint32_t lkey() const { return mr_->lkey; }
    uint32_t rkey() const { return mr_->rkey; }

    bool covers(uint64_t address, uint64_t length, int access) const
    {
        const uint64_t offset = address - memory_.address;
        return offset <= memory_.length && length <= memory_.length - offset &&
               !(access & ~access_);
    }

    /// A key by which a receiver can read a message from here. The application's own key must
    /// allow no more than it asked for, so this may be that of a second registration.
    uint32_t rendezvous_key()
    {
        if (access_ & IBV_ACCESS_REMOTE_READ)
            return rkey();
        if (!readable_)
            readable_ = register_for(IBV_ACCESS_REMOTE_READ);
        return readable_->rkey;
    }

    std::vector<Counter *> counters; ///< of what peers write to it

private:
    Owned<ibv_mr> register_for(int access) const
    {
        if (memory_.dmabuf)
            return device_.register_dmabuf(memory_.dmabuf.get(), memory_.offset, memory_.address,
                                           memory_.length, access);
        return device_.register_memory(reinterpret_cast<void *>(memory_.address), memory_.length,
                                       access);
    }

    const Device &device_;
    Memory memory_;
    int access_;
    Owned<ibv_mr> mr_;
    Owned<ibv_mr> readable_;
};

inline bool is_on_gpu(const void *descriptor)
{
    return descriptor && static_cast<const Region *>(descriptor)->on_gpu();
}

/// A domain's regions by their keys, for the accesses that the host makes on behalf of peers.
class Regions {
public:
    void add(const Region &region) { by_key_.emplace(region.rkey(), &region); }
    void remove(const Region &region) { by_key_.erase(region.rkey()); }

    /// Null if there is none.
    const Region *find(uint64_t key) const
    {
        const auto found = by_key_.find(key);
        return found != by_key_.end() ? found->second : nullptr;
    }
    const auto &all() const { return by_key_; }

private:
    std::unordered_map<uint64_t, const Region *> by_key_;
};

} // namespace vcntr
