// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The cache of registrations for buffers with no descriptor. On a real device a stale hit sends the
// old pages. shmverbs pins none, so there the tests also count registrations. A real device's
// cache shows in the memory that the process has pinned.
#include "support/fixture.hpp"

#include <fstream>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace test;

namespace {

constexpr size_t size = 64 * KiB;

// An address that stays free while a test has it unmapped. Another thread can map memory at any
// time, and the kernel puts that at an end of a gap, so this is from the middle of a wide one.
void *secluded_address()
{
    constexpr size_t gap = 4096 * MiB;
    static uint8_t *next = [] {
        void *start = mmap(nullptr, gap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(start != MAP_FAILED);
        OK(munmap(start, gap));
        return static_cast<uint8_t *>(start) + gap / 2;
    }();
    return next += size;
}

uint8_t *map(void *at = secluded_address(), int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1)
{
    void *memory = mmap(at, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0);
    CHECK(memory != MAP_FAILED);
    return static_cast<uint8_t *>(memory);
}

struct Bench {
    Bench() { connect(a, b); }

    // Writes from the memory and reads back into it. Returns how often that was registered, or -1
    // on a device that does not tell.
    int64_t use(uint8_t *memory, size_t length = size)
    {
        const uint64_t before = on_model() ? a.device.stats().registrations : 0;
        std::memcpy(memory, pattern(length, ++seed).data(), length);
        POST(
            fi_write(a.ep, memory, length, nullptr, to, remote_address(sink.data()), key, nullptr));
        expect_entry(a.tx_cq, nullptr);
        CHECK(has_pattern(sink.data(), length, seed));

        std::memcpy(sink.data(), pattern(length, ++seed).data(), length);
        POST(fi_read(a.ep, memory, length, nullptr, to, remote_address(sink.data()), key, nullptr));
        expect_entry(a.tx_cq, nullptr);
        CHECK(has_pattern(memory, length, seed));
        return on_model() ? static_cast<int64_t>(a.device.stats().registrations - before) : -1;
    }

    void expect(uint8_t *memory, int64_t registrations, size_t length = size, Where where = {})
    {
        check_eq(use(memory, length), on_model() ? registrations : -1, "registrations", where);
    }

    Bytes sink = Bytes(size);
    Node a, b;
    fi_addr_t to = a.address_of(b);
    uint64_t key = fi_mr_key(b.open_mr(sink.data(), size));
    uint32_t seed = 0;
};

void need_userfaultfd()
{
    constexpr int user_mode_only = 1;
    const long fd = syscall(SYS_userfaultfd, user_mode_only);
    if (fd < 0)
        skip("this system has no userfaultfd");
    close(static_cast<int>(fd));
}

} // namespace

TEST(cache, buffer_and_its_parts_are_registered_once_for_each_kind_of_access)
{
    need_userfaultfd();
    Bench bench;
    uint8_t *memory = map();
    bench.expect(memory, 2);
    bench.expect(memory, 0);
    bench.expect(memory + 100, 0, size / 2);
}

TEST(cache, real_device_keeps_a_buffer_pinned_until_it_is_unmapped)
{
    if (on_model())
        skip("shmverbs pins nothing");
    const auto pinned = [] {
        std::ifstream status("/proc/self/status");
        std::string word;
        while (status >> word && word != "VmPin:") {
        }
        size_t kib = 0;
        CHECK(status >> kib);
        return kib * KiB;
    };
    Bench bench;
    const size_t before = pinned();
    uint8_t *memory = map();
    bench.use(memory);
    bench.use(memory);
    CHECK_EQ(pinned(), before + 2 * size);
    OK(munmap(memory, size));
    EVENTUALLY(pinned() == before);
}

TEST(cache, memory_that_malloc_has_given_back_is_registered_anew)
{
#ifdef __SANITIZE_ADDRESS__
    skip("the sanitizer has a malloc of its own");
#endif
    need_userfaultfd();
    Bench bench;
    // From a mapping of its own, and then from the heap, whose free pages a trim discards.
    for (const size_t threshold : {size / 2, 64 * size}) {
        CHECK(mallopt(M_MMAP_THRESHOLD, static_cast<int>(threshold)) == 1);
        for (int round = 0; round < 3; round++) {
            auto *memory = static_cast<uint8_t *>(std::malloc(32 * size));
            bench.expect(memory + 16 * size, 2);
            std::free(memory);
            malloc_trim(0);
        }
    }
}

TEST(cache, memory_that_has_new_pages_at_the_same_address_is_registered_anew)
{
    need_userfaultfd();
    const std::vector<void (*)(uint8_t *)> replacements{
        [](uint8_t *at) {
            OK(munmap(at, size));
            map(at);
        },
        [](uint8_t *at) {
            OK(syscall(SYS_munmap, at + size - 4 * KiB, 4 * KiB));
            CHECK(mmap(at + size - 4 * KiB, 4 * KiB, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
        },
        [](uint8_t *at) { map(at); },
        [](uint8_t *at) { OK(madvise(at, size, MADV_DONTNEED)); },
        [](uint8_t *at) {
            CHECK(mremap(at, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, map()) != MAP_FAILED);
            map(at);
        },
        [](uint8_t *at) {
            CHECK(mremap(map(), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at);
        },
        // More changes than the log holds come after the one that matters.
        [](uint8_t *at) {
            uint8_t *other = map();
            CHECK(mremap(at, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, other) == other);
            map(at);
            for (int i = 0; i < 200; i++)
                OK(madvise(other, size, MADV_DONTNEED));
        },
    };
    Bench bench;
    uint8_t *memory = map();
    bench.use(memory);
    for (size_t i = 0; i < replacements.size(); i++) {
        note_case("replacement " + std::to_string(i));
        bench.expect(memory, 0);
        replacements[i](memory);
        bench.expect(memory, 2);
    }
}

TEST(cache, address_that_another_thread_is_still_unmapping_is_not_a_hit)
{
    need_userfaultfd();
    Bench bench;
    uint8_t *memory = map();
    for (int round = 0; round < 30; round++) {
        bench.use(memory);
        // The address is free as soon as the pages are gone, which is before munmap() returns.
        const Background unmapper([&] { return munmap(memory, size); });
        for (const double end = now_ms() + patience_ms;
             mmap(memory, size, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != memory;
             sched_yield())
            CHECK(now_ms() < end);
        bench.expect(memory, 2);
    }
}

TEST(cache, shared_memory_is_never_cached_since_others_can_take_its_pages)
{
    Bench bench;
    const int fd = memfd_create("cache_test", 0);
    for (const int flags : {MAP_SHARED, MAP_PRIVATE}) {
        OK(ftruncate(fd, size));
        uint8_t *memory = map(secluded_address(), flags, fd);
        bench.expect(memory, 2);
        OK(ftruncate(fd, 0));
        OK(ftruncate(fd, size));
        bench.expect(memory, 2);
    }
    close(fd);
}

TEST(cache, fork_leaves_the_parent_its_pages)
{
    need_userfaultfd();
    Bench bench;
    uint8_t *memory = map();
    bench.use(memory);
    const Child child([](const Channel &parent) { parent.await(); });
    bench.expect(memory, 0);
    child.signal();
}

TEST(cache, it_keeps_to_its_limit_and_lets_go_of_unmapped_memory_unasked)
{
    need_userfaultfd();
    setenv("FI_VCNTR_MR_CACHE_LIMIT", " 1 ", 1);
    Bench bench;
    const uint64_t before = bench.a.device.stats().regions;
    std::vector<uint8_t *> buffers;
    for (int i = 0; i < 20; i++)
        bench.use(buffers.emplace_back(map()));
    CHECK_EQ(bench.a.device.stats().regions, before + MiB / size);
    bench.expect(buffers.back(), 0);
    bench.expect(buffers.front(), 2);
    for (uint8_t *buffer : buffers)
        OK(munmap(buffer, size));
    EVENTUALLY(bench.a.device.stats().regions == before);
}

TEST(cache, it_gives_way_when_no_more_can_be_registered)
{
    need_userfaultfd();
    Bench bench;
    uint8_t *memory = map();
    bench.use(memory);
    bench.a.device.inject(SHMVERBS_FAULT_REG_MR);
    transfer(bench.a, bench.b, Call::write, MiB).run();
    CHECK_EQ(bench.a.device.stats().faults, 1);
    bench.a.reset();
    bench.expect(memory, 2);
}

TEST(cache, limit_of_0_turns_it_off)
{
    setenv("FI_VCNTR_MR_CACHE_LIMIT", "0", 1);
    Bench bench;
    uint8_t *memory = map();
    bench.expect(memory, 2);
    bench.expect(memory, 2);
}
