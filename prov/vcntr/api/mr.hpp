// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/cntr.hpp"
#include "vcntr/mr/region.hpp"

namespace vcntr::api {

/// FI_MR_DMABUF, which the headers of 1.17 lack.
inline constexpr uint64_t kInDmabuf = uint64_t{1} << 40;

/// A region that is open in one shard. A descriptor is the one in the main shard.
class ShardRegion : public Region {
public:
    /// Throws FI_ENOKEY if its key is in use.
    ShardRegion(Shard &shard, Region region) : Region(std::move(region)), core_(shard.core)
    {
        core_.add(*this);
    }
    ShardRegion(const ShardRegion &) = delete;
    ShardRegion &operator=(const ShardRegion &) = delete;
    ~ShardRegion() { core_.remove(*this); }

    /// What stands for a descriptor, which can be null, in a further shard.
    static Region *in(size_t shard_index, void *descriptor)
    {
        const auto *main = static_cast<ShardRegion *>(static_cast<Region *>(descriptor));
        return main && main->copies ? (*main->copies)[shard_index].get() : nullptr;
    }

    /// By the index of their shards. It is null while the domain has one shard.
    std::unique_ptr<std::array<std::unique_ptr<ShardRegion>, Shards::kMaxShards>> copies;
    size_t binds = 0; ///< how many of its Mr's a copy has

private:
    DomainCore &core_;
};

class Mr final : public Object<Mr, fid_mr, FI_CLASS_MR, FI_LOG_MR>, Shards::Follower {
public:
    Mr(Domain &domain, const fi_mr_attr &attr, uint64_t flags);
    ~Mr();

    const Domain &domain() const { return *domain_; }
    const Region &region() const { return region_; }

    int bind(struct fid *other, uint64_t flags);
    int control(int command, void *argument);

private:
    struct Bind {
        Use<Cntr> counter;
        uint64_t events;
    };

    void extend_to(Shard &shard) override;
    int describe_raw(const struct fi_mr_raw_attr &raw) const;

    Use<Domain> domain_;
    std::vector<Bind> binds_; ///< the Shards' mutex guards it
    ShardRegion region_;
};

} // namespace vcntr::api
