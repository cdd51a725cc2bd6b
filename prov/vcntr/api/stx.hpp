// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/api/info.hpp"

namespace vcntr::api {

/// A shared transmit context. The endpoints that are bound to it share a shard. It keeps nothing
/// open, and nothing keeps it open: MPICH closes it after its domain, and OpenSHMEM before an
/// endpoint.
class Stx final : public Object<Stx, fid_stx, FI_CLASS_STX_CTX, FI_LOG_EP_CTRL> {
public:
    Stx(Domain &domain, fi_tx_attr *attr, void *context)
        : Object(context), shard_(take_shard(domain, attr))
    {}

    /// Throws unless it is of that domain.
    const Shards::Lease &shard_in(Domain &domain) const
    {
        if (!domain.shards().gave(shard_))
            throw Error(FI_EDOMAIN, "the shared transmit context belongs to another domain");
        return shard_;
    }

private:
    static Shards::Lease take_shard(Domain &domain, fi_tx_attr *attr)
    {
        fi_info info{};
        info.tx_attr = attr;
        require_met(info, domain.device(), "a shared transmit context");
        return domain.shards().take(Shards::Holder::shared);
    }

    Shards::Lease shard_;
};

} // namespace vcntr::api
