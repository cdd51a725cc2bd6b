// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>
#include <memory>
#include <set>

namespace vcntr {

class Counter;

/// A domain's GPU counters, which fail together.
///
/// An error ends the GPU's waits for its counter, and the GPU goes on with unfinished data. The
/// host cannot tell which counters it will add to then. So while any has errors the group is
/// *halted*: all work that waits for one of them is cancelled, and the GPU's adds are dropped.
///
/// A GPU that goes on can also overwrite what a transfer is still reading. So after a halt the
/// group *drains*: the words show no errors until the transfers that were under way have ended.
class GpuGroup {
public:
    /// Stands for a transfer that reads memory which the GPU can overwrite, or for none.
    class Loan {
    public:
        Loan() = default;
        Loan(const Loan &) = delete;
        Loan &operator=(const Loan &) = delete;
        ~Loan()
        {
            if (group_)
                end();
        }

        void begin(GpuGroup &group);
        [[gnu::noinline]] void end();
        /// Whether a halt has found it under way.
        bool recalled() const { return group_ && recalls_ != group_->recalls_; }
        /// Makes it so, during a recall.
        void join_recall(GpuGroup &group);

    private:
        GpuGroup *group_ = nullptr;
        uint64_t recalls_ = 0; ///< the group's, when it began
    };

    void add(Counter &counter) { counters_.insert(&counter); }
    void remove(Counter &counter) { counters_.erase(&counter); }

    bool empty() const { return counters_.empty(); }
    bool halted() const { return failed_ > 0; }
    bool draining() const { return draining_; }
    /// Whether something waits for one of them.
    bool urgent() const;

    /// One is about to show errors, and had none.
    void one_fails();
    /// One that had errors shows none now, or has gone.
    void one_recovers();
    /// Counts a failure on each, which ends every wait of the GPU's.
    void fail_all(const std::shared_ptr<const void> &entry);

    // For the monitor, which calls them while the group drains
    /// Returns true once after a halt, and the loans so far are then recalled.
    bool take_recall();
    /// Has the words show their errors if no recalled loan is left.
    void finish_draining();

private:
    std::set<Counter *> counters_;
    size_t failed_ = 0;
    bool draining_ = false;
    bool recall_due_ = false;
    uint64_t recalls_ = 0;
    size_t loans_ = 0;
    size_t recalled_ = 0; ///< of those
};

} // namespace vcntr
