// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd/qp.hpp"

#include "shmverbs/core/qp_state.hpp"

namespace shmverbs::srd {
namespace {

constexpr uint32_t kShallowestSendQueue = 16;
constexpr uint32_t kLongestReceiveSge = UINT16_MAX;
/// Linux keeps Q_Keys with this bit for privileged users.
constexpr uint32_t kControlledQkey = 1U << 31;

void check_features(const Switches &switches, const ibv_qp_init_attr_ex &init, uint16_t efa_flags)
{
    uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (!switches.no_read)
        operations |= IBV_QP_EX_WITH_RDMA_READ;
    if (!switches.no_write)
        operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    const bool writes_inline = !switches.no_write && !switches.no_inline_write;

    require(efa_flags == 0 || (efa_flags == EFADV_QP_FLAGS_INLINE_WRITE && writes_inline),
            EOPNOTSUPP);
    require(!(init.comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)),
            EOPNOTSUPP);
    require(init.comp_mask & IBV_QP_INIT_ATTR_PD);
    if (init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        require(!(init.send_ops_flags & ~operations), EOPNOTSUPP);
    require(init.pd && init.send_cq && init.recv_cq && !init.srq &&
            init.send_cq->context == init.pd->context && init.recv_cq->context == init.pd->context);
}

/// The capacities that a QP gets. On EFA a send queue has a fixed size in bytes, so wide entries
/// halve its depth, and a receive queue has a fixed number of SGEs.
ibv_qp_cap granted(const Settings &settings, const ibv_qp_init_attr_ex &init, uint16_t efa_flags)
{
    check_features(settings.srd, init, efa_flags);
    const Limits &limits = settings.limits;
    ibv_qp_cap cap = init.cap;
    const bool wide = cap.max_inline_data > kSrdNarrowInline || efa_flags != 0;
    const uint32_t deepest = std::max(1U, limits.send_wr / (wide ? 2 : 1));

    require(cap.max_send_sge <= limits.send_sge && cap.max_inline_data <= limits.inline_data);
    require(cap.max_recv_sge > 0 && cap.max_recv_sge <= limits.recv_sge);
    require(cap.max_send_wr <= deepest && cap.max_recv_wr <= limits.recv_wr / cap.max_recv_sge);
    cap.max_send_wr =
        std::min(std::bit_ceil(std::max(cap.max_send_wr, kShallowestSendQueue)), deepest);
    if (cap.max_recv_wr > 0)
        cap.max_recv_wr = std::bit_ceil(cap.max_recv_wr * cap.max_recv_sge) / cap.max_recv_sge;
    return cap;
}

ibv_qp_attr in_reset(const ibv_qp_cap &cap)
{
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_RESET;
    attr.port_num = kPort;
    attr.rnr_retry = Qp::kRetryForever;
    attr.cap = cap;
    return attr;
}

/// EFA's own code for a status, which libefa has translated.
uint32_t vendor_error(ibv_wc_status status)
{
    // By that code. Two of them are for causes that the model lacks.
    constexpr std::array kStatuses{IBV_WC_SUCCESS,           IBV_WC_WR_FLUSH_ERR,
                                   IBV_WC_GENERAL_ERR,       IBV_WC_GENERAL_ERR,
                                   IBV_WC_LOC_QP_OP_ERR,     IBV_WC_LOC_PROT_ERR,
                                   IBV_WC_LOC_LEN_ERR,       IBV_WC_REM_ACCESS_ERR,
                                   IBV_WC_REM_ABORT_ERR,     IBV_WC_REM_INV_RD_REQ_ERR,
                                   IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_REM_INV_REQ_ERR,
                                   IBV_WC_BAD_RESP_ERR,      IBV_WC_RESP_TIMEOUT_ERR,
                                   IBV_WC_REM_OP_ERR};
    static_assert(kStatuses[EFA_VENDOR_ERR_UNRESPONSIVE] == IBV_WC_RESP_TIMEOUT_ERR);
    return std::ranges::find(kStatuses, status) - kStatuses.begin();
}

} // namespace

Qp::Qp(const Settings &settings, Reporter &reporter, ibv_qp_init_attr_ex &init, uint16_t efa_flags)
    : ibv_qp_ex{}, extended(init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS), settings_(settings),
      reporter_(reporter), attr_(in_reset(granted(settings, init, efa_flags))),
      signals_all_(init.sq_sig_all), writes_inline_(efa_flags & EFADV_QP_FLAGS_INLINE_WRITE),
      rq_(attr_.cap.max_recv_wr, attr_.cap.max_recv_sge)
{
    init.cap = attr_.cap;
    open_qp(qp_base, *static_cast<Pd *>(init.pd),
            {init.qp_context, init.send_cq, init.recv_cq, nullptr, {}, IBV_QPT_DRIVER, 0});
}

Qp::~Qp()
{
    reporter_.catch_up(true);
    close_qp(qp_base);
}

void Qp::modify(const ibv_qp_attr &change, unsigned mask)
{
    constexpr unsigned kKnown = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                                IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY;
    const ibv_qp_state next = mask & IBV_QP_STATE ? change.qp_state : attr_.qp_state;
    require(!(mask & IBV_QP_PORT) || change.port_num == kPort);
    require(!(mask & IBV_QP_QKEY) || !(change.qkey & kControlledQkey), EPERM);
    require(!(mask & ~kKnown), EOPNOTSUPP);
    require(is_valid_transition(IBV_QPT_DRIVER, attr_.qp_state, next, mask));
    require(!(mask & IBV_QP_PKEY_INDEX) || change.pkey_index == 0, EOPNOTSUPP);
    // libefa would give the receives that follow each other's ids.
    require(next != IBV_QPS_RESET || !settings_.srd.keeps_receives || receives_ == 0, EBUSY);
    require(!(mask & IBV_QP_RNR_RETRY) || !settings_.srd.no_rnr_retry, EOPNOTSUPP);
    require(!(mask & IBV_QP_RNR_RETRY) || change.rnr_retry <= kRetryForever);

    if (mask & IBV_QP_QKEY)
        attr_.qkey = change.qkey;
    if (mask & IBV_QP_SQ_PSN)
        attr_.sq_psn = change.sq_psn;
    if (mask & IBV_QP_RNR_RETRY)
        attr_.rnr_retry = change.rnr_retry;
    qp_base.state = attr_.qp_state = next;
    if (next == IBV_QPS_RESET)
        reset();
}

void Qp::reset()
{
    reporter_.catch_up(false);
    attr_ = in_reset(attr_.cap);
    failed_ = false;
    rq_.clear();
    sends = receives_ = 0;
    ++generation;
}

void Qp::query(ibv_qp_attr &out, unsigned mask, ibv_qp_init_attr &init)
{
    constexpr unsigned kKnown = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY |
                                IBV_QP_SQ_PSN | IBV_QP_CAP | IBV_QP_RNR_RETRY;
    require(!(mask & ~kKnown), EOPNOTSUPP);
    out = attr_;
    out.qp_state = state();
    if (mask & IBV_QP_STATE)
        qp_base.state = state();
    init = init_attr_of(qp_base, attr_.cap, false);
}

void Qp::fail()
{
    failed_ = true;
    while (has_receive() && !settings_.srd.keeps_receives) {
        ibv_wc flushed{};
        flushed.wr_id = take_receive().wr_id;
        flushed.status = IBV_WC_WR_FLUSH_ERR;
        flushed.opcode = IBV_WC_RECV;
        complete_receive(flushed);
    }
}

Request &Qp::begin_request(uint64_t id, unsigned flags, Opcode opcode)
{
    require(qp_base.state == IBV_QPS_RTS);
    require(signals_all_ || (flags & IBV_SEND_SIGNALED));
    require(!(flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE)));
    require(sends + batch.size() < attr_.cap.max_send_wr, ENOMEM);
    Request &request = batch.emplace_back();
    request.qp = this;
    request.wr_id = id;
    request.opcode = opcode;
    return request;
}

Request &Qp::last_request()
{
    require(!batch.empty());
    return batch.back();
}

void Qp::set_sges(Sges sges)
{
    Request &request = last_request();
    require(sges.size() <=
            (request.opcode == Opcode::send ? attr_.cap.max_send_sge : settings_.limits.rdma_sge));
    std::copy(sges.begin(), sges.end(), request.list.begin());
    request.sge_count = sges.size();
    request.length = total_length(sges);
    request.is_inline = false;
}

void Qp::set_inline(std::span<const ibv_data_buf> buffers)
{
    Request &request = last_request();
    require(request.opcode == Opcode::send || (request.opcode == Opcode::write && writes_inline_));
    request.length = request.sge_count = 0;
    request.is_inline = true;
    for (const ibv_data_buf &buffer : buffers) {
        require(buffer.length <= attr_.cap.max_inline_data - request.length);
        std::copy_n(static_cast<const std::byte *>(buffer.addr), buffer.length,
                    request.data.begin() + request.length);
        request.length += buffer.length;
    }
}

void Qp::set_destination(ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
    Request &request = last_request();
    require(ah);
    request.route = static_cast<Ah *>(ah)->route;
    request.qpn = static_cast<uint16_t>(qpn); // all that EFA's descriptor has room for
    request.qkey = qkey;
}

void Qp::post_receive(const ibv_recv_wr &wr)
{
    require(qp_base.state != IBV_QPS_RESET && qp_base.state != IBV_QPS_ERR);
    // libefa takes a receive without an SGE, but never tells the device of it.
    require(wr.num_sge > 0 && static_cast<uint32_t>(wr.num_sge) <= attr_.cap.max_recv_sge);
    require(receives_ < attr_.cap.max_recv_wr, ENOMEM);

    std::array<ibv_sge, kSrdLimits.recv_sge> sges{};
    std::transform(wr.sg_list, wr.sg_list + wr.num_sge, sges.begin(), [](ibv_sge sge) {
        sge.length = std::min(sge.length, kLongestReceiveSge);
        return sge;
    });
    rq_.post({wr.wr_id, nullptr, sges.data(), wr.num_sge});
    ++receives_;
    if (failed_)
        fail();
}

void Qp::complete_send(const Outcome &outcome)
{
    ibv_wc wc{};
    wc.wr_id = outcome.wr_id;
    wc.status = outcome.status;
    if (outcome.status == IBV_WC_RESP_TIMEOUT_ERR && !outcome.peer_has_answered)
        wc.vendor_err = EFA_VENDOR_ERR_UNREACHABLE;
    wc.opcode = outcome.opcode == Opcode::write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
    report(counted_as(outcome.opcode), qp_base.send_cq, wc);
}

void Qp::complete_receive(ibv_wc wc)
{
    const bool counts = wc.opcode == IBV_WC_RECV || settings_.srd.imm_counts_recv;
    report(counts ? IBV_QP_ATTACH_COMP_CNTR_OP_RECV : 0, qp_base.recv_cq, wc);
}

void Qp::count_remote(Opcode opcode)
{
    report(opcode == Opcode::write ? IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE
                                   : IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ,
           nullptr, {});
}

void Qp::report(uint32_t operation, ibv_cq *cq, ibv_wc wc)
{
    if (wc.status != IBV_WC_SUCCESS && wc.vendor_err == 0)
        wc.vendor_err = vendor_error(wc.status);
    wc.qp_num = uint32_t{generation} << 16 | qp_base.qp_num;
    reporter_.make({operation ? counters[operation] : nullptr, static_cast<Cq *>(cq), wc});
}

bool Qp::reap(ibv_wc &wc)
{
    if (wc.qp_num >> 16 != generation)
        return false;
    wc.qp_num = qp_base.qp_num;
    uint32_t &unpolled = wc.opcode & IBV_WC_RECV ? receives_ : sends;
    assert(unpolled > 0);
    --unpolled;
    return true;
}

} // namespace shmverbs::srd
