// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/alarm.hpp"
#include "shmverbs/channel/channel.hpp"
#include "shmverbs/channel/event_set.hpp"
#include "shmverbs/channel/shortage_log.hpp"

#include <unordered_map>

namespace shmverbs {

/// Holds the context's LID, by listening on the abstract socket that is named after it, and accepts
/// the channels that peers open. After construction only the device thread changes it, so it needs
/// no lock.
class Acceptor {
public:
    /// Claims a free LID, chosen at random so that a closed context's is seldom reused soon.
    Acceptor(LidRange lids, EventSet &events, ShortageLog &log);

    uint16_t lid() const { return lid_; }
    WakeBitmap &wake_bitmap() const { return *wake_bitmap_; }

    bool is_listener(int fd) const { return fd == listener_.get(); }
    bool owns(int fd) const { return is_listener(fd) || pending_.contains(fd); }
    /// Handles input on a descriptor that it owns. Returns the channel, if that completes one.
    /// Throws if out of descriptors or memory, and the caller should then back off.
    std::optional<Channel> handle(int fd);

    /// Stops accepting for a while. The listener stays readable, and would keep the thread busy.
    void back_off(const std::exception &cause);
    /// Ends a back-off that is over, and shortens a timeout to the end of one that is not.
    int check_back_off(int timeout_ms);

    /// Refuses waiting and future connections, even if a forked child shares the socket.
    void shut_down();

private:
    EventSet &events_;
    ShortageLog &log_;
    Socket listener_ = Socket::open();
    uint16_t lid_ = 0;
    util::Fd wake_bitmap_file_ = create_memory(sizeof(WakeBitmap));
    Mapping<WakeBitmap> wake_bitmap_ = map<WakeBitmap>(wake_bitmap_file_);
    std::unordered_map<int, Socket> pending_; ///< accepted, but their segments have yet to arrive
    Alarm resume_;
};

} // namespace shmverbs
