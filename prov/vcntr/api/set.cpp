// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/set.hpp"

#include "util/setting.hpp"
#include "vcntr/api/ep.hpp"

namespace vcntr::api {

Set::Set(Domain &domain, const char *kind, const char *name)
    : Object(nullptr), domain_(use(domain)), worker_(domain.worker())
{
    constexpr size_t kMaxName = 255;
    const stats::Kind *found = stats::find_kind(util::normalised(kind));
    if (!found)
        throw Error(FI_ENOENT, "no kind of set is named \"%s\"", kind ? kind : "");
    if (name && strnlen(name, kMaxName + 1) > kMaxName)
        throw Error(FI_EINVAL, "a set's name has at most %zu bytes", kMaxName);
    const util::Guard guard(worker_.lock());
    set_.emplace(domain_->core().stats, *found, name ? name : "");
    domain_->core().start_ticking();
}

Set::~Set()
{
    const util::Guard guard(worker_.lock());
    set_.reset();
}

void Set::attach(struct fid *target, fi_addr_t address)
{
    Ep *ep = Ep::of(target);
    const Domain *owner = ep ? ep->core().domain.get() : Domain::of(target);
    if (!owner || (!ep && address != FI_ADDR_UNSPEC))
        throw Error(FI_EINVAL,
                    "a set attaches to a domain, an endpoint, or an address of an endpoint");
    if (owner != domain_.get())
        throw Error(FI_EDOMAIN, "the set belongs to another domain");

    const util::Guard guard(worker_.lock());
    StatsRegistry::Scope scope{ep ? &ep->core().endpoint->stats() : nullptr};
    scope.peer = address != FI_ADDR_UNSPEC ? ep->core().endpoint->peers().at(address) : nullptr;
    if (address != FI_ADDR_UNSPEC && !scope.peer)
        throw Error(FI_EINVAL, "address %" PRIu64 " is not in the address vector", address);
    set_->attach(scope);
}

void Set::read(uint64_t *values, size_t count)
{
    const stats::Kind &kind = set_->kind();
    given(values, "values");
    if (count > kind.count)
        throw Error(FI_EINVAL, "a set of %s has %zu figures, not %zu", kind.name, kind.count,
                    count);
    const util::Guard guard(worker_.lock());
    worker_.progress();
    const stats::Figures figures = set_->read();
    for (size_t index = 0; index < count; ++index)
        values[index] = figures.get(kind.figures[index]);
}

void Set::clear()
{
    const util::Guard guard(worker_.lock());
    worker_.progress();
    set_->clear();
}

} // namespace vcntr::api
