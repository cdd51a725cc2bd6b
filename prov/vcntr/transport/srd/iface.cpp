// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/srd/iface.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/srd/lane.hpp"

namespace vcntr {
namespace {

uint64_t sender_key(uint16_t handle_number, uint32_t qpn)
{
    return uint64_t{handle_number} << 32 | qpn;
}

} // namespace

Sizes SrdIface::sizes_on(const Device &device, ibv_cq *cq)
{
    constexpr uint32_t kDepth = 2048;
    // The share of a QP that one lane can take, and that which is kept for handshakes
    constexpr uint32_t kLanesPerQp = 4;
    constexpr uint32_t kDepthPerHandshake = 8;
    const efadv_device_attr &efa = device.efa();
    Sizes sizes{};
    sizes.sges = 1;
    sizes.two_sge_sends = efa.max_sq_sge > 1;
    sizes.receives = depth_within(device, Sizes::kWantedReceives, static_cast<int>(efa.max_rq_wr));
    sizes.most_receives =
        depth_within(device, Sizes::kMostReceives, static_cast<int>(efa.max_rq_wr));
    sizes.inline_send =
        std::min<uint32_t>(std::max(efa.inline_buf_size, efa.inline_buf_size_ex), kMaxInline);
    sizes.inline_write = device.writes_inline() ? sizes.inline_send : 0;
    // Room for inline data comes out of the depth.
    sizes.send_depth = largest_granted(
        depth_within(device, kDepth, static_cast<int>(efa.max_sq_wr)), "send requests",
        [&](uint32_t depth) { device.create_srd_qp(cq, SrdQp::capacity(sizes, depth, 1)); });
    sizes.lane_depth = std::min(sizes.send_depth / kLanesPerQp, Lane::kMaxDepth);
    sizes.handshakes = std::max(sizes.send_depth / kDepthPerHandshake, 1U);
    // A write with immediate data uses up a receive of its QP, and puts nothing into it.
    sizes.scratch_size = 8;
    sizes.scratch_count = sizes.receives;
    sizes.checks_empty_rdma = true;
    return sizes;
}

SrdIface::SrdIface(DeviceContext &context, IfaceMemory &memory, Client &client,
                   const Config &config)
    : CmIface(context, client, config),
      letters_(context.sizes.handshakes, memory.handshakes, timer_), memory_(memory),
      plain_(context, timer_, {address_.qkey, true},
             {memory.messages, kMaxSend, &memory.further_messages},
             std::bind_front(&SrdIface::received, this), parts(0))
{
    address_.qpn = plain_.qpn();
}

/// It has a Q_Key of its own, so that it takes nothing that is meant for an earlier QP of its
/// number.
std::unique_ptr<SrdQp> SrdIface::make_qp(QpParts parts, DirectRecvQueue *direct)
{
    return std::make_unique<SrdQp>(
        context(), timer_, SrdQp::Name{context().make_qkey(), false},
        ReceivePool::Memory{memory_.scratch, context().sizes.scratch_size},
        std::bind_front(&SrdIface::received, this), std::move(parts), direct);
}

template <class Self, class Visit>
void SrdIface::for_each_qp(Self &self, Visit visit)
{
    visit(self.plain_);
    for (SrdQp *qp : {self.counted_.get(), self.direct_qp_.get()})
        if (qp)
            visit(*qp);
    for (const auto &entry : self.pooled_qps_)
        visit(*entry.second);
}

std::vector<uint32_t> SrdIface::qp_numbers() const
{
    std::vector<uint32_t> numbers;
    for_each_qp(*this, [&](const SrdQp &qp) {
        numbers.push_back(qp.qpn());
        if (qp.sender_qpn() != qp.qpn())
            numbers.push_back(qp.sender_qpn());
    });
    return numbers;
}

void SrdIface::make_counted_qp()
{
    counted_.reset();
    counted_ = make_qp(parts(kSends | kRma | kRemoteRma));
}

void SrdIface::make_direct_queue()
{
    direct_qp_.reset();
    direct_.emplace(context(), DirectRecvQueue::Hooks{
                                   [this](ibv_recv_wr &wr) { return direct_qp_->post_receive(wr); },
                                   [this](Work &receive, const ibv_wc &wc) {
                                       deliver(sender_of(wc), wc, receive);
                                   },
                                   [this] { direct_qp_->check_state(); }});
    direct_qp_ = make_qp(parts(kReceives), &*direct_);
}

void SrdIface::counter_added(uint32_t id, bool at_target)
{
    auto made = make_qp(parts(at_target ? kRemoteRma : kSends | kRma, id));
    pooled_qps_[id] = std::move(made);
}

void SrdIface::counter_removed(uint32_t id)
{
    context().queues.data.poll(); // for the CQ data of its last writes
    pooled_qps_.erase(id);
}

std::unique_ptr<CmLane> SrdIface::make_lane(CmConnection &connection, const Path &path,
                                            uint32_t slot)
{
    SrdQp &qp = path.from != 0                    ? *pooled_qps_.at(path.from)
                : counted_at_initiator(path.kind) ? *counted_
                                                  : plain_;
    return std::make_unique<SrdLane>(connection, path, slot, qp);
}

bool SrdIface::accept(CmConnection &connection, const Handshake &request, Handshake &answer)
{
    check_target(request);
    const bool counted =
        counted_ && (address_.flags & Address::kCountsRemoteRma) && counted_at_target(request.lane);
    const SrdQp &qp = request.to == Path::kDirectRecv ? *direct_qp_
                      : request.to != 0               ? *pooled_qps_.at(request.to)
                      : counted                       ? *counted_
                                                      : plain_;
    if (qp.failing())
        throw Error(FI_EIO, "a peer asks for a lane to a QP that has yet to be replaced");
    if (qp.stopped())
        return false;

    const uint64_t key =
        sender_key(context().device.number_of(connection.address_handle().get()), request.qpn);
    if (const auto known = senders_.find(key);
        known == senders_.end() || known->second != &connection) {
        sender_keys_.emplace(&connection, key);
        senders_[key] = &connection;
    }
    answer.qpn = qp.qpn();
    answer.qkey = qp.qkey();
    answer.empty_key = memory_.empty_region->rkey;
    answer.empty_address = reinterpret_cast<uintptr_t>(&memory_.empty_target);
    return true;
}

bool SrdIface::release(CmConnection &connection)
{
    context().queues.data.poll(); // for its last messages
    bool undelivered = false;
    for_each_qp(*this, [&](const SrdQp &qp) { undelivered |= qp.has_undelivered(); });
    if (undelivered)
        return false;
    // A later endpoint of the same process can have taken over one of its QP numbers.
    while (const auto entry = sender_keys_.extract(&connection))
        if (const auto found = senders_.find(entry.mapped());
            found != senders_.end() && found->second == &connection)
            senders_.erase(found);
    return true;
}

void SrdIface::remove(Connection &connection)
{
    letters_.forget(static_cast<CmConnection &>(connection));
    CmIface::remove(connection);
}

void SrdIface::transmit(CmConnection &connection, const Handshake &packet)
{
    letters_.send(plain_, connection, packet);
}

bool SrdIface::poll_transmitted()
{
    context().queues.data.poll();
    return letters_.all_gone();
}

/// The handshakes that go unanswered are the probes.
Sign SrdIface::diagnose(CmConnection &connection, bool /*probe*/)
{
    if (plain_.stopped())
        return Sign::nothing;
    if (connection.handshake_unsent && plain_.working())
        return Sign::answers;
    const int status = connection.last_handshake.status;
    if (status == IBV_WC_REM_INV_RD_REQ_ERR)
        return Sign::refuses;
    const bool reached = status == IBV_WC_SUCCESS || status == IBV_WC_RNR_RETRY_EXC_ERR;
    return reached && connection.met() ? Sign::answers : Sign::nothing;
}

const char *SrdIface::why_silent(const CmConnection &connection) const
{
    if (connection.last_handshake.vendor_err == EFA_VENDOR_ERR_UNREACHABLE)
        return "it has not answered within FI_VCNTR_TIMEOUT, and this EFA has never reached its "
               "host: check that the security groups allow all traffic between the two";
    return CmIface::why_silent(connection);
}

bool SrdIface::received(const ibv_wc &wc, const std::byte *buffer)
{
    if (wc.opcode == IBV_WC_RECV && Address::begins({buffer, wc.byte_len})) {
        handle({buffer, wc.byte_len});
        return true;
    }
    CmConnection *from = sender_of(wc);
    if (wc.opcode == IBV_WC_RECV)
        plain_.buffers().note_use(from);
    return deliver(from, wc, buffer);
}

CmConnection *SrdIface::sender_of(const ibv_wc &wc) const
{
    const auto sender = senders_.find(sender_key(wc.slid, wc.src_qp));
    return sender != senders_.end() ? sender->second : nullptr;
}

void SrdIface::tick(util::Time now)
{
    letters_.tick(plain_);
    for_each_qp(*this, [&](SrdQp &qp) {
        try {
            qp.tick(now);
        } catch (const Error &) {
            report_failure();
            timer_.fire_at_tick();
            if (qp.failing() && now - qp.stopped_since() >= context().timeout)
                give_up_users_of(qp);
        }
    });
}

void SrdIface::give_up_users_of(const SrdQp &qp)
{
    for_each_connection([&](CmConnection &connection) {
        bool waits = false;
        connection.lanes().for_each([&](const CmLane &lane) {
            waits |= !lane.idle() && static_cast<const SrdLane &>(lane).uses(qp);
        });
        if (waits)
            connection.fail(FI_EIO, "a QP could not be replaced within FI_VCNTR_TIMEOUT");
    });
}

} // namespace vcntr
