// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/mr.hpp"

#include "vcntr/api/info.hpp"

namespace vcntr::api {
namespace {

int verbs_access(const iovec &buffer, uint64_t access)
{
    if (access & ~kDirections)
        throw Error(FI_EINVAL, "0x%" PRIx64 " are no access flags", access & ~kDirections);
    if (!buffer.iov_base && buffer.iov_len > 0)
        throw Error(FI_EINVAL, "the buffer is NULL");
    return (access & (FI_RECV | FI_READ | FI_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (access & FI_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (access & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0);
}

} // namespace

Mr::Mr(Domain &domain, const iovec &buffer, uint64_t access, uint64_t requested_key, void *context)
    : Object(context), domain_(use(domain)),
      region_(domain.device(), buffer.iov_base, buffer.iov_len, verbs_access(buffer, access))
{
    mem_desc = &region_;
    // An endpoint can have RMA although the info that opened its domain had none.
    key = domain.provides_keys() || (access & kRemoteDirections) ? region_.rkey() : requested_key;
    const util::Guard guard(domain.engine().lock());
    domain.engine().regions().add(region_);
}

Mr::~Mr()
{
    domain_->engine().remove(region_);
}

int Mr::bind(struct fid *other, uint64_t flags)
{
    Counter &counter = Cntr::counter_in(*domain_, reinterpret_cast<fid_cntr *>(other),
                                        "what a region is bound to");
    if (flags != FI_REMOTE_WRITE)
        throw Error(FI_EBADFLAGS, "the one event of a region is FI_REMOTE_WRITE");
    Use<Cntr> used = use(*Cntr::of(other));
    domain_->engine().bind(region_, counter);
    const util::Guard guard(domain_->engine().lock());
    counters_.push_back(std::move(used));
    return 0;
}

int Mr::control(int command, void *argument)
{
    // A region is enabled from the start.
    return command == FI_ENABLE ? 0 : Object::control(command, argument);
}

} // namespace vcntr::api
