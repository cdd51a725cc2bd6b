// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Counters in the application's memory, and mirrors.
#include "support/fixture.hpp"

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace test;

namespace {

// A page of words, which are not 0 to begin with. Its fd is a dma-buf, or on the model a memfd.
class Page {
public:
    static constexpr size_t size = 4096;

    Page() : fd(memfd_create("words", MFD_ALLOW_SEALING))
    {
        OK(ftruncate(fd, size));
        void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        CHECK(memory != MAP_FAILED);
        words = static_cast<uint64_t *>(std::memset(memory, 0xee, size));
        if (on_model())
            return;
        OK(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
        const int device = open("/dev/udmabuf", O_RDWR);
        udmabuf_create request{static_cast<uint32_t>(fd), 0, 0, size};
        close(std::exchange(fd, ioctl(device, UDMABUF_CREATE, &request)));
        CHECK(fd >= 0);
        close(device);
    }
    ~Page()
    {
        munmap(words, size);
        close(fd);
    }
    Page(const Page &) = delete;
    Page &operator=(const Page &) = delete;

    uint64_t operator[](size_t index) const { return std::atomic_ref(words[index]).load(); }
    fi_vcntr_word address(size_t index) const { return {&words[index], 0, 0, 0}; }
    fi_vcntr_word dmabuf(size_t index) const
    {
        return {nullptr, FI_VCNTR_WORD_DMABUF, fd, 8 * index};
    }

    // Makes no call to libfabric, and checks that the word neither falls nor passes the value.
    void spin_until(size_t index, uint64_t value, Where where = {}) const
    {
        const double end = now_ms() + patience_ms;
        uint64_t seen = 0;
        while (seen < value && now_ms() < end) {
            const uint64_t before = std::exchange(seen, (*this)[index]);
            check(before <= seen, "the word never goes backwards", where);
            std::this_thread::yield();
        }
        check_eq(static_cast<int64_t>(seen), static_cast<int64_t>(value), "the word", where);
    }

    int fd;
    uint64_t *words;
};

fi_vcntr_cntr_attr placed(fi_vcntr_placement placement, fi_vcntr_word value,
                          fi_vcntr_word errors = {})
{
    const uint32_t period_us = placement == FI_VCNTR_MIRROR_PERIODIC ? 2000 : 0;
    return {sizeof(fi_vcntr_cntr_attr), placement, period_us, value, errors, 0};
}

// A node with one counter, which is bound before the endpoint is enabled.
struct Placed : Node {
    Placed(const fi_vcntr_cntr_attr &place, uint64_t events)
        : Node({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER,
                .selective = true,
                .counters = false,
                .enable = false}),
          cntr(open_placed(place).front())
    {
        OK(fi_ep_bind(ep, &cntr->fid, events));
        OK(fi_enable(ep));
    }

    fid_cntr *cntr;
};

Config writer_config()
{
    return {.threading = FI_THREAD_SAFE, .selective = true};
}

// Has another thread post the write that often, and see all of them complete.
Background write_in_background(Transfer &write, uint64_t times)
{
    return Background([&write, times] {
        fid_cntr *written = write.from.counter(FI_WRITE);
        const uint64_t goal = fi_cntr_read(written) + times;
        for (uint64_t i = 0; i < times; i++)
            write.post();
        return fi_cntr_wait(written, goal, patience_ms);
    });
}

uint64_t many()
{
    return on_model() ? 20000 : 500;
}

} // namespace

TEST_ALL_MODES(placement, a_word_in_memory_follows_writes_while_the_target_only_spins_on_it)
{
    const Page page;
    for (const fi_vcntr_word &word : {page.address(3), page.dmabuf(3)}) {
        Placed b(placed(FI_VCNTR_IN_MEMORY, word), FI_REMOTE_WRITE);
        Node a(writer_config());
        b.passive = true;
        CHECK_EQ(page[3], 0);
        Transfer &large = transfer(a, b, Call::write, MiB);
        {
            const Background writer = write_in_background(large, 1);
            page.spin_until(3, 1);
            CHECK(large.arrived());
        }
        const Background writer = write_in_background(transfer(a, b, Call::write), many());
        page.spin_until(3, many() + 1);
        OK(writer.result());

        expect_device_count(b, b.cntr, many() + 1);
        const fi_vcntr_cntr_info info = b.who_counts(b.cntr);
        const bool by_device = current_mode() == Mode::device;
        CHECK_EQ(info.placement, by_device ? FI_VCNTR_IN_MEMORY : FI_VCNTR_MIRROR_ALWAYS);
        CHECK_EQ(info.placement_reason == nullptr, by_device);
        CHECK_EQ(info.mirror_writes == 0, by_device);
        CHECK(page[2] == page[4] && page[2] != 0);
    }
}

TEST_ALL_MODES(placement, words_follow_every_event_add_set_and_errors)
{
    const Page page, apart;
    for (const auto placement : {FI_VCNTR_IN_MEMORY, FI_VCNTR_MIRROR_ALWAYS}) {
        Placed a(placed(placement, page.address(0), apart.dmabuf(9)),
                 FI_SEND | FI_RECV | FI_WRITE | FI_READ | FI_REMOTE_WRITE | FI_REMOTE_READ);
        Node b;
        a.passive = true;
        uint64_t done = 0;
        for (const uint64_t event : all_events) {
            for (const size_t size : some_sizes) {
                transfer_raising(event, a, b, size).start();
                EVENTUALLY(page[0] > done);
                CHECK_EQ(page[0], ++done);
            }
        }
        CHECK_EQ(fi_cntr_read(a.cntr), done);
        OK(fi_cntr_add(a.cntr, 100));
        CHECK_EQ(page[0], done + 100);
        OK(fi_cntr_set(a.cntr, 7));
        CHECK_EQ(page[0], 7);

        transfer(a, b, Call::write).with_bad_key().post();
        apart.spin_until(9, 1);
        transfer(a, b, Call::write).post();
        OK(fi_cntr_seterr(a.cntr, 0));
        CHECK_EQ(apart[9], 0);
        OK(fi_cntr_wait(a.cntr, 8, patience_ms));
        page.spin_until(0, 8);
    }
}

TEST_ALL_MODES(placement, an_array_in_memory_counts_for_operations_addresses_and_regions)
{
    const Page page;
    Node a({.selective = true}), b;
    fi_vcntr_cntr_attr place = placed(FI_VCNTR_IN_MEMORY, page.dmabuf(0), page.dmabuf(1));
    place.stride = 64;
    const std::vector<fid_cntr *> here = a.open_placed(place, 2);
    const std::vector<fid_cntr *> there =
        b.open_placed(placed(FI_VCNTR_IN_MEMORY, page.address(100)), 2);
    OK(a.ops().addr_bind(a.ep, a.address_of(b), here[1], FI_WRITE));
    Transfer &named =
        transfer(a, b, Call::writemsg).counted_by(here[0]).with_region_counter(there[0]);
    Transfer &usual = transfer(a, b, Call::inject_write).with_region_counter(there[1]);
    for (int i = 0; i < 100; i++) {
        named.post();
        usual.post();
        usual.post();
    }
    for (const auto &[index, value] : {std::pair{0, 100}, {8, 200}, {100, 100}, {101, 200}})
        page.spin_until(index, value);
    expect_device_count(a, here[0], 100);
    expect_device_count(a, here[1], 200);
    expect_device_count(b, there[1], 200);
    a.expect({.write = 200});
    b.expect({.remote_write = 300});
    transfer(a, b, Call::write).with_bad_key().post();
    page.spin_until(9, 1);
    CHECK_EQ(page[1], 0);
}

TEST(placement, a_narrow_word_wraps_and_says_so_and_the_value_does_not)
{
    need_counters();
    if (!on_model())
        skip("it needs a device with narrow counters");
    setenv("SHMVERBS_COUNTER_BITS", "31", 1);
    const Page page;
    Placed b(placed(FI_VCNTR_IN_MEMORY, page.address(0)), FI_REMOTE_WRITE);
    Node a;
    const uint64_t max = b.who_counts(b.cntr).max_word_value;
    CHECK_EQ(max, INT32_MAX);
    OK(fi_cntr_set(b.cntr, max));
    transfer(a, b, Call::write).run();
    transfer(a, b, Call::write).run();
    expect_count(b.cntr, max + 2);
    CHECK_EQ(page[0], 1);
    OK(fi_cntr_add(b.cntr, uint64_t{5} << 40U));
    OK(fi_cntr_add(b.cntr, max));
    CHECK_EQ(fi_cntr_read(b.cntr), 2 * max + 2 + (uint64_t{5} << 40U));
    CHECK_EQ(page[0], 0);
}

namespace {

constexpr std::array stalls{SHMVERBS_FAULT_STALL_BEFORE_UPDATE, SHMVERBS_FAULT_STALL_AFTER_UPDATE};

// A target whose next add to its counter in memory takes until resume().
struct SlowAdd {
    explicit SlowAdd(shmverbs_fault_kind when) : kind(when)
    {
        need_counters();
        target.passive = true;
        OK(fi_ep_bind(target.ep, &cntr->fid, FI_REMOTE_WRITE));
        OK(fi_enable(target.ep));
        OK(fi_cntr_set(cntr, start));
        target.device.inject(kind);
    }

    bool stalled() const { return target.device.stats().faults > 0; }
    void resume() const { target.device.inject(kind, 0); }
    // A new peer needs the target's lock for its handshake. Each write is one more than `value`.
    void expect_exact_counts_from(uint64_t value, uint64_t writes)
    {
        Node stranger;
        uint64_t seen = value;
        for (uint64_t done = 1; done <= writes; done++) {
            transfer(stranger, target, Call::write).post();
            stranger.expect({.write = done});
            const uint64_t before = std::exchange(seen, fi_cntr_read(cntr));
            CHECK(before <= seen && seen <= value + done);
        }
    }
    void defer(fi_op_type type, fid_cntr *gate, fid_cntr *changed, uint64_t value) const
    {
        fi_op_cntr operation{changed, value};
        fi_deferred_work work{{}, 1, gate, nullptr, type, {}};
        work.op.cntr = &operation;
        OK(fi_control(&target.domain->fid, FI_QUEUE_WORK, &work));
    }

    static constexpr uint64_t start = 4;
    const shmverbs_fault_kind kind;
    const Page page;
    Node target{{.caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER,
                 .threading = FI_THREAD_SAFE,
                 .counters = false,
                 .enable = false}};
    fid_cntr *cntr = target.open_placed(placed(FI_VCNTR_IN_MEMORY, page.address(0))).front();
};

} // namespace

TEST(placement, a_slow_add_or_set_holds_up_no_peer_and_loses_no_count)
{
    for (const shmverbs_fault_kind stall : stalls) {
        for (const bool adds : {true, false}) {
            SlowAdd it(stall);
            const uint64_t value = adds ? SlowAdd::start + 3 : 1;
            const Background caller(
                [&] { return adds ? fi_cntr_add(it.cntr, 3) : fi_cntr_set(it.cntr, 1); });
            EVENTUALLY(it.stalled());
            it.expect_exact_counts_from(value, 7);
            CHECK(!caller.done());
            it.resume();
            OK(caller.result());
            expect_count(it.cntr, value + 7);
            it.page.spin_until(0, value + 7);
        }
    }
}

TEST(placement, adds_and_sets_that_meet_a_slow_add_return_when_the_word_has_moved)
{
    for (const shmverbs_fault_kind stall : stalls) {
        for (const bool adds : {true, false}) {
            SlowAdd it(stall);
            const Background first([&] { return fi_cntr_add(it.cntr, 3); });
            EVENTUALLY(it.stalled());
            it.expect_exact_counts_from(SlowAdd::start + 3, 5);
            const uint64_t value = adds ? SlowAdd::start + 3 + 5 + 10 : 10;
            const Background second([&] {
                const int result = adds ? fi_cntr_add(it.cntr, 10) : fi_cntr_set(it.cntr, 10);
                return result != 0 ? result : static_cast<int64_t>(it.page[0]);
            });
            STAYS(!second.done());
            it.resume();
            OK(first.result());
            CHECK_EQ(second.result(), value);
            CHECK_EQ(fi_cntr_read(it.cntr), value);
        }
    }
}

TEST(placement, a_slow_add_of_the_providers_holds_up_no_peer_and_is_finished_before_a_close)
{
    for (const shmverbs_fault_kind stall : stalls) {
        SlowAdd it(stall);
        fid_cntr *other = it.target.open_placed(placed(FI_VCNTR_IN_MEMORY, it.page.address(1)))[0];
        Node peer;
        // The device moves one counter for a write, so the host counts for this one.
        Transfer &write = transfer(peer, it.target, Call::write).with_region_counter(other);
        write.post();
        peer.expect({.write = 1});
        EVENTUALLY(it.stalled());
        write.post();
        peer.expect({.write = 2});
        write.release();
        it.target.close(&it.target.ep->fid);
        const Background closer([&] {
            it.target.close(&other->fid);
            it.target.close(&it.cntr->fid);
            return 0;
        });
        STAYS(!closer.done());
        it.resume();
        OK(closer.result());
        CHECK(it.page[0] == SlowAdd::start + 2 && it.page[1] == 2);
    }
}

TEST(placement, no_trigger_fires_until_a_deferred_set_has_taken_the_word_down)
{
    SlowAdd it(SHMVERBS_FAULT_STALL_BEFORE_UPDATE);
    fid_cntr *gate = it.target.open_cntr(), *after = it.target.open_cntr();
    it.defer(FI_OP_CNTR_SET, gate, it.cntr, 0);
    it.defer(FI_OP_CNTR_ADD, gate, it.cntr, 2);
    it.defer(FI_OP_CNTR_SET, gate, it.cntr, 1);
    it.defer(FI_OP_CNTR_ADD, gate, after, 1);
    const Background caller([&] { return fi_cntr_add(gate, 1); });
    EVENTUALLY(it.stalled());
    STAYS(fi_cntr_read(after) == 0);
    it.resume();
    expect_count(after, 1);
    CHECK(it.page[0] == 1 && fi_cntr_read(it.cntr) == 1);
    OK(caller.result());
}

TEST(placement, a_counter_in_memory_that_is_bound_late_is_counted_by_the_host_or_refused)
{
    need_counters();
    const Page page;
    Node strict({.mode = Mode::device});
    fid_cntr *refused = strict.open_placed(placed(FI_VCNTR_IN_MEMORY, page.address(1))).front();
    REFUSED(fi_ep_bind(strict.ep, &refused->fid, FI_WRITE), -FI_EOPBADSTATE,
            "bound before fi_enable");

    setenv("FI_VCNTR_COUNTERS", "auto", 1);
    Node b;
    fid_cntr *late = b.open_placed(placed(FI_VCNTR_IN_MEMORY, page.address(0))).front();
    OK(fi_ep_bind(b.ep, &late->fid, FI_REMOTE_WRITE));
    transfer(strict, b, Call::write).run();
    page.spin_until(0, 1);
    CHECK(std::strstr(b.who_counts(late).host_reason, "before fi_enable") != nullptr);
}

TEST_ALL_MODES(placement, a_threshold_mirror_is_written_once_for_100000_operations)
{
    const uint64_t count = on_model() ? 100000 : 1000;
    const Page page;
    Placed b(placed(FI_VCNTR_MIRROR_THRESHOLD, page.address(0)), FI_REMOTE_WRITE);
    Node a(writer_config());
    b.passive = true;
    Transfer &write = transfer(a, b, Call::write);
    OK(b.ops().cntr_arm(b.cntr, count));
    OK(write_in_background(write, count - 1).result());
    expect_count(b.cntr, count - 1);
    STAYS(page[0] == 0);
    OK(write_in_background(write, 1).result());
    page.spin_until(0, count);
    CHECK_EQ(b.who_counts(b.cntr).mirror_writes, 1);

    OK(write_in_background(write, 5).result());
    expect_count(b.cntr, count + 5);
    STAYS(page[0] == count);
    OK(b.ops().cntr_arm(b.cntr, count + 2));
    page.spin_until(0, count + 5);
}

TEST_ALL_MODES(placement, a_mirror_follows_a_stream_and_never_goes_backwards)
{
    const Page page;
    for (const auto placement : {FI_VCNTR_MIRROR_ALWAYS, FI_VCNTR_MIRROR_PERIODIC}) {
        const double start = now_ms();
        Placed b(placed(placement, page.dmabuf(0)), FI_REMOTE_WRITE);
        Node a(writer_config()), c(writer_config());
        b.passive = true;
        Transfer &from_a = transfer(a, b, Call::write), &from_c = transfer(c, b, Call::write);
        const Background first = write_in_background(from_a, many());
        const Background second = write_in_background(from_c, many());
        page.spin_until(0, 2 * many());
        OK(first.result());
        OK(second.result());
        const fi_vcntr_cntr_info info = b.who_counts(b.cntr);
        CHECK_EQ(info.max_word_value, UINT64_MAX);
        if (placement == FI_VCNTR_MIRROR_PERIODIC)
            CHECK_LE(info.mirror_writes, (now_ms() - start) / 2 + 1);
    }
}

TEST_ALL_MODES(placement, a_mirror_that_is_bound_late_follows_promptly)
{
    if (!on_model())
        skip("an emulated CPU's time says nothing");
    const Page page;
    double fastest = patience_ms;
    for (int round = 0; round < 3; round++) {
        Node a, b;
        Transfer &write = transfer(a, b, Call::write).run();
        b.passive = true;
        fid_cntr *late = b.open_placed(placed(FI_VCNTR_MIRROR_ALWAYS, page.address(0))).front();
        sleep_ms(quiet_ms);
        OK(fi_ep_bind(b.ep, &late->fid, FI_REMOTE_WRITE));
        const double start = now_ms();
        write.post();
        page.spin_until(0, 1);
        fastest = std::min(fastest, now_ms() - start);
    }
    // The provider's thread ticks every 250 ms.
    CHECK_LE(fastest, 100);
}

TEST_ALL_MODES(placement, a_flush_alone_writes_a_mirror_on_flush)
{
    const Page page;
    Placed a(placed(FI_VCNTR_MIRROR_ON_FLUSH, page.address(0)), FI_WRITE);
    Node b;
    Transfer &write = transfer(a, b, Call::writemsg, 8, FI_COMPLETION);
    for (uint64_t done = 1; done <= 3; done++) {
        expect_entry(a.tx_cq, &write.post());
        STAYS(page[0] == done - 1);
        OK(a.ops().cntr_flush(a.cntr));
        page.spin_until(0, done);
    }
    CHECK_EQ(a.who_counts(a.cntr).mirror_writes, 3);
}

TEST_ALL_MODES(placement, a_counter_in_memory_fires_triggers)
{
    const Page page;
    Placed a(placed(FI_VCNTR_IN_MEMORY, page.address(0)), FI_REMOTE_WRITE);
    Node b;
    a.passive = true;
    transfer(a, b, Call::writemsg).triggered_by(a.cntr, 2).post();
    transfer(b, a, Call::write).run();
    STAYS(b.count(FI_REMOTE_WRITE) == 0);
    transfer(b, a, Call::write).run();
    b.expect({.write = 2, .remote_write = 1});
}

TEST(placement, a_bad_word_or_attribute_is_refused_and_changes_nothing)
{
    const Page page;
    Domain owner;
    std::array<fid_cntr *, 2> cntrs{};
    const auto open = [&](const fi_vcntr_cntr_attr &place, size_t count = 1) {
        return owner.ops().cntr_open(owner.domain, nullptr, &place, cntrs.data(), count, nullptr);
    };
    static const uint64_t constant = 1;
    struct BadWord {
        fi_vcntr_word word;
        int code;
        const char *cause;
    };
    const std::array<BadWord, 7> bad_words{{
        {{reinterpret_cast<char *>(page.words) + 4, 0, 0, 0}, -FI_EINVAL, "multiples of 8"},
        {{const_cast<uint64_t *>(&constant), 0, 0, 0}, -FI_EFAULT, "is not writable"},
        {{nullptr, FI_VCNTR_WORD_DMABUF, page.fd, 4}, -FI_EINVAL, "multiples of 8"},
        {{nullptr, FI_VCNTR_WORD_DMABUF, page.fd, Page::size}, -FI_EINVAL, "words end at offset"},
        {{nullptr, FI_VCNTR_WORD_DMABUF, 999, 0}, -FI_EBADF, "is not open"},
        {{nullptr, 0, page.fd, 8}, -FI_EINVAL, "but not FI_VCNTR_WORD_DMABUF"},
        {{page.words, 2, 0, 0}, -FI_EBADFLAGS, "unknown flags"},
    }};
    for (const auto placement : {FI_VCNTR_IN_MEMORY, FI_VCNTR_MIRROR_ALWAYS}) {
        for (const auto &bad : bad_words) {
            REFUSED(open(placed(placement, bad.word, page.address(1))), bad.code, bad.cause);
            REFUSED(open(placed(placement, page.address(1), bad.word)), bad.code, bad.cause);
        }
        REFUSED(open(placed(placement, {})), -FI_EINVAL, "needs a value word");
        REFUSED(open(placed(placement, page.address(0)), 0), -FI_EINVAL, "count is 0");
        REFUSED(open(placed(placement, page.address(0), page.address(1)), 2), -FI_EINVAL,
                "would also be a value word");
        REFUSED(open(placed(placement, page.dmabuf(Page::size / 8 - 1)), 2), -FI_EINVAL,
                "words end at offset");
    }
    REFUSED(open(placed(FI_VCNTR_ON_DEVICE, page.address(0))), -FI_EINVAL, "has no words");
    fi_vcntr_cntr_attr place = placed(FI_VCNTR_MIRROR_PERIODIC, page.address(0));
    place.period_us = 0;
    REFUSED(open(place), -FI_EINVAL, "needs a period_us");
    place = placed(FI_VCNTR_MIRROR_ALWAYS, page.address(0));
    place.size = 8;
    REFUSED(open(place), -FI_ETOOSMALL, "place->size is");
    place.size = SIZE_MAX;
    REFUSED(open(place), -FI_EINVAL, "place->size is");
    CHECK(cntrs[0] == nullptr && page[0] == page[2] && page[1] == page[2]);

    fid_cntr *wordless = owner.open_placed(placed(FI_VCNTR_ON_DEVICE, {})).front();
    REFUSED(owner.ops().cntr_flush(wordless), -FI_EINVAL, "with no word cannot be flushed");
    REFUSED(owner.ops().cntr_arm(wordless, 1), -FI_EINVAL,
            "FI_VCNTR_MIRROR_THRESHOLD can be armed");
}

TEST(placement, an_array_that_the_device_cannot_finish_is_mirrored_or_not_opened)
{
    need_counters();
    const Page page;
    const fi_vcntr_cntr_attr place = placed(FI_VCNTR_IN_MEMORY, page.address(0));
    Domain strict({.mode = Mode::device});
    std::array<fid_cntr *, 3> cntrs{};
    strict.device.inject(SHMVERBS_FAULT_CREATE_COUNTER, 1, 0, 2);
    REFUSED(strict.ops().cntr_open(strict.domain, nullptr, &place, cntrs.data(), 3, nullptr),
            -FI_ENOMEM, "cannot place a completion counter");
    CHECK(cntrs[0] == nullptr);
    CHECK_EQ(strict.device.stats().counters, 0);

    setenv("FI_VCNTR_COUNTERS", "auto", 1);
    Domain lenient;
    lenient.device.inject(SHMVERBS_FAULT_CREATE_COUNTER, 1, 0, 2);
    CHECK_EQ(lenient.who_counts(lenient.open_placed(place, 3).back()).placement,
             FI_VCNTR_MIRROR_ALWAYS);
}
