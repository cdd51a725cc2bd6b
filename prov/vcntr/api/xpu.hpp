// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What lets kernels start writes, in the shape of libfabric's fi_xpu(3).
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/gpu/block.hpp"

namespace vcntr::api {

class Av;
class Cntr;
class Mr;

class XpuCtx final : public Object<XpuCtx, fid_vcntr_xpu_ctx, FI_CLASS_UNSPEC, FI_LOG_DOMAIN> {
public:
    XpuCtx(Domain &domain, const fi_vcntr_xpu_attr &attr, void *context);

    const Domain &domain() const { return *domain_; }
    /// Host memory for a fi_vcntr_xpu_queue.
    gpu::Block::Owned take_queue() const;

private:
    Use<Domain> domain_;
    gpu::PrimaryContext context_;
};

void query_xpu_context(const XpuCtx &context, fi_vcntr_xpu_ctx_attr *attr);
void export_counter(Cntr &counter, uint64_t flags, fid_vcntr_xpu_cntr *exported);
// These two return -FI_ETOOSMALL, and the size, if that is more than *len.
int export_address(Av &vector, fi_addr_t address, void *buffer, size_t *len, uint64_t flags,
                   fid_vcntr_xpu_ctx *context);
int export_descriptor(Mr &region, void *buffer, size_t *len, uint64_t flags,
                      fid_vcntr_xpu_ctx *context);

} // namespace vcntr::api
