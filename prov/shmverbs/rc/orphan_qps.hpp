// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/rc/qp.hpp"

#include <vector>

namespace shmverbs::rc {

/// The RC QPs that have outstanding requests for a peer that is gone.
///
/// A NIC fails such requests only after all its retries. A program that has posted more than it
/// needs relies on that: it has polled its last completion and exited by then. So a QP fails sooner
/// only once its CQs are empty, which suggests that the program is waiting for it.
class OrphanQps {
public:
    explicit OrphanQps(QpTable &qps) : qps_(qps) {}

    static bool contains(const Qp &qp) { return qp.outbound.orphan_deadline != util::kNever; }
    bool empty() const { return numbers_.empty(); }

    void add(Qp &qp) noexcept
    {
        assert(!qp.requester && qp.sq.has_outstanding());
        try {
            numbers_.push_back(qp.qp_num);
            qp.outbound.orphan_deadline =
                util::Clock::now() + (qp.attr().retry_cnt + 1) * ack_timeout(qp.attr());
        } catch (const std::bad_alloc &) {
            qp.fail_send(IBV_WC_RETRY_EXC_ERR);
        }
    }

    /// Fails the QPs whose CQs are empty or whose retries would have ended.
    void fail_due()
    {
        // In two passes, so that one QP's error entry does not hold back the others of its CQ.
        const util::Time now = util::Clock::now();
        for (const uint32_t number : numbers_)
            if (Qp *qp = find(number); qp && qp->has_empty_cqs())
                qp->outbound.orphan_deadline = now;
        std::erase_if(numbers_, [&](uint32_t number) {
            if (Qp *qp = find(number); qp && qp->outbound.orphan_deadline <= now)
                qp->fail_send(IBV_WC_RETRY_EXC_ERR);
            return !find(number);
        });
    }

private:
    /// Null if the QP has since failed, or been reset or destroyed.
    Qp *find(uint32_t number) const
    {
        Qp *qp = qps_.find(number);
        return qp && contains(*qp) ? qp : nullptr;
    }

    QpTable &qps_;
    std::vector<uint32_t> numbers_;
};

} // namespace shmverbs::rc
