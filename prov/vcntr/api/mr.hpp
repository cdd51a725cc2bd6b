// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/protocol/region.hpp"

namespace vcntr::api {

class Mr final : public Object<Mr, fid_mr, FI_CLASS_MR, FI_LOG_MR> {
public:
    Mr(Domain &domain, const iovec &buffer, uint64_t access, uint64_t requested_key, void *context);
    ~Mr();

    int control(int command, void *argument);

private:
    Use<Domain> domain_;
    Region region_;
};

} // namespace vcntr::api
