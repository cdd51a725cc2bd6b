// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace shmverbs {

/// Keys from this one on are those of memory windows.
inline constexpr uint32_t kFirstWindowKey = 0xff000000;

/// Maps 32-bit memory keys to objects. A key is not reused until all other keys have come round, so
/// that a stale key is nearly always rejected.
///
/// The low bits of a key index its slot. insert() skips a key whose slot is taken, and the table
/// grows so that at least half of the slots are free.
template <class T>
class KeyTable {
public:
    uint32_t insert(T *object)
    {
        if (2 * size_ >= slots_.size())
            grow();
        do
            last_ += kStride;
        while (last_ == 0 || last_ >= kFirstWindowKey || slots_[last_ & mask_].object);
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
    /// The step between keys. It is odd, so that it reaches every key, and large enough that a key
    /// which is off by a little is invalid. It also leaves the top byte of the first keys 0, which
    /// fabtests' fi_rdm_rma_trigger needs as the end of a string.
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
