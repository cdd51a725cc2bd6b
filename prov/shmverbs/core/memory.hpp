// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Protection domains and memory regions. Every access to user memory is checked here.
#pragma once

#include "shmverbs/core/guarded_copy.hpp"
#include "shmverbs/core/key_table.hpp"
#include "shmverbs/core/pins.hpp"
#include "shmverbs/core/store.hpp"
#include "util/copy.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <unordered_map>

namespace shmverbs {

struct Pd : ibv_pd {
    unsigned users = 0;
};

struct Mr : ibv_mr {
    uint64_t iova;
    unsigned access;
    std::shared_ptr<void> mapping; ///< for a dmabuf: the device's own mapping of it
    std::optional<Pins::Slot> pin;
    bool borrows_keys = false;
    unsigned windows = 0; ///< that are bound to it
};

/// The memory to which a key gives access. It is empty if the key is bad.
struct RegionView {
    /// Translates an IOVA to a pointer. Null unless all `size` bytes lie inside the region.
    std::byte *resolve(uint64_t address, uint64_t size) const
    {
        const uint64_t offset = address - iova;
        return offset <= length && size <= length - offset ? memory + offset : nullptr;
    }

    std::byte *memory = nullptr;
    uint64_t iova = 0;
    uint64_t length = 0;
};

using Sges = std::span<const ibv_sge>;

inline uint64_t total_length(Sges sges)
{
    uint64_t length = 0;
    for (const ibv_sge &sge : sges)
        length += sge.length;
    return length;
}

/// A context's memory regions, by key.
class Regions {
public:
    explicit Regions(bool pins);

    /// Faults the pages in, as pinning would, and throws EFAULT where pinning would fail. The
    /// anonymous memory of a large region is only checked, because most of it may never be used.
    static void touch(void *address, size_t length, unsigned access);

    static bool is_mapped(const void *address, size_t length);

    /// Maps part of a dmabuf, or of any other file. The pointer is to its first byte.
    static std::shared_ptr<void> map(int fd, uint64_t offset, size_t length, unsigned access);

    /// It borrows the keys of `like`, unless that is null.
    Mr *add(Pd &pd, void *address, size_t length, uint64_t iova, unsigned access,
            const ibv_mr *like);
    /// Invalidates the region's key, and passes ownership to the caller.
    std::unique_ptr<Mr> remove(Mr *region);
    size_t size() const { return table_.size() + by_lkey_.size(); }
    bool pins() const { return pins_ != nullptr; }

    /// Looks up a key, which must belong to that PD and allow that access.
    RegionView view(const ibv_pd *pd, uint32_t key, unsigned access) const
    {
        const Mr *region = table_.find(key);
        if (!region || region->pd != pd) [[unlikely]]
            region = find_borrower(pd, key, access);
        if (!region || (region->access & access) != access)
            return {};
        return {static_cast<std::byte *>(region->addr), region->iova, region->length};
    }

    /// These copy from and to memory that a view of the region with that key has given. They return
    /// false if it is gone.
    [[nodiscard]] bool load(uint32_t key, std::byte *to, const std::byte *memory, size_t size) const
    {
        const std::optional<Pins::Slot> pin = pin_of(key);
        if (!pin)
            return guarded_load(to, memory, size);
        pins_->load(*pin, to, memory, size);
        return true;
    }
    [[nodiscard]] bool store(uint32_t key, std::byte *memory, const std::byte *from,
                             size_t size) const
    {
        const std::optional<Pins::Slot> pin = pin_of(key);
        if (!pin)
            return guarded_store(memory, from, size);
        pins_->store(*pin, memory, from, size);
        return true;
    }

    /// Calls `visit(memory, size, lkey)` for each contiguous part of `length` bytes that start at
    /// `offset` in a list. Returns false at a part whose key does not allow the access.
    template <class Visit>
    bool walk(const ibv_pd *pd, Sges sges, uint64_t offset, uint64_t length, unsigned access,
              Visit visit) const
    {
        for (const ibv_sge &sge : sges) {
            if (length == 0)
                break;
            if (offset >= sge.length) {
                offset -= sge.length;
                continue;
            }
            std::byte *memory = view(pd, sge.lkey, access).resolve(sge.addr, sge.length);
            if (!memory)
                return false;
            const size_t size = std::min(length, sge.length - offset);
            visit(memory + offset, size, sge.lkey);
            length -= size;
            offset = 0;
        }
        return true;
    }

    /// These return false if a key of the list is bad, or its memory is gone. gather() copies from
    /// the list's memory, and scatter() to it, starting `offset` bytes into the list.
    bool readable(const ibv_pd *pd, Sges sges) const;
    bool gather(const ibv_pd *pd, Sges sges, uint64_t offset, std::span<std::byte> to) const;
    bool scatter(const ibv_pd *pd, Sges sges, uint64_t offset,
                 std::span<const std::byte> from) const;

private:
    static constexpr unsigned kRemote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

    void borrow_keys(Mr &region, const ibv_mr &like);
    [[gnu::noinline]] const Mr *find_borrower(const ibv_pd *pd, uint32_t key,
                                              unsigned access) const;
    std::optional<Pins::Slot> pin_of(uint32_t key) const
    {
        return pins_ ? table_.find(key)->pin : std::nullopt;
    }

    KeyTable<Mr> table_;
    // Those with borrowed keys. A device need not give an rkey to one with no remote access.
    std::unordered_map<uint32_t, const Mr *> by_lkey_;
    std::unordered_map<uint32_t, const Mr *> by_rkey_;
    std::unique_ptr<Pins> pins_;
};

} // namespace shmverbs
