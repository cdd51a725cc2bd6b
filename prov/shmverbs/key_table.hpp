// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace shmverbs {

/// Names objects by 32-bit keys, none of which comes back before all others have had their turn.
///
/// The low bits of a key are its slot. A key whose slot is taken loses its turn, and at most half
/// of the slots are.
template <class T>
class KeyTable {
public:
    uint32_t insert(T *object)
    {
        if (2 * size_ >= slots_.size())
            grow();
        do
            last_ += kStride;
        while (last_ == 0 || last_ == UINT32_MAX || slots_[last_ & mask_].object);
        slots_[last_ & mask_] = {object, last_};
        ++size_;
        return last_;
    }

    void erase(uint32_t key)
    {
        slots_[key & mask_] = {};
        --size_;
    }

    T *find(uint32_t key) const
    {
        const Slot &slot = slots_[key & mask_];
        return slot.key == key ? slot.object : nullptr;
    }

    size_t size() const { return size_; }

private:
    /// Odd, so that it reaches every key, and such that a key that is off by a little is bad. The
    /// first keys have a top byte of 0, which fabtests' fi_rdm_rma_trigger takes for a string's
    /// end.
    static constexpr uint32_t kStride = 257;
    static constexpr uint32_t kFirstSlots = 64;

    struct Slot {
        T *object = nullptr;
        uint32_t key = 0;
    };

    void grow()
    {
        std::vector<Slot> slots(2 * slots_.size());
        mask_ = slots.size() - 1;
        for (const Slot &slot : slots_)
            if (slot.object)
                slots[slot.key & mask_] = slot;
        slots_.swap(slots);
    }

    std::vector<Slot> slots_ = std::vector<Slot>(kFirstSlots);
    uint32_t mask_ = kFirstSlots - 1;
    uint32_t last_ = 0;
    size_t size_ = 0;
};

} // namespace shmverbs
