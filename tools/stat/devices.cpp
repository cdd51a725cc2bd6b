// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The devices, as the provider sees them.
#include "stat.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_ext_vcntr.h>

#include <cstring>
#include <memory>

namespace vcntr::stats {
namespace {

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;
using Open = std::unique_ptr<fid, decltype(&fi_close)>;

int query(fi_info &info, fi_vcntr_device_info &answer)
{
    fid_fabric *fabric = nullptr;
    if (const int error = fi_fabric(info.fabric_attr, &fabric, nullptr))
        return error;
    const Open open_fabric(&fabric->fid, fi_close);
    fid_domain *domain = nullptr;
    if (const int error = fi_domain(fabric, &info, &domain, nullptr))
        return error;
    const Open open_domain(&domain->fid, fi_close);
    void *ops = nullptr;
    if (const int error = fi_open_ops(&domain->fid, FI_VCNTR_OPS_1, 0, &ops, nullptr))
        return error;
    return static_cast<fi_vcntr_ops *>(ops)->device_query(domain, &answer);
}

Record describe(fi_info &info)
{
    Record record = Record{"device"}.label("device", info.domain_attr->name);
    fi_vcntr_device_info device{};
    device.size = sizeof(device);
    if (const int error = query(info, device))
        return record.note("problem", fi_strerror(-error));
    record.note("transport", device.transport)
        .note("completion_counters", device.no_counters_reason ? "no" : "yes")
        .note("reason", device.no_counters_reason ? device.no_counters_reason : "")
        .note("port", std::to_string(device.port));
    if (!device.no_counters_reason)
        record.level("max_counters", device.max_counters).level("max_count", device.max_count);
    return record.level("max_qps", device.max_qps)
        .level("max_regions", info.domain_attr->mr_cnt)
        .level("max_message_bytes", info.ep_attr->max_msg_size);
}

} // namespace

void add_devices(Records &records)
{
    // The shell may be set up for a job.
    for (const char *name : {"FI_VCNTR_STATS", "FI_VCNTR_COUNTERS", "FI_VCNTR_DEVICE"})
        unsetenv(name);
    setenv("FI_PROVIDER", "vcntr", 1);
    setenv("FI_PROVIDER_PATH", MODULE_DIR, 0);

    fi_info *first = nullptr;
    if (const int error = fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &first))
        throw std::runtime_error(
            std::string("cannot list vcntr's devices: ") + fi_strerror(-error) +
            ". Check FI_PROVIDER_PATH, or set FI_LOG_LEVEL=warn for the cause");
    const Info all(first, fi_freeinfo);
    for (fi_info *info = first; info; info = info->next)
        if (std::strcmp(info->fabric_attr->prov_name, "vcntr") == 0)
            records.push_back(describe(*info));
}

} // namespace vcntr::stats
