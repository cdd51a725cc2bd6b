// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd/reporter.hpp"

namespace shmverbs::srd {
namespace {

/// In runs of the engine.
constexpr unsigned kShortestLag = 3;
constexpr unsigned kLagSpread = 16;

} // namespace

void Reporter::make(Report report)
{
    if (switches_.count_first || switches_.entry_first) {
        Report late{nullptr, nullptr, report.wc};
        if (switches_.count_first && (!switches_.entry_first || random_() % 2 == 0))
            std::swap(late.cq, report.cq);
        else
            std::swap(late.counter, report.counter);
        if (late.cq || late.counter)
            lagging_.push_back({late, runs_ + kShortestLag + random_() % kLagSpread});
    }
    show(report);
}

void Reporter::progress()
{
    for (++runs_; lagging() && lagging_.front().due <= runs_; lagging_.pop_front())
        show(lagging_.front().report);
}

void Reporter::catch_up(bool counts)
{
    std::erase_if(lagging_, [&](const Lagging &late) {
        const bool ends = counts || late.report.cq;
        if (ends)
            show(late.report);
        return ends;
    });
}

void Reporter::show(const Report &report) const
{
    if (report.counter && report.wc.status == IBV_WC_SUCCESS)
        report.counter->count(0, 1);
    else if (report.counter &&
             (report.wc.status != IBV_WC_WR_FLUSH_ERR || switches_.flush_is_error))
        report.counter->count_error();
    if (report.cq)
        report.cq->push({report.wc, nullptr, 0}, false);
}

} // namespace shmverbs::srd
