// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/schedule/members.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

using Said = wire::Membership::Kind;

void send_membership(ControlSender &control, Peer &peer, const wire::Header &header,
                     const wire::Membership &message)
{
    control.send(peer, ControlSender::Purpose::completion, header,
                 std::as_bytes(std::span(&message, 1)));
}

} // namespace

Members::Members(ControlSender &control, const Own &own, std::span<Peer *const> peers,
                 std::function<void(const Failure &)> fail)
    : control_(control), own_(own), fail_(std::move(fail)), awaited_(peers.size())
{
    for (Peer *peer : peers)
        if (!members_.emplace(peer, Member{refer_to(peer)}).second)
            throw Error(FI_EINVAL, "the peers name %s twice", peer->address().text().c_str());
    for (Peer *peer : peers)
        ++peer->schedules.memberships;
}

Members::~Members()
{
    for (auto &[peer, member] : members_)
        --member.peer->schedules.memberships;
}

Members::Member *Members::find(const Peer *peer)
{
    const auto found = members_.find(peer);
    return found != members_.end() ? &found->second : nullptr;
}

void Members::send(const Member &member, const wire::Membership &message)
{
    send_membership(control_, *member.peer,
                    {.type = wire::Type::member, .data = own_.first_signal, .tag = own_.id},
                    message);
}

void Members::join(const Address &own_address)
{
    // All are told before anything can fail, so that all hear of that too.
    const auto early_of = [&](Peer &peer) {
        return std::ranges::find(peer.schedules.early, own_.id, &EarlyJoin::id);
    };
    for (auto &[key, member] : members_) {
        Peer &peer = *member.peer;
        const auto early = early_of(peer);
        member.told =
            peer.address() != own_address && (early == peer.schedules.early.end() || !early->end);
        member.quiet = !member.told;
        if (member.told)
            send(member, {Said::join, own_.counts});
    }
    for (auto &[key, member] : members_) {
        Peer &peer = *member.peer;
        if (peer.address() == own_address) {
            take_join(member, own_.first_signal, own_.counts);
        } else if (const auto found = early_of(peer); found != peer.schedules.early.end()) {
            const EarlyJoin early = *found;
            peer.schedules.early.erase(found);
            take_join(member, early.first_signal, early.counts);
            if (early.end)
                take_end(member, *early.end);
        }
        if (peer.ended())
            lost(peer);
        peer.connection().retry();
    }
}

bool Members::take(Peer &peer, uint32_t first_signal, const wire::Membership &message)
{
    Member *member = find(&peer);
    if (!member)
        return false;
    if (message.kind == Said::join) {
        if (member->joined)
            return false;
        take_join(*member, first_signal, message.counts);
    } else if (message.kind == Said::quiet && !member->joined) {
        member->quiet |= ended_; // it had no such schedule open
    } else if (!member->joined || member->first_signal != first_signal) {
        return false;
    } else if (message.kind == Said::quiet) {
        member->quiet = true;
    } else {
        take_end(*member, message);
    }
    return true;
}

void Members::take_join(Member &member, uint32_t first_signal, uint32_t counts)
{
    member.joined = true;
    member.first_signal = first_signal;
    --awaited_;
    if (member.highest_signal >= counts)
        fail_({FI_EINVAL, "a put signals a count that no step of its peer's names",
               member.peer.get()});
}

void Members::take_end(Member &member, const wire::Membership &message)
{
    member.ended = true;
    tell_if_quiet(member);
    if (message.kind == Said::fail) {
        fail_({FI_EREMOTEIO, "it has failed at a peer, or been aborted there", member.peer.get()});
    } else if (message.rounds < last_rounds_) {
        last_rounds_ = message.rounds;
        first_gone_ = member.peer.get();
    }
}

void Members::keep(ControlSender &control, Peer &peer, const wire::Header &header,
                   const wire::Membership &message)
{
    std::vector<EarlyJoin> &early = peer.schedules.early;
    const auto kept = std::ranges::find(early, header.tag, &EarlyJoin::id);
    if (message.kind == Said::join) {
        const auto has_ended = [](const EarlyJoin &one) { return one.end.has_value(); };
        // The peer has had to close the one with this id.
        const auto outdated = kept != early.end() || early.size() < 2 * kMaxSchedules
                                  ? kept
                                  : std::ranges::find_if(early, has_ended);
        if (outdated != early.end())
            early.erase(outdated);
        if (early.size() >= 2 * kMaxSchedules)
            return peer.connection().end(FI_EIO, "it has more schedules than it may");
        early.push_back({header.tag, header.data, message.counts});
    } else if (message.kind != Said::quiet && kept != early.end() && !kept->end &&
               kept->first_signal == header.data) {
        kept->end = message;
        send_membership(control, peer, {.type = wire::Type::member, .tag = header.tag},
                        {Said::quiet});
    }
}

void Members::lost(Peer &peer)
{
    if (const Member *member = find(&peer); member && !member->ended)
        fail_({peer.error(), "a peer has died, has closed its endpoint, or cannot be reached",
               &peer});
}

void Members::call_roll()
{
    for (auto &[peer, member] : members_)
        if (member.told && !(ended_ ? member.quiet : member.ended))
            member.peer->connection().ping();
}

void Members::put_finished(Member &member)
{
    --member.puts;
    tell_if_quiet(member);
}

void Members::tell_if_quiet(Member &member)
{
    if ((ended_ || member.ended) && member.told && member.puts == 0 &&
        !std::exchange(member.told_quiet, true))
        send(member, {Said::quiet});
}

void Members::end(const wire::Membership &message)
{
    if (std::exchange(ended_, true))
        return;
    for (auto &[peer, member] : members_) {
        if (member.told && !member.ended)
            send(member, message);
        tell_if_quiet(member);
    }
}

bool Members::are_quiet() const
{
    return std::ranges::all_of(
        members_, [](const auto &entry) { return entry.second.quiet || entry.first->lost(); });
}

} // namespace vcntr
