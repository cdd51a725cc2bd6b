// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// RC and UD queue pairs: their states, what may be posted to them, and their completions.
#pragma once

#include "shmverbs/core/counter.hpp"
#include "shmverbs/core/cq.hpp"
#include "shmverbs/core/port.hpp"
#include "shmverbs/core/receive_queue.hpp"
#include "shmverbs/rc/partitions.hpp"
#include "shmverbs/rc/retry.hpp"
#include "shmverbs/rc/send_queue.hpp"
#include "util/handle_table.hpp"

#include <optional>

namespace shmverbs::rc {

class Requester;

struct Ah : ibv_ah {
    uint16_t lid;
};

class Qp : public ibv_qp {
public:
    class Owner {
    public:
        /// A QP with a shared receive queue has entered the error state. The owner calls
        /// finish_receives(), now or later.
        virtual void stopped(Qp &qp) noexcept = 0;

    protected:
        ~Owner() = default;
    };

    Qp(Port &port, Owner &owner, Pd &domain, const ibv_qp_init_attr &init);
    Qp(const Qp &) = delete;
    Qp &operator=(const Qp &) = delete;
    ~Qp();

    void modify(const ibv_qp_attr &change, unsigned mask);
    const ibv_qp_attr &attr() const { return attr_; }
    /// Moves to the error state, and flushes both queues.
    void enter_error();
    /// Flushes the shared receive that it has claimed, and says that it takes no more.
    void finish_receives();
    bool has_empty_cqs() const { return send_queue_cq().empty() && receive_cq().empty(); }

    /// Checks a work request and adds it to the send queue. Returns an errno.
    int enqueue(const ibv_send_wr &wr);
    /// The PSN of the request at that index of the send queue.
    uint32_t psn_of(uint32_t index) const { return (first_psn_ + index) & kPsnMask; }
    const Partition &partition() const { return partitions_of(port_.settings)[attr_.pkey_index]; }
    /// Completes the oldest outstanding request.
    void complete_send();
    /// Completes the requests whose records all lie before that position in the ring.
    void complete_sends_before(uint64_t position);
    /// Fails the oldest outstanding request, and enters the error state.
    void fail_send(ibv_wc_status status);

    /// Returns an errno.
    int post_receive(const ibv_recv_wr &wr);
    bool can_receive() const { return state == IBV_QPS_RTR || state == IBV_QPS_RTS; }
    /// The PD to which the keys of this QP's receives belong.
    const ibv_pd *receive_pd() const { return srq ? srq->pd : pd; }
    ReceiveQueue &receives() { return srq ? static_cast<Srq *>(srq)->queue : rq_; }
    Cq &receive_cq() const { return *static_cast<Cq *>(recv_cq); }
    /// Moves a posted receive to `inbound.receive`, unless one is there. False if none is posted.
    bool claim_receive();
    Sges claimed_sges() const
    {
        assert(inbound.receive);
        return inbound.receive->sges();
    }
    /// Completes the claimed receive. It fills in the `wr_id` and `qp_num` of `wc`.
    void complete_receive(ibv_wc wc, bool solicited);
    /// Fails the claimed receive, and enters the error state.
    void fail_receive(ibv_wc_status status);

    /// Moves the counter that is attached for the operation, if there is one.
    void count(uint32_t operation, uint64_t bytes, uint32_t requests = 1)
    {
        if (Counter *counter = counters[operation])
            counter->count(bytes, requests);
    }

    /// How far the send queue has been transmitted. An error or a reset clears it.
    struct Outbound {
        uint32_t offset = 0; ///< bytes sent of the request at `sq.sent`
        /// The status with which the request at `sq.sent` fails once those before it are complete.
        ibv_wc_status pending_error = IBV_WC_SUCCESS;
        Retry retry;
        bool awaits_channel = false;
        util::Time orphan_deadline = util::kNever; ///< set while the QP is in OrphanQps
    };

    /// How far the peer's messages have been executed.
    struct Inbound {
        void advance(uint32_t messages)
        {
            psn = (psn + messages) & kPsnMask;
            offset = 0;
        }

        uint32_t psn = 0;       ///< of the current or next message
        uint32_t offset = 0;    ///< into the current message; 0 between messages
        uint32_t remaining = 0; ///< of that message, unless `offset` is 0
        std::optional<Receive> receive;
    };

    const bool signals_all;
    bool scatters_to_cqe; ///< the CPU copies short messages to their receives
    QpCounters counters;
    SendQueue sq;
    Outbound outbound;
    Inbound inbound;
    Requester *requester = nullptr; ///< from an RC QP's first request until a reset or a hang-up
    bool listed = false;            ///< the QP is in its requester's list of busy QPs

private:
    /// A Q_Key with this bit stands for that of the sending QP.
    static constexpr uint32_t kOwnQkey = 1U << 31;

    void apply(const ibv_qp_attr &change, unsigned mask);
    int enqueue_local(const ibv_send_wr &wr);
    void reset();
    void report(const Send &send, ibv_wc_status status);
    void fail_one_send(ibv_wc_status status);
    void flush_receives();
    void count_error(uint32_t operation);
    Cq &send_queue_cq() const { return *static_cast<Cq *>(send_cq); }

    Port &port_;
    Owner &owner_;
    ibv_qp_attr attr_{};
    uint32_t first_psn_ = 0;
    uint32_t max_message_;
    ReceiveQueue rq_;
};

/// A context's QPs, by their 24-bit numbers.
using QpTable = util::HandleTable<Qp, 24>;

} // namespace shmverbs::rc
