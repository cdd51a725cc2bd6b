// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/alarm.hpp"
#include "shmverbs/channel/channel_set.hpp"
#include "shmverbs/channel/event_set.hpp"
#include "shmverbs/channel/shortage_log.hpp"

namespace shmverbs {

/// The result of an attempt to reach a context. If `link` is empty, the context is either gone for
/// good or cannot be reached just now.
template <class Link>
struct DialResult {
    Link link{};
    bool gone = false;
};

/// Opens channels to other contexts, tells a peer that is gone from one that is only busy, and
/// watches the peers' processes. All but the alarms need the context's lock.
class Connector {
public:
    Connector(uint16_t own_lid, LidRange peers, EventSet &events, ShortageLog &log)
        : own_lid_(own_lid), peers_(peers), events_(events), log_(log)
    {}

    /// If the peer cannot be reached just now, this sets retry_alarm().
    DialResult<std::optional<Channel>> open(uint16_t lid) noexcept;
    /// Whether it is certain that the context is gone, or that a datagram has missed that QP.
    bool is_gone(const ChannelSet &channels, uint16_t lid, uint32_t qpn, uint32_t qkey);

    Alarm &retry_alarm() { return retry_; }
    void retry_later();
    /// Runs `reconnect`, which calls open() again for the peers that could not be reached.
    template <class Reconnect>
    void retry(Reconnect reconnect)
    {
        ++retries_;
        congested_ = false;
        reconnect();
        if (!retry_.is_set())
            retries_ = 0;
    }

    /// A socket does not hang up with its process if a forked child has a copy. So each peer's
    /// pidfd is in the EventSet, with the negative of the peer's LID as its tag. For peers that
    /// have no pidfd, this alarm asks for a call of check_processes().
    Alarm &process_alarm() { return process_check_; }
    void check_processes(const ChannelSet &channels);

private:
    DialResult<Socket> dial(uint16_t lid);
    void watch_process(Channel &channel);

    uint16_t own_lid_;
    LidRange peers_;
    EventSet &events_;
    ShortageLog &log_;
    /// Connections to listeners that only the forked child of a dead process keeps open. Further
    /// connections would fill the backlog, which looks like a busy peer. Each hangs up when its LID
    /// is free again.
    std::unordered_map<uint16_t, Socket> dead_listeners_;
    unsigned retries_ = 0;   ///< in a row, for the exponential back-off
    bool congested_ = false; ///< too many descriptors are in transit, so wait for the next retry
    Alarm retry_;
    Alarm process_check_;
};

} // namespace shmverbs
