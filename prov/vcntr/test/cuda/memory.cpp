// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The stand-in's memory.
#include "stand_in.hpp"

#include <infiniband/shmverbs.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

namespace stand_in {
namespace {

// Like the real driver, it need not start an allocation on a page.
constexpr size_t lead = 512;
// Of cuMemCreate().
constexpr size_t granule = size_t{2} << 20;

enum class Origin { host, plain, pool, reserved };

struct Allocation {
    CUdeviceptr pages; // the GPU's address, at which the CPU faults unless it is host memory
    size_t size;       // from there
    char *contents;
    int fd; // negative for host memory
    Origin origin;
    CUdevice device;
};

// What cuMemCreate() makes.
struct Physical {
    size_t size;
    CUdevice device;
    bool rdma_capable;
    bool accessible = false;
};

std::mutex mutex;
std::map<CUdeviceptr, Allocation> allocations;
std::map<CUmemGenericAllocationHandle, Physical> created;
std::map<CUdeviceptr, Physical> mapped_granules;

size_t whole_pages(size_t size)
{
    const size_t page = getpagesize();
    return (size + page - 1) / page * page;
}

// A reserved range has to be mapped, and for `rdma` to be made for that.
std::optional<Allocation> find(CUdeviceptr address, size_t size = 1, bool rdma = false)
{
    const std::lock_guard lock(mutex);
    auto next = allocations.upper_bound(address);
    if (next == allocations.begin())
        return std::nullopt;
    Allocation found = (--next)->second;
    const size_t start = address - found.pages;
    if (start + size > found.size)
        return std::nullopt;
    for (size_t offset = start / granule * granule;
         found.origin == Origin::reserved && offset < start + size; offset += granule) {
        const auto part = mapped_granules.find(found.pages + offset);
        if (part == mapped_granules.end() || !part->second.accessible ||
            (rdma && !part->second.rdma_capable))
            return std::nullopt;
        found.device = part->second.device;
    }
    return found;
}

char *map(size_t size, int protection, int fd)
{
    void *memory =
        mmap(nullptr, size, protection, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        die("it is out of memory");
    return static_cast<char *>(memory);
}

int make_file(const char *name, size_t size)
{
    const int fd = memfd_create(name, MFD_CLOEXEC);
    if (ftruncate(fd, static_cast<off_t>(size)) != 0)
        die("it has no file for GPU memory");
    return fd;
}

CUresult allocate(CUdeviceptr *address, size_t bytes, Origin origin)
{
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (any_capture())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    const size_t skipped = origin == Origin::reserved ? 0 : lead;
    const size_t size = whole_pages(skipped + bytes);
    const int fd = origin != Origin::host ? make_file("stand-in", size) : -1;
    char *contents = map(size, PROT_READ | PROT_WRITE, fd);
    std::memset(contents, 0xcd, size);
    const auto pages = reinterpret_cast<CUdeviceptr>(fd >= 0 ? map(size, PROT_NONE, -1) : contents);
    const std::lock_guard lock(mutex);
    allocations[pages] = {pages, size, contents, fd, origin, current_device()};
    *address = pages + skipped;
    return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address)
{
    if (const CUresult result = await_streams())
        return result;
    const std::lock_guard lock(mutex);
    const auto entry = allocations.extract(address - lead);
    if (!entry)
        return CUDA_ERROR_INVALID_VALUE;
    const Allocation &gone = entry.mapped();
    munmap(gone.contents, gone.size);
    if (gone.fd >= 0) {
        munmap(reinterpret_cast<void *>(gone.pages), gone.size);
        close(gone.fd);
    }
    return CUDA_SUCCESS;
}

CUresult map_physical(CUdeviceptr address, size_t size, size_t offset,
                      CUmemGenericAllocationHandle handle, unsigned long long)
{
    const std::lock_guard lock(mutex);
    const auto physical = created.find(handle);
    if (physical == created.end() || size != physical->second.size || offset != 0)
        return CUDA_ERROR_INVALID_VALUE;
    for (; offset < size; offset += granule)
        if (!mapped_granules.emplace(address + offset, physical->second).second)
            return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc_st *access, size_t)
{
    const std::lock_guard lock(mutex);
    for (size_t offset = 0; offset < size; offset += granule) {
        const auto part = mapped_granules.find(address + offset);
        if (part == mapped_granules.end() || access->location.id != part->second.device)
            return CUDA_ERROR_INVALID_VALUE;
        part->second.accessible = true;
    }
    return CUDA_SUCCESS;
}

int reopen(int fd, int mode)
{
    return open(("/proc/self/fd/" + std::to_string(fd)).c_str(), mode | O_CLOEXEC);
}

CUresult export_range(void *handle, CUdeviceptr address, size_t size, CUmemRangeHandleType_enum,
                      unsigned long long flags)
{
    const std::optional<Allocation> found = find(address, size, true);
    if (!found || found->fd < 0 || found->device != current_device() ||
        address != whole_pages(address) || size != whole_pages(size) ||
        (found->origin == Origin::pool && !has("exports_pools")))
        return CUDA_ERROR_INVALID_VALUE;
    if (has("no_dmabuf") || (has("no_pcie_flag") && flags != 0))
        return CUDA_ERROR_NOT_SUPPORTED;
    int &dmabuf = *static_cast<int *>(handle);
    if (has("cpu_maps") && address == found->pages) {
        dmabuf = reopen(found->fd, O_RDWR);
        return CUDA_SUCCESS;
    }
    std::array<char, 64> name{"dmabuf"};
    if (!has("no_hook"))
        std::snprintf(name.data(), name.size(), SHMVERBS_HIDDEN_DMABUF_FORMAT, found->fd,
                      static_cast<size_t>(address - found->pages));
    const int file = make_file(name.data(), size);
    dmabuf = reopen(file, O_WRONLY); // which no mmap() takes
    close(file);
    return CUDA_SUCCESS;
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    const auto either = [size](CUdeviceptr address) {
        const std::optional<Allocation> found = find(address, size);
        return found ? found->contents + (address - found->pages)
                     : reinterpret_cast<char *>(address);
    };
    std::memcpy(either(to), either(from), size);
    return CUDA_SUCCESS;
}

CUresult get_attribute(void *value, CUpointer_attribute_enum name, CUdeviceptr address)
{
    const std::optional<Allocation> found = find(address);
    if (!found || name == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    const int type = found->fd < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    *static_cast<int *>(value) = name == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? type : found->device;
    return CUDA_SUCCESS;
}

} // namespace

void *reach(CUdevice device, CUdeviceptr address, size_t size)
{
    const std::optional<Allocation> found = find(address, size);
    return found && (found->fd < 0 || found->device == device)
               ? found->contents + (address - found->pages)
               : nullptr;
}

void *reach_in_kernel(const volatile void *address)
{
    void *place = reach(running_on, reinterpret_cast<CUdeviceptr>(address));
    if (place == nullptr && address != nullptr)
        die("a kernel has been given an address that its GPU does not map");
    return place;
}

void add_memory_calls(cuda_calls &calls)
{
    calls.cuMemAlloc = [](CUdeviceptr *address, size_t size) {
        return allocate(address, size, Origin::plain);
    };
    calls.cuMemAllocAsync = [](CUdeviceptr *address, size_t size, CUstream) {
        return allocate(address, size, Origin::pool);
    };
    calls.cuMemHostAlloc = [](void **address, size_t size, unsigned) {
        CUdeviceptr made = 0;
        const CUresult result = allocate(&made, size, Origin::host);
        *address = reinterpret_cast<void *>(made);
        return result;
    };
    calls.cuMemAddressReserve = [](CUdeviceptr *address, size_t size, size_t, CUdeviceptr,
                                   unsigned long long) {
        return allocate(address, size % granule == 0 ? size : 0, Origin::reserved);
    };
    calls.cuMemCreate = [](CUmemGenericAllocationHandle *handle, size_t size,
                           const CUmemAllocationProp_st *properties, unsigned long long) {
        if (size % granule != 0 || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED)
            return CUDA_ERROR_INVALID_VALUE;
        const std::lock_guard lock(mutex);
        *handle = created.size() + 1;
        created[*handle] = {size, properties->location.id,
                            properties->allocFlags.gpuDirectRDMACapable != 0};
        return CUDA_SUCCESS;
    };
    calls.cuMemMap = map_physical;
    calls.cuMemSetAccess = set_access;
    calls.cuMemFree = release;
    calls.cuMemFreeAsync = [](CUdeviceptr address, CUstream) { return release(address); };
    calls.cuMemFreeHost = [](void *address) {
        return release(reinterpret_cast<CUdeviceptr>(address));
    };
    calls.cuMemHostGetDevicePointer = [](CUdeviceptr *address, void *memory, unsigned) {
        *address = reinterpret_cast<CUdeviceptr>(memory);
        return find(*address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    };
    calls.cuMemGetHandleForAddressRange = export_range;
    calls.cuMemcpy = copy;
    calls.cuPointerGetAttribute = get_attribute;
    calls.cuPointerSetAttribute = [](const void *, CUpointer_attribute_enum, CUdeviceptr address) {
        const std::optional<Allocation> found = find(address);
        if (!found)
            return CUDA_ERROR_INVALID_VALUE;
        return found->origin <= Origin::plain ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
    };
}

} // namespace stand_in
