// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Several threads in one domain under FI_THREAD_SAFE, and one each under FI_THREAD_DOMAIN.
#include "support/fixture.hpp"

#include <list>
#include <sys/syscall.h>
#include <unistd.h>

using namespace test;

namespace {

// What this thread does in the place of a yield.
thread_local const std::function<void()> *on_yield = nullptr;

constexpr uint64_t threads = 8;

Config thread_safe()
{
    return {.threading = FI_THREAD_SAFE};
}

// Runs the body in each thread, with the thread's number, and drives progress meanwhile.
void in_threads(const std::function<void(size_t)> &body)
{
    std::list<Background> workers;
    for (size_t i = 0; i < threads; i++)
        workers.emplace_back([&body, i] {
            body(i);
            return 0;
        });
    for (const Background &worker : workers)
        worker.result();
}

} // namespace

extern "C" int sched_yield() noexcept
{
    if (const auto *action = std::exchange(on_yield, nullptr)) {
        (*action)();
        on_yield = action;
    }
    return static_cast<int>(syscall(SYS_sched_yield));
}

TEST(thread, a_thread_that_yields_its_cpu_keeps_no_other_waiting)
{
    if (!on_model())
        skip("only shmverbs yields");
    Node a(thread_safe()), b;
    connect(a, b);
    fid_cntr *cntr = a.open_cntr();
    uint64_t yields = 0;
    const std::function<void()> others_get_through = [&] {
        const Background other([&] { return fi_cntr_add(cntr, 1) + a.device.stats().faults; });
        for (const double end = now_ms() + patience_ms; !other.done(); sleep_ms(1))
            CHECK(now_ms() < end);
        yields++;
    };
    on_yield = &others_get_through;
    for (const uint64_t event : all_events)
        for (const uint64_t before = yields; yields == before;)
            a.count(event);
    for (const uint64_t before = yields; yields == before;)
        drain(a.tx_cq);
    b.device.pause(); // so that the goodbye has to be waited for
    a.shut();
    on_yield = nullptr;
    b.device.resume();
    CHECK_EQ(fi_cntr_read(cntr), yields);
}

TEST_ALL_MODES(thread, threads_share_an_endpoint_its_counters_and_its_cq)
{
    constexpr uint64_t rounds = 500;
    for (const fi_progress progress : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) {
        const Config config{.progress = progress, .threading = FI_THREAD_SAFE, .tx_size = 64};
        Node a(config), b(config);
        std::array<std::vector<Transfer *>, threads> work;
        for (size_t i = 0; i < threads; i++)
            for (const Call call : plain_calls)
                work.at(i).push_back(
                    &transfer(a, b, call, i == 0 && call != Call::send ? 40000 : 64));
        std::atomic<uint64_t> entries = 0;
        in_threads([&](size_t i) {
            for (uint64_t round = 1; round <= rounds; round++) {
                for (Transfer *operation : work.at(i))
                    operation->start();
                OK(fi_cntr_wait(a.counter(FI_READ), round, patience_ms));
                entries += drain(a.tx_cq).size();
            }
        });
        constexpr uint64_t total = threads * rounds;
        a.expect({.send = total, .write = total, .read = total});
        b.expect({.recv = total, .remote_write = total, .remote_read = total});
        EVENTUALLY((entries += drain(a.tx_cq).size()) >= 3 * total);
        CHECK_EQ(entries, 3 * total);
    }
}

TEST_ALL_MODES(thread, adds_race_with_operations_without_loss_or_a_step_back)
{
    constexpr uint64_t rounds = 5000;
    Node a({.threading = FI_THREAD_SAFE, .selective = true}), b;
    fid_cntr *cntr = a.counter(FI_WRITE);
    Transfer &write = transfer(a, b, Call::write);
    in_threads([&](size_t i) {
        uint64_t last = 0;
        for (uint64_t round = 0; round < rounds; round++) {
            if (i % 2 == 0)
                write.post();
            else
                OK(fi_cntr_add(cntr, 1));
            const uint64_t value = fi_cntr_read(cntr);
            CHECK_LE(last, value);
            last = value;
        }
    });
    a.expect({.write = threads * rounds});
}

TEST(thread, threads_that_take_turns_on_a_counter_miss_no_wakeup)
{
    constexpr uint64_t turns = 2000;
    Domain owner(thread_safe());
    for (const fi_wait_obj wait : waitable_objects) {
        fid_cntr *cntr = owner.open_cntr(wait);
        const uint64_t limit = wait == FI_WAIT_YIELD ? turns / 20 : turns;
        in_threads([&](size_t i) {
            for (uint64_t turn = i; turn < limit; turn += threads) {
                OK(fi_cntr_wait(cntr, turn, patience_ms));
                OK(fi_cntr_add(cntr, 1));
            }
        });
        CHECK_EQ(fi_cntr_read(cntr), limit);
    }
}

TEST(thread, threads_open_and_close_objects_beside_traffic)
{
    Node a(thread_safe()), b;
    Transfer &write = transfer(a, b, Call::write);
    const Name name = b.name();
    in_threads([&](size_t) {
        for (int round = 0; round < 200; round++) {
            std::array<char, 64> buffer{};
            fi_cntr_attr attr{};
            fid_cntr *cntr = nullptr;
            fid_mr *mr = nullptr;
            OK(fi_cntr_open(a.domain, &attr, &cntr, nullptr));
            OK(fi_mr_reg(a.domain, buffer.data(), 64, any_access, 0, 0, 0, &mr, nullptr));
            a.insert(name);
            write.post();
            OK(fi_close(&mr->fid));
            OK(fi_close(&cntr->fid));
        }
    });
    a.expect({.write = threads * 200});
}

TEST_ALL_MODES(thread, errors_are_counted_once_among_threads)
{
    need_errors_to_spare_others();
    constexpr uint64_t rounds = 30;
    Node a(thread_safe()), b;
    Transfer &good = transfer(a, b, Call::write);
    Transfer &bad = transfer(a, b, Call::write).with_bad_key();
    in_threads([&](size_t i) {
        for (uint64_t round = 0; round < rounds; round++) {
            (i == 0 ? bad : good).post();
            a.drive();
        }
    });
    a.expect({.write = (threads - 1) * rounds}, {.write = rounds});
    b.expect({.remote_write = (threads - 1) * rounds});
}

TEST_ALL_MODES(thread, each_thread_may_drive_a_domain_of_its_own)
{
    constexpr uint64_t rounds = 300;
    std::array<Node, threads> nodes;
    std::array<Transfer *, threads> writes{};
    for (size_t i = 0; i < threads; i++) {
        nodes.at(i).passive = true;
        writes.at(i) = &transfer(nodes.at(i), nodes.at((i + 1) % threads), Call::inject_write);
    }
    in_threads([&](size_t i) {
        for (uint64_t round = 1; round <= rounds; round++) {
            writes.at(i)->post();
            OK(fi_cntr_wait(nodes.at(i).counter(FI_REMOTE_WRITE), round, patience_ms));
        }
        OK(fi_cntr_wait(nodes.at(i).counter(FI_WRITE), rounds, patience_ms));
    });
}
