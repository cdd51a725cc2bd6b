// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <memory>
#include <set>

namespace vcntr {

class Counter;

/// A domain's GPU counters, which fail together.
///
/// An error ends the GPU's waits for its counter, and the GPU goes on with unfinished data. The
/// host cannot tell which counters it will add to then. So while any has errors the group is
/// *halted*: all work that waits for one of them is cancelled, and the GPU's adds are dropped.
class GpuGroup {
public:
    void add(Counter &counter) { counters_.insert(&counter); }
    void remove(Counter &counter) { counters_.erase(&counter); }

    bool empty() const { return counters_.empty(); }
    bool halted() const { return failed_ > 0; }
    /// Whether something waits for one of them.
    bool urgent() const;

    /// One is about to show errors, and had none.
    void one_fails();
    /// One that had errors shows none now, or has gone.
    void one_recovers();
    /// Counts a failure on each, which ends every wait of the GPU's.
    void fail_all(const std::shared_ptr<const void> &entry);

private:
    std::set<Counter *> counters_;
    size_t failed_ = 0;
};

} // namespace vcntr
