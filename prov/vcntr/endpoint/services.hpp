// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/domain_core.hpp"
#include "vcntr/protocol/counter_choice.hpp"
#include "vcntr/protocol/registrar.hpp"
#include "vcntr/protocol/status_sender.hpp"

namespace vcntr {

/// What an endpoint's contexts share. A context hands each of its components only what that needs.
struct Services {
    Services(DomainCore &of, Iface &on, EndpointGroups &counted_by, ChoreGroup &own_chores,
             GroupPool &pooled)
        : domain(of), iface(on), groups(counted_by), chores(own_chores), pool(pooled),
          choice(groups, pool), registrar(of.device, of.mr_cache, {of.windows, of.nearby_windows},
                                          chores, of.settings.trusts_peers),
          bounces(of.device, kMaxSend, kLocalWrite, chores, of.worker.timers()),
          control(on.caps(), bounces, of.worker.timers()), status(control)
    {}

    DomainCore &domain;
    Iface &iface;
    EndpointGroups &groups;
    ChoreGroup &chores;
    GroupPool &pool;
    CounterChoice choice;
    Registrar registrar;
    BouncePool bounces;
    ControlSender control;
    StatusSender status;
};

} // namespace vcntr
