// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/seat.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

using Type = Handshake::Type;

/// How long posted work gets to complete. A connection whose work takes longer is not idle.
constexpr std::chrono::milliseconds kLongestSettling{5};
/// A peer that has just asked for a lane would only refuse to rest.
constexpr std::chrono::milliseconds kLeastStay{2};
/// After so long without the peer's answer, nobody counts on the place any more.
constexpr std::chrono::milliseconds kUsualAnswer{100};

} // namespace

Seat::Seat(CmConnection &connection)
    : Tenant(connection.iface().context().connection_limit, connection.address()),
      connection_(connection)
{}

void Seat::note_refusal()
{
    needed_until_ = util::Clock::now() + kUsualAnswer;
}

bool Seat::lets_accept()
{
    answered();
    if (!take(Need::answer))
        return false;
    note_lane();
    accepted_at_ = util::Clock::now();
    return true;
}

bool Seat::lets_send(const Handshake &packet)
{
    if (!is_for_a_handle() || connection_.error() != 0 || packet.type == Type::goodbye)
        return true;
    return is_inside() ||
           enter(packet.asks() || packet.type == Type::leaving ? Need::call : Need::answer);
}

void Seat::admitted()
{
    connection_.timer().fire_now();
}

bool Seat::can_leave() const
{
    return state_ == State::usual && !connection_.lanes().any(&CmLane::has_unposted) &&
           !connection_.lanes().any(&CmLane::is_held) && connection_.route().idle() &&
           !(is_for_a_handle() && connection_.awaits_peer()) &&
           util::Clock::now() >= std::max(accepted_at_ + kLeastStay, needed_until_);
}

void Seat::asked_to_leave()
{
    state_ = State::settling;
    begin_settling();
}

void Seat::begin_settling()
{
    settle_by_ = util::Clock::now() + kLongestSettling;
    connection_.timer().fire_now();
}

void Seat::handle(const Handshake &packet)
{
    if (is_for_a_handle() || packet.type == Type::accept || packet.type == Type::refuse)
        answered();
    const bool is_awaited = state_ == State::asking && packet.epoch == epoch_;
    if (packet.type == Type::rest) {
        consider_rest(packet.epoch);
    } else if (packet.type == Type::rested && is_awaited) {
        begin_closing();
    } else if (packet.type == Type::refuse && is_awaited) {
        go_on();
    } else if (packet.type == Type::request && util::is_later(packet.epoch, peers_epoch_)) {
        peers_epoch_ = packet.epoch;
        answer_owed_ = false;
    }
}

/// A repeat gets the same answer, since the peer may have acted on that.
void Seat::consider_rest(uint32_t epoch)
{
    if (epoch == agreed_) {
        connection_.tell({.type = Type::rested, .epoch = epoch});
    } else if (util::is_later(epoch, peers_epoch_)) {
        peers_epoch_ = epoch;
        answer_owed_ = true;
        begin_settling();
    } else if (!answer_owed_) {
        connection_.tell({.type = Type::refuse, .epoch = epoch});
    }
}

void Seat::tick(util::Time now)
{
    if (answer_owed_ || state_ == State::settling)
        connection_.iface().take_earlier_messages(); // which can end either
    if (answer_owed_ || state_ == State::settling)
        settle(now);
    if (state_ == State::asking)
        ask(now);
    if (state_ == State::closing)
        finish_closing(now);
    if (state_ > State::settling || is_waiting())
        return;
    connection_.route().resume();
    connection_.lanes().for_each([](CmLane &lane) { lane.resume(); });
}

void Seat::settle(util::Time now)
{
    const LaneSet &lanes = connection_.lanes();
    const bool busy = lanes.any(&CmLane::has_unposted) || now < needed_until_;
    // Once it has asked or agreed, only probes can be posted.
    const bool quiet = state_ > State::settling || !(busy || lanes.any(&CmLane::has_posted));
    if (!quiet && !busy && now < settle_by_) {
        connection_.flush();
        return connection_.timer().fire_by(now + kDrainPause);
    }

    const bool answers = std::exchange(answer_owed_, false);
    if (quiet)
        lanes.for_each([](CmLane &lane) { lane.stand_back(); });
    if (!quiet) {
        go_on();
    } else if (answers || !has_lanes_) {
        agreed_ = answers ? peers_epoch_ : agreed_;
        begin_closing();
    } else {
        state_ = State::asking;
        epoch_ = connection_.next_epoch();
        retry_ = {};
        answer_by_ = now + kUsualAnswer;
    }
    if (answers)
        connection_.tell({.type = quiet ? Type::rested : Type::refuse, .epoch = peers_epoch_});
}

/// Its lanes stay open meanwhile, so that the device of a peer that is stopped can answer for it.
void Seat::ask(util::Time now)
{
    if (now >= answer_by_) {
        answer_by_ = util::kNever;
        stay();
    }
    connection_.timer().fire_by(answer_by_);
    if (!retry_.is_due(connection_.timer(), now))
        return;
    retry_.sent(connection_.timer(), connection_.iface().context().timeout);
    connection_.tell({.type = Type::rest, .epoch = epoch_});
}

void Seat::go_on()
{
    state_ = State::usual;
    stay();
    connection_.timer().fire_now();
}

void Seat::begin_closing()
{
    if (std::exchange(state_, State::closing) != State::closing)
        connection_.lanes().for_each([](CmLane &lane) { lane.rest(); });
    connection_.timer().fire_now();
}

void Seat::finish_closing(util::Time now)
{
    LaneSet &lanes = connection_.lanes();
    if (!connection_.iface().close_targets(connection_))
        return;
    if (lanes.any(&CmLane::has_posted) || connection_.route().pending() ||
        !connection_.iface().release(connection_))
        return connection_.timer().fire_by(now + kLongestSettling);
    if (state_ != State::closing)
        return; // its last messages have ended the connection

    state_ = State::usual;
    has_lanes_ = false;
    // One whose last probe has succeeded has yet to close.
    lanes.for_each([](CmLane &lane) { lane.rest(); });
    if (!lanes.any(&CmLane::is_held))
        lanes.clear();
    if (is_for_a_handle())
        connection_.route().release();
    if (is_inside())
        leave();
}

void Seat::give_up()
{
    state_ = State::usual;
    answer_owed_ = false;
    leave();
}

void Seat::reset()
{
    give_up();
    has_lanes_ = false;
    peers_epoch_ = agreed_ = 0;
    connection_.timer().fire_now();
}

} // namespace vcntr
