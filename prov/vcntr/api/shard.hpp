// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/base/settings.hpp"
#include "vcntr/endpoint/domain_core.hpp"
#include "vcntr/transport/select/select.hpp"
#include "vcntr/verbs/fork_watch.hpp"

namespace vcntr::api {

/// A lock, with all that works under it, on an opening of the device that is its own. To the layers
/// below it is a domain.
struct Shard {
    struct Options {
        bool host_memory;
        bool translated_keys;
        bool automatic_progress;
        uint32_t tclass;
    };

    Shard(size_t number, const Device::Name &name, const Settings &settings,
          const Options &options);

    Worker &worker() { return core.worker; }
    /// Whether peers can access regions through it. It needs the Shards' mutex.
    bool has_targets() const { return targets.use_count() > 1; }

    const size_t index; ///< 0 for the main one
    Device device;
    ForkWatch fork_watch{device};
    DomainCore core;
    Transports transports;
    const std::shared_ptr<char> targets = std::make_shared<char>(); ///< each of them shares it
};

/// A domain's shards. Ordinary endpoints are in the main one. Further ones are opened for contexts,
/// and stay until the domain closes.
class Shards {
public:
    static constexpr size_t kMaxShards = kMaxContexts;

    /// What has a part in every shard.
    class Follower : public util::List<Follower>::Links {
    public:
        /// For any shard but the main one. It is called again when that gets targets, or if it has
        /// thrown.
        virtual void extend_to(Shard &shard) = 0;

    protected:
        ~Follower() = default;
    };

    /// The first holder of each kind gets the main shard, so a program with one thread has one.
    enum class Holder { scalable, shared };
    /// It owns only its place in a count of holders, and so it may outlive the shards.
    using Lease = std::shared_ptr<Shard>;

    /// With `single`, there is never more than one.
    Shards(const Device::Name &name, const Settings &settings, const Shard::Options &options,
           bool single);

    Shard &main() { return main_; }
    const Shard &main() const { return main_; }
    /// One that nobody else holds, while there can be more, and otherwise the least held.
    Lease take(Holder holder);
    bool gave(const Lease &lease);
    /// Makes it ready for an endpoint that is a target of RMA, and that keeps the result.
    Lease for_target(Shard &shard);

    void add(Follower &follower);
    void remove(Follower &follower);
    /// Calls `change` with the further shards, while there can be no new one.
    template <class Change>
    void exclusively(Change change)
    {
        const std::lock_guard lock(mutex_);
        change(std::span<const std::unique_ptr<Shard>>(others_));
    }

private:
    static constexpr size_t kKinds = 2;

    /// Its use count is one more than the number of leases.
    struct Holders {
        long count() const { return token.use_count() - 1; }
        std::shared_ptr<char> token = std::make_shared<char>();
    };

    void extend_all(Shard &shard);

    const Device::Name name_;
    const Settings &settings_;
    const Shard::Options options_;
    const bool single_;
    Shard main_;

    std::mutex mutex_; ///< guards the rest, and is taken before any shard's lock
    std::vector<std::unique_ptr<Shard>> others_;
    /// Of the main shard for each kind of Holder, and then of each further one.
    std::vector<Holders> holders_ = std::vector<Holders>(kKinds);
    util::List<Follower> followers_;
};

} // namespace vcntr::api
