// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The library's one entry point.
#include "vcntr/api/fabric.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/core/exit_watch.hpp"

#include <rdma/providers/fi_prov.h>

namespace vcntr {
namespace {

int open_fabric(fi_fabric_attr * /*attr*/, fid_fabric **fabric, void *context) noexcept
try {
    return api::open<api::Fabric>(fabric, context);
} catch (const std::exception &) {
    return report_exception(FI_LOG_FABRIC);
}

} // namespace

constinit fi_provider provider = {
    FI_VERSION(0, 1), 0, {}, api::kProviderName, api::get_info, open_fabric, ExitWatch::hold_exit};

} // namespace vcntr

extern "C" FI_EXT_INI
{
    // With a fixed version here, libfabric would skip the provider for any newer request.
    vcntr::provider.fi_version = fi_version();
    vcntr::Settings::define();
    return &vcntr::provider;
}
