// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/naming/service_name.hpp"

#include <rdma/fabric.h>

namespace vcntr {

/// The src_addr and dest_addr of an fi_info, as they follow from the arguments of fi_getinfo().
struct Ends {
    /// Throws FI_ENODATA if one cannot be had.
    Ends(const char *node, const char *service, uint64_t flags, const fi_info *hints);
    /// Throws that code unless the info's src_addr is a ServiceName, or null.
    static ServiceName source_in(const fi_info &info, int code);

    ServiceName source;
    std::optional<Address> destination; ///< or a ServiceName in its place
};

} // namespace vcntr
