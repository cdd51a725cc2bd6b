// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/eq.hpp"
#include "vcntr/api/shard.hpp"

#include <rdma/fi_domain.h>

namespace vcntr::api {

class Domain final : public Object<Domain, fid_domain, FI_CLASS_DOMAIN, FI_LOG_DOMAIN> {
public:
    Domain(Fabric &fabric, const fi_info &info, void *context);

    const Settings &settings() const { return settings_; }
    Shards &shards() { return shards_; }
    // Of the main shard
    const Device &device() const { return shards_.main().device; }
    DomainCore &core() { return shards_.main().core; }
    Worker &worker() { return core().worker; }

    uint32_t api_version() const { return fabric_->api_version; }
    /// Which of kBasicModes its regions with remote access follow.
    int mr_mode() const { return mr_mode_; }
    /// Whether the keys of its other regions are the provider's too.
    bool provides_keys() const { return provides_keys_; }
    size_t key_size() const { return key_size_; }
    bool has_hmem() const { return has_hmem_; }

    int bind(struct fid *other, uint64_t flags);
    int control(int command, void *argument);
    int open_ops(const char *name, uint64_t flags, void **result, void *context);

private:
    int open_av(fi_av_attr *attr, fid_av **av, void *context);
    int open_cq(fi_cq_attr *attr, fid_cq **cq, void *context);
    int open_cntr(fi_cntr_attr *attr, fid_cntr **cntr, void *context);
    int open_endpoint(fi_info *info, fid_ep **ep, void *context);
    int open_endpoint_with(fi_info *info, fid_ep **ep, uint64_t flags, void *context);
    int open_scalable(fi_info *info, fid_ep **sep, void *context);
    int open_shared(fi_tx_attr *attr, fid_stx **stx, void *context);

    int query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr *attr, uint64_t flags);

    int register_buffer(const void *buffer, size_t length, uint64_t access, uint64_t offset,
                        uint64_t key, uint64_t flags, fid_mr **region, void *context);
    int register_vector(const iovec *iov, size_t count, uint64_t access, uint64_t offset,
                        uint64_t key, uint64_t flags, fid_mr **region, void *context);
    int register_attr(const fi_mr_attr *attr, uint64_t flags, fid_mr **region);

    Use<Fabric> fabric_;
    Use<Eq> eq_;
    Settings settings_;
    Device::Name device_name_;
    int mr_mode_;
    bool provides_keys_;
    size_t key_size_;
    bool has_hmem_;
    Shards shards_;
};

} // namespace vcntr::api
