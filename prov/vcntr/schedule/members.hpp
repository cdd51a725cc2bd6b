// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/control_sender.hpp"

#include <map>

namespace vcntr {

/// Why a schedule has failed.
struct Failure {
    int error = 0;
    const char *reason = nullptr; ///< a literal
    Peer *peer = nullptr;
};

/// The peers that a schedule names, and what it and they have told each other of their ends.
///
/// Each end *joins* when it is opened, and *leaves* or fails once. Once either has ended, each says
/// when it is *quiet*, so that no put comes after a close has returned.
class Members {
public:
    /// An endpoint has no more schedules open than this.
    static constexpr size_t kMaxSchedules = 1024;

    struct Member {
        PeerRef peer;
        uint32_t highest_signal = 0; ///< that this end gives it
        uint32_t first_signal = 0;   ///< of its own schedule, which also tells that from others
        uint32_t puts = 0;           ///< that are under way
        bool told = false;           ///< this end has joined it, and so owes it an end
        bool joined = false;
        bool ended = false;
        bool quiet = false;
        bool told_quiet = false;
    };

    /// This end's schedule.
    struct Own {
        uint64_t id;
        uint32_t first_signal;
        uint32_t counts;
    };

    /// `fail` is called for each thing that a peer does to fail the schedule.
    Members(ControlSender &control, const Own &own, std::span<Peer *const> peers,
            std::function<void(const Failure &)> fail);
    Members(const Members &) = delete;
    Members &operator=(const Members &) = delete;
    ~Members();

    /// Null if it is none.
    Member *find(const Peer *peer);
    /// Tells them all of this end, once each has its highest_signal.
    void join(const Address &own_address);
    /// Returns false if the message is about another schedule with this id.
    bool take(Peer &peer, uint32_t first_signal, const wire::Membership &message);
    /// For a message that no open schedule has taken.
    static void keep(ControlSender &control, Peer &peer, const wire::Header &header,
                     const wire::Membership &message);
    void lost(Peer &peer);
    /// Has a peer that has died reported as lost.
    void call_roll();

    bool have_joined() const { return awaited_ == 0; }
    /// One that has left before that round, or null.
    Peer *missing_from(uint64_t round) const
    {
        return round >= last_rounds_ ? first_gone_ : nullptr;
    }
    void put_finished(Member &member);

    /// Tells them that this end has failed, or has left. Only the first call counts.
    void end(const wire::Membership &message);
    bool are_quiet() const;

private:
    void send(const Member &member, const wire::Membership &message);
    void take_join(Member &member, uint32_t first_signal, uint32_t counts);
    void take_end(Member &member, const wire::Membership &message);
    void tell_if_quiet(Member &member);

    ControlSender &control_;
    Own own_;
    std::function<void(const Failure &)> fail_;
    std::map<const Peer *, Member> members_;
    size_t awaited_;
    Peer *first_gone_ = nullptr;
    uint64_t last_rounds_ = UINT64_MAX; ///< that it had finished
    bool ended_ = false;
};

} // namespace vcntr
