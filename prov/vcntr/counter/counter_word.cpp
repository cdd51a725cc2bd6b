// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/counter_word.hpp"

#include "vcntr/base/log.hpp"

#include <cinttypes>

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace vcntr {
namespace {

constexpr size_t kSize = sizeof(uint64_t);

/// Has the kernel add 0 to it, which fails where a store would fault.
bool is_writable(uint64_t *address)
{
    uint32_t unused = 0;
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, address,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0 ||
           errno != EFAULT;
}

} // namespace

CounterWord CounterWord::check(const fi_vcntr_word &given, size_t count, size_t stride,
                               const char *name, const Means &means)
{
    if (given.flags & ~FI_VCNTR_WORD_DMABUF)
        throw Error(FI_EBADFLAGS, "the %s word has unknown flags 0x%x", name, given.flags);
    const bool in_dmabuf = given.flags != 0;
    if (!in_dmabuf && (given.fd > 0 || given.offset != 0))
        throw Error(FI_EINVAL, "the %s word has an fd or an offset, but not FI_VCNTR_WORD_DMABUF",
                    name);
    CounterWord word;
    if (!in_dmabuf && !given.addr)
        return word;

    const uint64_t start = in_dmabuf ? given.offset : reinterpret_cast<uintptr_t>(given.addr);
    if (start % kSize != 0 || stride % kSize != 0)
        throw Error(FI_EINVAL,
                    "the %s word is at 0x%" PRIx64 " with a stride of %zu: both must be "
                    "multiples of 8",
                    name, start, stride);
    if (start > INT64_MAX || count - 1 > (INT64_MAX - start) / stride)
        throw Error(FI_EINVAL, "the %s words reach beyond all memory", name);

    if (in_dmabuf) {
        word.place_ = {nullptr, given.fd, given.offset};
        word.map((count - 1) * stride + kSize, name, means);
        return word;
    }
    word.place_.address = static_cast<uint64_t *>(given.addr);
    for (size_t index = 0; index < count; ++index)
        if (uint64_t *address = (word + index * stride).place_.address; !is_writable(address))
            throw Error(FI_EFAULT, "the %s word at %p is not writable", name,
                        static_cast<void *>(address));
    return word;
}

void CounterWord::map(size_t length, const char *name, const Means &means)
{
    struct stat file {};
    if (fstat(place_.dmabuf, &file) != 0)
        throw Error(FI_EBADF, "the %s word's fd, %d, is not open", name, place_.dmabuf);
    if (place_.offset + length > static_cast<uint64_t>(file.st_size))
        throw Error(FI_EINVAL, "the %s words end at offset %" PRIu64 ", and fd %d has %jd bytes",
                    name, place_.offset + length, place_.dmabuf, intmax_t{file.st_size});

    const size_t lead = place_.offset % getpagesize();
    void *pages = mmap(nullptr, lead + length, PROT_READ | PROT_WRITE, MAP_SHARED, place_.dmabuf,
                       static_cast<off_t>(place_.offset - lead));
    if (pages != MAP_FAILED) {
        mapping_.reset(pages, [size = lead + length](void *start) { munmap(start, size); });
        place_.address = static_cast<uint64_t *>(pages) + lead / kSize;
        return;
    }
    const int why_unmapped = errno;
    try {
        const auto region =
            means.chores.share(means.loopback.reach(place_.dmabuf, place_.offset, length));
        mapping_ = region;
        rkey_ = region->rkey;
    } catch (const Error &error) {
        throw Error(why_unmapped, "cannot map the %s word's fd, %d, for writing (%s), and %s", name,
                    place_.dmabuf, fi_strerror(why_unmapped), error.what());
    }
}

CounterWord CounterWord::operator+(size_t bytes) const
{
    CounterWord word = *this;
    if (place_.address)
        word.place_.address += bytes / kSize;
    word.place_.offset += place_.dmabuf >= 0 ? bytes : 0;
    return word;
}

bool CounterWord::overlaps(const CounterWord &other, size_t count, size_t stride) const
{
    if (!*this || !other || place_.dmabuf != other.place_.dmabuf)
        return false;
    const auto start = [](const WordAddress &place) {
        return place.dmabuf >= 0 ? place.offset : reinterpret_cast<uintptr_t>(place.address);
    };
    const uint64_t apart =
        std::max(start(place_), start(other.place_)) - std::min(start(place_), start(other.place_));
    return apart % stride == 0 && apart / stride < count;
}

} // namespace vcntr
