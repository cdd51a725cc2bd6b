// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/address_lookup.hpp"

#include <deque>

namespace vcntr {

/// Owns an endpoint's peers, from the first use of an address or the first handshake from it.
///
/// A peer that is in the address vector stays. Any other is freed once nothing refers to it and its
/// connection is released. The table brings that about: it disconnects from a peer whose address
/// has been removed, and checks on the others from time to time, since one that dies says no
/// goodbye.
class PeerTable {
public:
    /// So many peers are kept that are outside the address vector, and have been given up for
    /// silence. They may come back, and need to be remembered for that.
    static constexpr size_t kMaxSilent = 4096;

    class Client {
    public:
        /// Does what is due for a peer, and calls Peer::review_soon() if more will be.
        virtual void tend(Peer &peer, util::Time now) = 0;
        virtual void freeing(Peer &peer) = 0;

    protected:
        ~Client() = default;
    };

    PeerTable(Iface &iface, TimerHeap &timers, Client &client);

    void use(const AddressLookup &addresses) { addresses_ = &addresses; }
    /// FI_ADDR_NOTAVAIL if the peer is not in the address vector.
    fi_addr_t index_of(Peer &peer) const
    {
        return addresses_ ? addresses_->index_of(peer) : FI_ADDR_NOTAVAIL;
    }

    /// Null if that is not in the address vector, or names a receive context that is not known.
    Peer *at(fi_addr_t index)
    {
        Peer *known = index < by_index_.size() ? by_index_[index] : nullptr;
        if (known) [[likely]]
            return known;
        return look_up(index);
    }
    /// The same for the source of a receive, which is a scalable endpoint as a whole.
    Peer *source_at(fi_addr_t index)
    {
        Peer *known = index < by_index_.size() ? by_index_[index] : nullptr;
        if (known) [[likely]]
            return known;
        return look_up(addresses_->split(index).index);
    }
    /// Makes the peer if it is new.
    Peer &get(const Address &address);
    /// Null if it is not known.
    Peer *find(const Address &address);
    /// That entry is about to leave the address vector.
    void remove(fi_addr_t index, const Address &address);
    /// Has all peers checked soon, so that the dead ones give up what they hold of the device.
    void check_all();

    size_t size() const { return peers_.size(); }
    /// `visit` may add peers.
    void for_each(const std::function<void(Peer &)> &visit)
    {
        for (auto &entry : peers_)
            visit(entry.second);
    }

private:
    [[gnu::noinline]] Peer *look_up(fi_addr_t address);
    [[gnu::noinline, gnu::cold]] Peer *first_use(fi_addr_t index);
    void review(Peer &peer, util::Time now);
    void note_lost(Peer &peer);
    void keep_watch(Peer &peer, util::Time now);

    Iface &iface_;
    TimerHeap &timers_;
    Client &client_;
    const AddressLookup *addresses_ = nullptr;
    Peer::Review review_ = [this](Peer &peer, util::Time now) { review(peer, now); };
    std::map<Address, Peer> peers_;
    std::vector<Peer *> by_index_; ///< an entry is null until its first use
    std::deque<Address> silent_;   ///< oldest first; some have come back since
    Timer check_timer_;
    util::Time next_check_;
};

} // namespace vcntr
