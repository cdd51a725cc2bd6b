// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/region.hpp"
#include "vcntr/mr/uffd_monitor.hpp"
#include "vcntr/verbs/device.hpp"

#include <atomic>
#include <list>
#include <map>
#include <mutex>

namespace vcntr {

/// Registers the buffers that come with no descriptor, and keeps the registrations for as long as
/// their memory keeps its pages. Any thread may call it at any time, and none waits while another
/// registers or deregisters memory.
class MrCache {
public:
    /// It keeps up to `limit` bytes, and leaves most of the memory that can be locked to others.
    MrCache(const Device &device, size_t limit);

    /// One that covers the buffer. `access` is kLocalRead, kLocalWrite or kWindowBind. With the
    /// last the result is null unless it can be kept, since that pins the pages as if to write
    /// them.
    Registration get(Extent buffer, int access);

    /// A new one of exactly that buffer and access, which the cache does not keep. If no more
    /// memory can be locked, this empties the cache and tries again.
    Registration make(Extent buffer, int access);

    /// What the cache needs to keep a registration.
    struct Slip {
        Extent extent;
        int access;
        UffdMonitor::Cursor seen; ///< the memory had not changed by then
    };
    /// As get(), for any access, but the caller alone holds the result, and so can end it. The slip
    /// is set if it can be kept.
    Registration borrow(Extent buffer, int access, std::optional<Slip> &slip);
    void keep(Registration registration, const Slip &slip);

    /// Lets go of memory that the process no longer has, and forgets what could not be watched.
    void tick();

    /// True if tick() has nothing to do. It takes no lock.
    bool idle() const { return idle_.load(std::memory_order_relaxed); }

private:
    static constexpr size_t kMaxEntries = 1024;

    struct Entry {
        Extent extent;
        int access;
        Registration registration;
    };
    using Entries = std::list<Entry>;
    class Guard;

    UffdMonitor *mappings();
    bool watch(Extent buffer);
    Registration find_or_make(Extent buffer, int access, bool takes, std::optional<Slip> &slip);
    bool holds_any();

    // These need the lock.
    Entries::iterator find(Extent buffer, int access);
    void drop_stale(Guard &guard);
    void drop(Entries::iterator entry, Guard &guard);

    const Device &device_;
    const size_t limit_;
    std::atomic<bool> idle_ = true;

    std::mutex mutex_;
    bool has_sought_watch_ = false;
    std::shared_ptr<UffdMonitor> mappings_; ///< set at most once, when it is first needed
    UffdMonitor::Cursor cursor_ = 0;
    std::vector<Extent> unwatchable_; ///< finding that out is slow, and to be wrong is harmless
    size_t held_ = 0;
    Entries entries_; ///< the one that was used last comes first
    std::multimap<uintptr_t, Entries::iterator> by_start_;
};

} // namespace vcntr
