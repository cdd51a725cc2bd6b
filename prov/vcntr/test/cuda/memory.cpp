// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The stand-in's memory.
#include "stand_in.hpp"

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

struct Allocation {
    CUdeviceptr pages; // the GPU's address, at which the CPU faults unless it is host memory
    size_t size;       // from there
    char *contents;
    int fd; // negative for host memory
};

std::mutex mutex;
std::map<CUdeviceptr, Allocation> allocations;

size_t whole_pages(size_t size)
{
    const size_t page = getpagesize();
    return (size + page - 1) / page * page;
}

std::optional<Allocation> find(CUdeviceptr address, size_t size = 1)
{
    const std::lock_guard lock(mutex);
    auto next = allocations.upper_bound(address);
    if (next == allocations.begin())
        return std::nullopt;
    const Allocation &found = (--next)->second;
    return address - found.pages + size <= found.size ? std::optional(found) : std::nullopt;
}

char *map(size_t size, int protection, int fd)
{
    void *memory =
        mmap(nullptr, size, protection, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        die("it is out of memory");
    return static_cast<char *>(memory);
}

CUdeviceptr allocate(size_t bytes, bool on_gpu)
{
    const size_t size = whole_pages(lead + bytes);
    const int fd = on_gpu ? memfd_create("stand-in", MFD_CLOEXEC) : -1;
    if (on_gpu && ftruncate(fd, static_cast<off_t>(size)) != 0)
        die("it has no file for GPU memory");
    char *contents = map(size, PROT_READ | PROT_WRITE, fd);
    std::memset(contents, 0xcd, size);
    const auto pages = reinterpret_cast<CUdeviceptr>(on_gpu ? map(size, PROT_NONE, -1) : contents);
    const std::lock_guard lock(mutex);
    allocations[pages] = {pages, size, contents, fd};
    return pages + lead;
}

CUresult release(CUdeviceptr address)
{
    await_streams();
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

// A memfd has no parts, so the range must begin where its allocation does.
CUresult export_range(void *handle, CUdeviceptr address, size_t size, CUmemRangeHandleType_enum,
                      unsigned long long flags)
{
    const std::optional<Allocation> found = find(address, size);
    if (!found || found->fd < 0 || address != found->pages || size != whole_pages(size))
        return CUDA_ERROR_INVALID_VALUE;
    if (has("no_dmabuf") || (has("no_pcie_flag") && flags != 0))
        return CUDA_ERROR_NOT_SUPPORTED;
    const std::string path = "/proc/self/fd/" + std::to_string(found->fd);
    *static_cast<int *>(handle) = open(path.c_str(), has("unmappable") ? O_WRONLY : O_RDWR);
    return CUDA_SUCCESS;
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    const auto either = [size](CUdeviceptr address) {
        void *place = reach(address, size);
        return place != nullptr ? place : reinterpret_cast<void *>(address);
    };
    std::memcpy(either(to), either(from), size);
    return CUDA_SUCCESS;
}

} // namespace

void *reach(CUdeviceptr address, size_t size)
{
    const std::optional<Allocation> found = find(address, size);
    return found ? found->contents + (address - found->pages) : nullptr;
}

void add_memory_calls(cuda_calls &calls)
{
    calls.cuMemAlloc = [](CUdeviceptr *address, size_t size) {
        *address = allocate(size, true);
        return CUDA_SUCCESS;
    };
    calls.cuMemHostAlloc = [](void **address, size_t size, unsigned) {
        *address = reinterpret_cast<void *>(allocate(size, false));
        return CUDA_SUCCESS;
    };
    calls.cuMemFree = release;
    calls.cuMemFreeHost = [](void *address) {
        return release(reinterpret_cast<CUdeviceptr>(address));
    };
    calls.cuMemHostGetDevicePointer = [](CUdeviceptr *address, void *memory, unsigned) {
        *address = reinterpret_cast<CUdeviceptr>(memory);
        return find(*address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    };
    calls.cuMemGetAddressRange = [](CUdeviceptr *base, size_t *size, CUdeviceptr address) {
        const std::optional<Allocation> found = find(address);
        *base = found ? found->pages + lead : 0;
        *size = found ? found->size - lead : 0;
        return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
    };
    calls.cuMemGetHandleForAddressRange = export_range;
    calls.cuMemcpy = copy;
    calls.cuPointerGetAttribute = [](void *value, CUpointer_attribute_enum name,
                                     CUdeviceptr address) {
        const std::optional<Allocation> found = find(address);
        if (!found || name != CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            return CUDA_ERROR_INVALID_VALUE;
        *static_cast<unsigned *>(value) = found->fd < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    };
    calls.cuPointerSetAttribute = [](const void *, CUpointer_attribute_enum, CUdeviceptr address) {
        return find(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    };
}

} // namespace stand_in
