// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/worker.hpp"
#include "vcntr/counter/gpu_group.hpp"

namespace vcntr {

/// Holds an endpoint's destructor up until chores have destroyed its QPs, with the lock paused.
///
/// Until then the device can still count a peer's write, and read the source of a dropped transfer.
/// So the counter groups are destroyed after this, and it stands in for the transfers' loans.
class QpWatch {
public:
    explicit QpWatch(Worker &worker) : worker_(worker) {}
    QpWatch(const QpWatch &) = delete;
    QpWatch &operator=(const QpWatch &) = delete;
    ~QpWatch()
    {
        worker_.pause_until([&] { return qps_.expired(); });
    }

    /// `qps` is from Iface::close().
    void begin(std::weak_ptr<const void> qps, GpuGroup &gpu)
    {
        qps_ = std::move(qps);
        if (gpu.draining())
            loan_.join_recall(gpu);
        else
            loan_.begin(gpu);
    }

private:
    Worker &worker_;
    std::weak_ptr<const void> qps_;
    GpuGroup::Loan loan_;
};

} // namespace vcntr
