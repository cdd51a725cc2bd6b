// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/qp.hpp"

#include "shmverbs/requester.hpp"
#include "util/copy.hpp"

namespace shmverbs {
namespace {

struct Transition {
    ibv_qp_type type;
    ibv_qp_state from;
    ibv_qp_state to;
    unsigned required;
    unsigned optional;
};

constexpr unsigned kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr unsigned kRcTunable = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

constexpr Transition kTransitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_ACCESS_FLAGS},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
     kRcTunable},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, kRcTunable},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
};

/// `mask` is without IBV_QP_STATE.
bool allowed(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, unsigned mask)
{
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
        return mask == 0 && (from != IBV_QPS_RESET || to == IBV_QPS_RESET);
    return std::ranges::any_of(kTransitions, [&](const Transition &step) {
        return step.type == type && step.from == from && step.to == to &&
               (mask & ~step.optional) == step.required;
    });
}

ibv_qp_cap checked_cap(const Pd &domain, const ibv_qp_init_attr &init)
{
    require(init.qp_type == IBV_QPT_RC || init.qp_type == IBV_QPT_UD, EOPNOTSUPP);
    require(init.send_cq && init.send_cq->context == domain.context);
    require(init.recv_cq && init.recv_cq->context == domain.context);
    require(!init.srq || init.srq->context == domain.context);

    ibv_qp_cap cap = init.cap;
    if (init.srq)
        cap.max_recv_wr = cap.max_recv_sge = 0;
    require(cap.max_send_wr <= kMaxWr && cap.max_recv_wr <= kMaxWr);
    require(cap.max_send_sge <= kMaxSge && cap.max_recv_sge <= kMaxSge);
    require(cap.max_inline_data <= kMaxInline);
    return cap;
}

ibv_wc_opcode completed_as(Opcode opcode)
{
    switch (opcode) {
    case Opcode::write:
        return IBV_WC_RDMA_WRITE;
    case Opcode::read:
        return IBV_WC_RDMA_READ;
    default:
        return IBV_WC_SEND;
    }
}

} // namespace

Qp::Qp(Pd &domain, const ibv_qp_init_attr &init)
    : ibv_qp{}, sq(checked_cap(domain, init)), cap_(checked_cap(domain, init)),
      always_(init.sq_sig_all ? IBV_SEND_SIGNALED : 0), rq_(cap_.max_recv_wr, cap_.max_recv_sge)
{
    context = domain.context;
    qp_context = init.qp_context;
    pd = &domain;
    send_cq = init.send_cq;
    recv_cq = init.recv_cq;
    srq = init.srq;
    state = IBV_QPS_RESET;
    qp_type = init.qp_type;

    ++domain.users;
    ++send_queue_cq().users;
    ++receive_cq().users;
    if (srq)
        ++static_cast<Srq *>(srq)->users;
}

Qp::~Qp()
{
    reset();
    for (Counter *counter : counters_)
        if (counter)
            --counter->attachments;

    --static_cast<Pd *>(pd)->users;
    --send_queue_cq().users;
    --receive_cq().users;
    if (srq)
        --static_cast<Srq *>(srq)->users;
}

void Qp::modify(const ibv_qp_attr &change, unsigned mask)
{
    const ibv_qp_state next = mask & IBV_QP_STATE ? change.qp_state : state;
    require(allowed(qp_type, state, next, mask & ~IBV_QP_STATE));
    apply(change, mask);
    if (next == IBV_QPS_RESET)
        reset();
    else if (next == IBV_QPS_ERR)
        enter_error();
    state = next;
}

void Qp::apply(const ibv_qp_attr &change, unsigned mask)
{
    ibv_qp_attr next = attr;
    const auto take = [&]<class T>(unsigned bit, T ibv_qp_attr::*field, uint32_t low,
                                   uint32_t high) {
        if (!(mask & bit))
            return;
        require(change.*field >= low && change.*field <= high);
        next.*field = change.*field;
    };
    take(IBV_QP_PORT, &ibv_qp_attr::port_num, kPort, kPort);
    take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, 0, 0);
    take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags, 0, UINT32_MAX);
    take(IBV_QP_QKEY, &ibv_qp_attr::qkey, 0, UINT32_MAX);
    take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu, IBV_MTU_256, IBV_MTU_4096);
    take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, 0, kPsnMask);
    take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn, 0, UINT32_MAX);
    take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn, 0, UINT32_MAX);
    take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, 0, kMaxReadsInFlight);
    take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, 0, kMaxReadsInFlight);
    take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 0, 31);
    take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 0, 31);
    take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 0, 7);
    take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 0, 7);
    if (mask & IBV_QP_AV) {
        require(change.ah_attr.port_num == kPort);
        next.ah_attr = change.ah_attr;
    }

    attr = next;
    if (mask & IBV_QP_RQ_PSN)
        inbound.psn = attr.rq_psn & kPsnMask;
}

void Qp::query(ibv_qp_attr &out, ibv_qp_init_attr &init) const
{
    out = attr;
    out.qp_state = out.cur_qp_state = state;
    out.cap = cap_;
    init = {qp_context, send_cq, recv_cq, srq, cap_, qp_type, always_ != 0};
}

void Qp::attach(Counter &counter, uint32_t operations)
{
    require(counter.context == context && operations != 0);
    require(state == IBV_QPS_RESET || state == IBV_QPS_INIT);
    require(!(operations & ~kCountableOperations), EOPNOTSUPP);
    for (size_t index = 0; index < counters_.size(); ++index)
        require(!(operations >> index & 1) || !counters_[index], EBUSY);

    for (size_t index = 0; index < counters_.size(); ++index)
        if (operations >> index & 1)
            counters_[index] = &counter;
    counter.attachments += std::popcount(operations);
    counter.operations |= operations;
}

int Qp::enqueue(const ibv_send_wr &wr, Faults &faults)
{
    if ((state != IBV_QPS_RTS && state != IBV_QPS_ERR) ||
        static_cast<uint32_t>(wr.num_sge) > cap_.max_send_sge || wr.opcode > IBV_WR_RDMA_READ)
        return EINVAL;
    if (sq.full())
        return ENOMEM;

    Send &send = sq[sq.head];
    send.opcode = opcode_of(wr);
    send.flags = flags_of(wr);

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

    sq.wr_id(sq.head) = wr.wr_id;
    send.length = length;
    send.immediate = wr.imm_data;
    send.signalled = signals(wr);
    send.fenced = wr.send_flags & IBV_SEND_FENCE;
    send.loss = Loss::none;
    send.followers = 0;
    if (faults.any() && qp_type == IBV_QPT_RC && state == IBV_QPS_RTS) [[unlikely]] {
        if (faults.hits(SHMVERBS_FAULT_LOSE_REQUEST, counted_as(send.opcode)))
            send.loss = Loss::request;
        else if (faults.hits(SHMVERBS_FAULT_LOSE_ACK, counted_as(send.opcode)))
            send.loss = Loss::ack;
    }
    ++sq.head;
    outbound.leads = false;
    return 0;
}

void Qp::reset()
{
    if (requester)
        requester->release(*this);
    send_queue_cq().purge(qp_num);
    receive_cq().purge(qp_num);
    sq.clear();
    rq_.clear();
    outbound = {};
    inbound = {};
}

void Qp::enter_error()
{
    state = IBV_QPS_ERR;
    if (requester) {
        requester->withdraw_offers([&](const Offer &offer) { return offer.qpn == qp_num; });
        requester->spell_out(*this);
    }
    while (sq.completed != sq.head)
        fail_one_send(IBV_WC_WR_FLUSH_ERR);
    sq.sent = sq.head;
    outbound = {};
    flush_receives();
}

void Qp::fail_send(ibv_wc_status status)
{
    if (requester)
        requester->spell_out(*this);
    fail_one_send(status);
    enter_error();
}

void Qp::fail_one_send(ibv_wc_status status)
{
    const Send &send = sq[sq.completed++];
    count_error(counted_as(send.opcode));
    report(send, status);
}

/// Of the request that has just completed.
void Qp::report(const Send &send, ibv_wc_status status)
{
    Cq::Entry entry{{}, &sq.tail, sq.completed};
    entry.wc.wr_id = sq.wr_id(sq.completed - 1);
    entry.wc.status = status;
    entry.wc.qp_num = qp_num;
    // A failed completion says no more than this.
    if (status == IBV_WC_SUCCESS) {
        entry.wc.opcode = completed_as(send.opcode);
        entry.wc.byte_len = send.length;
    }
    send_queue_cq().push(entry, false);
}

int Qp::post_receive(const ibv_recv_wr &wr)
{
    if (srq || state == IBV_QPS_RESET)
        return EINVAL;
    const int error = rq_.post(wr);
    if (state == IBV_QPS_ERR)
        flush_receives();
    return error;
}

bool Qp::claim_receive()
{
    ReceiveQueue &queue = srq ? static_cast<Srq *>(srq)->queue : rq_;
    if (!inbound.receive && !queue.empty())
        inbound.receive = queue.pop();
    return inbound.receive.has_value();
}

void Qp::complete_receive(ibv_wc wc, bool solicited)
{
    wc.wr_id = inbound.receive->wr_id;
    wc.qp_num = qp_num;
    inbound.receive.reset();
    // A write with immediate data counts as a remote write alone.
    if (wc.status != IBV_WC_SUCCESS)
        count_error(IBV_QP_ATTACH_COMP_CNTR_OP_RECV);
    else if (wc.opcode == IBV_WC_RECV)
        count(IBV_QP_ATTACH_COMP_CNTR_OP_RECV, wc.byte_len);
    receive_cq().push({wc, nullptr, 0}, solicited);
}

void Qp::flush_receives()
{
    ibv_wc flushed{};
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    // Of a shared queue, only a receive that this QP has begun to fill is flushed.
    while (inbound.receive || (!srq && claim_receive()))
        complete_receive(flushed, false);
}

void Qp::count_error(uint32_t operation)
{
    if (Counter *counter = counters_[std::countr_zero(operation)])
        counter->count_error();
}

} // namespace shmverbs
