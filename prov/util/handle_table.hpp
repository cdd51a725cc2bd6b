// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <new>
#include <vector>

namespace util {

/// Names objects by non-zero numbers of `Bits` bits. The low bits of a number count how often its
/// slot has been used, and slots rest between uses, so a stale number finds nothing.
template <class T, unsigned Bits>
class HandleTable {
    static constexpr unsigned kTagBits = 8;
    static constexpr uint32_t kTagMask = (1U << kTagBits) - 1;
    static constexpr size_t kResting = 1024;

public:
    static constexpr uint32_t kCapacity = (1U << (Bits - kTagBits)) - 1;

    uint32_t insert(T *object)
    {
        const bool can_grow = slots_.size() <= kCapacity;
        if (can_grow && free_.size() < kResting) {
            slots_.push_back({object, static_cast<uint32_t>(slots_.size() << kTagBits)});
            ++size_;
            return slots_.back().handle;
        }
        if (free_.empty())
            throw std::bad_alloc();
        Slot &slot = slots_[free_.front()];
        free_.pop_front();
        slot = {object, (slot.handle & ~kTagMask) | ((slot.handle + 1) & kTagMask)};
        ++size_;
        return slot.handle;
    }

    void erase(uint32_t handle)
    {
        slots_[handle >> kTagBits].object = nullptr;
        free_.push_back(handle >> kTagBits);
        --size_;
    }

    T *find(uint32_t handle) const
    {
        const uint32_t index = handle >> kTagBits;
        if (index >= slots_.size() || slots_[index].handle != handle) [[unlikely]]
            return nullptr;
        return slots_[index].object;
    }

    size_t size() const { return size_; }

private:
    struct Slot {
        T *object = nullptr;
        uint32_t handle = 0;
    };

    std::vector<Slot> slots_ = std::vector<Slot>(1);
    std::deque<uint32_t> free_;
    size_t size_ = 0;
};

} // namespace util
