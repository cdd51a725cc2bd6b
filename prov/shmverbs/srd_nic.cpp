// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd_nic.hpp"

namespace shmverbs::srd {

Qp *Nic::create_qp(ibv_qp_init_attr_ex &init, uint16_t efa_flags)
{
    auto qp = std::make_unique<Qp>(port_.common.settings, port_.reports, init, efa_flags);
    const size_t number = std::ranges::find(port_.qps, nullptr) - port_.qps.begin();
    require(number < Port::kMaxQps && !port_.common.faults.hits(SHMVERBS_FAULT_CREATE_QP), ENOMEM);
    qp->qp_base.handle = qp->qp_base.qp_num = number;
    qp->generation = generations_[number];
    return port_.qps[number] = qp.release();
}

void Nic::modify_qp(Qp &qp, const ibv_qp_attr &change, unsigned mask)
{
    qp.modify(change, mask);
    if (qp.state() == IBV_QPS_ERR)
        fail(qp);
    else if (qp.state() == IBV_QPS_RESET)
        abandon(qp);
}

void Nic::destroy_qp(Qp *qp)
{
    abandon(*qp);
    port_.qps[qp->qp_base.qp_num] = nullptr;
    generations_[qp->qp_base.qp_num] = qp->generation + 1;
    delete qp;
}

size_t Nic::qps() const
{
    return Port::kMaxQps - std::ranges::count(port_.qps, nullptr);
}

void Nic::post(Qp &qp)
{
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
    for (Requester *requester : roster_.requesters.active())
        requester->send_queued();
}

void Nic::start(const Request &request)
{
    const Limits &limits = port_.common.settings.limits;
    if (request.length > (request.opcode == Opcode::send ? limits.message : limits.rdma))
        port_.outcomes.push({request, IBV_WC_LOC_LEN_ERR});
    else if (request.route.pd != request.qp->qp_base.pd)
        port_.outcomes.push({request, IBV_WC_LOC_QP_OP_ERR});
    else if (!is_local(request.route))
        send_to(nullptr, request);
    else if (const auto waiting = unreached_.find(request.route.context);
             waiting != unreached_.end())
        waiting->second.push_back(request);
    else if (const auto reached = reach(request.route.context); reached.link || reached.gone)
        send_to(reached.link, request);
    else
        unreached_[request.route.context].push_back(request);
}

/// There is no requester if the peer is gone.
void Nic::send_to(Requester *requester, const Request &request)
{
    if (requester)
        requester->start(request);
    else
        port_.outcomes.push({request, IBV_WC_RESP_TIMEOUT_ERR});
}

Reached<Requester *> Nic::reach(uint16_t context)
{
    if (Requester *known = roster_.requester_for(context)) {
        roster_.enlist(*known);
        return {known};
    }
    auto [channel, gone] = dial_(context);
    if (!channel)
        return {.gone = gone};
    return {&roster_.requesters.add(std::make_unique<Requester>(port_, std::move(*channel)))};
}

void Nic::redial()
{
    for (auto next = unreached_.begin(); next != unreached_.end();) {
        const auto waiting = next++;
        const auto [requester, gone] = reach(waiting->first);
        if (!requester && !gone)
            continue;
        const auto entry = unreached_.extract(waiting);
        for (const Request &request : entry.mapped())
            send_to(requester, request);
        if (requester)
            requester->send_queued();
    }
}

int Nic::poll(Cq &cq, int count, ibv_wc *out)
{
    int taken = 0;
    int result = 0;
    while (taken < count && (result = cq.poll(1, &out[taken])) == 1) {
        // libefa drops such an entry, and says so only if it has no other to return.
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

bool Nic::progress(bool paused)
{
    bool moved = busy();
    port_.reports.progress();
    roster_.answer();
    if (!paused)
        for (Responder *responder : roster_.responders.active())
            moved |= responder->progress();
    for (Requester *requester : roster_.requesters.active())
        moved |= requester->progress();
    moved |= busy();

    while (port_.outcomes.ready()) {
        const Outcome outcome = port_.outcomes.front();
        port_.outcomes.pop();
        report(outcome);
    }
    return moved;
}

void Nic::report(const Outcome &outcome)
{
    outcome.qp->complete_send(outcome);
    const bool harmless = outcome.status == IBV_WC_SUCCESS ||
                          outcome.status == IBV_WC_REM_INV_RD_REQ_ERR ||
                          outcome.status == IBV_WC_RNR_RETRY_EXC_ERR;
    if (!harmless && port_.common.settings.srd.fatal_errors)
        fail(*outcome.qp);
}

void Nic::fail(Qp &qp)
{
    for (Outcome &outcome : abandon(qp)) {
        outcome.status = IBV_WC_WR_FLUSH_ERR;
        qp.complete_send(outcome);
    }
    qp.fail();
}

/// Returns every request of the QP's that has not been reported, executed or not.
std::vector<Outcome> Nic::abandon(const Qp &qp)
{
    for (Requester *requester : roster_.requesters.active())
        requester->abandon(&qp, IBV_WC_WR_FLUSH_ERR);
    std::vector<Outcome> abandoned;
    port_.outcomes.erase_if([&](const Outcome &outcome) {
        if (outcome.qp == &qp)
            abandoned.push_back(outcome);
        return outcome.qp == &qp;
    });
    for (auto &[context, requests] : unreached_)
        std::erase_if(requests, [&](const Request &request) {
            if (request.qp == &qp)
                abandoned.emplace_back(request, IBV_WC_WR_FLUSH_ERR);
            return request.qp == &qp;
        });
    std::erase_if(unreached_, [](const auto &waiting) { return waiting.second.empty(); });
    return abandoned;
}

void Nic::accept(Channel channel)
{
    roster_.responders.add(std::make_unique<Responder>(port_, std::move(channel)));
}

void Nic::hang_up(int fd, bool paused)
{
    if (Responder *responder = roster_.responders.find(fd)) {
        // What is on the wire still arrives.
        for (bool more = !paused; more;)
            more = responder->progress();
        roster_.responders.remove(*responder);
    } else if (Requester *requester = roster_.requesters.find(fd)) {
        requester->progress();
        requester->abandon(nullptr, IBV_WC_RESP_TIMEOUT_ERR);
        roster_.requesters.remove(*requester);
    }
}

bool Nic::try_withdraw(uint32_t lkey)
{
    bool withdrawn = true;
    for (Requester *requester : roster_.requesters.active())
        withdrawn &= requester->withdraw_offers(
            [&](const Offer &offer) { return offer.lkey == lkey; }, Wait::no);
    return withdrawn;
}

} // namespace shmverbs::srd
