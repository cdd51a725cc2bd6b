// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/memory.hpp"

#include "shmverbs/core/limits.hpp"
#include "shmverbs/core/store.hpp"

#include <infiniband/shmverbs.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace shmverbs {
namespace {

/// From this size on, reading /proc/self/maps costs little compared with faulting the pages in.
constexpr size_t kLarge = size_t{16} << 20;

/// madvise() holds the process's mmap lock throughout, and the engine needs that lock to map a new
/// peer's rings or to allocate. So one call covers no more than this.
constexpr size_t kStep = size_t{2} << 20;

/// madvise() in steps. `start` must be page-aligned.
bool advise(uintptr_t start, uintptr_t end, int advice)
{
    for (uintptr_t stop = 0; start < end; start = stop) {
        stop = start + std::min<uintptr_t>(end - start, kStep - start % kStep);
        if (madvise(reinterpret_cast<void *>(start), stop - start, advice) != 0)
            return false;
    }
    return true;
}

void populate(uintptr_t start, uintptr_t end, int advice)
{
    start -= start % sysconf(_SC_PAGESIZE);
    if (advise(start, end, advice))
        return;
    // Linux before 5.14 lacks MADV_POPULATE_*. There it can only be checked that the range is
    // mapped.
    void *page = reinterpret_cast<void *>(start);
    const bool advice_is_known = madvise(page, 0, advice) == 0;
    require(!advice_is_known && Regions::is_mapped(page, end - start), EFAULT);
}

/// Changes the two if the file is a SHMVERBS_HIDDEN_DMABUF.
void find_hidden_memory(int &fd, uint64_t &offset)
{
    constexpr std::string_view kPrefix = "/memfd:" SHMVERBS_HIDDEN_DMABUF;
    std::error_code ignored;
    const std::string name =
        std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored);
    if (!name.starts_with(kPrefix))
        return;
    char *rest = nullptr;
    fd = static_cast<int>(std::strtol(name.c_str() + kPrefix.size(), &rest, 10));
    offset += std::strtoull(rest, nullptr, 10);
}

} // namespace

Regions::Regions(bool pins)
try : pins_(pins ? std::make_unique<Pins>() : nullptr) {
} catch (const std::system_error &error) {
    const std::string line = std::string("shmverbs: cannot pin pages: ") + error.what() + '\n';
    (void)std::fputs(line.c_str(), stderr);
}

bool Regions::is_mapped(const void *address, size_t length)
{
    const auto start = reinterpret_cast<uintptr_t>(address);
    const size_t offset = start % sysconf(_SC_PAGESIZE);
    return msync(reinterpret_cast<void *>(start - offset), offset + length, MS_ASYNC) == 0;
}

void Regions::touch(void *address, size_t length, unsigned access)
{
    if (length == 0 || (access & IBV_ACCESS_ON_DEMAND))
        return;
    auto next = reinterpret_cast<uintptr_t>(address);
    const uintptr_t end = next + length;
    require(end > next);
    const bool writable = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    if (length >= kLarge) {
        std::ifstream maps("/proc/self/maps");
        for (std::string line; next < end && std::getline(maps, line);) {
            char *rest = nullptr;
            const uintptr_t from =
                std::max<uintptr_t>(std::strtoull(line.c_str(), &rest, 16), next);
            const uintptr_t to = std::min<uintptr_t>(std::strtoull(rest + 1, &rest, 16), end);
            // In a private, anonymous mapping all pages are alike, so checking one is enough.
            if (from < to && std::string_view(rest).substr(4).starts_with("p 00000000 00:00 0 ")) {
                populate(next, from + 1, advice);
                next = to;
            }
        }
    }
    if (next < end)
        populate(next, end, advice);
}

std::shared_ptr<void> Regions::map(int fd, uint64_t offset, size_t length, unsigned access)
{
    struct stat file {};
    require(fstat(fd, &file) == 0, EBADF);
    const auto size = static_cast<uint64_t>(file.st_size);
    require(length > 0 && offset <= size && length <= size - offset);
    find_hidden_memory(fd, offset);
    const size_t page_offset = offset % sysconf(_SC_PAGESIZE);
    const int protection = PROT_READ | (access & IBV_ACCESS_LOCAL_WRITE ? PROT_WRITE : 0);
    void *pages = mmap(nullptr, page_offset + length, protection, MAP_SHARED, fd,
                       static_cast<off_t>(offset - page_offset));
    require(pages != MAP_FAILED, errno);
    // The advice here and below only saves time, and some files refuse it.
    const auto start = reinterpret_cast<uintptr_t>(pages);
    advise(start, start + page_offset + length, MADV_POPULATE_READ);
    const auto unmap = [=](void *) {
        if (length > kStep)
            advise(start, start + page_offset + length, MADV_DONTNEED);
        munmap(pages, page_offset + length);
    };
    return {static_cast<std::byte *>(pages) + page_offset, unmap};
}

Mr *Regions::add(Pd &pd, void *address, size_t length, uint64_t iova, unsigned access,
                 const ibv_mr *like)
{
    constexpr unsigned kModifying = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr unsigned kKnown = kModifying | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_ON_DEMAND |
                                IBV_ACCESS_OPTIONAL_RANGE;
    require(!(access & ~kKnown), EOPNOTSUPP);
    require(!(access & kModifying) || (access & IBV_ACCESS_LOCAL_WRITE));
    require((iova - reinterpret_cast<uintptr_t>(address)) % sysconf(_SC_PAGESIZE) == 0);

    guard_copies();
    auto region = std::make_unique<Mr>();
    region->context = pd.context;
    region->pd = &pd;
    region->addr = address;
    region->length = length;
    region->iova = iova;
    region->access = access;
    if (like)
        borrow_keys(*region, *like);
    else
        region->handle = region->lkey = region->rkey = table_.insert(region.get());
    if (pins_ && length < kLarge && !(access & IBV_ACCESS_ON_DEMAND))
        region->pin = pins_->pin(address, length);
    ++pd.users;
    return region.release();
}

void Regions::borrow_keys(Mr &region, const ibv_mr &like)
{
    const bool is_remote = region.access & kRemote;
    require(!pins_, EOPNOTSUPP);
    require(!by_lkey_.contains(like.lkey) && !(is_remote && by_rkey_.contains(like.rkey)), EEXIST);
    region.borrows_keys = true;
    region.lkey = like.lkey;
    region.rkey = like.rkey;
    by_lkey_.emplace(like.lkey, &region);
    try {
        if (is_remote)
            by_rkey_.emplace(like.rkey, &region);
    } catch (const std::bad_alloc &) {
        by_lkey_.erase(like.lkey);
        throw;
    }
}

const Mr *Regions::find_borrower(const ibv_pd *pd, uint32_t key, unsigned access) const
{
    const auto &regions = access & kRemote ? by_rkey_ : by_lkey_;
    const auto found = regions.find(key);
    return found != regions.end() && found->second->pd == pd ? found->second : nullptr;
}

std::unique_ptr<Mr> Regions::remove(Mr *region)
{
    if (!region->borrows_keys)
        table_.erase(region->lkey);
    else if (by_lkey_.erase(region->lkey); region->access & kRemote)
        by_rkey_.erase(region->rkey);
    if (region->pin)
        pins_->unpin(*region->pin);
    --static_cast<Pd *>(region->pd)->users;
    return std::unique_ptr<Mr>(region);
}

bool Regions::readable(const ibv_pd *pd, Sges sges) const
{
    return walk(pd, sges, 0, total_length(sges), 0, [](const std::byte *, size_t, uint32_t) {});
}

bool Regions::gather(const ibv_pd *pd, Sges sges, uint64_t offset, std::span<std::byte> to) const
{
    bool copied = true;
    const auto copy = [&](const std::byte *from, size_t size, uint32_t key) {
        copied &= load(key, to.data(), from, size);
        to = to.subspan(size);
    };
    return walk(pd, sges, offset, to.size(), 0, copy) && copied;
}

bool Regions::scatter(const ibv_pd *pd, Sges sges, uint64_t offset,
                      std::span<const std::byte> from) const
{
    bool copied = true;
    const auto copy = [&](std::byte *to, size_t size, uint32_t key) {
        copied &= store(key, to, from.data(), size);
        from = from.subspan(size);
    };
    return walk(pd, sges, offset, from.size(), IBV_ACCESS_LOCAL_WRITE, copy) && copied;
}

} // namespace shmverbs
