// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which of a context's requesters and responders a poll has to look at.
#pragma once

#include "shmverbs/channel.hpp"
#include "util/clock.hpp"

#include <unordered_map>
#include <vector>

namespace shmverbs {

/// The base of a requester or responder. Each also has channel(), position() in its ring of
/// requests, and finished(), which says that it has nothing to do until that moves.
struct Rostered {
    void park() { parked = true; }

    bool parked = false;
    uint64_t swept_at = 0; ///< its position at the last sweep
};

/// Owns all of one kind.
template <class Member>
class Crew {
public:
    size_t size() const { return owned_.size(); }
    /// Those that are not parked.
    const std::vector<Member *> &active() const { return active_; }
    const std::vector<Member *> &group(unsigned lid) const { return groups_[lid % Board::kGroups]; }

    Member *find(int fd) const
    {
        const auto found = owned_.find(fd);
        return found != owned_.end() ? found->second.get() : nullptr;
    }

    /// Visits the parked ones too.
    template <class Visit>
    void for_each(Visit visit) const
    {
        for (const auto &[fd, member] : owned_)
            visit(*member);
    }

    Member &add(std::unique_ptr<Member> owned)
    {
        Member &member = *owned;
        std::vector<Member *> &group = group_of(member);
        group.reserve(std::bit_ceil(group.size() + 1));
        active_.reserve(std::bit_ceil(owned_.size() + 1));
        owned_.emplace(member.channel().fd(), std::move(owned));
        group.push_back(&member);
        active_.push_back(&member);
        return member;
    }

    void remove(Member &member)
    {
        if (!member.parked)
            std::erase(active_, &member);
        std::erase(group_of(member), &member);
        owned_.erase(member.channel().fd());
    }

    /// It never allocates.
    void enlist(Member &member)
    {
        if (std::exchange(member.parked, false))
            active_.push_back(&member);
    }

    /// Parks those that have had nothing to do since the last sweep, if they pass the test.
    template <class Test>
    void sweep(Test may_park)
    {
        std::erase_if(active_, [&](Member *member) {
            const uint64_t position = member->position();
            if (std::exchange(member->swept_at, position) == position && member->finished() &&
                may_park(*member)) {
                member->channel().cancel_ring();
                member->park();
            }
            return member->parked;
        });
    }

private:
    std::vector<Member *> &group_of(Member &member)
    {
        return groups_[member.channel().peer_lid() % Board::kGroups];
    }

    std::vector<Member *> active_;
    std::unordered_map<int, std::unique_ptr<Member>> owned_; ///< by socket
    std::array<std::vector<Member *>, Board::kGroups> groups_;
};

/// Parks what has been idle for a while, so that a poll costs only as much as the peers that are
/// busy. A post brings a requester back, and a call on the board a responder.
template <class Requester, class Responder>
class Roster {
public:
    explicit Roster(Board &board) : board_(board) {}

    bool called() const { return board_.called(); }
    /// Brings back the responders that have been called.
    void answer()
    {
        if (called()) [[unlikely]]
            take_calls();
    }

    /// Null if it has none for that context.
    Requester *requester_for(uint16_t lid) const
    {
        for (Requester *requester : requesters.group(lid))
            if (requester->channel().peer_lid() == lid)
                return requester;
        return nullptr;
    }

    /// To be called before it is given work.
    void enlist(Requester &requester)
    {
        if (!requester.parked) [[likely]]
            return;
        requesters.enlist(requester);
        if (board_.asleep.load())
            requester.channel().fall_asleep();
    }

    /// Sweeps, if that is due.
    void sweep()
    {
        if (util::Clock::now() < next_sweep_)
            return;
        requesters.sweep([](Requester &) { return true; });
        responders.sweep([](Responder &responder) { return responder.channel().ask_for_call(); });
        next_sweep_ = util::Clock::now() + kSweepPeriod;
    }

    /// Asks every peer to ring at its next change. Returns whether that is news to any that is
    /// polled.
    bool fall_asleep()
    {
        board_.asleep.store(true);
        if (board_.calls.load() != 0)
            take_calls();
        bool changed = false;
        for (Responder *responder : responders.active())
            changed |= responder->fall_asleep();
        for (Requester *requester : requesters.active())
            changed |= requester->channel().fall_asleep();
        return changed;
    }

    util::Time next_timer() const
    {
        util::Time next = util::kNever;
        for (const Requester *requester : requesters.active())
            next = std::min(next, requester->next_timer());
        return next;
    }

    /// The peer at that socket has shown its board.
    void introduce(int fd, Mapping<Board> board)
    {
        if (Requester *requester = requesters.find(fd))
            requester->channel().use_board(std::move(board));
    }

    Crew<Responder> responders;
    Crew<Requester> requesters;

private:
    /// Far longer than a packet takes to come into view that has just missed ask_for_call().
    static constexpr std::chrono::milliseconds kSweepPeriod{1};

    [[gnu::noinline]] void take_calls()
    {
        for (uint64_t calls = board_.calls.exchange(0); calls != 0; calls &= calls - 1)
            for (Responder *responder : responders.group(std::countr_zero(calls)))
                if (responder->parked && !responder->channel().will_call())
                    responders.enlist(*responder);
    }

    Board &board_;
    util::Time next_sweep_;
};

} // namespace shmverbs
