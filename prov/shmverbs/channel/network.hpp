// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/acceptor.hpp"
#include "shmverbs/channel/connector.hpp"

namespace shmverbs {

/// The parts by which one context makes channels, wired together.
struct Network {
    explicit Network(LidRange lids)
        : acceptor(lids, events, log), connector(acceptor.lid(), lids, events, log)
    {}

    EventSet events;
    ShortageLog log;
    Acceptor acceptor;
    Connector connector;
};

} // namespace shmverbs
