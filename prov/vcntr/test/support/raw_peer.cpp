// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "raw_peer.hpp"

#include <algorithm>

namespace test {
namespace {

// Memory is the receives, then what is being sent, and then the window.
constexpr size_t slot_size = 16 * KiB;
constexpr uint32_t receives = 64;
constexpr uint64_t send_slot = receives;
constexpr size_t buffers_size = (receives + 1) * slot_size;
constexpr size_t window_size = 64 * KiB;
constexpr uint32_t own_qkey = 0x7261;
constexpr uint8_t reads_at_once = 4;
constexpr int remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

template <typename T>
T *made(T *object, Where where = {})
{
    check(object != nullptr, "the verb succeeds", where);
    return object;
}

void move_to(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr attr, int mask)
{
    attr.qp_state = state;
    OK(SHMVERBS(ibv_modify_qp)(qp, &attr, mask | IBV_QP_STATE));
}

} // namespace

RawPeer::RawPeer()
{
    if (!on_model())
        skip("a raw peer needs shmverbs");
    memory_.resize(buffers_size + window_size);
    ibv_device **devices = made(SHMVERBS(ibv_get_device_list)(nullptr));
    context_ = made(SHMVERBS(ibv_open_device)(devices[0]));
    SHMVERBS(ibv_free_device_list)(devices);
    pd_ = made(SHMVERBS(ibv_alloc_pd)(context_));
    buffers_ =
        made(SHMVERBS(ibv_reg_mr)(pd_, memory_.data(), buffers_size, IBV_ACCESS_LOCAL_WRITE));
    window_ = made(SHMVERBS(ibv_reg_mr)(pd_, &memory_[buffers_size], window_size,
                                        IBV_ACCESS_LOCAL_WRITE | remote_access));
    cq_ = made(SHMVERBS(ibv_create_cq)(context_, 2 * receives, nullptr, nullptr, 0));
    if (ibv_srq_init_attr attr{nullptr, {receives, 1, 0}}; !on_srd())
        srq_ = made(SHMVERBS(ibv_create_srq)(pd_, &attr));
    datagrams_ = create_qp(on_srd() ? IBV_QPT_DRIVER : IBV_QPT_UD);
    move_to(datagrams_, IBV_QPS_RTR, {}, 0);
    move_to(datagrams_, IBV_QPS_RTS, {}, IBV_QP_SQ_PSN);
    for (uint64_t slot = 0; slot < receives; slot++)
        post_receive(slot);

    ibv_port_attr port{};
    ibv_gid gid{};
    OK(SHMVERBS(ibv_query_port)(context_, 1, reinterpret_cast<_compat_ibv_port_attr *>(&port)));
    OK(SHMVERBS(ibv_query_gid)(context_, 1, 0, &gid));
    own_ = {.lid = port.lid,
            .qpn = datagrams_->qp_num,
            .qkey = own_qkey,
            .gid = std::bit_cast<decltype(own_.gid)>(gid)};
}

RawPeer::~RawPeer()
{
    leave();
    OK(SHMVERBS(ibv_destroy_qp)(datagrams_));
    if (srq_ != nullptr)
        OK(SHMVERBS(ibv_destroy_srq)(srq_));
    OK(SHMVERBS(ibv_destroy_cq)(cq_));
    OK(SHMVERBS(ibv_dereg_mr)(window_));
    OK(SHMVERBS(ibv_dereg_mr)(buffers_));
    OK(SHMVERBS(ibv_dealloc_pd)(pd_));
    OK(SHMVERBS(ibv_close_device)(context_));
}

fi_addr_t RawPeer::face(const Endpoint &endpoint)
{
    target_ = Address::read(endpoint.name().bytes.data());
    route_ = {};
    route_.grh.dgid = target_.port().gid;
    route_.dlid = target_.lid;
    route_.is_global = on_srd();
    route_.port_num = 1;
    ah_ = made(SHMVERBS(ibv_create_ah)(pd_, &route_));

    own_.flags = target_.flags & ~(Address::kDirectReceive | Address::kWantsOrder);
    own_.mtu = target_.mtu;
    own_.rdma_bits = target_.rdma_bits;
    names_ = {own_};
    handshakes.clear();
    messages.clear();
    given_up_ = false;

    Name name;
    std::memcpy(name.bytes.data(), &own_, sizeof own_);
    return endpoint.insert(name);
}

void RawPeer::leave()
{
    if (ah_ == nullptr)
        return;
    for (const Address &name : std::exchange(names_, {}))
        tell(packet(Handshake{.from = name, .type = Handshake::Type::goodbye}));
    // A receive whose entry went with its QP would never be posted again.
    for (ibv_qp *qp : connected_)
        move_to(qp, IBV_QPS_ERR, {}, 0);
    target_ = {};
    requests_.clear();
    poll();
    for (ibv_qp *qp : std::exchange(connected_, {}))
        OK(SHMVERBS(ibv_destroy_qp)(qp));
    lane_ = nullptr;
    OK(SHMVERBS(ibv_destroy_ah)(std::exchange(ah_, nullptr)));
}

Handshake RawPeer::handshake(Handshake::Type type) const
{
    return {.from = own_,
            .type = type,
            .flags = flags,
            .lane = vcntr::LaneKind::message,
            .reads = reads_at_once,
            .qpn = own_.qpn};
}

void RawPeer::tell(Bytes bytes)
{
    transmit(datagrams_, target_.qpn, std::move(bytes));
}

// An endpoint can leave a request unanswered, say while it makes a CQ, so this repeats it.
void RawPeer::ask(const Handshake &request, bool unless_given_up)
{
    double repeat_ms = 0;
    const auto step = [&] {
        if (now_ms() >= repeat_ms) {
            tell(packet(request));
            repeat_ms = now_ms() + 200;
        }
        run();
    };
    EVENTUALLY((step(), (unless_given_up && given_up_) || answer_to(request)));
}

void RawPeer::await_handling()
{
    // Under a name and a QP of its own, which leaves the dealings with this peer as they are.
    Handshake request = handshake(Handshake::Type::request);
    request.from.rdma_bits = 0;
    request.qpn = ~request.qpn & UINT16_MAX;
    request.epoch = ++epoch_;
    ask(request, false);
}

void RawPeer::send(const Bytes &bytes)
{
    if (lane_ == nullptr)
        open_lane();
    if (lane_ != nullptr && !transmit(lane_, lane_end_, bytes))
        lane_ = nullptr;
    run();
}

std::optional<Bytes> RawPeer::read(const wire::Span &span)
{
    if (lane_ == nullptr)
        open_lane();
    CHECK(lane_ != nullptr && span.length <= window_size);
    uint8_t *sink = &memory_[buffers_size];
    if (post(lane_, lane_end_,
             {remote_address(sink), static_cast<uint32_t>(span.length), window_->lkey}, &span))
        return Bytes(sink, sink + span.length);
    CHECK_EQ(*sent_, IBV_WC_REM_ACCESS_ERR);
    lane_ = nullptr;
    return std::nullopt;
}

void RawPeer::open_lane()
{
    if (given_up_)
        return;
    ibv_qp *qp = on_srd() ? datagrams_ : create_qp(IBV_QPT_RC);
    Handshake request = handshake(Handshake::Type::request);
    request.qpn = qp->qp_num;
    request.epoch = ++epoch_;
    ask(request, true);
    if (given_up_)
        return;
    lane_ = qp;
    lane_end_ = answer_to(request)->qpn;
    if (!on_srd())
        connect(qp, lane_end_, request.psn);
}

const Handshake *RawPeer::answer_to(const Handshake &request) const
{
    const auto found = std::ranges::find_if(handshakes, [&](const Handshake &answer) {
        return answer.type == Handshake::Type::accept && answer.epoch == request.epoch;
    });
    return found != handshakes.end() ? &*found : nullptr;
}

void RawPeer::accept(const Handshake &request)
{
    Handshake answer = handshake(Handshake::Type::accept);
    answer.lane = request.lane;
    answer.epoch = request.epoch;
    answer.qkey = own_qkey;
    if (!on_srd()) {
        ibv_qp *qp = create_qp(IBV_QPT_RC);
        connect(qp, request.qpn, request.psn);
        answer.qpn = qp->qp_num;
    }
    tell(packet(answer));
}

void RawPeer::run()
{
    poll();
    for (const Handshake &request : std::exchange(requests_, {}))
        accept(request);
}

ibv_qp *RawPeer::create_qp(ibv_qp_type type)
{
    ibv_qp_init_attr_ex attr{};
    attr.send_cq = attr.recv_cq = cq_;
    attr.srq = srq_;
    attr.cap = {1, on_srd() ? receives : 0, 1, 1, 0};
    attr.qp_type = type;
    attr.sq_sig_all = 1;
    attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.pd = pd_;
    attr.send_ops_flags = IBV_QP_EX_WITH_SEND | (srd_has("no_read") ? 0 : IBV_QP_EX_WITH_RDMA_READ);
    efadv_qp_init_attr efa{};
    ibv_qp *qp =
        made(on_srd() ? SHMVERBS(efadv_create_qp_ex)(context_, &attr, &efa, sizeof efa)
                      : SHMVERBS(ibv_create_qp)(pd_, reinterpret_cast<ibv_qp_init_attr *>(&attr)));
    if (type == IBV_QPT_RC)
        connected_.push_back(qp);

    ibv_qp_attr place{};
    place.qkey = own_qkey;
    place.qp_access_flags = remote_access;
    place.port_num = 1;
    place.pkey_index = has_quirk("partitions") && !on_srd() ? 1 : 0;
    move_to(qp, IBV_QPS_INIT, place,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                (type == IBV_QPT_RC ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));
    return qp;
}

void RawPeer::connect(ibv_qp *qp, uint32_t qpn, uint32_t psn)
{
    ibv_qp_attr attr{};
    attr.ah_attr = route_;
    attr.path_mtu = target_.port().mtu;
    attr.dest_qp_num = qpn;
    attr.rq_psn = attr.sq_psn = psn;
    attr.max_rd_atomic = attr.max_dest_rd_atomic = reads_at_once;
    attr.min_rnr_timer = 1;
    attr.timeout = 8;   // 1 ms, for a QP that the endpoint has stopped
    attr.rnr_retry = 7; // no limit
    move_to(qp, IBV_QPS_RTR, attr,
            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move_to(qp, IBV_QPS_RTS, attr,
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                IBV_QP_MAX_QP_RD_ATOMIC);
}

// Returns whether the send has succeeded.
bool RawPeer::transmit(ibv_qp *qp, uint32_t qpn, Bytes bytes)
{
    // On SRD a message can be a handshake too.
    if (bytes.size() == sizeof(Handshake) && Address::begins(std::as_bytes(std::span(bytes)))) {
        constexpr size_t prefix_size = 8;
        Address from = Address::read(bytes.data());
        from.lid = own_.lid;
        std::copy(own_.gid.begin() + prefix_size, own_.gid.end(), from.gid.begin() + prefix_size);
        std::memcpy(bytes.data(), &from, sizeof from);
        names_.insert(from);
    }

    CHECK_LE(bytes.size(), slot_size);
    uint8_t *buffer = &memory_[send_slot * slot_size];
    std::ranges::copy(bytes, buffer);
    return post(qp, qpn,
                {remote_address(buffer), static_cast<uint32_t>(bytes.size()), buffers_->lkey},
                nullptr);
}

// Sends the buffer, or reads into it. Returns whether that has succeeded.
bool RawPeer::post(ibv_qp *qp, uint32_t qpn, ibv_sge sge, const wire::Span *to_read)
{
    if (on_srd()) {
        ibv_qp_ex *poster = SHMVERBS(ibv_qp_to_qp_ex)(qp);
        ibv_wr_start(poster);
        poster->wr_id = send_slot;
        poster->wr_flags = IBV_SEND_SIGNALED;
        if (to_read != nullptr)
            ibv_wr_rdma_read(poster, to_read->key, to_read->address);
        else
            ibv_wr_send(poster);
        ibv_wr_set_sge(poster, sge.lkey, sge.addr, sge.length);
        ibv_wr_set_ud_addr(poster, ah_, qpn, target_.qkey);
        OK(ibv_wr_complete(poster));
    } else {
        ibv_send_wr wr{};
        wr.wr_id = send_slot;
        wr.sg_list = &sge;
        wr.num_sge = sge.length == 0 ? 0 : 1;
        wr.opcode = to_read != nullptr ? IBV_WR_RDMA_READ : IBV_WR_SEND;
        if (to_read != nullptr)
            wr.wr.rdma = {to_read->address, static_cast<uint32_t>(to_read->key)};
        else
            wr.wr.ud = {ah_, qpn, target_.qkey};
        ibv_send_wr *refused = nullptr;
        OK(ibv_post_send(qp, &wr, &refused));
    }
    sent_.reset();
    EVENTUALLY((poll(), sent_));
    return sent_ == IBV_WC_SUCCESS;
}

void RawPeer::post_receive(uint64_t slot)
{
    ibv_sge sge{remote_address(&memory_[slot * slot_size]), slot_size, buffers_->lkey};
    ibv_recv_wr wr{slot, nullptr, &sge, 1};
    ibv_recv_wr *refused = nullptr;
    OK(on_srd() ? ibv_post_recv(datagrams_, &wr, &refused)
                : ibv_post_srq_recv(srq_, &wr, &refused));
}

void RawPeer::poll()
{
    for (ibv_wc wc{}; ibv_poll_cq(cq_, 1, &wc) > 0;) {
        if (wc.wr_id == send_slot) {
            sent_ = wc.status;
            continue;
        }
        if (wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV && wc.byte_len > 0)
            take(wc);
        post_receive(wc.wr_id);
    }
}

void RawPeer::take(const ibv_wc &wc)
{
    const size_t grh = !on_srd() && wc.qp_num == datagrams_->qp_num ? sizeof(ibv_grh) : 0;
    const auto bytes = std::span(&memory_[wc.wr_id * slot_size], wc.byte_len).subspan(grh);
    if (!Address::begins(std::as_bytes(bytes))) {
        messages.emplace_back(bytes.begin(), bytes.end());
        return;
    }
    const auto handshake = wire::parse<Handshake>(std::as_bytes(bytes));
    if (handshake.from != target_)
        return;
    handshakes.push_back(handshake);
    given_up_ |= handshake.type == Handshake::Type::goodbye;
    if (handshake.type == Handshake::Type::request && accepts_lanes)
        requests_.push_back(handshake);
}

wire::Span RawPeer::window() const
{
    return {remote_address(window_->addr), window_size, window_->rkey};
}

} // namespace test
