// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/qp.hpp"

#include "shmverbs/core/qp_state.hpp"
#include "shmverbs/rc/requester.hpp"
#include "util/copy.hpp"

namespace shmverbs::rc {
namespace {

ibv_qp_cap checked_cap(const Pd &domain, const ibv_qp_init_attr &init, const Limits &limits)
{
    require(init.qp_type == IBV_QPT_RC || init.qp_type == IBV_QPT_UD, EOPNOTSUPP);
    require(init.send_cq && init.send_cq->context == domain.context);
    require(init.recv_cq && init.recv_cq->context == domain.context);
    require(!init.srq || init.srq->context == domain.context);

    ibv_qp_cap cap = init.cap;
    if (init.srq)
        cap.max_recv_wr = cap.max_recv_sge = 0;
    require(cap.max_send_wr <= limits.send_wr && cap.max_recv_wr <= limits.recv_wr);
    require(cap.max_send_sge <= limits.send_sge && cap.max_recv_sge <= limits.recv_sge);
    require(cap.max_inline_data <= limits.inline_data);
    return cap;
}

/// By Opcode.
constexpr std::array kCompletedAs{IBV_WC_RDMA_WRITE, IBV_WC_SEND, IBV_WC_RDMA_READ, IBV_WC_SEND};

} // namespace

Qp::Qp(Port &port, Owner &owner, Pd &domain, const ibv_qp_init_attr &init)
    : ibv_qp{}, signals_all(init.sq_sig_all), scatters_to_cqe(port.settings.quirks.scatter_to_cqe),
      sq(checked_cap(domain, init, port.settings.limits)), port_(port), owner_(owner),
      max_message_(port.settings.limits.message),
      rq_(init.srq ? 0 : init.cap.max_recv_wr, init.cap.max_recv_sge)
{
    attr_.cap = checked_cap(domain, init, port.settings.limits);
    open_qp(*this, domain, init);
}

Qp::~Qp()
{
    reset();
    port_.events.forget(static_cast<ibv_qp *>(this));
    close_qp(*this);
}

void Qp::modify(const ibv_qp_attr &change, unsigned mask)
{
    const ibv_qp_state next = mask & IBV_QP_STATE ? change.qp_state : state;
    require(is_valid_transition(qp_type, state, next, mask));
    apply(change, mask);
    if (next == IBV_QPS_RESET)
        reset();
    else if (next == IBV_QPS_ERR)
        enter_error();
    state = next;
}

void Qp::apply(const ibv_qp_attr &change, unsigned mask)
{
    ibv_qp_attr next = attr_;
    const auto take = [&]<class T>(unsigned bit, T ibv_qp_attr::*field, uint32_t low,
                                   uint32_t high) {
        if (!(mask & bit))
            return;
        require(change.*field >= low && change.*field <= high);
        next.*field = change.*field;
    };
    take(IBV_QP_PORT, &ibv_qp_attr::port_num, kPort, kPort);
    take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, 0, partitions_of(port_.settings).size() - 1);
    take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags, 0, UINT32_MAX);
    take(IBV_QP_QKEY, &ibv_qp_attr::qkey, 0, UINT32_MAX);
    take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu, IBV_MTU_256, IBV_MTU_4096);
    take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, 0, kPsnMask);
    take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn, 0, UINT32_MAX);
    take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn, 0, UINT32_MAX);
    take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, 0,
         port_.settings.limits.reads);
    take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, 0, port_.settings.limits.reads);
    take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 0, 31);
    take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 0, 31);
    take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 0, 7);
    take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 0, 7);
    if (mask & IBV_QP_AV) {
        require(change.ah_attr.port_num == kPort);
        next.ah_attr = change.ah_attr;
    }

    attr_ = next;
    first_psn_ = attr_.sq_psn + partition().sent;
    if (mask & IBV_QP_AV)
        port_.note_path(attr_.ah_attr);
    if (mask & IBV_QP_RQ_PSN)
        inbound.psn = (attr_.rq_psn + partition().expected) & kPsnMask;
}

int Qp::enqueue(const ibv_send_wr &wr)
{
    if ((state != IBV_QPS_RTS && state != IBV_QPS_ERR) ||
        static_cast<uint32_t>(wr.num_sge) > attr_.cap.max_send_sge)
        return EINVAL;
    if (sq.full())
        return ENOMEM;
    if (wr.opcode > IBV_WR_RDMA_READ)
        return enqueue_local(wr);

    Send &send = sq[sq.head];
    send.opcode = opcode_of(wr.opcode);
    send.flags = flags_of(wr.opcode, wr.send_flags);

    const Sges sges(wr.sg_list, wr.num_sge);
    const uint64_t length = total_length(sges);
    if (qp_type == IBV_QPT_UD) {
        if (send.opcode != Opcode::send || !wr.wr.ud.ah || wr.wr.ud.ah->pd != pd || length > kMtu)
            return EINVAL;
        send.opcode = Opcode::datagram;
        send.address = uint64_t{static_cast<Ah *>(wr.wr.ud.ah)->lid} << 32 | wr.wr.ud.remote_qpn;
        send.key = wr.wr.ud.remote_qkey & kOwnQkey ? attr_.qkey : wr.wr.ud.remote_qkey;
    } else {
        send.address = wr.wr.rdma.remote_addr;
        send.key = wr.wr.rdma.rkey;
    }

    send.is_inline = wr.send_flags & IBV_SEND_INLINE;
    if (send.is_inline) {
        if (length > attr_.cap.max_inline_data || send.opcode == Opcode::read)
            return EINVAL;
        std::byte *to = send.data();
        for (const ibv_sge &sge : sges) {
            util::copy(to, reinterpret_cast<const void *>(sge.addr), sge.length);
            to += sge.length;
        }
    } else {
        if (length > max_message_)
            return EINVAL;
        util::copy(send.data(), sges.data(), sges.size_bytes());
        send.sge_count = wr.num_sge;
    }

    send.wr_id = wr.wr_id;
    send.length = length;
    send.immediate = wr.imm_data;
    send.signalled = signals_all || (wr.send_flags & IBV_SEND_SIGNALED);
    send.fenced = wr.send_flags & IBV_SEND_FENCE;
    send.loss = Loss::none;
    if (port_.faults.loses() && qp_type == IBV_QPT_RC && state == IBV_QPS_RTS)
        send.loss = loss_for(send.opcode, port_.faults);
    ++sq.head;
    return 0;
}

/// A bind or an invalidation has its effect at once, and completes in its turn.
[[gnu::noinline]] int Qp::enqueue_local(const ibv_send_wr &wr)
{
    const bool binds = wr.opcode == IBV_WR_BIND_MW && wr.bind_mw.mw;
    if (qp_type != IBV_QPT_RC || (!binds && wr.opcode != IBV_WR_LOCAL_INV))
        return EINVAL;
    const bool done =
        state == IBV_QPS_RTS && (binds ? Windows::bind(*this, *static_cast<Window *>(wr.bind_mw.mw),
                                                       wr.bind_mw.rkey, wr.bind_mw.bind_info)
                                       : port_.windows.invalidate(*this, wr.invalidate_rkey));
    port_.stats.window_binds += done && binds && wr.bind_mw.bind_info.length > 0;
    Send &send = sq[sq.head] = {};
    send.wr_id = wr.wr_id;
    send.opcode = Opcode::local;
    send.immediate = binds ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
    send.is_inline = true;
    send.signalled = signals_all || (wr.send_flags & IBV_SEND_SIGNALED);
    send.loss = done ? Loss::none : Loss::window;
    ++sq.head;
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
    const bool stops = std::exchange(state, IBV_QPS_ERR) != IBV_QPS_ERR;
    if (requester)
        requester->withdraw(*this);
    while (sq.has_outstanding())
        fail_one_send(IBV_WC_WR_FLUSH_ERR);
    outbound = {};
    if (!srq)
        flush_receives();
    else if (stops)
        owner_.stopped(*this);
}

void Qp::finish_receives()
{
    flush_receives();
    port_.events.raise(IBV_EVENT_QP_LAST_WQE_REACHED, *this);
}

void Qp::complete_send()
{
    assert(sq.completed != sq.sent);
    const Send &send = sq[sq.completed];
    ++sq.completed;
    count(counted_as(send.opcode), send.length);
    if (send.signalled)
        report(send, IBV_WC_SUCCESS);
}

void Qp::complete_sends_before(uint64_t position)
{
    while (sq.completed != sq.sent && sq[sq.completed].end <= position) {
        // Consecutive unsignalled requests of one kind move their counter in one step.
        const Opcode opcode = sq[sq.completed].opcode;
        uint32_t index = sq.completed;
        uint64_t bytes = 0;
        for (; index != sq.sent; ++index) {
            const Send &send = sq[index];
            if (send.end > position || send.opcode != opcode || send.signalled ||
                send.loss != Loss::none)
                break;
            bytes += send.length;
        }
        if (index != sq.completed)
            count(counted_as(opcode), bytes, index - std::exchange(sq.completed, index));
        else if (sq[index].loss == Loss::ack)
            fail_send(IBV_WC_RETRY_EXC_ERR);
        else
            complete_send();
    }
}

[[gnu::noinline]] void Qp::fail_send(ibv_wc_status status)
{
    fail_one_send(status);
    enter_error();
}

void Qp::fail_one_send(ibv_wc_status status)
{
    assert(sq.has_outstanding());
    const Send &send = sq[sq.completed];
    if (sq.sent == sq.completed)
        ++sq.sent;
    ++sq.completed;
    count_error(counted_as(send.opcode));
    report(send, status);
}

/// Writes the CQ entry of the request that has just completed.
void Qp::report(const Send &send, ibv_wc_status status)
{
    Cq::Entry entry{{}, &sq.tail, sq.completed};
    entry.wc.wr_id = send.wr_id;
    entry.wc.status = status;
    entry.wc.qp_num = qp_num;
    // Verbs leaves the other fields of a failed completion undefined.
    if (status == IBV_WC_SUCCESS) {
        entry.wc.opcode = send.opcode == Opcode::local
                              ? static_cast<ibv_wc_opcode>(send.immediate)
                              : kCompletedAs[static_cast<size_t>(send.opcode)];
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
    if (!inbound.receive && !receives().empty())
        inbound.receive = receives().pop();
    return inbound.receive.has_value();
}

void Qp::complete_receive(ibv_wc wc, bool solicited)
{
    assert(inbound.receive);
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

void Qp::fail_receive(ibv_wc_status status)
{
    ibv_wc wc{};
    wc.status = status;
    complete_receive(wc, false);
    enter_error();
}

void Qp::flush_receives()
{
    ibv_wc flushed{};
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    // Of a shared receive queue, only a receive that this QP has claimed is flushed.
    while (inbound.receive || (!srq && claim_receive()))
        complete_receive(flushed, false);
}

void Qp::count_error(uint32_t operation)
{
    if (Counter *counter = counters[operation])
        counter->count_error();
}

} // namespace shmverbs::rc
