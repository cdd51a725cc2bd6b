// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/queue.hpp"
#include "vcntr/transport/device_context.hpp"
#include "vcntr/transport/work.hpp"

#include <functional>

namespace vcntr {

/// The application's receives on a direct-receive endpoint, as many as the device takes. They wait
/// here while its queue is being replaced. Of a Work, a receive uses only the first SGE.
class DirectRecvQueue final : CqPool::Sink {
public:
    struct Hooks {
        /// Returns false if the device takes no receive now.
        std::function<bool(ibv_recv_wr &wr)> post;
        /// It has received a message, or failed by its own fault.
        std::function<void(Work &receive, const ibv_wc &wc)> ended;
        /// Any receive has failed. It can be empty.
        std::function<void()> troubled;
    };

    /// Whether a receive has failed for a message that was too long. rxe has the last two.
    static bool is_overflow(ibv_wc_status status)
    {
        return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
               status == IBV_WC_REM_INV_REQ_ERR;
    }

    DirectRecvQueue(DeviceContext &context, Hooks hooks);

    ibv_cq *cq() const { return reservation_.cq(); }
    bool has_posted() const { return free_.size() < slots_.size(); }
    bool has_room() const { return count_ < slots_.size(); }

    void post(Work &receive)
    {
        ++count_;
        waiting_.push(receive);
        pump();
    }
    /// Posts what waits, as far as there is room.
    void pump();
    /// Takes back what is posted to a queue that is gone.
    void reclaim();

private:
    static constexpr uint32_t kIndexBits = 16;

    void completed(const ibv_wc &wc, uint32_t cookie) override;
    Work &take(uint32_t slot);

    Hooks hooks_;
    std::vector<Work *> slots_;
    std::vector<uint32_t> free_;
    util::Queue<Work> returned_; ///< they are older than any that waits
    util::Queue<Work> waiting_;
    size_t count_ = 0;      ///< of those in all three places
    uint16_t reclaims_ = 0; ///< in each cookie, to tell an entry that has come too late
    CqPool::Reservation reservation_;
};

} // namespace vcntr
