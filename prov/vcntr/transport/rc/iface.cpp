// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/iface.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/rc/one_way_lane.hpp"
#include "vcntr/transport/rc/two_way_lane.hpp"

namespace vcntr {

Sizes RcIface::sizes_on(const Device &device, ibv_cq *cq)
{
    constexpr uint32_t kUdDepth = 256;
    const ibv_device_attr &limits = device.limits();
    Sizes sizes{};
    sizes.ordered = sizes.long_sends = true;
    sizes.send_depth = sizes.lane_depth = depth_within(device, Lane::kMaxDepth, limits.max_qp_wr);
    sizes.receives = depth_within(device, Sizes::kWantedReceives, limits.max_srq_wr);
    sizes.most_receives = depth_within(device, Sizes::kMostReceives, limits.max_srq_wr);
    sizes.handshakes = depth_within(device, kUdDepth, limits.max_qp_wr);
    sizes.sges = std::clamp<int>(std::min(limits.max_sge, limits.max_sge_rd), 1, Work::kMaxSges);
    sizes.two_sge_sends = sizes.sges > 1;
    // For the rest of a datagram that is longer than a handshake, up to the largest MTU
    sizes.scratch_size = 4096;
    sizes.scratch_count = 1;

    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    // Some devices refuse to give more than they have, and others give less than they are asked
    // for.
    largest_granted(kMaxInline, "bytes inline", [&](uint32_t size) {
        attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, size};
        sizes.inline_send = sizes.inline_write =
            std::min(size, device.try_qp(attr).max_inline_data);
    });
    return sizes;
}

RcIface::RcIface(DeviceContext &context, IfaceMemory &memory, Client &client, const Config &config,
                 const CmIface *nic)
    : CmIface(context, client, config, nic),
      buffers_(context, {memory.messages, kMaxSend, &memory.further_messages},
               std::bind_front(&RcIface::free_receive, this)),
      receives_(std::make_unique_for_overwrite<Receive[]>(buffers_.capacity())),
      batch_((context.sizes.receives + kBatches - 1) / kBatches),
      empty_depth_(config.reserves_receives ? EmptyReceives::depth_on(context) : 0),
      undelivered_(timer_, buffers_.capacity() + empty_depth_),
      // In one CQ, a write's entry comes before that of a message which its initiator sends later.
      reservation_(context.queues.data, *this, buffers_.capacity() + empty_depth_),
      srq_(make_srq(buffers_.capacity())),
      handshakes_(context, memory, parts(0), address_.qkey, [this](auto packet) { handle(packet); })
{
    if (!nic)
        address_.qpn = handshakes_.qpn();
    for (uint32_t index = 0; index < buffers_.size(); ++index)
        free_receive(index);
    if (empty_depth_ > 0)
        empty_receives_.emplace(context, make_srq(empty_depth_), empty_depth_,
                                reservation_.wr_id(kEmpty));
}

std::vector<uint32_t> RcIface::qp_numbers() const
{
    std::vector<uint32_t> numbers = targets_.qp_numbers();
    numbers.insert(numbers.begin(), handshakes_.qpn());
    for_each_connection([&](CmConnection &connection) {
        connection.lanes().for_each([&](const CmLane &lane) {
            if (const std::optional<uint32_t> number = lane.qp_number())
                numbers.push_back(*number);
        });
    });
    return numbers;
}

std::shared_ptr<ibv_srq> RcIface::make_srq(uint32_t depth) const
{
    const util::Pause pause(context().worker.lock());
    return context().worker.chores().share(context().device.create_srq(depth), in_use_);
}

void RcIface::make_direct_queue()
{
    direct_srq_ = make_srq(context().sizes.receives);
    const auto post = [this](ibv_recv_wr &wr) {
        ibv_recv_wr *refused = nullptr;
        return ibv_post_srq_recv(direct_srq_.get(), &wr, &refused) == 0;
    };
    const auto ended = [this](Work &receive, const ibv_wc &wc) {
        deliver(targets_.sender_at(wc.qp_num), wc, receive);
    };
    direct_.emplace(context(), DirectRecvQueue::Hooks{post, ended, {}});
}

/// An endpoint's lane to itself runs one way, so that no QP has to be connected to itself.
bool RcIface::is_two_way(const CmConnection &connection, const Path &path, uint32_t slot) const
{
    return slot == 0 && all_replayable(path.kind) && connection.address() != address_;
}

std::unique_ptr<CmLane> RcIface::make_lane(CmConnection &connection, const Path &path,
                                           uint32_t slot)
{
    if (is_two_way(connection, path, slot))
        return std::make_unique<TwoWayLane>(connection, path.kind);
    return std::make_unique<OneWayLane>(connection, path, slot);
}

void RcIface::transmit(CmConnection &to, const Handshake &packet)
{
    handshakes_.send(to.address_handle(), to.way(), packet);
}

bool RcIface::poll_transmitted()
{
    context().queues.handshakes.poll();
    return handshakes_.all_sent();
}

Job::Slow RcIface::lane_qp_maker(const Path &path, ibv_cq *cq) const
{
    const Sizes &sizes = context().sizes;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, sizes.inline_send};
    const uint32_t counted = path.kind == LaneKind::rma       ? kRma
                             : path.kind == LaneKind::message ? kSends
                                                              : 0;
    // The access is for the probes of its other end.
    return [&context = context(), attr, parts = parts(counted, path.from)] {
        return context.assemble(context.device.create_qp(attr, IBV_ACCESS_REMOTE_WRITE), parts);
    };
}

std::unique_ptr<TargetQp> RcIface::make_target(TargetQp::Owner &owner, CmConnection &connection,
                                               const Path &path, uint32_t slot,
                                               const std::optional<Handshake> &request)
{
    const bool two_way = is_two_way(connection, path, slot);
    if (!context().has_cq_room(TargetQp::depth(context().sizes, two_way)))
        return nullptr;
    const bool to_direct = path.to == Path::kDirectRecv;
    QpParts uses = to_direct ? parts(kReceives)
                             : parts(counted_at_target(path.kind) ? kRemoteRma : 0, path.to);
    const bool to_empty = empty_receives_ && counted_at_target(path.kind);
    uses.srq = to_direct ? direct_srq_ : to_empty ? empty_receives_->srq() : srq_;
    return std::make_unique<TargetQp>(owner, connection,
                                      TargetQp::Plan{path, slot, two_way, std::move(uses),
                                                     to_direct ? direct_->cq() : reservation_.cq()},
                                      request);
}

bool RcIface::accept(CmConnection &connection, const Handshake &request, Handshake &answer)
{
    return targets_.accept(connection, request, answer, [&](TargetQp::Owner &owner) {
        check_target(request);
        return make_target(owner, connection, {request.lane, 0, request.to}, request.slot, request);
    });
}

TargetQp *RcIface::two_way_qp(CmConnection &connection, LaneKind kind)
{
    return targets_.lend(connection, kind, [&](TargetQp::Owner &owner) {
        return make_target(owner, connection, {kind}, 0, std::nullopt);
    });
}

Sign RcIface::diagnose(CmConnection &connection, bool probe)
{
    return connection.lanes().any_open(probe) ? Sign::answers : Sign::nothing;
}

void RcIface::shut_out(CmConnection &connection)
{
    targets_.close(connection);
    connection.begin_era();
}

bool RcIface::has_qp_for(CmConnection &connection, LaneKind kind)
{
    return connection.lanes().is_open(kind) ||
           (is_two_way(connection, {kind}, 0) && targets_.has(connection, kind));
}

bool RcIface::close_targets(CmConnection &connection)
{
    targets_.close(connection);
    return !targets_.has(connection);
}

bool RcIface::deliver_from(CmConnection *from, const ibv_wc &wc, uint32_t cookie)
{
    if (cookie != kEmpty)
        buffers_.note_use(from);
    return deliver(from, wc, cookie != kEmpty ? buffers_[cookie].data : nullptr);
}

void RcIface::completed(const ibv_wc &wc, uint32_t cookie)
{
    // A failed receive is the sender's to repeat.
    if (wc.status == IBV_WC_SUCCESS) {
        if (!deliver_from(targets_.sender_at(wc.qp_num), wc, cookie))
            return undelivered_.add({targets_.sender_at(wc.qp_num), wc, cookie});
    } else if (wc.status == IBV_WC_LOC_LEN_ERR) {
        warn(FI_LOG_EP_DATA, "dropping a packet that is longer than any message");
    }
    free_receive(cookie);
}

void RcIface::tick(util::Time now)
{
    undelivered_.retry(
        now, [&](const auto &one) { return deliver_from(one.from, one.wc, one.buffer); },
        [&](uint32_t buffer) { free_receive(buffer); });
}

void RcIface::free_receive(uint32_t index)
{
    if (index == kEmpty)
        return empty_receives_->repost();
    if (!buffers_.should_post(index))
        return;
    Receive &receive = receives_[index];
    receive = {{reservation_.wr_id(index), std::exchange(unposted_, &receive.wr), &receive.sge, 1},
               buffers_[index].sge(kMaxSend)};
    if (++unposted_count_ == batch_)
        post_receives();
}

void RcIface::post_receives()
{
    unposted_count_ = 0;
    context().worker.thread().note_reposted_receives();
    // What the device refuses stays, for the next time.
    if (const int error = ibv_post_srq_recv(srq_.get(), std::exchange(unposted_, {}), &unposted_))
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
}

} // namespace vcntr
