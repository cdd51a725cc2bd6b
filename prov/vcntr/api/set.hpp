// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"

namespace vcntr::api {

/// A counter set.
class Set final : public Object<Set, fid_vcntr_set, FI_CLASS_UNSPEC, FI_LOG_DOMAIN> {
public:
    Set(Domain &domain, const char *kind, const char *name);
    ~Set();

    void attach(struct fid *target, fi_addr_t address);
    void read(uint64_t *values, size_t count);
    void clear();

private:
    Use<Domain> domain_;
    Worker &worker_;
    std::optional<StatsRegistry::Set> set_;
};

} // namespace vcntr::api
