// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/memory.hpp"

#include "shmverbs/limits.hpp"

#include <cstring>
#include <memory>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace shmverbs {

void Regions::touch(void *address, size_t length, unsigned access)
{
    if (length == 0)
        return;
    const auto first = reinterpret_cast<uintptr_t>(address);
    require(first + length > first);
    const size_t lead = first % sysconf(_SC_PAGESIZE);
    void *page = reinterpret_cast<void *>(first - lead);

    const int advice = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if (madvise(page, lead + length, advice) == 0)
        return;
    // Before Linux 5.14 the advice is unknown. All that can be checked there is the mapping.
    const bool advice_is_known = madvise(page, 0, advice) == 0;
    require(!advice_is_known && msync(page, lead + length, MS_ASYNC) == 0, EFAULT);
}

std::shared_ptr<void> Regions::map(int fd, uint64_t offset, size_t length, unsigned access)
{
    struct stat file {};
    require(fstat(fd, &file) == 0, EBADF);
    const auto size = static_cast<uint64_t>(file.st_size);
    require(length > 0 && offset <= size && length <= size - offset);
    const size_t lead = offset % sysconf(_SC_PAGESIZE);
    const int protection = PROT_READ | (access & IBV_ACCESS_LOCAL_WRITE ? PROT_WRITE : 0);
    void *pages = mmap(nullptr, lead + length, protection, MAP_SHARED | MAP_POPULATE, fd,
                       static_cast<off_t>(offset - lead));
    require(pages != MAP_FAILED, errno);
    return {static_cast<std::byte *>(pages) + lead, [=](void *) { munmap(pages, lead + length); }};
}

Mr *Regions::add(Pd &pd, void *address, size_t length, uint64_t iova, unsigned access)
{
    constexpr unsigned kModifying = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr unsigned kKnown = kModifying | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    require(!(access & ~kKnown), EOPNOTSUPP);
    require(!(access & kModifying) || (access & IBV_ACCESS_LOCAL_WRITE));
    require((iova - reinterpret_cast<uintptr_t>(address)) % sysconf(_SC_PAGESIZE) == 0);

    auto region = std::make_unique<Mr>();
    region->context = pd.context;
    region->pd = &pd;
    region->addr = address;
    region->length = length;
    region->iova = iova;
    region->access = access;
    region->handle = region->lkey = region->rkey = table_.insert(region.get());
    ++pd.users;
    return region.release();
}

void Regions::remove(Mr *region)
{
    table_.erase(region->lkey);
    --static_cast<Pd *>(region->pd)->users;
    delete region;
}

bool Regions::readable(const ibv_pd *pd, Sges sges) const
{
    return walk(pd, sges, 0, total_length(sges), 0, [](const std::byte *, size_t, uint32_t) {});
}

bool Regions::gather(const ibv_pd *pd, Sges sges, uint64_t offset, std::span<std::byte> to) const
{
    return walk(pd, sges, offset, to.size(), 0, [&](const std::byte *from, size_t size, uint32_t) {
        std::memcpy(to.data(), from, size);
        to = to.subspan(size);
    });
}

bool Regions::scatter(const ibv_pd *pd, Sges sges, uint64_t offset,
                      std::span<const std::byte> from) const
{
    return walk(pd, sges, offset, from.size(), IBV_ACCESS_LOCAL_WRITE,
                [&](std::byte *to, size_t size, uint32_t) {
                    std::memcpy(to, from.data(), size);
                    from = from.subspan(size);
                });
}

} // namespace shmverbs
