// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/handshake.hpp"
#include "vcntr/transport/cm/retry.hpp"
#include "vcntr/transport/device_context.hpp"

namespace vcntr {

class CmConnection;

/// The part of a lane that is the same on every transport: its handshake, and the work that waits
/// for a connection or for room.
class CmLane : public Lane {
public:
    void open() final;

    bool is_open() const { return state_ == State::ready; }
    bool is_connecting() const { return state_ == State::connecting; }
    bool awaits_peer() const { return is_connecting() && !setting_up(); }
    bool has_work() const { return !held_.empty() || !waiting_.empty() || has_posted(); }
    bool idle() const { return !has_work(); }
    /// It waits for its connection's Seat.
    bool is_held() const { return opens_later_ || !held_.empty(); }
    /// It has the Seat, and is getting on with work that it has yet to post.
    bool has_unposted() const { return (is_connecting() || !waiting_.empty()) && !is_denied(); }
    virtual bool has_posted() const = 0;
    /// The number of its own QP, if it has one.
    virtual std::optional<uint32_t> qp_number() const { return std::nullopt; }

    // As those of a Connection
    virtual void flush() {}
    virtual uint32_t unsignalled() const { return 0; }
    /// The QP at its other end may have stopped. Makes sure that later work does not fail for that.
    virtual void doubt() {}

    /// Has all further work take a new connection.
    void renew();
    /// Holds its work if it lacks a QP, which a rest may be the only way to free.
    void stand_back();
    /// Closes, with at most probes on it.
    void rest();
    /// Tries again for the Seat, if it is held.
    void resume();
    /// Takes an accept or a refusal.
    void answered(const Handshake &packet);
    /// One of the two ends lacks what the lane takes to connect.
    void deny();
    virtual void tick(util::Time now);
    /// Fails the work that it has not posted, with the connection's error, and posts no more.
    void abort();
    /// After that, has posted work fail too, if the transport can.
    virtual void cut_off() {}

protected:
    enum class State { closed, connecting, ready, aborting };

    CmLane(CmConnection &connection, const Path &path, uint32_t slot);

    /// Names the QP at this end. If that has yet to be made, it returns false, and calls ask()
    /// then.
    virtual bool prepare(Handshake &request) = 0;
    /// Whether its QP is being made or changed.
    virtual bool setting_up() const { return false; }
    /// Calls connected(), now or later, unless it is not prepared.
    virtual void connect(const Handshake &accept) = 0;
    /// Posts what waits, as far as there is room.
    virtual void pump() = 0;
    /// Posts no more, and has what it has posted complete, one way or the other.
    virtual void wind_down() = 0;
    /// After that, fails what it has posted without the device, which has failed.
    virtual void drop_posted() = 0;

    /// Whether work can be posted now, with none ahead of it, as far as this class can tell.
    bool is_clear();
    /// For work that cannot, or that says that more follows.
    [[gnu::noinline]] void enqueue(Work &work);
    /// Is called at the end of a poll, if `follow_up_` has been asked for.
    virtual void follow_up() { pump(); }
    /// A check on the peer is not worth another peer's place, so that pings instead.
    void open_to_probe();
    /// Sends the request for a connection.
    void ask();
    void connected();
    /// To be called when it is no longer setting_up().
    void resume_asking();
    /// To be called as work is posted. Has it signalled if its target wants to be told of it.
    void decide_notification(Work &work) const;
    /// Gives the peer up, because the device has refused to take a request.
    [[gnu::noinline, gnu::cold]] void fail_refused();
    void log_failure(const ibv_wc &wc) const;
    /// After the lane has closed for an error: connects again if there is work, or gives the peer
    /// up. `path_fault` says that no request was to blame.
    void reopen(bool path_fault);
    /// Becomes refused, and hands what waits back to the client.
    void give_back();
    virtual util::Queue<Work> take_unposted();

    State state_ = State::closed;
    util::Queue<Work> waiting_;
    DeviceContext &context_;
    CmConnection &connection_;
    util::CallList::Call follow_up_{context_.queues.data.follow_ups(), [this] { follow_up(); }};
    uint32_t epoch_ = 0;      ///< of its present handshake
    bool stale_ = false;      ///< renew() has been called since it was opened
    unsigned breakdowns_ = 0; ///< since the last success

private:
    bool is_denied() const { return denied_ && awaits_peer(); }
    bool can_be_spared() const;
    void request();

    util::Queue<Work> held_; ///< it comes after `waiting_`
    bool opens_later_ = false;
    bool stood_back_ = false; ///< so its tries go on at their pace, and towards their timeout
    uint32_t slot_;
    bool denied_ = false; ///< at the last request, one of the two ends lacked what a lane takes
    bool ever_denied_ = false; ///< since it was opened
    Retry retry_;
    util::Time breaking_since_;
};

} // namespace vcntr
