// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/endpoint/endpoint.hpp"
#include "vcntr/naming/name_query.hpp"

#include <set>

namespace vcntr::api {

/// An address vector. In a map as in a table, an fi_addr_t is an index.
///
/// The entry for a ServiceName has its index at once, and its Address when a query has found that.
class Av final : public Object<Av, fid_av, FI_CLASS_AV, FI_LOG_AV>, public AddressLookup {
public:
    Av(Domain &domain, fi_av_attr &attr, void *context);
    ~Av();

    const Domain &domain() const { return *domain_; }

    // These can be called under any shard's lock.
    std::optional<Address> find(fi_addr_t index) const override;
    fi_addr_t index_of(const Address &address) const override;
    /// What a transfer call returns for an index that find() lacks. It needs that worker's lock.
    int why_missing(fi_addr_t index, Worker &worker);

    /// The endpoint is told of each removal in between these two, which take no shard's lock.
    void add_endpoint(Endpoint &endpoint, Worker &worker);
    void remove_endpoint(Endpoint &endpoint);

private:
    /// Orders indices by their addresses, so that a set of them need not hold those again.
    struct ByAddress {
        using is_transparent = void;

        const Address &of(const Address &address) const { return address; }
        const Address &of(fi_addr_t index) const { return (*addresses)[index]; }
        bool operator()(const auto &left, const auto &right) const { return of(left) < of(right); }

        const std::vector<Address> *addresses;
    };

    /// How long an insertion waits for the first answers to its queries.
    static constexpr std::chrono::seconds kFirstTry{1};

    int insert(const void *addresses, size_t count, fi_addr_t *indices, uint64_t flags,
               void *context);
    int insert_service(const char *node, const char *service, fi_addr_t *index, uint64_t flags,
                       void *context);
    const char *insert_one(const void *bytes, fi_addr_t &index);
    void step_queries(util::Time now);
    std::set<fi_addr_t>::node_type take_entry(fi_addr_t index);
    /// Returns whether endpoints can know its address.
    bool erase(fi_addr_t index);
    int remove(fi_addr_t *indices, size_t count, uint64_t flags);
    int lookup(fi_addr_t index, void *address, size_t *size);
    const char *to_text(const void *address, char *buffer, size_t *size);
    void require(fi_addr_t index) const;

    Use<Domain> domain_;
    /// It is held from a removal until all endpoints know of it, and so before any shard's lock.
    std::mutex changing_;
    std::map<Endpoint *, Worker *> endpoints_;
    std::optional<Timer> timer_; ///< of the main shard, and used under its lock

    mutable std::mutex mutex_; ///< guards the rest, and no lock is taken under it
    std::vector<Address> addresses_;
    std::set<fi_addr_t> unused_;
    std::multiset<fi_addr_t, ByAddress> used_{ByAddress{&addresses_}};
    std::map<fi_addr_t, NameQuery> queries_;
};

/// Copies as much of an address as fits, sets `*size` to its length, and returns whether it all
/// did.
bool copy_out(const Address &address, void *buffer, size_t *size);

} // namespace vcntr::api
