// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/mr.hpp"

#include "vcntr/api/gpu_access.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/gpu/memory.hpp"

#include <fcntl.h>

namespace vcntr::api {
namespace {

// struct fi_mr_dmabuf, which the headers of 1.17 lack.
struct DmabufRange {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr;
};

void check(const Domain &domain, const fi_mr_attr &attr, uint64_t flags)
{
    // All but one are hints. Any region allows a counter at any time.
    constexpr uint64_t kHmemFlags = kInDmabuf | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC;
    require_flags(flags, FI_RMA_EVENT | (domain.has_hmem() ? kHmemFlags : 0),
                  domain.has_hmem() ? "a memory region" : "a region of a domain without FI_HMEM");
    if (attr.iov_count != 1)
        throw Error(FI_EINVAL, "a region has one buffer (mr_iov_limit), not %zu", attr.iov_count);
    if (attr.offset != 0)
        throw Error(FI_EINVAL, "a region's offset is reserved, and must be 0");
    given(attr.mr_iov, "the iov");
    if (attr.access & ~kDirections)
        throw Error(FI_EINVAL, "0x%" PRIx64 " are no access flags", attr.access & ~kDirections);
    // The structure has had an auth_key since 1.5.
    if (FI_VERSION_GE(domain.api_version(), FI_VERSION(1, 5)) && attr.auth_key_size != 0)
        throw Error(FI_EINVAL, "authorization keys are not supported");
    if (!(domain.mr_mode() & FI_MR_PROV_KEY) && (attr.access & kRemoteDirections) &&
        attr.requested_key == FI_KEY_NOTAVAIL)
        throw Error(FI_EKEYREJECTED, "a region cannot have the key FI_KEY_NOTAVAIL");
}

int verbs_access(uint64_t access)
{
    return (access & (FI_RECV | FI_READ | FI_REMOTE_WRITE) ? kLocalWrite : 0) |
           (access & FI_REMOTE_WRITE ? kRemoteWrite : 0) |
           (access & FI_REMOTE_READ ? kRemoteRead : 0);
}

Memory memory_in(const DmabufRange &range)
{
    util::Fd own(fcntl(range.fd, F_DUPFD_CLOEXEC, 0));
    if (!own)
        throw Error(errno, "cannot keep the dmabuf's fd, %d: %s", range.fd, fi_strerror(errno));
    return {reinterpret_cast<uintptr_t>(range.base_addr) + range.offset, range.len, true,
            std::move(own), range.offset};
}

/// Without FI_MR_ALLOCATED, the application may map the memory later, or anew.
Region host_region(const Domain &domain, uint64_t address, size_t length, int access)
{
    const bool is_allocated = domain.mr_mode() & FI_MR_ALLOCATED;
    const bool on_demand = !is_allocated && domain.device().pages_on_demand();
    if (address == 0 && length > 0 && !on_demand)
        throw Error(FI_EINVAL, "the buffer is NULL");
    try {
        return {domain.device(),
                {.address = address, .length = length, .on_demand = on_demand},
                access};
    } catch (const Error &error) {
        if (is_allocated || on_demand || error.code().value != FI_EFAULT)
            throw;
        throw Error(FI_EFAULT,
                    "the device has no on-demand paging, so all of a region must be mapped when it "
                    "is registered. %s",
                    error.what());
    }
}

Region cuda_region(const Device &device, const fi_mr_attr &attr, int access)
{
    const auto address = reinterpret_cast<uintptr_t>(attr.mr_iov->iov_base);
    const size_t length = attr.mr_iov->iov_len;
    // Many programs leave it 0, whichever GPU they use.
    const bool is_named = attr.device.cuda != 0;
    std::optional<gpu::InContext> named;
    if (is_named || !gpu::current_context())
        named.emplace(attr.device.cuda);
    const std::optional<int> ordinal = gpu::gpu_of(address);
    if (!ordinal)
        return {device, {.address = address, .length = length, .gpu_maps = true}, access};
    if (is_named && *ordinal != attr.device.cuda)
        throw Error(FI_EINVAL, "device.cuda is %d, and that memory is on GPU %d", attr.device.cuda,
                    *ordinal);
    const gpu::InContext own(*ordinal);
    return gpu_region(device, address, length, access);
}

Region open_region(const Domain &domain, const fi_mr_attr &attr, uint64_t flags)
{
    check(domain, attr, flags);
    const int access = verbs_access(attr.access);
    if (flags & kInDmabuf) {
        const auto &range = *reinterpret_cast<const DmabufRange *>(attr.mr_iov);
        return {domain.device(), range.len > 0 ? memory_in(range) : Memory{0, 0}, access};
    }

    const auto address = reinterpret_cast<uintptr_t>(attr.mr_iov->iov_base);
    const size_t length = attr.mr_iov->iov_len;
    if (domain.has_hmem() && number(attr.iface) != FI_HMEM_SYSTEM && length > 0 && address != 0) {
        if (number(attr.iface) != FI_HMEM_CUDA)
            throw Error(FI_ENOSYS, "iface is %u, and the only GPUs are those of FI_HMEM_CUDA",
                        number(attr.iface));
        return cuda_region(domain.device(), attr, access);
    }
    return host_region(domain, address, length, access);
}

Region with_key(Region region, const Domain &domain, const fi_mr_attr &attr)
{
    if (!(domain.mr_mode() & FI_MR_PROV_KEY))
        region.key = attr.requested_key;
    if (!(domain.mr_mode() & FI_MR_VIRT_ADDR))
        region.base = region.memory()->address;
    return region;
}

} // namespace

Mr::Mr(Domain &domain, const fi_mr_attr &attr, uint64_t flags)
    : Object(attr.context), Follower{}, domain_(use(domain)),
      region_(domain.shards().main(), with_key(open_region(domain, attr, flags), domain, attr))
{
    mem_desc = static_cast<Region *>(&region_);
    key = domain.provides_keys() || region_.is_remote() ? region_.key : attr.requested_key;
    domain.shards().add(*this);
}

Mr::~Mr()
{
    domain_->shards().remove(*this);
}

void Mr::extend_to(Shard &shard)
{
    if (!region_.copies)
        region_.copies = std::make_unique<decltype(region_.copies)::element_type>();
    std::unique_ptr<ShardRegion> &copy = (*region_.copies)[shard.index];
    try {
        if (!copy)
            copy = std::make_unique<ShardRegion>(shard, Region(shard.device, region_));
    } catch (const Error &error) {
        if (error.code().value != FI_EFAULT)
            throw;
        return warn(FI_LOG_MR,
                    "a new context cannot use the region with the key %" PRIu64
                    ", whose memory has been unmapped or protected: %s",
                    region_.key, error.what());
    }
    // A counter has no part where it would count nothing, since each part costs its readers a lock.
    for (; shard.has_targets() && copy->binds < binds_.size(); ++copy->binds)
        shard.core.bind(*copy, binds_[copy->binds].counter->in(shard), binds_[copy->binds].events);
}

int Mr::bind(struct fid *other, uint64_t flags)
{
    Cntr &counter =
        Cntr::given_in(*domain_, reinterpret_cast<fid_cntr *>(other), "what a region is bound to");
    if (flags == 0 || (flags & ~kRemoteDirections))
        throw Error(FI_EBADFLAGS, "the events of a region are FI_REMOTE_WRITE and FI_REMOTE_READ");
    Use<Cntr> used = use(counter);
    Shards &shards = domain_->shards();
    Counter &in_main = counter.in(shards.main());
    // What can be refused comes before anything is bound.
    shards.exclusively([&](auto others) {
        binds_.reserve(binds_.size() + 1);
        for (const std::unique_ptr<Shard> &shard : others)
            if (shard->has_targets())
                counter.in(*shard);
    });
    domain_->core().bind(region_, in_main, flags);
    shards.exclusively([&](auto others) {
        binds_.push_back({std::move(used), flags});
        for (const std::unique_ptr<Shard> &shard : others)
            extend_to(*shard);
    });
    return 0;
}

int Mr::describe_raw(const struct fi_mr_raw_attr &raw) const
{
    require_flags(raw.flags, 0, "a raw key");
    const size_t size = domain_->key_size();
    // Asking for the size is routine, and not worth a warning.
    if (std::exchange(given(raw.key_size, "key_size"), size) < size)
        return -FI_ETOOSMALL;
    std::memcpy(&given(raw.raw_key, "raw_key"), &key, size);
    given(raw.base_addr, "base_addr") = region_.memory()->address - region_.base;
    return 0;
}

int Mr::control(int command, void *argument)
{
    if (command == FI_GET_RAW_MR)
        return describe_raw(
            given(static_cast<const struct fi_mr_raw_attr *>(argument), "the argument"));
    // A region is enabled from the start.
    return command == FI_ENABLE ? 0 : Object::control(command, argument);
}

} // namespace vcntr::api
