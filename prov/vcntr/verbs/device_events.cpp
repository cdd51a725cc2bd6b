// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/device_events.hpp"

#include "util/fd.hpp"
#include "vcntr/base/log.hpp"

#include <fcntl.h>

namespace vcntr {

DeviceEvents::DeviceEvents(const Device &device) : device_(device)
{
    util::checked(fcntl(fd(), F_SETFL, O_NONBLOCK), "fcntl");
}

void DeviceEvents::take()
{
    // An object cannot be destroyed until its events are acknowledged.
    for (ibv_async_event event{}; device_.verbs().get_async_event(device_.context(), &event) == 0;
         device_.verbs().ack_async_event(&event))
        note(event);
}

const char *DeviceEvents::why_down() const
{
    if (failed_)
        return "this host's device has failed";
    return port_down_ ? "this host's port is down" : nullptr;
}

void DeviceEvents::note(const ibv_async_event &event)
{
    const char *name = device_.name().c_str();
    const char *what = device_.verbs().event_type_str(event.event_type);
    switch (event.event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        if (auto *of_qp = static_cast<OfQp *>(event.element.qp->qp_context))
            of_qp->drained = true;
        return;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
        if (event.element.port_num == device_.port().number())
            note_port(event.event_type);
        return;
    case IBV_EVENT_DEVICE_FATAL:
        failed_ = true;
        return alert(FI_LOG_DOMAIN, "%s has failed, and this domain can reach no peer any more",
                     name);
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_SRQ_ERR:
        return warn(FI_LOG_DOMAIN, "%s reports an error: %s", name, what);
    default: // routine, or an error of a peer's that the peer hears of
        return inform(FI_LOG_DOMAIN, "%s reports: %s", name, what);
    }
}

void DeviceEvents::note_port(ibv_event_type type)
{
    const char *name = device_.name().c_str();
    const int port = device_.port().number();
    if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE) {
        port_down_ = type == IBV_EVENT_PORT_ERR;
        ++port_changes_;
        warn(FI_LOG_DOMAIN, "%s: port %d %s", name, port,
             port_down_ ? "has gone down, and operations wait for it" : "is up again");
    } else {
        warn(FI_LOG_DOMAIN,
             "%s: port %d reports a %s. If that is of the one in use, peers cannot reach this "
             "domain's endpoints",
             name, port, device_.verbs().event_type_str(type));
    }
}

} // namespace vcntr
