// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/device/device.hpp"
#include "vcntr/transport/mappings.hpp"

#include <list>
#include <map>

namespace vcntr {

/// Lasts for as long as an operation, or the cache, holds it.
using Registration = std::shared_ptr<const ibv_mr>;

/// Registers the buffers that come with no descriptor, and keeps the registrations for as long as
/// their memory keeps its pages.
class Registrations {
public:
    /// It keeps up to `limit` bytes, and leaves most of the memory that can be locked to others.
    Registrations(const Device &device, size_t limit);

    /// One that covers the buffer, with exactly that access.
    Registration get(Extent buffer, int access);

    /// Lets go of memory that the process no longer has, and forgets what could not be watched.
    void tick();

private:
    static constexpr size_t kMaxEntries = 1024;

    struct Entry {
        Extent extent;
        int access;
        Registration registration;
    };
    using Entries = std::list<Entry>;

    Registration find(Extent buffer, int access);
    bool watch(Extent buffer);
    Registration make(Extent buffer, int access);
    void drop_stale();
    void drop(Entries::iterator entry);

    const Device &device_;
    size_t limit_;
    size_t held_ = 0;
    MappingWatch *mappings_ = nullptr; ///< null until it is first needed
    MappingWatch::Cursor cursor_ = 0;
    std::vector<Extent> watched_;
    std::vector<Extent> unwatchable_; ///< finding that out is slow, and to be wrong is harmless
    Entries entries_;                 ///< the one that was used last comes first
    std::multimap<uintptr_t, Entries::iterator> by_start_;
};

} // namespace vcntr
