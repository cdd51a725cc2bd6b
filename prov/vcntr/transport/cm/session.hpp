// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/handshake.hpp"

namespace vcntr {

/// Tells whether a handshake belongs to the present dealings of two endpoints.
///
/// The two number their messages from 0 at first contact, so neither may forget the other
/// unnoticed. Each end therefore has a session number, which rises when it starts anew, and every
/// handshake has the numbers of both ends.
class Session {
public:
    enum class Verdict {
        current,
        stale,       ///< it is from an earlier session of the peer's
        for_earlier, ///< it is meant for an earlier session of this end's
        restarted,   ///< the peer has started anew
    };

    explicit Session(uint32_t own) : own_(own) {}

    /// Whether the peer may know this session's number, and would notice a new one.
    bool committed() const { return committed_; }

    void stamp(Handshake &packet)
    {
        packet.session = own_;
        packet.your_session = peers_;
        committed_ |= commits(packet);
    }

    Verdict judge(const Handshake &packet)
    {
        if (packet.your_session != 0 && packet.your_session != own_)
            return Verdict::for_earlier;
        if (oldest_ != 0 && util::is_later(oldest_, packet.session))
            return Verdict::stale;
        if (peers_ != 0 && packet.session != peers_)
            return Verdict::restarted;
        if (commits(packet))
            oldest_ = peers_ = packet.session;
        return Verdict::current;
    }

    void restart(uint32_t own)
    {
        oldest_ += peers_ != 0 ? 1 : 0;
        own_ = own;
        peers_ = 0;
        committed_ = false;
    }

private:
    /// An end that has only sent pings and pongs has nothing to remember.
    static bool commits(const Handshake &packet)
    {
        using Type = Handshake::Type;
        return packet.type == Type::request || packet.type == Type::accept ||
               packet.type == Type::refuse || packet.type == Type::disconnect;
    }

    uint32_t own_;
    uint32_t peers_ = 0;
    uint32_t oldest_ = 0; ///< of the peer's sessions that can still be current
    bool committed_ = false;
};

} // namespace vcntr
