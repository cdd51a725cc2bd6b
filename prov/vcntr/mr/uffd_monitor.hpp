// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/mr/enrolments.hpp"

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

namespace vcntr {

/// Tells when memory of the process has lost its pages: by munmap, mremap, madvise, brk, or a
/// mapping on top of it. The kernel reports those through userfaultfd, however they are called.
///
/// The thread that causes one sleeps until the report is read, and may hold malloc's locks. So a
/// thread of the watch's own reads them, into a log of fixed size. Neither that thread nor any
/// that holds the watch's lock may allocate or free memory.
class UffdMonitor {
public:
    /// Where a reader is in the log.
    using Cursor = uint64_t;

    struct Outcome {
        bool watched = false;
        std::optional<Extent> unwatchable{}; ///< a mapping for which to ask again is of no use
    };

    /// The one of this process, or null if the kernel cannot or will not report changes. When the
    /// last holder lets go, no memory stays enrolled, and its thread and descriptors are gone.
    static std::shared_ptr<UffdMonitor> share();

    /// Watches the mappings in which a buffer lies, if all are private and anonymous, since others
    /// can lose pages unreported. It also declines when enrolments have cost too much.
    Outcome watch(Extent buffer);

    /// The change at the cursor, which this moves on. Too many are given as one of everything.
    std::optional<Extent> next_change(Cursor &cursor);
    bool has_changed(Extent extent, Cursor since);

    /// If this is true, the log has every change that any thread has made so far. A mapping is
    /// gone, and its address free for another, before the report is even queued.
    bool all_reported() const;

private:
    UffdMonitor();
    static void retire(UffdMonitor *watch);

    Extent probe() const;
    bool enrol(Extent extent) const;
    bool may_be_enrolled(Extent mapping) const;
    bool withdraw_all();
    Cursor logged();
    void run();
    bool read_reports();

    // These need the lock.
    void log(Extent change) { log_[logged_++ % log_.size()] = change; }
    bool log_has(Extent extent, Cursor since) const;

    const pid_t owner_ = getpid();
    std::shared_ptr<void> probe_; ///< a page of no use but to all_reported()
    util::Fd reports_;
    util::EventFd stop_;
    std::thread reader_;

    std::mutex mutex_;
    Enrolments enrolments_;
    bool withdrawing_ = false;
    std::array<Extent, 64> log_{};
    Cursor logged_ = 0;
};

} // namespace vcntr
