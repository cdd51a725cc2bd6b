// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Queue pairs: their states, what may be posted to them, and their completions.
#pragma once

#include "shmverbs/counter.hpp"
#include "shmverbs/cq.hpp"
#include "shmverbs/faults.hpp"
#include "shmverbs/queues.hpp"
#include "util/clock.hpp"
#include "util/copy.hpp"

#include <optional>

namespace shmverbs {

class Requester;

/// The IBV_QP_ATTACH_COMP_CNTR_OP_* under which a request counts at its requester.
constexpr uint32_t counted_as(Opcode opcode)
{
    switch (opcode) {
    case Opcode::write:
        return IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE;
    case Opcode::read:
        return IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ;
    default:
        return IBV_QP_ATTACH_COMP_CNTR_OP_SEND;
    }
}

class Qp : public ibv_qp {
public:
    static constexpr uint32_t kCountableOperations = 0x3f;

    Qp(Pd &domain, const ibv_qp_init_attr &init);
    Qp(const Qp &) = delete;
    Qp &operator=(const Qp &) = delete;
    ~Qp();

    void modify(const ibv_qp_attr &change, unsigned mask);
    void query(ibv_qp_attr &out, ibv_qp_init_attr &init) const;
    void attach(Counter &counter, uint32_t operations);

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
    /// Makes sure that `inbound.receive` holds a posted receive.
    bool claim_receive();
    /// Completes it with `wc`, of which this fills in the identifiers.
    void complete_receive(ibv_wc wc, bool solicited);

    void enter_error();

    void count(uint32_t operation, uint32_t bytes)
    {
        if (Counter *counter = counters_[std::countr_zero(operation)])
            counter->count(bytes);
    }

    /// The requester's progress through the send queue.
    struct Outbound {
        uint32_t offset = 0; ///< into the request at `sq.sent`
        /// Why the request at `sq.sent` will fail, once those before it are complete.
        ibv_wc_status halt = IBV_WC_SUCCESS;
        bool backing_off = false;
        util::Time resume_at;
        uint32_t retried_index = 0; ///< the request to which the two counts below belong
        uint8_t retries = 0;
        uint8_t rnr_retries = 0;
    };

    /// The responder's progress through the peer's messages.
    struct Inbound {
        uint32_t psn = 0;
        uint32_t offset = 0; ///< into the current message; 0 between messages
        std::optional<Receive> receive;
    };

    SendQueue sq;
    Outbound outbound;
    Inbound inbound;
    Requester *requester = nullptr;
    bool listed = false; ///< among the requester's QPs with requests outstanding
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
    Cq &receive_cq() const { return *static_cast<Cq *>(recv_cq); }

    std::array<Counter *, std::bit_width(kCountableOperations)> counters_{};
    ibv_qp_cap cap_;
    bool signal_all_;
    ReceiveQueue rq_;
};

inline int Qp::enqueue(const ibv_send_wr &wr, Faults &faults)
{
    if ((state != IBV_QPS_RTS && state != IBV_QPS_ERR) ||
        static_cast<uint32_t>(wr.num_sge) > cap_.max_send_sge)
        return EINVAL;
    if (sq.full())
        return ENOMEM;

    Send &send = sq[sq.head];
    send.flags = wr.send_flags & IBV_SEND_SOLICITED ? kSolicited : 0;
    switch (wr.opcode) {
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        send.flags |= kImmediate;
        [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
        send.opcode = Opcode::write;
        break;
    case IBV_WR_SEND_WITH_IMM:
        send.flags |= kImmediate;
        [[fallthrough]];
    case IBV_WR_SEND:
        send.opcode = Opcode::send;
        break;
    case IBV_WR_RDMA_READ:
        send.opcode = Opcode::read;
        break;
    default:
        return EINVAL;
    }

    const Sges sges(wr.sg_list, wr.num_sge);
    const uint64_t length = total_length(sges);
    if (qp_type == IBV_QPT_UD) [[unlikely]] {
        if (send.opcode != Opcode::send || !wr.wr.ud.ah || wr.wr.ud.ah->pd != pd || length > kMtu)
            return EINVAL;
        send.opcode = Opcode::datagram;
        send.address = uint64_t{static_cast<Ah *>(wr.wr.ud.ah)->lid} << 32 | wr.wr.ud.remote_qpn;
        send.key = wr.wr.ud.remote_qkey & kOwnQkey ? attr.qkey : wr.wr.ud.remote_qkey;
    } else {
        send.address = wr.wr.rdma.remote_addr;
        send.key = wr.wr.rdma.rkey;
    }

    send.is_inline = wr.send_flags & IBV_SEND_INLINE;
    if (send.is_inline) {
        if (length > cap_.max_inline_data || send.opcode == Opcode::read)
            return EINVAL;
        std::byte *to = send.data();
        for (const ibv_sge &sge : sges) {
            util::copy(to, reinterpret_cast<const void *>(sge.addr), sge.length);
            to += sge.length;
        }
    } else {
        if (length > kMaxMessage)
            return EINVAL;
        util::copy(send.data(), sges.data(), sges.size_bytes());
        send.sge_count = wr.num_sge;
    }

    send.wr_id = wr.wr_id;
    send.length = length;
    send.immediate = wr.imm_data;
    send.signalled = signal_all_ || (wr.send_flags & IBV_SEND_SIGNALED);
    send.fenced = wr.send_flags & IBV_SEND_FENCE;
    send.loss = Loss::none;
    if (faults.any() && qp_type == IBV_QPT_RC && state == IBV_QPS_RTS) [[unlikely]] {
        if (faults.hits(SHMVERBS_FAULT_LOSE_REQUEST, counted_as(send.opcode)))
            send.loss = Loss::request;
        else if (faults.hits(SHMVERBS_FAULT_LOSE_ACK, counted_as(send.opcode)))
            send.loss = Loss::ack;
    }
    ++sq.head;
    return 0;
}

} // namespace shmverbs
