// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"

namespace vcntr::api {

/// A counter set. It is the sum of one in each shard.
class Set final : public Object<Set, fid_vcntr_set, FI_CLASS_UNSPEC, FI_LOG_DOMAIN>,
                  Shards::Follower {
public:
    Set(Domain &domain, const char *kind, const char *name);
    ~Set();

    void attach(struct fid *target, fi_addr_t address);
    void read(uint64_t *values, size_t count);
    void clear();

private:
    struct Part {
        Part(Shard &in, const stats::Kind &kind, const std::string &name);
        ~Part();

        Worker &worker;
        std::optional<StatsRegistry::Set> set;
    };

    void extend_to(Shard &shard) override;
    /// Visits each under its lock, after some progress.
    void for_each_part(const std::function<void(StatsRegistry::Set &)> &visit);
    void attach_domain();

    Use<Domain> domain_;
    const stats::Kind *kind_;
    std::string name_;
    // The Shards' mutex guards these.
    std::map<size_t, Part> parts_;
    bool has_domain_ = false;
};

} // namespace vcntr::api
