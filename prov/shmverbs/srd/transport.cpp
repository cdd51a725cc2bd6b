// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd/transport.hpp"

namespace shmverbs::srd {

Qp *Transport::create_qp(ibv_qp_init_attr_ex &init, uint16_t efa_flags)
{
    auto qp = std::make_unique<Qp>(port_.common.settings, port_.reporter, init, efa_flags);
    require(qp_count() < port_.common.settings.limits.qps &&
                !port_.common.faults.hits(SHMVERBS_FAULT_CREATE_QP),
            ENOMEM);
    const uint32_t number = take_number(*qp);
    qp->qp_base.handle = qp->qp_base.qp_num = number;
    qp->generation = generations_[number];
    return port_.qps[number] = qp.release();
}

uint32_t Transport::take_number(Qp &qp)
{
    if (!port_.common.settings.quirks.shared_numbers)
        return std::ranges::find(port_.qps, nullptr) - port_.qps.begin();
    for (uint32_t tried = 0; !qp.claim; ++tried) {
        require(tried < Port::kQpNumbers, ENOMEM);
        last_number_ = (last_number_ + 1) % Port::kQpNumbers;
        qp.claim = try_claim({"qp", last_number_});
    }
    return last_number_;
}

void Transport::modify_qp(ibv_qp *qp, const ibv_qp_attr &change, unsigned mask)
{
    Qp &self = Qp::of(qp);
    self.modify(change, mask);
    if (self.state() == IBV_QPS_ERR)
        fail(self);
    else if (self.state() == IBV_QPS_RESET)
        abandon(self);
}

void Transport::destroy_qp(ibv_qp *qp)
{
    Qp &self = Qp::of(qp);
    abandon(self);
    port_.qps[qp->qp_num] = nullptr;
    generations_[qp->qp_num] = self.generation + 1;
    delete &self;
}

bool Transport::is_gone(ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
    const Route &route = static_cast<Ah *>(ah)->route;
    return !is_local(route) || network_.connector.is_gone(channels_, route.context, qpn, qkey);
}

size_t Transport::qp_count() const
{
    return Port::kQpNumbers - std::ranges::count(port_.qps, nullptr);
}

void Transport::post(Qp &qp)
{
    assert(port_.common.lock.held());
    ++port_.common.stats.posts;
    port_.common.stats.send_requests += qp.batch.size();
    qp.sends += qp.batch.size();
    for (Request &request : std::exchange(qp.batch, {})) {
        if (qp.state() == IBV_QPS_RTS) {
            request.loss = loss_for(request.opcode, port_.common.faults);
            start(request);
        } else {
            qp.complete_send({request, IBV_WC_WR_FLUSH_ERR});
        }
    }
    channels_.requesters().for_each_active<Requester>(
        [](Requester &requester) { requester.send_queued(); });
}

void Transport::start(const Request &request)
{
    const Limits &limits = port_.common.settings.limits;
    if (request.length > (request.opcode == Opcode::send ? limits.message : limits.rdma))
        port_.outcomes.push({request, IBV_WC_LOC_LEN_ERR});
    else if (request.route.pd != request.qp->qp_base.pd)
        port_.outcomes.push({request, IBV_WC_LOC_QP_OP_ERR});
    else if (!is_local(request.route))
        send_to(nullptr, request);
    else if (const auto waiting = awaiting_channel_.find(request.route.context);
             waiting != awaiting_channel_.end())
        waiting->second.push_back(request);
    else if (const auto reached = requester_for<Requester>(request.route.context, port_);
             reached.link || reached.gone)
        send_to(reached.link, request);
    else
        awaiting_channel_[request.route.context].push_back(request);
}

/// `requester` is null if the peer is gone.
void Transport::send_to(Requester *requester, const Request &request)
{
    if (requester)
        requester->start(request);
    else
        port_.outcomes.push({request, IBV_WC_RESP_TIMEOUT_ERR, false});
}

void Transport::reconnect()
try {
    assert(port_.common.lock.held());
    for (auto next = awaiting_channel_.begin(); next != awaiting_channel_.end();) {
        const auto waiting = next++;
        const auto [requester, gone] = requester_for<Requester>(waiting->first, port_);
        if (!requester && !gone)
            continue;
        const auto entry = awaiting_channel_.extract(waiting);
        for (const Request &request : entry.mapped())
            send_to(requester, request);
        if (requester)
            requester->send_queued();
    }
} catch (const std::bad_alloc &) {
    network_.connector.retry_later();
}

int Transport::poll(Cq &cq, int count, ibv_wc *out)
{
    assert(port_.common.lock.held());
    int taken = 0;
    int result = 0;
    while (taken < count && (result = cq.poll(1, &out[taken])) == 1) {
        // libefa drops the entry of a destroyed QP, and reports an error only if it has no other
        // entry to return.
        Qp *qp = port_.find(Qp::number_in(out[taken]));
        if (!qp || !qp->reap(out[taken])) {
            result = -EINVAL;
            break;
        }
        ++taken;
    }
    port_.common.stats.cq_entries += taken;
    return taken > 0 ? taken : result;
}

bool Transport::progress(Acks /*acks*/)
{
    assert(port_.common.lock.held());
    bool moved = has_local_work();
    port_.reporter.progress();
    channels_.check_wake_bitmap();
    if (!paused_)
        channels_.responders().for_each_active<Responder>(
            [&](Responder &responder) { moved |= responder.progress(); });
    channels_.requesters().for_each_active<Requester>(
        [&](Requester &requester) { moved |= requester.progress(); });
    moved |= has_local_work();

    while (port_.outcomes.ready()) {
        const Outcome outcome = port_.outcomes.front();
        port_.outcomes.pop();
        report(outcome);
    }
    return moved;
}

void Transport::report(const Outcome &outcome)
{
    outcome.qp->complete_send(outcome);
    const bool harmless =
        outcome.status == IBV_WC_SUCCESS || outcome.status == IBV_WC_WR_FLUSH_ERR ||
        outcome.status == IBV_WC_REM_INV_RD_REQ_ERR || outcome.status == IBV_WC_RNR_RETRY_EXC_ERR;
    if (!harmless && port_.common.settings.srd.fatal_errors)
        fail(*outcome.qp);
}

void Transport::fail(Qp &qp)
{
    for (Outcome &outcome : abandon(qp)) {
        outcome.status = IBV_WC_WR_FLUSH_ERR;
        qp.complete_send(outcome);
    }
    qp.fail();
}

/// Takes back and returns all of the QP's requests that have not been reported, executed or not.
std::vector<Outcome> Transport::abandon(const Qp &qp)
{
    assert(port_.common.lock.held());
    channels_.requesters().for_each_active<Requester>(
        [&](Requester &requester) { requester.abandon(&qp, IBV_WC_WR_FLUSH_ERR); });
    flush_awaiting([&](const Request &request) { return request.qp == &qp; });
    std::vector<Outcome> abandoned;
    port_.outcomes.erase_if([&](const Outcome &outcome) {
        if (outcome.qp == &qp)
            abandoned.push_back(outcome);
        return outcome.qp == &qp;
    });
    return abandoned;
}

void Transport::flush_request(const Qp &qp, uint64_t wr_id)
{
    assert(port_.common.lock.held());
    const auto is_it = [&](const Request &request) {
        return request.qp == &qp && request.wr_id == wr_id;
    };
    channels_.requesters().for_each_active<Requester>(
        [&](Requester &requester) { requester.flush(is_it); });
    flush_awaiting(is_it);
}

void Transport::flush_awaiting(const std::function<bool(const Request &)> &which)
{
    for (auto &[context, requests] : awaiting_channel_)
        std::erase_if(requests, [&](const Request &request) {
            if (which(request))
                port_.outcomes.push({request, IBV_WC_WR_FLUSH_ERR});
            return which(request);
        });
    std::erase_if(awaiting_channel_, [](const auto &waiting) { return waiting.second.empty(); });
}

void Transport::accept(Channel channel)
{
    assert(port_.common.lock.held());
    channels_.responders().add(std::make_unique<Responder>(port_, std::move(channel)));
}

void Transport::hang_up(int fd)
{
    assert(port_.common.lock.held());
    if (auto *responder = channels_.responders().find_socket<Responder>(fd)) {
        // As on a network, packets that were sent before the peer went still arrive.
        while (!paused_ && responder->progress())
            continue;
        channels_.responders().remove(*responder);
    } else if (auto *requester = channels_.requesters().find_socket<Requester>(fd)) {
        requester->progress();
        requester->abandon(nullptr, IBV_WC_RESP_TIMEOUT_ERR);
        channels_.requesters().remove(*requester);
    }
}

} // namespace shmverbs::srd
