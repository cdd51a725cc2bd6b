// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/alarm.hpp"
#include "shmverbs/channel/channel.hpp"
#include "shmverbs/channel/event_set.hpp"
#include "shmverbs/channel/listener.hpp"
#include "shmverbs/channel/shortage_log.hpp"

#include <unordered_map>

namespace shmverbs {

/// Accepts the channels that peers open to this context. After construction only the device thread
/// changes it, so it needs no lock.
class Acceptor {
public:
    Acceptor(LidRange lids, EventSet &events, ShortageLog &log);

    uint16_t lid() const { return listener_.lid(); }
    WakeBitmap &wake_bitmap() const { return *wake_bitmap_; }

    bool is_listener(int fd) const { return fd == listener_.fd(); }
    bool owns(int fd) const { return is_listener(fd) || pending_.contains(fd); }
    /// Handles input on a descriptor that it owns. Returns the channel, if that completes one.
    /// Throws if out of descriptors or memory, and the caller should then back off.
    std::optional<Channel> handle(int fd);

    /// Stops accepting for a while. The listener stays readable, and would keep the thread busy.
    void back_off(const std::exception &cause);
    /// Ends a back-off that is over, and shortens a timeout to the end of one that is not.
    int check_back_off(int timeout_ms);

    void shut_down() { listener_.shut_down(); }

private:
    EventSet &events_;
    ShortageLog &log_;
    Listener listener_;
    util::Fd wake_bitmap_file_ = create_memory(sizeof(WakeBitmap));
    Mapping<WakeBitmap> wake_bitmap_ = map<WakeBitmap>(wake_bitmap_file_);
    std::unordered_map<int, Socket> pending_; ///< accepted, but their segments have yet to arrive
    Alarm resume_;
};

} // namespace shmverbs
