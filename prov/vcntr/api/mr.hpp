// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/cntr.hpp"
#include "vcntr/mr/region.hpp"

namespace vcntr::api {

class Mr final : public Object<Mr, fid_mr, FI_CLASS_MR, FI_LOG_MR> {
public:
    Mr(Domain &domain, const fi_mr_attr &attr, uint64_t flags);
    ~Mr();

    int bind(struct fid *other, uint64_t flags);
    int control(int command, void *argument);

private:
    int describe_raw(const struct fi_mr_raw_attr &raw) const;

    Use<Domain> domain_;
    std::vector<Use<Cntr>> counters_;
    Region region_;
};

} // namespace vcntr::api
