// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/object.hpp"

namespace vcntr::api {

class Fabric final : public Object<Fabric, fid_fabric, FI_CLASS_FABRIC, FI_LOG_FABRIC> {
public:
    explicit Fabric(void *context);

private:
    int open_domain(fi_info *info, fid_domain **domain, void *context);
    int open_domain_with(fi_info *info, fid_domain **domain, uint64_t flags, void *context);
    int open_eq(fi_eq_attr *attr, fid_eq **eq, void *context);
    int try_wait(struct fid **fids, int count);
};

} // namespace vcntr::api
