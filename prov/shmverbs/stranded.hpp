// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/port.hpp"
#include "shmverbs/qp.hpp"

#include <vector>

namespace shmverbs {

/// The RC QPs that have requests for a peer that is gone.
///
/// A NIC fails those only after all its retries, and a program that has posted more than it needs
/// relies on being finished by then. So a QP fails early only once its CQs are empty.
class Stranded {
public:
    explicit Stranded(Port::Qps &qps) : qps_(qps) {}

    /// It alone needs no lock.
    bool any() const { return any_.load(std::memory_order_relaxed); }

    /// Takes a QP that has no requester, until review() fails it.
    void add(Qp &qp) noexcept
    {
        try {
            numbers_.push_back(qp.qp_num);
            qp.outbound.gives_up_at =
                util::Clock::now() + (qp.attr.retry_cnt + 1) * qp.ack_timeout();
            any_ = true;
        } catch (const std::bad_alloc &) {
            qp.fail_send(IBV_WC_RETRY_EXC_ERR);
        }
    }

    /// Fails those that are due.
    void review()
    {
        // In two passes, so that one's error does not hold back the others of its CQ.
        const util::Time now = util::Clock::now();
        for (const uint32_t number : numbers_)
            if (Qp *qp = find(number); qp && qp->has_empty_cqs())
                qp->outbound.gives_up_at = now;
        std::erase_if(numbers_, [&](uint32_t number) {
            if (Qp *qp = find(number); qp && qp->outbound.gives_up_at <= now)
                qp->fail_send(IBV_WC_RETRY_EXC_ERR);
            return !find(number);
        });
        any_ = !numbers_.empty();
    }

private:
    /// Null if it has since been stopped, reset or destroyed.
    Qp *find(uint32_t number) const
    {
        Qp *qp = qps_.find(number);
        return qp && qp->is_stranded() ? qp : nullptr;
    }

    Port::Qps &qps_;
    std::vector<uint32_t> numbers_;
    std::atomic<bool> any_ = false;
};

} // namespace shmverbs
