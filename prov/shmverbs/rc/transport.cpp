// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/transport.hpp"

#include "shmverbs/core/qp_state.hpp"

namespace shmverbs::rc {

Qp *Transport::create_qp(Pd &pd, ibv_qp_init_attr &init)
{
    constexpr uint32_t kLessInline = 32;
    assert(port_.lock.held());
    static_assert(kRcLimits.qps == QpTable::kCapacity);
    require(qp_count() < port_.settings.limits.qps && !port_.faults.hits(SHMVERBS_FAULT_CREATE_QP),
            ENOMEM);
    if (port_.settings.quirks.less_inline)
        init.cap.max_inline_data = std::min(init.cap.max_inline_data, kLessInline);
    auto qp = std::make_unique<Qp>(port_, static_cast<Qp::Owner &>(*this), pd, init);
    qp->handle = qp->qp_num = qps_.insert(qp.get());
    return qp.release();
}

void Transport::modify_qp(ibv_qp *qp, const ibv_qp_attr &change, unsigned mask)
{
    // A NIC would already have handled the packets that have arrived.
    progress(Acks::now);
    await_copies_into(*qp);
    auto &self = *static_cast<Qp *>(qp);
    self.modify(change, mask);
    if (qp->qp_type != IBV_QPT_UD)
        return;
    if (mask & IBV_QP_QKEY) {
        forget_qkey(*qp);
        port_.qpn_by_qkey[self.attr().qkey] = qp->qp_num;
    }
    channels_.responders().for_each([&](ChannelEnd &responder) {
        for (const uint32_t qpn : {qp->qp_num, uint32_t{SHMVERBS_QPN_BY_QKEY}})
            responder.channel().segment().undeliverable.remove(qpn, self.attr().qkey);
    });
}

void Transport::forget_qkey(const ibv_qp &qp)
{
    if (qp.qp_type == IBV_QPT_UD)
        std::erase_if(port_.qpn_by_qkey,
                      [&](const auto &entry) { return entry.second == qp.qp_num; });
}

void Transport::query_qp(ibv_qp *qp, ibv_qp_attr &attr, unsigned /*mask*/, ibv_qp_init_attr &init)
{
    const Qp &self = *static_cast<Qp *>(qp);
    attr = self.attr();
    attr.qp_state = attr.cur_qp_state = qp->state;
    init = init_attr_of(*qp, attr.cap, self.signals_all);
}

void Transport::destroy_qp(ibv_qp *qp)
{
    await_copies_into(*qp);
    forget_qkey(*qp);
    qps_.erase(qp->qp_num);
    delete static_cast<Qp *>(qp);
}

/// Waits until no peer is copying its half of a request that it has made to this QP.
void Transport::await_copies_into(const ibv_qp &qp)
{
    assert(port_.lock.held());
    channels_.responders().for_each_active<Responder>([&](Responder &responder) {
        if (const Packet *request = responder.copier().pending();
            request && request->qpn() == qp.qp_num)
            responder.copier().await_peer();
    });
}

bool Transport::try_withdraw_region(const Mr &region)
{
    assert(port_.lock.held());
    const bool withdrawn = shmverbs::Transport::try_withdraw_region(region);
    return !is_copying_with(region.rkey) && withdrawn;
}

bool Transport::is_copying_with(uint32_t rkey)
{
    bool copying = false;
    channels_.responders().for_each_active<Responder>([&](Responder &responder) {
        if (const Packet *request = responder.copier().pending(); request && request->key == rkey)
            copying |= responder.copier().peer_is_copying();
    });
    return copying;
}

ibv_ah *Transport::create_ah(Pd &pd, const ibv_ah_attr &attr)
{
    require(attr.port_num == kPort);
    return new Ah{{pd.context, &pd, 0}, attr.dlid};
}

bool Transport::is_gone(ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
    return network_.connector.is_gone(channels_, static_cast<Ah *>(ah)->lid, qpn, qkey);
}

/// Flattening saves a quarter of the instructions of an inline post. The functions that are marked
/// noinline in rc/ and channel/ keep the rare and the long paths out of it.
[[gnu::flatten]] int Transport::post_send(Qp &qp, ibv_send_wr *list, ibv_send_wr **bad)
{
    assert(port_.lock.held());
    const uint32_t head = qp.sq.head;
    const int error = post_each(list, bad, [&](const ibv_send_wr &wr) { return qp.enqueue(wr); });
    ++port_.stats.posts;
    port_.stats.send_requests += qp.sq.head - head;
    transmit(qp);
    return error;
}

void Transport::transmit(Qp &qp)
{
    if (!qp.requester || qp.state != IBV_QPS_RTS)
        return transmit_unconnected(qp);
    channels_.unpark_requester(*qp.requester);
    qp.requester->transmit(qp);
    acks_.posted(qp.requester->awaited());
}

/// For a UD QP, a QP in the error state, or an RC QP that has no requester yet.
[[gnu::noinline]] void Transport::transmit_unconnected(Qp &qp)
{
    if (!qp.sq.has_outstanding() || OrphanQps::contains(qp) || qp.outbound.awaits_channel)
        return;
    acks_.posted(true);
    if (qp.state == IBV_QPS_ERR) {
        qp.enter_error();
    } else if (qp.qp_type == IBV_QPT_UD) {
        transmit_datagrams(qp);
    } else if (const auto [requester, gone] =
                   requester_for<Requester>(qp.attr().ah_attr.dlid, port_);
               requester) {
        requester->adopt(qp);
        requester->transmit(qp);
    } else if (gone) {
        orphan(qp);
    } else {
        await_channel(qp);
    }
}

void Transport::transmit_datagrams(Qp &qp)
{
    while (qp.sq.sent != qp.sq.head) {
        Send &send = qp.sq[qp.sq.sent++];
        if (!send.is_inline && !port_.regions.readable(qp.pd, send.sges()))
            return qp.fail_send(IBV_WC_LOC_PROT_ERR);
        if (!port_.faults.hits(SHMVERBS_FAULT_DROP_DATAGRAM))
            if (Requester *requester = requester_for<Requester>(send.address >> 32, port_).link)
                requester->send_datagram(qp, send);
        qp.complete_send();
    }
}

void Transport::await_channel(Qp &qp) noexcept
{
    try {
        awaiting_channel_.push_back(qp.qp_num);
        qp.outbound.awaits_channel = true;
    } catch (const std::bad_alloc &) {
        orphan(qp);
    }
}

void Transport::reconnect()
{
    assert(port_.lock.held());
    for (const uint32_t number : std::exchange(awaiting_channel_, {}))
        if (Qp *qp = qps_.find(number); qp && std::exchange(qp->outbound.awaits_channel, false))
            transmit(*qp);
}

void Transport::orphan(Qp &qp)
{
    if (qp.has_empty_cqs())
        return qp.fail_send(IBV_WC_RETRY_EXC_ERR);
    orphans_.add(qp);
    if (alarm_.set({}))
        network_.events.wake();
}

void Transport::stopped(Qp &qp) noexcept
try {
    constexpr std::chrono::milliseconds kFlushDelay{3};
    if (!port_.settings.quirks.late_flush)
        return qp.finish_receives();
    stopping_.emplace_back(qp.qp_num, util::Clock::now() + kFlushDelay);
    qp.claim_receive(); // as if a message had begun to arrive
    if (alarm_.set(kFlushDelay))
        network_.events.wake();
} catch (const std::bad_alloc &) {
    qp.finish_receives();
}

void Transport::on_alarm()
{
    // Nothing tells the device thread that a CQ has become empty, so it checks this often.
    constexpr std::chrono::milliseconds kOrphanCheckPeriod{1};
    assert(port_.lock.held());
    orphans_.fail_due();
    for (; !stopping_.empty() && stopping_.front().second <= util::Clock::now();
         stopping_.pop_front())
        if (Qp *qp = qps_.find(stopping_.front().first); qp && qp->state == IBV_QPS_ERR)
            qp->finish_receives();
    if (!orphans_.empty() || !stopping_.empty())
        alarm_.set(kOrphanCheckPeriod);
}

bool Transport::progress(Acks acks)
{
    assert(port_.lock.held());
    bool moved = false;
    channels_.check_wake_bitmap();
    if (!paused_)
        channels_.responders().for_each_active<Responder>(
            [&](Responder &responder) { moved |= responder.progress(); });
    if (acks == Acks::now || acks_.due())
        moved |= progress_requesters();
    return moved;
}

bool Transport::progress_requesters()
{
    bool moved = false;
    bool awaited = false;
    bool outstanding = false;
    channels_.requesters().for_each_active<Requester>([&](Requester &requester) {
        moved |= requester.progress();
        awaited |= requester.awaited();
        outstanding |= !requester.finished();
    });
    acks_.looked(awaited, outstanding);
    return moved;
}

void Transport::accept(Channel channel)
{
    assert(port_.lock.held());
    channels_.responders().add(std::make_unique<Responder>(port_, qps_, std::move(channel)));
}

void Transport::hang_up(int fd)
{
    assert(port_.lock.held());
    if (auto *responder = channels_.responders().find_socket<Responder>(fd)) {
        responder->hung_up = true;
        channels_.responders().unpark(*responder);
        remove_if_hung_up(*responder);
    } else if (auto *requester = channels_.requesters().find_socket<Requester>(fd)) {
        requester->hang_up(orphans_);
        channels_.requesters().remove(*requester);
        on_alarm();
    }
}

void Transport::set_paused(bool paused)
{
    paused_ = paused;
    std::vector<Responder *> active;
    channels_.responders().for_each_active<Responder>(
        [&](Responder &responder) { active.push_back(&responder); });
    for (Responder *responder : active)
        remove_if_hung_up(*responder);
}

void Transport::remove_if_hung_up(Responder &responder)
{
    if (paused_ || !responder.hung_up)
        return;
    // The peer may have seen datagrams complete that are still in the ring.
    while (responder.progress())
        continue;
    channels_.responders().remove(responder);
}

} // namespace shmverbs::rc
