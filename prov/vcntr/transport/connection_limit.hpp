// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"
#include "vcntr/core/worker.hpp"
#include "vcntr/transport/address.hpp"
#include "vcntr/transport/handle_share.hpp"

#include <map>

namespace vcntr {

/// Limits how many peers a domain is connected to. Each takes a *place*. When all are taken, those
/// that have been idle longest are asked to leave, and newcomers wait in turn.
///
/// Two rules keep full domains from waiting for each other. Only half of the places go to calls
/// that have had no answer, so there is room to answer the calls of others. And if calls or answers
/// get no place for a second, those that keep them out stop counting.
class ConnectionLimit {
    struct Place;

public:
    enum class Need {
        spare,  ///< it takes a place only if that is free now
        call,   ///< this end begins
        answer, ///< the peer has a place for this end, and waits
    };

    /// What needs a place. Nothing but its constructor allocates. Its own hooks must do no more
    /// than to note that they have been called.
    class Tenant : public util::List<Tenant>::Links {
    public:
        Tenant(const Tenant &) = delete;
        Tenant &operator=(const Tenant &) = delete;

        /// The peer has a place for this end.
        void answered();

    protected:
        Tenant(ConnectionLimit &limit, const Address &peer);
        ~Tenant() { leave(); }

        /// Whether what is scarce is the address handle. All peers on one device then share a
        /// place, and every handshake needs that.
        bool is_for_a_handle() const { return limit_.limits_handles_; }
        bool is_inside() const { return status_ == Status::inside; }
        bool is_waiting() const { return status_ == Status::waiting; }
        /// Returns whether it is inside. If it has to wait, it is told by admitted().
        [[gnu::noinline]] bool enter(Need need);
        /// Makes its place the most recently used. It must be inside.
        void touch()
        {
            if (place_->after)
                limit_.move(*place_, *place_->list);
        }
        /// It has been asked to leave, and cannot.
        void stay();
        /// Also ends a wait.
        void leave();

        virtual void admitted() = 0;
        virtual bool can_leave() const = 0;
        /// It is to call leave() or stay() soon.
        virtual void asked_to_leave() = 0;

    private:
        friend ConnectionLimit;
        enum class Status : uint8_t { outside, waiting, inside };

        ConnectionLimit &limit_;
        std::shared_ptr<Place> place_;
        Status status_ = Status::outside;
        bool calling_ = false;
    };

    /// A setting, if there is one, replaces the limit that suits the device. Otherwise that follows
    /// the share, if there is one.
    ConnectionLimit(const Device &device, Worker &worker, std::optional<int> setting,
                    std::shared_ptr<const HandleShare> share = nullptr);
    ConnectionLimit(const ConnectionLimit &) = delete;
    ConnectionLimit &operator=(const ConnectionLimit &) = delete;
    ~ConnectionLimit();

    /// How many peers each of so many processes can be connected to, if they share those RC QPs.
    static size_t peers_within(size_t qps, size_t processes);
    /// The device is short of what a connection takes. Frees a place if one is idle.
    void shed();

private:
    struct Places : util::List<Place> {
        size_t size = 0;
        util::Duration stalled{}; ///< for so long they have waited, and none has got in
    };
    struct Place : util::List<Place>::Links {
        util::List<Tenant> inside;
        util::List<Tenant> waiting;
        Places *list = nullptr; ///< null if it has no tenant
        bool emptying = false;
    };
    using Gid = decltype(Address::gid);

    std::shared_ptr<Place> place_for(const Address &peer);
    [[gnu::noinline]] void move(Place &place, Places &to);
    void unlist(Place &place);
    void set_emptying(Place &place, bool emptying);
    bool has_room_for(Need need) const;
    void open(Place &place);
    void tick(util::Time now);
    void follow_share(util::Time now);
    void admit();
    void make_room();
    bool try_to_empty(Place &place);
    void excuse(bool only_callers);

    Worker &worker_;
    const bool limits_handles_;
    std::shared_ptr<const HandleShare> share_;
    Job counting_; ///< of the domains that share
    const size_t usual_;
    size_t limit_;
    std::map<Gid, std::weak_ptr<Place>> shared_;
    Places taken_;   ///< the least recently used first
    Places excused_; ///< taken, but not counted
    Places answers_; ///< they wait, and go before the calls
    Places calls_;
    size_t emptying_ = 0; ///< of `taken_`
    size_t calling_ = 0;  ///< tenants of those that have had no answer
    bool shedding_ = false;
    util::Time last_look_;
    util::Time next_sweep_;
    util::Time next_share_;
    Timer timer_;
};

} // namespace vcntr
