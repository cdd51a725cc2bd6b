// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Registered memory of the provider's own.
#pragma once

#include "vcntr/verbs/device.hpp"

#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

namespace vcntr {

struct Buffer {
    std::byte *data = nullptr;
    uint32_t lkey = 0;
    uint32_t rkey = 0;

    ibv_sge sge(uint32_t length) const { return {reinterpret_cast<uintptr_t>(data), length, lkey}; }
};

/// Buffers of one size under one registration.
class Slab {
public:
    Slab(const Device &device, size_t buffer_size, size_t count,
         int access = IBV_ACCESS_LOCAL_WRITE)
        : stride_((buffer_size + sizeof(Line) - 1) / sizeof(Line)),
          memory_(std::make_unique_for_overwrite<Line[]>(stride_ * count)),
          region_(device.register_memory(memory_.get(), stride_ * count * sizeof(Line), access))
    {}

    Buffer operator[](size_t index) const
    {
        return {memory_[index * stride_].bytes, region_->lkey, region_->rkey};
    }

private:
    struct alignas(64) Line {
        std::byte bytes[64];
    };

    size_t stride_;
    std::unique_ptr<Line[]> memory_;
    Owned<ibv_mr> region_;
};

/// Its owner has it grow. The buffer that was freed last, and is still in the cache, goes out
/// first.
class BufferPool {
public:
    BufferPool(const Device &device, size_t buffer_size, int access)
        : device_(device), size_(buffer_size), access_(access)
    {}

    bool empty() const { return free_.empty(); }

    Buffer take()
    {
        const Buffer buffer = free_.back();
        free_.pop_back();
        return buffer;
    }

    void give_back(Buffer buffer) { free_.push_back(buffer); }

    bool runs_low() const { return free_.size() < kPerSlab / 2; }
    /// It is slow, and needs no lock.
    Slab make_slab() const { return {device_, size_, kPerSlab, access_}; }
    void add(Slab slab)
    {
        free_.reserve(std::bit_ceil((slabs_.size() + 1) * kPerSlab));
        const Slab &kept = slabs_.emplace_back(std::move(slab));
        for (size_t index = 0; index < kPerSlab; ++index)
            free_.push_back(kept[index]);
    }

    /// Takes all its memory away, for the end.
    std::vector<Slab> take_slabs() { return std::exchange(slabs_, {}); }

    bool growing = false;
    int failure = 0; ///< why it could not grow at the last try

private:
    static constexpr size_t kPerSlab = 32;

    const Device &device_;
    size_t size_;
    int access_;
    std::vector<Slab> slabs_;
    std::vector<Buffer> free_;
};

} // namespace vcntr
