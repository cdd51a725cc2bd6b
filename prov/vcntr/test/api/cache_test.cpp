// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The cache of registrations for buffers with no descriptor. On a real device a stale hit sends the
// old pages. shmverbs pins none without its quirk, so the tests also count registrations. A real
// device's cache shows in the memory that the process has pinned.
#include "support/fixture.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <linux/userfaultfd.h>
#include <list>
#include <malloc.h>
#include <memory>
#include <sys/ioctl.h>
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
        write(memory, length);
        CHECK(has_pattern(sink.data(), length, seed));

        std::memcpy(sink.data(), pattern(length, ++seed).data(), length);
        POST(fi_read(a.ep, memory, length, nullptr, to, remote_address(sink.data()), key, nullptr));
        expect_entry(a.tx_cq, nullptr);
        CHECK(has_pattern(memory, length, seed));
        return on_model() ? static_cast<int64_t>(a.device.stats().registrations - before) : -1;
    }

    void write(const void *memory, size_t length = size)
    {
        POST(
            fi_write(a.ep, memory, length, nullptr, to, remote_address(sink.data()), key, nullptr));
        expect_entry(a.tx_cq, nullptr);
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
    const long fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    if (fd < 0)
        skip("this system has no userfaultfd");
    close(static_cast<int>(fd));
}

void need_glibc_malloc()
{
    if (under_asan())
        skip("the sanitizer has a malloc of its own");
}

// A userfaultfd of the application's.
class OwnUserfaultfd {
public:
    OwnUserfaultfd() : fd_(static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)))
    {
        uffdio_api api{UFFD_API, 0, 0};
        OK(ioctl(fd_, UFFDIO_API, &api));
    }
    ~OwnUserfaultfd() { close(fd_); }
    OwnUserfaultfd(const OwnUserfaultfd &) = delete;
    OwnUserfaultfd &operator=(const OwnUserfaultfd &) = delete;

    // False if another has the memory.
    bool take(const void *memory, size_t length = size) const
    {
        uffdio_register request{{remote_address(memory), length}, UFFDIO_REGISTER_MODE_WP, 0};
        return ioctl(fd_, UFFDIO_REGISTER, &request) == 0;
    }

private:
    int fd_;
};

int64_t count_entries(const char *path)
{
    return std::distance(std::filesystem::directory_iterator(path), {});
}

int64_t count_mappings()
{
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// By all threads, from files of every kind.
int64_t bytes_read()
{
    std::ifstream io("/proc/self/io");
    std::string name;
    int64_t bytes = 0;
    if (!(io >> name >> bytes))
        skip("this system has no /proc/self/io");
    return bytes;
}

// Long enough to be registered, and too short for malloc to map it.
constexpr size_t block = 20000;
constexpr int blocks = 3000;
// What the rationing of enrolments allows in that many transfers, with room to spare.
constexpr int64_t few_mappings = 150;

bool has_thread(const std::string &name)
{
    for (const auto &task : std::filesystem::directory_iterator("/proc/self/task"))
        if (std::string its; std::ifstream(task.path() / "comm") >> its && its == name)
            return true;
    return false;
}

// Writes from each block of a growing heap. Returns how many mappings that adds.
int64_t grow_heap(Bench &bench)
{
    std::vector<Bytes> kept;
    kept.reserve(blocks + 1);
    // The threads that a cache in use starts have mappings of their own.
    bench.write(kept.emplace_back(block).data(), block);
    EVENTUALLY(has_thread("vcntr-chores"));
    const int64_t before = count_mappings();
    for (int i = 0; i < blocks; i++)
        bench.write(kept.emplace_back(block).data(), block);
    const int64_t added = count_mappings() - before;

    // The cache still serves the heap.
    uint8_t *hot = kept[blocks - 100].data();
    EVENTUALLY(bench.use(hot, block) <= 0);
    return added;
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
        skip("shmverbs does not pin as the kernel's verbs do");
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
    need_glibc_malloc();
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

TEST(cache, threads_that_replace_their_buffers_at_once_get_no_stale_hit)
{
    need_userfaultfd();
    constexpr size_t threads = 3;
    // A real device here is an emulated one, which is a hundred times slower.
    const int rounds = on_model() ? 300 : 10;
    const Config config{.threading = FI_THREAD_SAFE};
    Bytes sink(threads * size);
    Domain owner(config);
    Node target;
    const uint64_t key = fi_mr_key(target.open_mr(sink.data(), sink.size()));
    std::list<Endpoint> endpoints;
    while (endpoints.size() < threads)
        connect(endpoints.emplace_back(owner, config), target);

    const uint64_t before = on_model() ? owner.device.stats().registrations : 0;
    std::list<Background> writers;
    for (Endpoint &from : endpoints)
        writers.emplace_back([&from, key, rounds, to = from.address_of(target), memory = map(),
                              part = &sink[writers.size() * size]] {
            for (int round = 1; round <= rounds; round++) {
                std::memcpy(map(memory), pattern(size, round).data(), size);
                POST(fi_write(from.ep, memory, size, nullptr, to, remote_address(part), key,
                              nullptr));
                expect_entry(from.tx_cq, nullptr);
                EVENTUALLY(has_pattern(part, size, round));
            }
            return 0;
        });
    for (const Background &writer : writers)
        OK(writer.result());
    if (on_model())
        CHECK_EQ(owner.device.stats().registrations - before, threads * rounds);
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
    // Another thread may be the one to let go of a finished transfer's registration.
    EVENTUALLY(bench.a.device.stats().regions == before + MiB / size);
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

TEST(cache, buffer_that_has_been_read_into_is_not_registered_again_for_a_write)
{
    need_userfaultfd();
    Bench bench;
    uint8_t *memory = map();
    POST(fi_read(bench.a.ep, memory, size, nullptr, bench.to, remote_address(bench.sink.data()),
                 bench.key, nullptr));
    expect_entry(bench.a.tx_cq, nullptr);
    bench.expect(memory, 0);
}

TEST(cache, growing_heap_stays_in_one_piece)
{
    need_glibc_malloc();
    need_userfaultfd();
    // Criterion runs a test in a process's first thread, which has the heap of brk().
    Bench bench;
    CHECK_LE(grow_heap(bench), 8);
}

TEST(cache, growing_arena_of_a_thread_stays_in_one_piece)
{
    need_glibc_malloc();
    need_userfaultfd();
    const Background thread([] {
        Bench bench;
        CHECK_LE(grow_heap(bench), 8);
        return 0;
    });
}

TEST(cache, heap_that_is_trimmed_as_it_grows_gains_few_mappings)
{
    need_glibc_malloc();
    need_userfaultfd();
    Bench bench;
    std::vector<Bytes> kept;
    kept.reserve(blocks);
    const int64_t before = count_mappings();
    for (int i = 0; i < blocks; i++) {
        kept.emplace_back(block);
        bench.write(Bytes(size).data(), block);
        malloc_trim(0);
    }
    CHECK_LE(count_mappings() - before, few_mappings);
}

TEST(cache, mappings_that_are_made_side_by_side_still_merge)
{
    need_userfaultfd();
    Bench bench;
    const int64_t before = count_mappings();
    for (int i = 0; i < blocks; i++) {
        uint8_t *memory = map();
        memory[0] = 1;
        bench.write(memory, block);
    }
    CHECK_LE(count_mappings() - before, few_mappings);
}

TEST(cache, mapping_whose_blocks_are_replaced_stays_in_few_pieces_and_gives_no_stale_hit)
{
    need_userfaultfd();
    Bench bench;
    std::vector<uint8_t *> parts;
    for (int i = 0; i < blocks; i++)
        *parts.emplace_back(map()) = 1;
    const int64_t before = count_mappings();
    for (int i = 1; i < blocks; i += 2) {
        bench.use(parts[i], block);
        OK(munmap(parts[i], size));
        *map(parts[i]) = 1;
        bench.expect(parts[i], 2, block);
    }
    CHECK_LE(count_mappings() - before, few_mappings);
}

TEST(cache, fresh_buffers_do_not_each_cost_a_reading_of_all_mappings)
{
    if (has_quirk("pinning"))
        skip("the device reads pinned pages as it would a file");
    need_userfaultfd();
    Bench bench;
    for (int i = 0; i < 10000; i++)
        OK(mprotect(map(), size / 2, PROT_READ));
    auto *const memory = static_cast<uint8_t *>(secluded_address()) + 16 * size;

    const int64_t start = bytes_read();
    count_mappings();
    const int64_t one_reading = bytes_read() - start;
    for (int i = 0; i < 300; i++) {
        bench.write(map(memory));
        OK(munmap(memory, size));
    }
    CHECK_LE(bytes_read() - start, 8 * one_reading);
}

TEST(cache, last_domain_leaves_no_memory_enrolled_and_no_thread_or_descriptor)
{
    need_userfaultfd();
    OK(Query().ask());
    const int64_t descriptors = count_entries("/proc/self/fd");
    const int64_t threads = count_entries("/proc/self/task");
    uint8_t *memory = map();
    for (int round = 0; round < 2; round++) {
        {
            Bench last;
            last.expect(memory, 2);
            Bench().expect(memory, 2);
            last.expect(memory, 0);
            CHECK(!OwnUserfaultfd().take(memory));
        }
        CHECK(OwnUserfaultfd().take(memory));
        CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
        EVENTUALLY(count_entries("/proc/self/task") <= threads);
    }
}

TEST(cache, last_domain_gives_up_moved_memory_too_while_a_child_holds_the_descriptor)
{
    need_userfaultfd();
    auto bench = std::make_unique<Bench>();
    uint8_t *memory = map();
    auto *const stayed = map(memory + 16 * size);
    auto *const moved = memory + 32 * size;
    bench->use(memory);
    bench->use(stayed);
    CHECK(mremap(memory, size, 4 * size, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
    const Child child([](const Channel &parent) { parent.await(); });
    bench.reset();

    CHECK(OwnUserfaultfd().take(stayed));
    CHECK(OwnUserfaultfd().take(moved, 4 * size));
    OK(munmap(moved, 4 * size));
    child.signal();
}

TEST(cache, memory_that_the_application_has_enrolled_is_not_cached_and_stays_its_own)
{
    need_userfaultfd();
    const OwnUserfaultfd own;
    uint8_t *memory = map();
    CHECK(own.take(memory));
    {
        Bench bench;
        bench.expect(memory, 2);
        bench.expect(memory, 2);
    }
    CHECK(!OwnUserfaultfd().take(memory));
}
