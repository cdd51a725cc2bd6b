// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/peer_table.hpp"

#include "vcntr/endpoint/peer_contexts.hpp"

namespace vcntr {
namespace {

// A peer is checked each time that its age has grown by a quarter, within these limits. So clients
// that come and go are noticed soon, and those that stay cost next to nothing.
constexpr int kAgePerCheck = 4;
constexpr util::Duration kLeastInterval = std::chrono::seconds(1);
constexpr util::Duration kLongestInterval = std::chrono::minutes(1);
constexpr util::Duration kFirstDisconnectPause = std::chrono::milliseconds(20);

} // namespace

PeerTable::PeerTable(Iface &iface, TimerHeap &timers, Client &client)
    : iface_(iface), timers_(timers), client_(client), check_timer_(timers, [this](util::Time now) {
          next_check_ = now + kLeastInterval;
          for_each([](Peer &peer) { peer.connection().check_alive(); });
      })
{}

Peer *PeerTable::find(const Address &address)
{
    const auto found = peers_.find(address);
    return found != peers_.end() ? &found->second : nullptr;
}

Peer &PeerTable::get(const Address &address)
{
    if (Peer *known = find(address))
        return *known;
    Peer &peer = peers_.try_emplace(address, iface_, address, timers_, review_).first->second;
    peer.table.next_check = peer.table.since + kLeastInterval;
    peer.review_soon();
    return peer;
}

Peer *PeerTable::look_up(fi_addr_t address)
{
    if (!addresses_)
        return nullptr;
    const auto [index, context] = addresses_->split(address);
    Peer *head = index < by_index_.size() ? by_index_[index] : nullptr;
    head = head ? head : first_use(index);
    return head && context != 0 ? PeerContexts::find(*head, context) : head;
}

Peer *PeerTable::first_use(fi_addr_t index)
{
    const std::optional<Address> address = addresses_->find(index);
    if (!address)
        return nullptr;
    by_index_.resize(std::max<size_t>(by_index_.size(), index + 1));
    Peer &peer = get(*address);
    ++peer.table.av_entries;
    peer.table.removed = false;
    return by_index_[index] = &peer;
}

void PeerTable::remove(fi_addr_t index, const Address &address)
{
    Peer *peer = find(address);
    if (!peer)
        return;
    if (index < by_index_.size() && std::exchange(by_index_[index], nullptr))
        --peer->table.av_entries;
    const auto note_removal = [](Peer *one) {
        one->table.removed = true;
        one->table.next_check = one->table.since = util::Clock::now();
        one->review_soon();
    };
    note_removal(peer);
    std::ranges::for_each(peer->contexts.members, note_removal);
}

void PeerTable::check_all()
{
    check_timer_.fire_by(std::max(next_check_, util::Clock::now()));
}

void PeerTable::review(Peer &peer, util::Time now)
{
    client_.tend(peer, now);
    // It can have been inserted, and never been used by its index.
    if (peer.table.av_entries > 0 || at(index_of(peer)))
        return;

    // The counters of an address stay bound to it for as long as it can be used.
    const bool remembered =
        !peer.ended() && std::ranges::count(peer.groups, nullptr) < std::ssize(peer.groups);
    // A close has yet to say which injects it has dropped.
    const bool unused =
        peer.table.references == 0 && !remembered && peer.tx_queue.dropped_injects == 0;
    if (unused && peer.idle() && peer.connection().released()) {
        client_.freeing(peer);
        PeerContexts::leave(peer);
        iface_.remove(peer.connection());
        peers_.erase(Address(peer.address()));
    } else if (!peer.lost()) {
        keep_watch(peer, now);
    } else if (unused) {
        note_lost(peer);
    }
}

void PeerTable::note_lost(Peer &peer)
{
    if (peer.connection().presumed_gone()) {
        peer.connection().end(peer.error(), "it is gone, and is not in the address vector");
        return peer.review_soon(); // until its lanes have drained
    }
    if (peer.table.listed_as_silent)
        return;
    silent_.push_back(peer.address());
    peer.table.listed_as_silent = true;
    if (silent_.size() <= kMaxSilent)
        return;

    Peer *oldest = find(silent_.front());
    silent_.pop_front();
    if (!oldest)
        return;
    oldest->table.listed_as_silent = false;
    if (oldest->lost() && index_of(*oldest) == FI_ADDR_NOTAVAIL)
        oldest->connection().end(oldest->error(),
                                 "it has been silent for longer than thousands of others");
}

void PeerTable::keep_watch(Peer &peer, util::Time now)
{
    Connection &connection = peer.connection();
    // An endpoint reads messages for a GPU from itself, whatever its address vector has.
    const bool disconnects = peer.table.removed && peer.ready() && !connection.released() &&
                             peer.address() != iface_.address();
    if (disconnects && !(peer.idle() && connection.idle())) {
        connection.flush();
        peer.review_soon();
    }
    if (now >= peer.table.next_check) {
        if (disconnects && peer.idle() && connection.idle())
            connection.disconnect(peer.message_counts());
        else
            connection.check_alive();
        // A first try to disconnect often fails only for unsignalled work, which it has flushed.
        const util::Duration least = disconnects ? kFirstDisconnectPause : kLeastInterval;
        peer.table.next_check =
            now + std::clamp((now - peer.table.since) / kAgePerCheck, least, kLongestInterval);
    }
    peer.table.timer.fire_by(peer.table.next_check);
}

} // namespace vcntr
