// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Shared memory that has no name, so that it vanishes with the last process that has it.
#pragma once

#include "shmverbs/limits.hpp"
#include "util/fd.hpp"

#include <cstddef>
#include <memory>

#include <sys/mman.h>

namespace shmverbs {

inline util::Fd create_memory(size_t size)
{
    util::Fd memory(util::checked(memfd_create("shmverbs", MFD_CLOEXEC), "memfd_create"));
    util::checked(ftruncate(memory.get(), static_cast<off_t>(size)), "ftruncate");
    return memory;
}

/// A T can start less than this far into its file.
inline constexpr size_t kLeadLimit = 4096;

template <class T>
struct Unmap {
    void operator()(T *object) const
    {
        const size_t lead = reinterpret_cast<uintptr_t>(object) % kLeadLimit;
        munmap(reinterpret_cast<std::byte *>(object) - lead, lead + sizeof(T));
    }
};

template <class T>
using Mapping = std::unique_ptr<T, Unmap<T>>;

/// A forked child does not get it.
template <class T>
Mapping<T> map(const util::Fd &memory, size_t lead = 0)
{
    const size_t size = lead + sizeof(T);
    void *mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
    require(mapping != MAP_FAILED, errno);
    madvise(mapping, size, MADV_DONTFORK);
    return Mapping<T>(reinterpret_cast<T *>(static_cast<std::byte *>(mapping) + lead));
}

} // namespace shmverbs
