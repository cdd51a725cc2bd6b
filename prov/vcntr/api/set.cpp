// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/set.hpp"

#include "util/setting.hpp"
#include "vcntr/api/ep.hpp"

namespace vcntr::api {

Set::Part::Part(Shard &in, const stats::Kind &kind, const std::string &name) : worker(in.worker())
{
    const util::Guard guard(worker.lock());
    in.core.start_ticking();
    set.emplace(in.core.stats, kind, name);
}

Set::Part::~Part()
{
    const util::Guard guard(worker.lock());
    set.reset();
}

Set::Set(Domain &domain, const char *kind, const char *name)
    : Object(nullptr), Follower{}, domain_(use(domain)),
      kind_(stats::find_kind(util::normalised(kind)))
{
    constexpr size_t kMaxName = 255;
    if (!kind_)
        throw Error(FI_ENOENT, "no kind of set is named \"%s\"", kind ? kind : "");
    if (name && strnlen(name, kMaxName + 1) > kMaxName)
        throw Error(FI_EINVAL, "a set's name has at most %zu bytes", kMaxName);
    name_ = name ? name : "";
    parts_.try_emplace(0, domain.shards().main(), *kind_, name_);
    domain.shards().add(*this);
}

Set::~Set()
{
    domain_->shards().remove(*this);
}

void Set::extend_to(Shard &shard)
{
    Part &part = parts_.try_emplace(shard.index, shard, *kind_, name_).first->second;
    const util::Guard guard(part.worker.lock());
    if (has_domain_ && !part.set->is_attached())
        part.set->attach({});
}

void Set::for_each_part(const std::function<void(StatsRegistry::Set &)> &visit)
{
    for (auto &[index, part] : parts_) {
        const util::Guard guard(part.worker.lock());
        part.worker.progress();
        visit(*part.set);
    }
}

void Set::attach(struct fid *target, fi_addr_t address)
{
    Ep *ep = Ep::of(target);
    const Domain *owner = ep ? ep->core().domain.get() : Domain::of(target);
    if (!owner || (!ep && address != FI_ADDR_UNSPEC))
        throw Error(FI_EINVAL, "a set attaches to a domain, an endpoint or a context, or an "
                               "address of an endpoint");
    if (owner != domain_.get())
        throw Error(FI_EDOMAIN, "the set belongs to another domain");
    if (!ep)
        return domain_->shards().exclusively([&](auto /*others*/) { attach_domain(); });

    Station &station = ep->core().station();
    domain_->shards().exclusively([&](auto /*others*/) {
        Part &part = parts_.at(station.shard().index);
        const util::Guard guard(part.worker.lock());
        StatsRegistry::Scope scope{&station.endpoint().stats()};
        scope.peer = address != FI_ADDR_UNSPEC ? station.endpoint().peers().at(address) : nullptr;
        if (address != FI_ADDR_UNSPEC && !scope.peer)
            throw Error(FI_EINVAL, "address %" PRIu64 " is not in the address vector", address);
        part.set->attach(scope);
    });
}

void Set::attach_domain()
{
    for_each_part([](const StatsRegistry::Set &set) { set.require_apart({}); });
    for_each_part([](StatsRegistry::Set &set) { set.attach({}); });
    has_domain_ = true;
}

void Set::read(uint64_t *values, size_t count)
{
    given(values, "values");
    if (count > kind_->count)
        throw Error(FI_EINVAL, "a set of %s has %zu figures, not %zu", kind_->name, kind_->count,
                    count);
    stats::Figures figures;
    domain_->shards().exclusively([&](auto /*others*/) {
        for_each_part([&](const StatsRegistry::Set &set) { figures += set.read(); });
    });
    for (size_t index = 0; index < count; ++index)
        values[index] = figures.get(kind_->figures[index]);
}

void Set::clear()
{
    domain_->shards().exclusively(
        [&](auto /*others*/) { for_each_part(&StatsRegistry::Set::clear); });
}

} // namespace vcntr::api
