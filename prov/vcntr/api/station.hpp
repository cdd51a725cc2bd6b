// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/av.hpp"
#include "vcntr/api/cntr.hpp"
#include "vcntr/endpoint/endpoint.hpp"
#include "vcntr/naming/name_server.hpp"

namespace vcntr::api {

/// An Endpoint in its shard, with what it needs from outside the lock. An ordinary endpoint has one
/// to itself. A scalable endpoint has one for each index, which a transmit and a receive context
/// share. Each call takes the lock itself.
class Station {
public:
    /// What an fi_info asks for.
    struct Plan {
        /// Throws if the domain cannot have such an endpoint.
        Plan(const Domain &domain, const fi_info &info, uint64_t flags);

        uint64_t caps;
        Endpoint::Options options;
        ServiceName name; ///< it is found by that, if that has a port
    };

    Station(Domain &domain, Shard &shard, const Plan &plan);
    Station(const Station &) = delete;
    Station &operator=(const Station &) = delete;
    ~Station();

    Shard &shard() const { return shard_; }
    /// Most of it needs the lock.
    Endpoint &endpoint() { return *endpoint_; }
    /// What fi_getname() returns.
    int get_name(void *address, size_t *size) const;
    /// Null if none is bound.
    Av *av() const { return av_.get(); }

    void bind(Av &vector);
    /// The direction is FI_TRANSMIT or FI_RECV.
    void bind(CompletionQueue &queue, uint64_t direction);
    void bind(Cntr &counter, uint64_t flags);
    void bind(fi_addr_t address, Cntr &counter, uint64_t flags);
    void bind_signals(uint32_t first, std::span<Cntr *const> counters);
    /// Peers are served from now on. The directions are those of what is being enabled.
    void enable(uint64_t directions);
    void close_context(uint64_t direction);
    /// Peers can come before the receive context has a CQ, so this keeps the entries until then.
    void keep_early_entries();

    int get_option(int level, int name, void *value, size_t *size);
    int set_option(int level, int name, const void *value, size_t size);

    /// What a transfer call returns for an address that has no peer. It needs the lock.
    [[gnu::noinline, gnu::cold]] int why_missing(fi_addr_t address);

    /// FI_TRANSMIT and FI_RECV, for those of a scalable endpoint's contexts that are open.
    std::atomic<uint64_t> open_contexts = 0;

private:
    size_t size_of_option(int level, int name) const;

    Shard &shard_;
    Shards::Lease as_target_; ///< null unless peers can access regions through it
    Worker &worker_;
    const uint64_t caps_;
    int p2p_ = FI_HMEM_P2P_ENABLED; ///< whatever it says, a GPU's data takes no other way
    std::mutex enabling_;           ///< fi_enable and the bind of a counter pause the lock
    Use<Av> av_;
    /// A device counter cannot leave its QPs, and so these stay after their context has closed.
    std::vector<Use<Cntr>> kept_counters_;
    std::optional<UnderLock<CompletionQueue>> early_entries_;
    Transports::Memory memory_;
    UnderLock<Endpoint> endpoint_;
    const Address name_;
    std::optional<NameServer> name_server_;
};

} // namespace vcntr::api
