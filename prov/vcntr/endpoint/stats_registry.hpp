// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"
#include "vcntr/stats/figures.hpp"
#include "vcntr/stats/segment.hpp"
#include "vcntr/trigger/scheduler.hpp"

#include <list>

namespace vcntr {

/// A domain's counter sets, and what it publishes. Every call needs the worker's lock.
class StatsRegistry {
public:
    /// An endpoint.
    class Subject {
    public:
        /// Of its dealings with that peer, or if that is null, of all that it does.
        virtual stats::Figures figures(Peer *peer) = 0;
        virtual void for_each_peer(const std::function<void(Peer &)> &visit) = 0;
        /// Adds notes and numbers.
        virtual void describe(stats::Record &record) = 0;
        /// Its fi_addr_t if it has one, and otherwise its address.
        virtual std::string name_of(Peer &peer) const = 0;
        virtual bool moves(const Counter &counter) const = 0;

    protected:
        ~Subject() = default;
    };

    /// The domain if both are null.
    struct Scope {
        bool operator==(const Scope &) const = default;

        Subject *endpoint = nullptr;
        Peer *peer = nullptr;
    };

    class Set {
    public:
        Set(StatsRegistry &registry, const stats::Kind &kind, std::string label);
        Set(const Set &) = delete;
        Set &operator=(const Set &) = delete;
        ~Set();

        const stats::Kind &kind() const { return kind_; }
        /// Throws if it is attached to that already, or to what includes it or is part of it.
        void require_apart(Scope scope) const;
        /// It throws as that does.
        void attach(Scope scope);
        bool is_attached() const { return !taps_.empty(); }
        stats::Figures read() const;
        void clear();

    private:
        friend StatsRegistry;

        struct Tap {
            Scope scope;
            stats::Figures base;
            PeerRef peer;
        };

        StatsRegistry &registry_;
        const stats::Kind &kind_;
        std::string label_;
        uint64_t number_;
        std::vector<Tap> taps_;
        stats::Figures past_; ///< of endpoints that have closed
    };

    StatsRegistry(const Device &device, const Worker &worker, const TriggerScheduler &triggers,
                  const Settings &settings);

    void add(Subject &endpoint) { endpoints_.emplace(&endpoint, ++endpoints_opened_); }
    void remove(Subject &endpoint);
    void add(Counter &counter)
    {
        counters_opened_ += counters_.try_emplace(&counter, counters_opened_ + 1).second ? 1 : 0;
    }
    void remove(Counter &counter) { counters_.erase(&counter); }

    bool publishes() const { return segment_.has_value(); }
    void publish();

private:
    stats::Figures figures(Scope scope) const;
    stats::Record describe(Counter &counter, uint64_t number) const;
    void add_automatic_sets(stats::Records &records, const stats::Record &head, Scope scope) const;

    const Device &device_;
    const Worker &worker_;
    const TriggerScheduler &triggers_;
    std::vector<const stats::Kind *> automatic_;
    std::optional<stats::Segment> segment_;
    uint64_t number_;

    // Each has a number, from 1 in the order of opening.
    std::map<Subject *, uint64_t> endpoints_;
    std::map<Counter *, uint64_t> counters_;
    std::list<Set *> sets_;
    uint64_t endpoints_opened_ = 0;
    uint64_t counters_opened_ = 0;
    uint64_t sets_opened_ = 0;
    stats::Figures past_; ///< of endpoints that have closed
};

} // namespace vcntr
