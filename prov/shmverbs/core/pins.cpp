// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/pins.hpp"

#include "shmverbs/core/limits.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

namespace shmverbs {
namespace {

/// Even the smallest pipe holds two pages.
constexpr size_t kPipeful = 8192;

} // namespace

Pins::Pins()
    : ring_(util::checked(static_cast<int>(syscall(SYS_io_uring_setup, 1, &layout_)), "io_uring")),
      queues_(map_ring(
          std::max<size_t>(layout_.sq_off.array + sizeof(uint32_t),
                           layout_.cq_off.cqes + layout_.cq_entries * sizeof(io_uring_cqe)),
          IORING_OFF_SQ_RING)),
      request_(map_ring(sizeof(io_uring_sqe), IORING_OFF_SQES)), free_(kSlots)
{
    std::array<int, 2> ends{};
    util::checked(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), "pipe2");
    read_end_ = util::Fd(ends[0]);
    write_end_ = util::Fd(ends[1]);

    io_uring_rsrc_register table{};
    table.nr = kSlots;
    table.flags = IORING_RSRC_REGISTER_SPARSE;
    util::checked(static_cast<int>(syscall(SYS_io_uring_register, ring_.get(),
                                           IORING_REGISTER_BUFFERS2, &table, sizeof(table))),
                  "io_uring_register");
    std::iota(free_.begin(), free_.end(), 0);
}

std::shared_ptr<std::byte> Pins::map_ring(size_t size, off_t offset) const
{
    void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring_.get(), offset);
    require(start != MAP_FAILED, errno);
    return {static_cast<std::byte *>(start), [size](std::byte *bytes) { munmap(bytes, size); }};
}

bool Pins::assign(Slot slot, void *address, size_t length) const
{
    const iovec buffer{address, length};
    io_uring_rsrc_update2 update{};
    update.offset = slot;
    update.data = reinterpret_cast<uintptr_t>(&buffer);
    update.nr = 1;
    return syscall(SYS_io_uring_register, ring_.get(), IORING_REGISTER_BUFFERS_UPDATE, &update,
                   sizeof(update)) == 1;
}

std::optional<Pins::Slot> Pins::pin(void *address, size_t length)
{
    if (free_.empty() || length == 0 || !assign(free_.back(), address, length))
        return std::nullopt;
    const Slot slot = free_.back();
    free_.pop_back();
    return slot;
}

void Pins::unpin(Slot slot)
{
    assign(slot, nullptr, 0);
    free_.push_back(slot);
}

/// The queue has one entry, and each request is complete before the next.
void Pins::perform(uint8_t opcode, const util::Fd &pipe, Slot slot, const std::byte *pinned,
                   size_t size)
{
    const auto word = [&](uint32_t offset) {
        return std::atomic_ref(*reinterpret_cast<uint32_t *>(queues_.get() + offset));
    };
    auto &request = *new (request_.get()) io_uring_sqe{};
    request.opcode = opcode;
    request.fd = pipe.get();
    request.addr = reinterpret_cast<uintptr_t>(pinned);
    request.len = size;
    request.buf_index = slot;
    ++word(layout_.sq_off.tail);
    while (word(layout_.cq_off.head) == word(layout_.cq_off.tail))
        syscall(SYS_io_uring_enter, ring_.get(), 1, 1, IORING_ENTER_GETEVENTS, nullptr, 0);
    const auto *entries = reinterpret_cast<io_uring_cqe *>(queues_.get() + layout_.cq_off.cqes);
    const int moved = entries[word(layout_.cq_off.head) % layout_.cq_entries].res;
    ++word(layout_.cq_off.head);
    require(moved == static_cast<int>(size), EIO);
}

void Pins::load(Slot slot, std::byte *to, const std::byte *pinned, size_t size)
{
    for (size_t done = 0; done < size; done += kPipeful) {
        const size_t step = std::min(kPipeful, size - done);
        perform(IORING_OP_WRITE_FIXED, write_end_, slot, pinned + done, step);
        require(syscall(SYS_read, read_end_.get(), to + done, step) > 0, EIO);
    }
}

void Pins::store(Slot slot, std::byte *pinned, const std::byte *from, size_t size)
{
    for (size_t done = 0; done < size; done += kPipeful) {
        const size_t step = std::min(kPipeful, size - done);
        require(syscall(SYS_write, write_end_.get(), from + done, step) > 0, EIO);
        perform(IORING_OP_READ_FIXED, read_end_, slot, pinned + done, step);
    }
}

} // namespace shmverbs
