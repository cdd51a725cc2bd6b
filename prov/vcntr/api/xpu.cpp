// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/xpu.hpp"

#include "vcntr/api/av.hpp"
#include "vcntr/api/mr.hpp"

namespace vcntr::api {
namespace {

int checked_ordinal(const fi_vcntr_xpu_attr &attr)
{
    if (number(attr.iface) != FI_HMEM_CUDA)
        throw Error(FI_ENOSYS, "iface is %u, and the only GPUs are those of FI_HMEM_CUDA",
                    number(attr.iface));
    if (attr.ops)
        throw Error(FI_ENOSYS, "ops must be NULL: the provider allocates its own memory");
    return static_cast<int>(std::min<uint64_t>(attr.device, INT_MAX));
}

template <class Raw>
int export_raw(const Raw &raw, const Domain &domain, void *buffer, size_t *len, uint64_t flags,
               fid_vcntr_xpu_ctx *context)
{
    require_flags(flags, 0, "an export to a kernel");
    const XpuCtx *ours = XpuCtx::of(reinterpret_cast<fid *>(context));
    if (!ours || &ours->domain() != &domain)
        throw Error(FI_EINVAL, "ctx is no XPU context of this domain's");
    // Asking for the size is routine, and not worth a warning.
    if (std::exchange(given(len, "len"), sizeof(raw)) < sizeof(raw))
        return -FI_ETOOSMALL;
    std::memcpy(&given(static_cast<char *>(buffer), "buf"), &raw, sizeof(raw));
    return 0;
}

} // namespace

XpuCtx::XpuCtx(Domain &domain, const fi_vcntr_xpu_attr &attr, void *context)
    : Object(context), domain_(use(domain)), context_(checked_ordinal(attr))
{}

gpu::Block::Owned XpuCtx::take_queue() const
{
    const gpu::InContext scope(context_.get());
    return gpu::Block::take(sizeof(fi_vcntr_xpu_queue), 0);
}

void query_xpu_context(const XpuCtx & /*context*/, fi_vcntr_xpu_ctx_attr *attr)
{
    given(attr, "attr") = {FI_VCNTR_XPU_CAP_EP | FI_VCNTR_XPU_CAP_CNTR, sizeof(fi_addr_t),
                           sizeof(KernelQueue::Descriptor)};
}

void export_counter(Cntr &counter, uint64_t flags, fid_vcntr_xpu_cntr *exported)
{
    require_flags(flags, 0, "an export to a kernel");
    given(exported, "xpu_cntr") = {counter.gpu_words().handle()};
}

int export_address(Av &vector, fi_addr_t address, void *buffer, size_t *len, uint64_t flags,
                   fid_vcntr_xpu_ctx *context)
{
    if (!vector.find(address))
        throw Error(FI_EINVAL,
                    "address %" PRIu64 " is not in the address vector, has not been found yet, or "
                    "names a receive context",
                    address);
    return export_raw(address, vector.domain(), buffer, len, flags, context);
}

int export_descriptor(Mr &region, void *buffer, size_t *len, uint64_t flags,
                      fid_vcntr_xpu_ctx *context)
{
    const KernelQueue::Descriptor raw{reinterpret_cast<uintptr_t>(&region.region()),
                                      region.region().rkey()};
    return export_raw(raw, region.domain(), buffer, len, flags, context);
}

} // namespace vcntr::api
