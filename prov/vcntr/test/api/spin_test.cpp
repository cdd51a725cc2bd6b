// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A thread that has long read a counter in vain must miss no change.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>

#include <csignal>

using namespace test;

namespace {

// Few lengths end just before a read that takes the long path anyway.
constexpr std::array spin_lengths{50000, 50037, 50074};

void spin(fid_cntr *cntr, int reads, uint64_t value, Where where = {})
{
    int wrong = 0;
    for (int read = 0; read < reads; read++)
        wrong += fi_cntr_read(cntr) != value ? 1 : 0;
    check_eq(wrong, 0, "wrong reads", where);
}

// Has the writes delivered and counted, with no call at the target.
void write_unseen(Transfer &write, uint64_t times)
{
    const uint64_t before = write.from.count(FI_WRITE);
    for (uint64_t i = 0; i < times; i++)
        write.post();
    expect_count(write.from.counter(FI_WRITE), before + times);
}

std::atomic<int> pauses = 0;

void pause_thread(int /*signal*/)
{
    ++pauses;
    const timespec length{0, 10'000'000};
    nanosleep(&length, nullptr);
}

} // namespace

TEST(spin, the_next_read_shows_an_add_or_a_set_by_any_thread)
{
    const Node a({.threading = FI_THREAD_SAFE});
    fid_cntr *const cntr = a.counter(FI_REMOTE_WRITE);
    for (const int reads : spin_lengths) {
        spin(cntr, reads, 0);
        OK(fi_cntr_add(cntr, 5));
        spin(cntr, reads, 5);
        std::thread([&] { OK(fi_cntr_add(cntr, 2)); }).join();
        spin(cntr, reads, 7);
        std::thread([&] { OK(fi_cntr_set(cntr, 0)); }).join();
    }
}

TEST(spin, the_next_read_shows_what_the_device_has_counted)
{
    need_counters();
    Node a, b;
    b.passive = true;
    Transfer &write = transfer(a, b, Call::inject_write);
    uint64_t total = 0;
    for (const int reads : spin_lengths) {
        write_unseen(write, 1);
        if (!on_model() || on_srd())
            expect_count(b.counter(FI_REMOTE_WRITE), total + 1); // its count can lag the answer
        spin(b.counter(FI_REMOTE_WRITE), reads, ++total);
    }
}

TEST(spin, the_next_read_shows_what_the_host_has_counted)
{
    const Config config{.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT};
    Node a(config), b(config);
    b.passive = true;
    uint64_t word = 0;
    const uint64_t one = 1;
    const uint64_t key = fi_mr_key(b.open_mr(&word, sizeof(word)));
    uint64_t total = 0;
    for (const int reads : spin_lengths) {
        spin(b.counter(FI_REMOTE_WRITE), reads, total++);
        POST(fi_atomic(a.ep, &one, 1, nullptr, a.address_of(b), remote_address(&word), key,
                       FI_UINT64, FI_SUM, nullptr));
        EVENTUALLY(drain(b.rx_cq).empty() && a.count(FI_WRITE) == total);
        spin(b.counter(FI_REMOTE_WRITE), 1, total);
    }
}

TEST(spin, the_next_read_shows_the_count_of_an_endpoint_that_was_bound_meanwhile)
{
    need_counters();
    if (!on_model() || on_srd())
        skip("it needs counters that do not lag");
    Node a, b;
    Endpoint second(b, {});
    b.passive = second.passive = true;
    Transfer &write = transfer(a, second, Call::inject_write);
    write_unseen(write, 1);
    for (const int reads : spin_lengths) {
        fid_cntr *const cntr = b.add_counter(FI_REMOTE_WRITE);
        spin(cntr, reads, 0);
        OK(fi_ep_bind(second.ep, &cntr->fid, FI_REMOTE_WRITE));
        write_unseen(write, 1);
        spin(cntr, 1, 1);
    }
}

TEST(spin, a_whole_wrap_is_not_taken_for_rest)
{
    need_counters();
    if (!on_model() || on_srd())
        skip("it needs narrow counters that do not lag");
    setenv("SHMVERBS_COUNTER_BITS", "8", 1);
    Node a, b;
    b.passive = true;
    fid_cntr *const sampled = b.add_counter(FI_REMOTE_WRITE);
    Transfer &write = transfer(a, b, Call::inject_write);
    write_unseen(write, 1);
    uint64_t total = 1;
    for (const int reads : spin_lengths) {
        spin(b.counter(FI_REMOTE_WRITE), reads, total);
        // The last sample is before the wrap.
        write_unseen(write, 128);
        CHECK_EQ(fi_cntr_read(sampled), total + 128);
        write_unseen(write, 128);
        total += 256;
    }
    spin(b.counter(FI_REMOTE_WRITE), 1, total);
}

// A signal holds the reader wherever it is, often in the midst of a read. Only a sanitizer is sure
// to notice a use of freed memory.
TEST(thread, a_spinning_reader_outlasts_the_device_counters_that_it_reads)
{
    Domain domain({.threading = FI_THREAD_SAFE});
    fid_cntr *const cntr = domain.open_cntr();
    std::atomic<uint64_t> reads = 0;
    std::atomic<bool> stop = false;
    std::atomic<pthread_t> thread{};
    CHECK(signal(SIGUSR1, pause_thread) != SIG_ERR);
    const Background reader([&] {
        thread = pthread_self();
        for (; !stop; ++reads)
            spin(cntr, 10000, 0);
        return 0;
    });
    for (int round = 0; round < 40; round++) {
        Endpoint end(domain, {.counters = false, .enable = false});
        OK(fi_ep_bind(end.ep, &cntr->fid, FI_REMOTE_WRITE));
        OK(fi_enable(end.ep));
        for (const uint64_t before = reads; reads < before + 2;)
            sleep_ms(1);
        OK(pthread_kill(thread, SIGUSR1));
        while (pauses == round)
            std::this_thread::yield();
        end.shut();
    }
    stop = true;
}
