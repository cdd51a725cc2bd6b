// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The verbs for asynchronous events, and the hooks that cause those of the port.
#include "shmverbs/verbs/delays.hpp"

using namespace shmverbs;

int ibv_get_async_event(ibv_context *context, ibv_async_event *event)
{
    Port &port = Context::of(context).port;
    for (eventfd_t one = 0; eventfd_read(context->async_fd, &one) == 0;) {
        const util::Guard guard(port.lock);
        if (const std::optional<ibv_async_event> next = port.events.take()) {
            *event = *next;
            return 0;
        }
    }
    return -1;
}

void ibv_ack_async_event(ibv_async_event *event)
{
    if (ibv_context *context = AsyncEvents::context_of(*event))
        verb(context, [&](Context &) { --AsyncEvents::unacknowledged(*event); });
}

const char *ibv_event_type_str(ibv_event_type event)
{
    static constexpr std::pair<ibv_event_type, const char *> kNames[] = {
        {IBV_EVENT_CQ_ERR, "CQ error"},
        {IBV_EVENT_QP_REQ_ERR, "invalid request at a QP"},
        {IBV_EVENT_QP_ACCESS_ERR, "access error at a QP"},
        {IBV_EVENT_QP_LAST_WQE_REACHED, "last shared receive of a QP"},
        {IBV_EVENT_DEVICE_FATAL, "fatal error of the device"},
        {IBV_EVENT_PORT_ACTIVE, "port up"},
        {IBV_EVENT_PORT_ERR, "port down"},
        {IBV_EVENT_LID_CHANGE, "LID change"},
        {IBV_EVENT_PKEY_CHANGE, "P_Key change"},
        {IBV_EVENT_GID_CHANGE, "GID change"},
    };
    for (const auto &[known, name] : kNames)
        if (known == event)
            return name;
    return "unknown";
}

int shmverbs_set_link(ibv_context *context, int up)
{
    return verb(context, [&](Context &self) {
        if (self.port.faults.link_down() == !up)
            return;
        self.link_down = up ? util::Fd() : try_claim(link_down_sign(self.network.acceptor.lid()));
        self.port.set_link(up);
        self.port.events.raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    });
}

int shmverbs_raise_event(ibv_context *context, ibv_event_type type)
{
    return verb(context, [&](Context &self) {
        const unsigned kind = util::number(type);
        require(kind == IBV_EVENT_DEVICE_FATAL || kind == IBV_EVENT_LID_CHANGE ||
                kind == IBV_EVENT_PKEY_CHANGE || kind == IBV_EVENT_GID_CHANGE);
        self.port.events.raise(type);
    });
}
