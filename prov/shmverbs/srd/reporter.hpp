// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/counter.hpp"
#include "shmverbs/core/cq.hpp"
#include "shmverbs/srd/reorder_queue.hpp"

namespace shmverbs::srd {

/// Tells the application that an operation has ended, by a count and a CQ entry. The switches
/// count_first and entry_first make one of the two lag behind the other.
class Reporter {
public:
    /// Either the counter or the CQ may be null.
    struct Report {
        Counter *counter = nullptr;
        Cq *cq = nullptr;
        ibv_wc wc{};
    };

    explicit Reporter(const Settings &settings)
        : switches_(settings.srd), random_(random_for(settings, RandomStream::lag))
    {}

    void make(Report report);

    bool lagging() const { return !lagging_.empty(); }
    /// Counts one run of the engine, and delivers the lagging parts that are due.
    void progress();
    /// Delivers all lagging CQ entries now, and with `counts` all lagging counts too.
    void catch_up(bool counts);

private:
    struct Lagging {
        Report report;
        uint64_t due; ///< a value of `runs_`
    };

    void show(const Report &report) const;

    const Switches &switches_;
    std::mt19937 random_;
    std::deque<Lagging> lagging_;
    uint64_t runs_ = 0;
};

} // namespace shmverbs::srd
