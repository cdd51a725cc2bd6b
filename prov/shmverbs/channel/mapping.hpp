// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Anonymous shared memory, which vanishes with the last process that has it open or mapped.
#pragma once

#include "util/fd.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>

#include <sys/mman.h>

namespace shmverbs {

inline util::Fd create_memory(size_t size)
{
    util::Fd memory(util::checked(memfd_create("shmverbs", MFD_CLOEXEC), "memfd_create"));
    util::checked(ftruncate(memory.get(), static_cast<off_t>(size)), "ftruncate");
    return memory;
}

/// A mapped object's offset in its file is below this, so Unmap can tell it from the address.
inline constexpr size_t kMaxOffset = 4096;

template <class T>
struct Unmap {
    void operator()(T *object) const
    {
        const size_t offset = reinterpret_cast<uintptr_t>(object) % kMaxOffset;
        munmap(reinterpret_cast<std::byte *>(object) - offset, offset + sizeof(T));
    }
};

template <class T>
using Mapping = std::unique_ptr<T, Unmap<T>>;

/// Maps the T at `offset` in the file. A forked child does not inherit the mapping.
template <class T>
Mapping<T> map(const util::Fd &memory, size_t offset = 0)
{
    const size_t size = offset + sizeof(T);
    void *mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
    util::checked(mapping == MAP_FAILED ? -1 : 0, "mmap");
    madvise(mapping, size, MADV_DONTFORK);
    return Mapping<T>(reinterpret_cast<T *>(static_cast<std::byte *>(mapping) + offset));
}

} // namespace shmverbs
