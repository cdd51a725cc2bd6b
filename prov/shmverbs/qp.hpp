// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Queue pairs: their states, what may be posted to them, and their completions.
#pragma once

#include "shmverbs/counter.hpp"
#include "shmverbs/cq.hpp"
#include "shmverbs/faults.hpp"
#include "shmverbs/queues.hpp"
#include "util/clock.hpp"

#include <optional>

namespace shmverbs {

class Requester;

class Qp : public ibv_qp {
public:
    Qp(Pd &domain, const ibv_qp_init_attr &init, const Limits &limits);
    Qp(const Qp &) = delete;
    Qp &operator=(const Qp &) = delete;
    ~Qp();

    void modify(const ibv_qp_attr &change, unsigned mask);
    void query(ibv_qp_attr &out, ibv_qp_init_attr &init) const;
    void attach(Counter &counter, uint32_t operations)
    {
        counters_.attach(*this, counter, operations);
    }

    /// Whether a send or write is valid, of inline data from one buffer, and there is room for it.
    bool is_express(const ibv_send_wr &wr) const
    {
        return requester && wr.num_sge == 1 &&
               (wr.send_flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)) == IBV_SEND_INLINE &&
               wr.sg_list->length <= cap_.max_inline_data && state == IBV_QPS_RTS && !sq.full();
    }
    /// The same, for a QP that leads, and a write that is short enough to be a sequel.
    bool is_sequel(const ibv_send_wr &wr) const
    {
        // Next to each other, the tests of opcode and num_sge would become one wide load, and that
        // waits until the caller's two stores, and all before them, have reached the cache.
        return outbound.leads && wr.opcode == IBV_WR_RDMA_WRITE && !sq.full() &&
               (wr.send_flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)) == IBV_SEND_INLINE &&
               wr.num_sge == 1 && wr.sg_list->length <= sizeof(Sequel::Payload);
    }
    bool can_lead() const { return cap_.max_inline_data >= sizeof(Sequel::Payload); }
    bool signals(const ibv_send_wr &wr) const
    {
        return (wr.send_flags | always_) & IBV_SEND_SIGNALED;
    }

    /// Queues such a request as already sent, all but its data and its place in the ring.
    Send &enqueue_express(const ibv_send_wr &wr, Opcode opcode, uint8_t flags, Send::Place place)
    {
        const bool signalled = signals(wr);
        const uint32_t length = wr.sg_list->length;
        Send &send = sq[sq.head];
        sq.wr_id(sq.head) = wr.wr_id;
        sq.sent = ++sq.head;
        send.address = wr.wr.rdma.remote_addr;
        send.key = wr.wr.rdma.rkey;
        send.length = length;
        send.opcode = opcode;
        send.flags = flags;
        send.place = place;
        send.fenced = false;
        send.loss = Loss::none;
        send.signalled = signalled;
        send.followers = 0;
        return send;
    }

    /// These two return an errno.
    int enqueue(const ibv_send_wr &wr, Faults &faults);
    int post_receive(const ibv_recv_wr &wr);

    /// Completes the oldest request that is not yet complete.
    void complete_send()
    {
        const Send &send = sq[sq.completed++];
        count(counted_as(send.opcode), send.length);
        if (send.signalled)
            report(send, IBV_WC_SUCCESS);
    }
    /// Fails that request, and flushes everything else.
    void fail_send(ibv_wc_status status);

    bool can_receive() const { return state == IBV_QPS_RTR || state == IBV_QPS_RTS; }
    /// The domain to which the keys of its receives belong.
    const ibv_pd *receive_pd() const { return srq ? srq->pd : pd; }
    ReceiveQueue &receives() { return srq ? static_cast<Srq *>(srq)->queue : rq_; }
    /// Makes sure that `inbound.receive` holds a posted receive.
    bool claim_receive();
    /// Completes it with `wc`, of which this fills in the identifiers.
    void complete_receive(ibv_wc wc, bool solicited);
    Cq &receive_cq() const { return *static_cast<Cq *>(recv_cq); }
    bool has_empty_cqs() const { return send_queue_cq().quiet() && receive_cq().quiet(); }

    /// How long one try waits for an answer.
    util::Duration ack_timeout() const;
    bool is_stranded() const { return outbound.gives_up_at != util::kNever; }
    void enter_error();

    void count(uint32_t operation, uint64_t bytes, uint32_t requests = 1)
    {
        if (Counter *counter = counters_[operation])
            counter->count(bytes, requests);
    }

    /// The requester's progress through the send queue.
    struct Outbound {
        uint32_t offset = 0; ///< into the request at `sq.sent`
        /// Why the request at `sq.sent` will fail, once those before it are complete.
        ibv_wc_status halt = IBV_WC_SUCCESS;
        /// Its last request was the lead of its ring, or a sequel, and nothing has gone wrong
        /// since.
        bool leads = false;
        bool backing_off = false;
        bool unreached = false; ///< it waits for a channel to its peer
        util::Time resume_at;
        util::Time gives_up_at = util::kNever; ///< on a peer that is gone
        uint32_t retried_index = 0;            ///< the request to which the two counts below belong
        uint8_t retries = 0;
        uint8_t rnr_retries = 0;
    };

    /// The responder's progress through the peer's messages.
    struct Inbound {
        void advance(uint32_t messages)
        {
            psn = (psn + messages) & kPsnMask;
            offset = 0;
        }

        uint32_t psn = 0;
        uint32_t offset = 0;    ///< into the current message; 0 between messages
        uint32_t remaining = 0; ///< of that message, unless `offset` is 0
        std::optional<Receive> receive;
    };

    SendQueue sq;
    Outbound outbound;
    Inbound inbound;
    Requester *requester = nullptr;
    bool listed = false; ///< among the requester's QPs that have requests outstanding, or lead
    ibv_qp_attr attr{};

private:
    /// A Q_Key with this bit stands for that of the sending QP.
    static constexpr uint32_t kOwnQkey = 1U << 31;

    void apply(const ibv_qp_attr &change, unsigned mask);
    void reset();
    void report(const Send &send, ibv_wc_status status);
    void fail_one_send(ibv_wc_status status);
    void flush_receives();
    void count_error(uint32_t operation);
    Cq &send_queue_cq() const { return *static_cast<Cq *>(send_cq); }

    Attachments counters_;
    ibv_qp_cap cap_;
    unsigned always_;  ///< send flags that every request has
    uint32_t longest_; ///< message
    uint32_t most_reads_;
    ReceiveQueue rq_;
};

} // namespace shmverbs
