// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/handshake.hpp"
#include "vcntr/transport/cm/retry.hpp"
#include "vcntr/transport/connection_limit.hpp"

namespace vcntr {

class CmConnection;

/// A connection's place under the domain's limit, and the handshakes by which both ends give theirs
/// up. The connection then *rests*: it has no lanes, and keeps all that it knows of the peer.
///
/// An end that asks for a rest, or agrees to one, has no work on its lanes. It posts none and
/// accepts no lane until its QPs are gone or the peer has refused.
class Seat final : ConnectionLimit::Tenant {
public:
    using Need = ConnectionLimit::Need;

    explicit Seat(CmConnection &connection);

    /// Whether lanes can be opened and used now. If not, those that wait are resumed later.
    bool take(Need need)
    {
        if (state_ > State::settling || !(is_inside() || enter(need)))
            return false;
        touch();
        return true;
    }
    /// Something has arrived on a lane.
    void note_use()
    {
        if (is_inside())
            touch();
    }
    /// The peer may have something for a lane, so it has to agree to a rest.
    void note_lane() { has_lanes_ = true; }
    /// Work has moved to another lane for lack of a QP. That lack is no reason to close this one.
    void note_refusal();
    /// Whether a lane of the peer's can be accepted now.
    bool lets_accept();
    bool lets_send(const Handshake &packet);
    bool withholds_handshakes() const { return is_for_a_handle() && is_waiting(); }
    bool awaits_peer() const { return state_ == State::asking; }

    /// Is shown every handshake of the present session.
    void handle(const Handshake &packet);
    void tick(util::Time now);
    /// Leaves with no agreement, since the peer is lost.
    void give_up();
    /// The same for the end of a session.
    void reset();

private:
    enum class State : uint8_t {
        usual,
        settling, ///< it has been asked to leave, and waits for unsignalled work
        asking,
        closing,
    };

    void admitted() override;
    bool can_leave() const override;
    void asked_to_leave() override;

    void consider_rest(uint32_t epoch);
    void begin_settling();
    void settle(util::Time now);
    void ask(util::Time now);
    void go_on();
    void begin_closing();
    void finish_closing(util::Time now);

    CmConnection &connection_;
    State state_ = State::usual;
    bool has_lanes_ = false;
    bool answer_owed_ = false; ///< for the rest with `peers_epoch_`
    uint32_t peers_epoch_ = 0; ///< the latest of its requests and rests
    uint32_t agreed_ = 0;      ///< the epoch of the last rest to which this end has agreed
    uint32_t epoch_ = 0;       ///< of its own
    Retry retry_;
    util::Time settle_by_;
    util::Time answer_by_;
    util::Time accepted_at_;
    util::Time needed_until_;
};

} // namespace vcntr
