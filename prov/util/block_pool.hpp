// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <array>
#include <bit>
#include <memory_resource>
#include <utility>

namespace util {

/// Keeps freed blocks for reuse, in sizes that are powers of two. It is for one thread at a time.
/// The standard library's pool does the same at ten times the instructions.
class BlockPool final : public std::pmr::memory_resource {
private:
    struct Free {
        Free *next;
    };

    static size_t class_of(size_t size) { return std::bit_width((size - 1) | (sizeof(Free) - 1)); }

    void *do_allocate(size_t size, size_t /*alignment*/) override
    {
        Free *&first = free_[class_of(size)];
        return first ? std::exchange(first, first->next)
                     : fresh_.allocate(size_t{1} << class_of(size));
    }

    void do_deallocate(void *block, size_t size, size_t /*alignment*/) override
    {
        Free *&first = free_[class_of(size)];
        first = new (block) Free{first};
    }

    bool do_is_equal(const memory_resource &other) const noexcept override
    {
        return this == &other;
    }

    std::array<Free *, 64> free_{};
    std::pmr::monotonic_buffer_resource fresh_;
};

} // namespace util
