// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The verbs for completion events, and the names of completion statuses.
#include "shmverbs/verbs/context.hpp"

using namespace shmverbs;

int ibv_get_cq_event(ibv_comp_channel *channel, ibv_cq **cq, void **cq_context)
{
    auto &events = static_cast<CompChannel *>(channel)->events;
    // The semaphore can run ahead of the queue when a CQ is destroyed with an event pending.
    for (eventfd_t one = 0; eventfd_read(channel->fd, &one) == 0;) {
        const util::Guard guard(Context::of(channel->context).port.lock);
        if (events.empty())
            continue;
        ++events.front()->unacknowledged_events;
        *cq = events.front();
        *cq_context = events.front()->cq_context;
        events.pop_front();
        return 0;
    }
    return -1;
}

void ibv_ack_cq_events(ibv_cq *cq, unsigned nevents)
{
    const util::Guard guard(Context::of(cq->context).port.lock);
    static_cast<Cq *>(cq)->unacknowledged_events -= nevents;
}

const char *ibv_wc_status_str(ibv_wc_status status)
{
    static constexpr std::pair<ibv_wc_status, const char *> kNames[] = {
        {IBV_WC_SUCCESS, "success"},
        {IBV_WC_LOC_LEN_ERR, "local length error"},
        {IBV_WC_LOC_QP_OP_ERR, "local QP operation error"},
        {IBV_WC_LOC_PROT_ERR, "local protection error"},
        {IBV_WC_WR_FLUSH_ERR, "flushed"},
        {IBV_WC_MW_BIND_ERR, "memory window error"},
        {IBV_WC_BAD_RESP_ERR, "bad response"},
        {IBV_WC_REM_INV_REQ_ERR, "invalid request at the responder"},
        {IBV_WC_REM_ACCESS_ERR, "remote access error"},
        {IBV_WC_REM_OP_ERR, "remote operation error"},
        {IBV_WC_RETRY_EXC_ERR, "no answer from the responder"},
        {IBV_WC_RNR_RETRY_EXC_ERR, "no receive posted at the responder"},
        {IBV_WC_REM_INV_RD_REQ_ERR, "no such QP at the responder"},
        {IBV_WC_RESP_TIMEOUT_ERR, "no answer from the responder"},
    };
    for (const auto &[known, name] : kNames)
        if (known == status)
            return name;
    return "unknown";
}
