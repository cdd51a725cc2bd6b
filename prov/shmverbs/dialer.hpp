// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/socket.hpp"

#include <unordered_map>

namespace shmverbs {

/// Connects to other contexts, and tells one that is gone from one that is only busy.
class Dialer {
public:
    /// Throws if out of descriptors or memory.
    Reached<Socket> dial(uint16_t lid)
    {
        std::erase_if(orphans_, [](const auto &orphan) { return orphan.second.has_hung_up(); });
        if (orphans_.contains(lid))
            return {.gone = true};

        Socket socket = Socket::open();
        const Name name(lid);
        if (connect(socket.get(), name.get(), name.size) != 0)
            return {.gone = errno == ECONNREFUSED};
        if (socket.peer().uid != geteuid())
            return {.gone = true};
        if (!socket.peer_has_ended())
            return {std::move(socket)};
        orphans_.emplace(lid, std::move(socket));
        return {.gone = true};
    }

private:
    /// Connections to listeners that only the forked child of a dead process keeps open. Further
    /// ones would fill the backlog, which looks like a busy peer. Each hangs up when its LID is
    /// free again.
    std::unordered_map<uint16_t, Socket> orphans_;
};

} // namespace shmverbs
