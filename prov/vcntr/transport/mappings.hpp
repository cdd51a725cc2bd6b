// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"

#include <array>
#include <cstdint>
#include <mutex>

namespace vcntr {

/// Addresses from `start` up to `end`.
struct Extent {
    uintptr_t start;
    uintptr_t end;

    bool contains(Extent other) const { return start <= other.start && other.end <= end; }
    bool overlaps(Extent other) const { return start < other.end && other.start < end; }
};

/// Tells when memory of the process has lost its pages: by munmap, mremap, madvise, brk, or a
/// mapping on top of it. The kernel reports those through userfaultfd, however they are called.
///
/// The thread that causes one sleeps until the report is read, and may hold malloc's locks. So a
/// thread of the watch's own reads them, into a log of fixed size.
class MappingWatch {
public:
    /// Where a reader is in the log.
    using Cursor = uint64_t;

    struct Changes {
        std::array<Extent, 64> list;
        size_t count = 0;
    };

    /// The one of this process, or null if the kernel cannot or will not report changes.
    static MappingWatch *instance();

    /// The whole mappings in which an extent lies, or else one of them that cannot be watched.
    struct Mappings {
        Extent extent;
        bool watchable;
    };

    /// Starts to watch them, if all are private and anonymous. Others can lose pages unreported.
    Mappings watch(Extent extent) const;

    /// The changes since the cursor, which this moves on. Too many are given as one of everything.
    Changes changes_since(Cursor &cursor);

    /// If this is true, a later changes_since() has every change that any thread has made so far.
    /// A mapping is gone, and its address free for another, before the report is even queued.
    bool all_reported() const;

private:
    MappingWatch();
    bool enrol(Extent extent) const;
    void run();

    util::Fd reports_;
    Extent probe_{}; ///< a page of no use but to all_reported()
    std::mutex mutex_;
    decltype(Changes::list) log_{};
    Cursor logged_ = 0;
};

} // namespace vcntr
