// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/verbs/device.hpp"

#include <rdma/fabric.h>

#include <memory>

namespace vcntr {

class Counter;

// The ways in which memory can be used.
inline constexpr int kLocalRead = 0;
inline constexpr int kLocalWrite = IBV_ACCESS_LOCAL_WRITE;
inline constexpr int kRemoteRead = IBV_ACCESS_REMOTE_READ;
inline constexpr int kRemoteWrite = IBV_ACCESS_REMOTE_WRITE;
inline constexpr int kWindowBind = IBV_ACCESS_MW_BIND;

/// Lasts for as long as a region, an operation or the cache holds it.
using Registration = std::shared_ptr<ibv_mr>;

/// A range of host or GPU memory.
struct Memory {
    /// Registers a part of it.
    Owned<ibv_mr> register_part(const Device &device, uint64_t start, size_t size, int access) const
    {
        if (dmabuf)
            return device.register_dmabuf(dmabuf.get(), offset + (start - address), start, size,
                                          access);
        return device.register_memory(reinterpret_cast<void *>(start), size,
                                      access | (on_demand ? IBV_ACCESS_ON_DEMAND : 0));
    }
    uint64_t address;
    size_t length;
    bool on_gpu = false; ///< only devices can reach it
    util::Fd dmabuf{};   ///< if there is one, devices reach it through that
    uint64_t offset = 0;
    bool gpu_maps = false;  ///< it is the host's, but a GPU can write to it
    bool on_demand = false; ///< it is not pinned, and the device follows its mappings
};

/// Memory that the application has registered. A descriptor is a pointer to one.
///
/// Windows can be bound to it if it is pinned for writing anyway, and if it has no remote access,
/// since a window keeps the registration past a close.
class Region {
public:
    Region(const Device &device, Memory memory, int access)
        : memory_(std::make_shared<Memory>(std::move(memory))), address_(memory_->address),
          length_(memory_->length), on_gpu_(memory_->on_gpu),
          access_(access |
                  (access == kLocalWrite && !on_gpu_ && !memory_->on_demand ? kWindowBind : 0)),
          mr_(memory_->register_part(device, address_, length_, access_))
    {
        key = rkey();
    }

    /// The same memory, with the same key, on another opening of the device.
    Region(const Device &device, const Region &model)
        : key(model.key), base(model.base), memory_(model.memory_), address_(model.address_),
          length_(model.length_), on_gpu_(model.on_gpu_), access_(model.access_),
          mr_(memory_->register_part(device, address_, length_, access_))
    {}

    /// It can outlive the region.
    const std::shared_ptr<const Memory> &memory() const { return memory_; }
    bool on_gpu() const { return on_gpu_; }
    const Registration &registration() const { return mr_; }
    uint32_t lkey() const { return mr_->lkey; }
    uint32_t rkey() const { return mr_->rkey; }
    bool is_remote() const { return access_ & (kRemoteRead | kRemoteWrite); }

    bool covers(uint64_t address, uint64_t length, int access) const
    {
        const uint64_t offset = address - address_;
        return offset <= length_ && length <= length_ - offset && !(access & ~access_);
    }

    /// The event is FI_REMOTE_WRITE or FI_REMOTE_READ.
    const std::vector<Counter *> &counters_of(uint64_t event) const
    {
        return event == FI_REMOTE_READ ? read_counters : write_counters;
    }

    // These two must be set before it goes into the KeyTable.
    uint64_t key;      ///< by which peers know it
    uint64_t base = 0; ///< what is added to the addresses that they give
    mutable bool has_been_asked_for = false;
    std::vector<Counter *> write_counters;
    std::vector<Counter *> read_counters;

private:
    std::shared_ptr<const Memory> memory_;
    // Of that, for the data path
    uint64_t address_;
    size_t length_;
    bool on_gpu_;

    int access_;
    Registration mr_;
};

inline bool is_on_gpu(const void *descriptor)
{
    return descriptor && static_cast<const Region *>(descriptor)->on_gpu();
}

inline bool is_mapped_by_gpu(const void *descriptor)
{
    return descriptor && static_cast<const Region *>(descriptor)->memory()->gpu_maps;
}

} // namespace vcntr
