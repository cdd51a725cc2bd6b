// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <atomic>
#include <utility>

namespace shmverbs {

/// Starts to take a cache line from a peer that polls it, which can take as long as all the work
/// before the store. It is in vain if that work is so long that the peer has the line back. The
/// line need not be mapped.
inline void fetch_to_write(const void *line)
{
#ifdef __x86_64__
    asm volatile("prefetchw (%0)" ::"r"(line)); // the built-in would ask for a shared copy
#else
    __builtin_prefetch(line, 1);
#endif
}

/// A guess at the line to which a context will post next.
class NextLine {
public:
    void posted_before(const void *line)
    {
        line_.store(line, std::memory_order_relaxed);
        replies_ = true;
    }

    /// It alone needs no lock.
    void fetch() const { fetch_to_write(line_.load(std::memory_order_relaxed)); }

    /// Something has arrived. Once for each post, so that a mere target takes nothing from a peer.
    void fetch_for_reply()
    {
        if (std::exchange(replies_, false)) [[likely]]
            fetch();
    }

private:
    std::atomic<const void *> line_ = this;
    bool replies_ = false;
};

} // namespace shmverbs
