// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/endpoint/peer_table.hpp"

#include <set>

namespace vcntr::api {

/// An address vector. In a map as in a table, an fi_addr_t is an index.
class Av final : public Object<Av, fid_av, FI_CLASS_AV, FI_LOG_AV>, public AddressLookup {
public:
    Av(Domain &domain, fi_av_attr &attr, void *context);

    const Domain &domain() const { return *domain_; }

    // These need the domain's lock.
    const Address *find(fi_addr_t index) const override
    {
        return index < addresses_.size() && !unused_.contains(index) ? &addresses_[index] : nullptr;
    }
    fi_addr_t index_of(const Address &address) const override;
    /// The table is told of each removal in between these two.
    void add_table(PeerTable &table) { tables_.push_back(&table); }
    void remove_table(PeerTable &table) { std::erase(tables_, &table); }

private:
    /// Orders indices by their addresses, so that a set of them need not hold those again.
    struct ByAddress {
        using is_transparent = void;

        const Address &of(const Address &address) const { return address; }
        const Address &of(fi_addr_t index) const { return (*addresses)[index]; }
        bool operator()(const auto &left, const auto &right) const { return of(left) < of(right); }

        const std::vector<Address> *addresses;
    };

    int insert(const void *addresses, size_t count, fi_addr_t *indices, uint64_t flags,
               void *context);
    fi_addr_t insert_one(const Address &address);
    int remove(fi_addr_t *indices, size_t count, uint64_t flags);
    int lookup(fi_addr_t index, void *address, size_t *size);
    const char *to_text(const void *address, char *buffer, size_t *size);
    void require(fi_addr_t index) const;

    Use<Domain> domain_;
    std::vector<Address> addresses_;
    std::set<fi_addr_t> unused_;
    std::multiset<fi_addr_t, ByAddress> used_{ByAddress{&addresses_}};
    std::vector<PeerTable *> tables_;
};

/// Copies as much of an address as fits, sets `*size` to its length, and returns whether it all
/// did.
bool copy_out(const Address &address, void *buffer, size_t *size);

} // namespace vcntr::api
