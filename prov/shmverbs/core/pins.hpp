// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"

#include <linux/io_uring.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

namespace shmverbs {

/// Pins pages as a NIC's driver does, so that a region keeps those that it was registered with.
///
/// A process has one way to do that, which is to make them a fixed buffer of io_uring. It can then
/// reach them only by I/O, so all data passes through a pipe.
class Pins {
public:
    using Slot = uint16_t;

    /// Throws if the system has no io_uring, or forbids it.
    Pins();

    /// Nothing if the memory is read-only or a file's, or if too much is pinned.
    std::optional<Slot> pin(void *address, size_t length);
    void unpin(Slot slot);

    /// `pinned` is the address that the bytes had when they were pinned.
    void load(Slot slot, std::byte *to, const std::byte *pinned, size_t size);
    void store(Slot slot, std::byte *pinned, const std::byte *from, size_t size);

private:
    static constexpr size_t kSlots = 1U << 14;

    bool assign(Slot slot, void *address, size_t length) const;
    void perform(uint8_t opcode, const util::Fd &pipe, Slot slot, const std::byte *pinned,
                 size_t size);
    std::shared_ptr<std::byte> map_ring(size_t size, off_t offset) const;

    io_uring_params layout_{};
    util::Fd ring_;
    util::Fd read_end_;
    util::Fd write_end_;
    std::shared_ptr<std::byte> queues_;
    std::shared_ptr<std::byte> request_;
    std::vector<Slot> free_;
};

} // namespace shmverbs
