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

} // namespace vcntr
