// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <atomic>
#include <utility>

namespace shmverbs {

/// A guess at the cache line to which a context will post next.
///
/// The peer polls that line, so to get it takes about as long as to answer a request. The two can
/// overlap, unless the answer is so slow that the peer has the line back by then.
class NextLine {
public:
    void posted_before(const void *line)
    {
        line_.store(line, std::memory_order_relaxed);
        replies_ = true;
    }

    /// It alone needs no lock. The line need not be mapped any more.
    void fetch() const
    {
        const void *line = line_.load(std::memory_order_relaxed);
#ifdef __x86_64__
        asm volatile("prefetchw (%0)" ::"r"(line)); // the built-in would ask for a shared copy
#else
        __builtin_prefetch(line, 1);
#endif
    }

    /// Something has arrived. Once for each post, so that a mere target takes nothing from a peer.
    void fetch_for_reply()
    {
        if (std::exchange(replies_, false))
            fetch();
    }

private:
    std::atomic<const void *> line_ = this;
    bool replies_ = false;
};

} // namespace shmverbs
