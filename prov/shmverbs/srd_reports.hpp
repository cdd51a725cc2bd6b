// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/counter.hpp"
#include "shmverbs/cq.hpp"
#include "shmverbs/srd_shuffle.hpp"

namespace shmverbs::srd {

/// Tells the application that an operation has ended, by a count and a completion entry. The
/// switches can make either lag behind the other.
class Reports {
public:
    /// Either part can be missing.
    struct Report {
        Counter *counter = nullptr;
        Cq *cq = nullptr;
        ibv_wc wc{};
    };

    explicit Reports(const Settings &settings)
        : switches_(settings.srd), random_(random_for(settings, Stream::lag))
    {}

    void make(Report report);

    bool lagging() const { return !lagging_.empty(); }
    /// One run of the engine.
    void progress();
    /// Ends the lag of every entry, and of every count too if asked.
    void catch_up(bool counts);

private:
    struct Lagging {
        Report report;
        uint64_t due; ///< a run
    };

    void show(const Report &report) const;

    const Switches &switches_;
    std::mt19937 random_;
    std::deque<Lagging> lagging_;
    uint64_t runs_ = 0;
};

} // namespace shmverbs::srd
