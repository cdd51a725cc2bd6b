// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/av.hpp"

#include "util/copy.hpp"

namespace vcntr::api {

bool copy_out(const Address &address, void *buffer, size_t *size)
{
    const size_t room = std::exchange(given(size, "addrlen"), sizeof(address));
    if (room > 0)
        util::copy(&given(static_cast<std::byte *>(buffer), "addr"), &address,
                   std::min(room, sizeof(address)));
    return room >= sizeof(address);
}

Av::Av(Domain &domain, fi_av_attr &attr, void *context) : Object(context), domain_(use(domain))
{
    if (number(attr.type) > FI_AV_TABLE)
        throw Error(FI_EINVAL, "there is no address vector type %u", number(attr.type));
    if (attr.name || attr.rx_ctx_bits != 0 || (attr.flags & FI_EVENT))
        throw Error(FI_ENOSYS, "an address vector cannot be named, asynchronous, or for scalable "
                               "endpoints");
    require_flags(attr.flags, FI_SYMMETRIC, "an address vector");
    if (attr.type == FI_AV_UNSPEC)
        attr.type = FI_AV_TABLE;

    static constinit auto table = make_table<fi_ops_av>([](fi_ops_av &entry) {
        entry.insert = Thunk<&Av::insert>::call;
        entry.remove = Thunk<&Av::remove>::call;
        entry.lookup = Thunk<&Av::lookup>::call;
        entry.straddr = Thunk<&Av::to_text>::call;
        entry.insertsvc = unsupported;
        entry.insertsym = unsupported;
        entry.av_set = unsupported;
    });
    ops = &table;
}

int Av::insert(const void *addresses, size_t count, fi_addr_t *indices, uint64_t flags,
               void *context)
{
    require_flags(flags, FI_MORE | FI_SYNC_ERR, "inserting addresses");
    if (count > INT_MAX || (count > 0 && !addresses))
        throw Error(FI_EINVAL, "cannot insert %zu addresses from %p", count, addresses);
    int *errors = flags & FI_SYNC_ERR ? &given(static_cast<int *>(context), "context") : nullptr;

    const util::Guard guard(domain_->worker().lock());
    int inserted = 0;
    for (size_t item = 0; item < count; ++item) {
        const Address address =
            Address::read(static_cast<const std::byte *>(addresses) + item * sizeof(Address));
        const char *fault = address.why_unusable(domain_->device());
        if (fault)
            warn(FI_LOG_AV, "cannot insert address %zu of %zu: %s", item + 1, count, fault);
        const fi_addr_t index = fault ? FI_ADDR_NOTAVAIL : insert_one(address);
        inserted += fault ? 0 : 1;
        if (indices)
            indices[item] = index;
        if (errors)
            errors[item] = fault ? FI_EADDRNOTAVAIL : 0;
    }
    return inserted;
}

fi_addr_t Av::insert_one(const Address &address)
{
    if (unused_.empty()) {
        addresses_.emplace_back();
        unused_.insert(addresses_.size() - 1);
    }
    const fi_addr_t index = *unused_.begin();
    addresses_[index] = address;
    used_.insert(unused_.extract(unused_.begin()));
    ++generation_;
    return index;
}

fi_addr_t Av::index_of(const Address &address) const
{
    const auto found = used_.lower_bound(address);
    return found != used_.end() && addresses_[*found] == address ? *found : FI_ADDR_NOTAVAIL;
}

int Av::remove(fi_addr_t *indices, size_t count, uint64_t flags)
{
    require_flags(flags, 0, "removing addresses");
    const std::span list(count > 0 ? &given(indices, "fi_addr") : nullptr, count);
    const util::Guard guard(domain_->worker().lock());
    for (const fi_addr_t index : list)
        require(index);
    for (const fi_addr_t index : list) {
        const auto [first, last] = used_.equal_range(index);
        const auto entry = std::find(first, last, index);
        if (entry == last) // it is in the list twice
            continue;
        for (PeerTable *table : tables_)
            table->remove(index, addresses_[index]);
        unused_.insert(used_.extract(entry));
        ++generation_;
    }
    return 0;
}

int Av::lookup(fi_addr_t index, void *address, size_t *size)
{
    const util::Guard guard(domain_->worker().lock());
    require(index);
    copy_out(addresses_[index], address, size);
    return 0;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a table entry
const char *Av::to_text(const void *address, char *buffer, size_t *size)
{
    const std::string text =
        Address::read(&given(static_cast<const std::byte *>(address), "addr")).text();
    copy_text(text.c_str(), buffer, std::exchange(given(size, "len"), text.size() + 1));
    return buffer;
}

void Av::require(fi_addr_t index) const
{
    if (!find(index))
        throw Error(FI_EINVAL, "address %" PRIu64 " is not in the address vector", index);
}

} // namespace vcntr::api
