// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/packet.hpp"
#include "util/clock.hpp"

#include <infiniband/verbs.h>

namespace shmverbs::rc {

/// How long one attempt waits for an acknowledgement.
inline util::Duration ack_timeout(const ibv_qp_attr &attr)
{
    constexpr uint8_t kInPlaceOfInfinite = 14; // 67 ms
    return std::chrono::nanoseconds{uint64_t{4096}
                                    << (attr.timeout ? attr.timeout : kInPlaceOfInfinite)};
}

/// A QP's retry counts, and the delay before it sends a refused request again.
class Retry {
public:
    /// The responder has refused the request at `index` of the send queue. Returns the status with
    /// which the request fails, or else IBV_WC_SUCCESS, and starts the delay.
    ibv_wc_status refused(const ibv_qp_attr &attr, uint32_t index, const Packet &response)
    {
        if (index_ != index)
            timeouts_ = rnr_naks_ = 0;
        index_ = index;

        util::Duration delay{};
        if (response.opcode() == Opcode::not_ready) {
            if (attr.rnr_retry != kRetryForever && rnr_naks_++ == attr.rnr_retry)
                return IBV_WC_RNR_RETRY_EXC_ERR;
            delay = rnr_delay(response.word);
        } else if (response.opcode() == Opcode::unreachable) {
            if (attr.timeout != 0 && timeouts_++ == attr.retry_cnt)
                return IBV_WC_RETRY_EXC_ERR;
            delay = ack_timeout(attr);
        } else if (response.opcode() != Opcode::again) {
            return static_cast<ibv_wc_status>(response.word);
        }
        resume_at_ = util::Clock::now() + delay;
        return IBV_WC_SUCCESS;
    }

    bool delaying() const { return resume_at_ != util::kNever; }
    util::Time resume_at() const { return resume_at_; }
    /// Ends the delay if its time is up.
    void check_timer()
    {
        if (delaying() && util::Clock::now() >= resume_at_)
            resume_at_ = util::kNever;
    }

private:
    static constexpr uint8_t kRetryForever = 7;

    /// InfiniBand's RNR timer encoding: 10 us, 20, 30, 40, 60, 80, 120 and so on; 0 is the longest.
    static util::Duration rnr_delay(uint32_t code)
    {
        code = code == 0 ? 32 : code;
        return std::chrono::microseconds(code % 2 == 0 || code == 1 ? 10 : 15) * (1U << (code / 2));
    }

    util::Time resume_at_ = util::kNever;
    uint32_t index_ = 0; ///< the request to which the two counts belong
    uint8_t timeouts_ = 0;
    uint8_t rnr_naks_ = 0;
};

} // namespace shmverbs::rc
