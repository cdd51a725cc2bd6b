// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Operations with FI_TRIGGER.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include <list>
#include <sys/resource.h>

using namespace test;

namespace {

Config trigger_config()
{
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_TRIGGER,
            .threading = FI_THREAD_SAFE};
}

fi_triggered_context when(fid_cntr *cntr, uint64_t threshold)
{
    fi_triggered_context context{};
    context.trigger.threshold = {cntr, threshold};
    return context;
}

// Waits for it with no call to libfabric.
void await_word(uint64_t &word, uint64_t value)
{
    const double end = now_ms() + patience_ms;
    while (std::atomic_ref(word).load() != value && now_ms() < end)
        sleep_ms(1);
    CHECK_EQ(std::atomic_ref(word).load(), value);
}

} // namespace

TEST_ALL_MODES(trigger, each_kind_and_size_waits_for_its_threshold_and_then_counts_once)
{
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr();
    std::vector<Transfer *> queued;
    for (const auto [call, size] : cases(msg_calls, some_sizes))
        queued.push_back(
            &transfer(a, b, call, size).triggered_by(gate, 2 * queued.size() + 2).start());
    Counts here, there;
    for (Transfer *one : queued) {
        OK(fi_cntr_add(gate, 1));
        STAYS(one->untouched());
        OK(fi_cntr_add(gate, 1));
        expect_entry(a.tx_cq, one);
        here[event_of(one->call)]++;
        there[target_event_of(one->call)]++;
        a.expect(here);
        b.expect(there);
        CHECK(one->arrived());
    }
}

TEST_ALL_MODES(trigger, every_event_of_a_counter_fires_one)
{
    Node a(trigger_config()), b, c;
    for (const uint64_t event : all_events) {
        note_case(event_name(event));
        Transfer &write = transfer(a, c, Call::writemsg)
                              .triggered_by(a.counter(event), a.count(event) + 1)
                              .counted_by(a.open_cntr())
                              .post();
        STAYS(write.untouched());
        transfer_raising(event, a, b).run();
        expect_count(write.cntr, 1);
        CHECK(write.arrived());
    }
}

TEST_ALL_MODES(trigger, they_fire_by_threshold_and_then_by_submission_when_the_counter_jumps)
{
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr();
    // More than the transmit queue takes at once.
    constexpr uint64_t count = 3000, levels = 7;
    std::vector<fi_triggered_context> contexts(count);
    std::vector<uint64_t> received(count);
    const auto threshold_of = [](uint64_t number) { return 1 + number * 5 % levels; };
    for (uint64_t number = 0; number < count; number++) {
        OK(fi_recv(b.ep, &received[number], 8, nullptr, FI_ADDR_UNSPEC, nullptr));
        contexts[number] = when(gate, threshold_of(number));
        const iovec iov{&number, 8};
        const fi_msg message{&iov, nullptr, 1, a.address_of(b), &contexts[number], 0};
        OK(fi_sendmsg(a.ep, &message, FI_TRIGGER | FI_INJECT));
    }
    // What has become due stays so.
    OK(fi_cntr_set(gate, 100));
    OK(fi_cntr_set(gate, 0));
    b.expect({.recv = count});
    a.expect({.send = count});
    for (uint64_t i = 1; i < count; i++)
        CHECK(std::pair(threshold_of(received[i - 1]), received[i - 1]) <
              std::pair(threshold_of(received[i]), received[i]));
}

TEST_ALL_MODES(trigger, a_threshold_that_is_reached_fires_at_once_and_errors_do_not_count)
{
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr();
    OK(fi_cntr_add(gate, 5));
    for (const uint64_t threshold : {0, 4, 5})
        transfer(a, b, Call::writemsg).triggered_by(gate, threshold).run();
    Transfer &later = transfer(a, b, Call::writemsg).triggered_by(gate, 6).post();
    OK(fi_cntr_adderr(gate, 3));
    STAYS(later.untouched());
}

TEST_ALL_MODES(trigger, receives_tagged_messages_and_atomics_wait_too)
{
    Node a(trigger_config()), b(trigger_config());
    fid_cntr *gate_a = a.open_cntr(), *gate_b = b.open_cntr();
    std::array at_a{when(gate_a, 1), when(gate_a, 2), when(gate_a, 3), when(gate_a, 4)};
    std::array at_b{when(gate_b, 1), when(gate_b, 2)};
    uint64_t five = 5, ten = 10, target = 0, fetched = 0, swapped = 0, plain = 0, tagged = 0;

    const iovec out{&five, 8}, plain_in{&plain, 8}, tagged_in{&tagged, 8};
    const fi_msg receive{&plain_in, nullptr, 1, FI_ADDR_UNSPEC, at_b.data(), 0};
    const fi_msg_tagged tagged_receive{&tagged_in, nullptr, 1, FI_ADDR_UNSPEC, 8, 1, &at_b[1], 0};
    const fi_msg_tagged tagged_send{&out, nullptr, 1, a.address_of(b), 9, 0, at_a.data(), 0};
    OK(fi_recvmsg(b.ep, &receive, FI_TRIGGER));
    OK(fi_trecvmsg(b.ep, &tagged_receive, FI_TRIGGER));
    OK(fi_tsendmsg(a.ep, &tagged_send, FI_TRIGGER));
    POST(fi_inject(a.ep, &ten, 8, a.address_of(b)));

    const fi_ioc operand{&five, 1}, comparand{&ten, 1};
    fi_ioc fetch_to{&fetched, 1}, swap_to{&swapped, 1};
    const fi_rma_ioc remote{remote_address(&target), 1, fi_mr_key(b.open_mr(&target, 8))};
    fi_msg_atomic atomic{&operand, nullptr,   1,      a.address_of(b), &remote,
                         1,        FI_UINT64, FI_SUM, &at_a[1],        0};
    OK(fi_atomicmsg(a.ep, &atomic, FI_TRIGGER));
    atomic.context = &at_a[2];
    OK(fi_fetch_atomicmsg(a.ep, &atomic, &fetch_to, nullptr, 1, FI_TRIGGER));
    atomic.context = &at_a[3];
    atomic.op = FI_CSWAP;
    OK(fi_compare_atomicmsg(a.ep, &atomic, &comparand, nullptr, 1, &swap_to, nullptr, 1,
                            FI_TRIGGER));
    settle();
    a.expect({.send = 1});
    b.expect({});

    OK(fi_cntr_add(gate_a, 4));
    a.expect({.send = 2, .write = 1, .read = 2});
    CHECK(fetched == 5 && swapped == 10 && target == 5 && plain == 0 && tagged == 0);
    OK(fi_cntr_add(gate_b, 2));
    b.expect({.recv = 2, .remote_write = 1, .remote_read = 2});
    CHECK(plain == 10 && tagged == 5);
}

TEST_ALL_MODES(trigger, the_buffer_is_read_when_it_fires_and_its_region_can_be_gone)
{
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr();
    Transfer &write = transfer(a, b, Call::write, 20000).triggered_by(gate, 1);
    write.ep = a.open_alias(a.ep, FI_TRANSMIT | FI_TRIGGER);
    fid_mr *region = a.open_mr(write.source.data(), write.size);
    write.descriptor = fi_mr_desc(region);
    const Bytes wanted = write.source;
    std::ranges::fill(write.source, 0);
    write.post();
    a.close(&region->fid);
    std::ranges::copy(wanted, write.source.begin());
    OK(fi_cntr_add(gate, 1));
    a.expect({.write = 1});
    CHECK(write.arrived());
}

TEST_ALL_MODES(trigger, a_chain_runs_to_its_end_while_the_application_makes_no_calls)
{
    constexpr uint64_t trips = 100;
    Node a(trigger_config()), b(trigger_config());
    std::array<uint64_t, 2> words{};
    std::list<fi_triggered_context> contexts;
    const auto queue_writes = [&](Node &from, Node &to, uint64_t &word, uint64_t lag) {
        const fi_rma_iov remote{remote_address(&word), 8, fi_mr_key(to.open_mr(&word, 8))};
        for (uint64_t trip = 1; trip <= trips; trip++) {
            contexts.push_back(when(from.counter(FI_REMOTE_WRITE), trip + lag));
            const iovec iov{&trip, 8};
            const fi_msg_rma message{&iov, nullptr,          1, from.address_of(to), &remote,
                                     1,    &contexts.back(), 0};
            OK(fi_writemsg(from.ep, &message, FI_TRIGGER | FI_INJECT));
        }
    };
    queue_writes(b, a, words[0], 0);
    queue_writes(a, b, words[1], 0);
    OK(fi_cntr_add(a.counter(FI_REMOTE_WRITE), 1));
    await_word(words[0], trips);
    a.expect({.write = trips, .remote_write = trips + 1});
    b.expect({.write = trips, .remote_write = trips});
}

TEST_ALL_MODES(trigger, one_that_waits_costs_next_to_no_cpu)
{
    if (!on_model())
        skip("an emulated CPU's time says nothing");
    Node a(trigger_config()), b;
    connect(a, b);
    Transfer &reply = transfer(a, b, Call::writemsg).triggered_by(a.counter(FI_REMOTE_WRITE), 1);
    reply.post();
    sleep_ms(100);
    const double before = process_cpu_ms();
    sleep_ms(400);
    CHECK_LE(process_cpu_ms() - before, 40);
    a.passive = true;
    transfer(b, a, Call::write).post();
    expect_count(b.counter(FI_REMOTE_WRITE), 1);
}

TEST_ALL_MODES(trigger, one_that_is_queued_as_its_threshold_is_crossed_fires_exactly_once)
{
    const uint64_t rounds = on_model() ? 1500 : 100;
    Node a(trigger_config()), b(trigger_config());
    connect(a, b);
    fid_cntr *gate = a.counter(FI_REMOTE_WRITE);
    Transfer &nudge = transfer(b, a, Call::write);
    Transfer &write = transfer(a, b, Call::writemsg);
    std::atomic<uint64_t> round_begun = 0;
    // By the device and by a call, in turn.
    const Background crosser([&] {
        for (uint64_t round = 1; round <= rounds; round++) {
            while (round_begun < round)
                std::this_thread::yield();
            if (round % 2 == 0)
                nudge.post();
            else
                OK(fi_cntr_add(gate, 1));
        }
        return 0;
    });
    for (uint64_t round = 1; round <= rounds; round++) {
        round_begun = round;
        for (uint64_t delay = round % 16; delay > 0; delay--)
            std::this_thread::yield();
        write.triggered_by(gate, round).post();
        expect_count(b.counter(FI_REMOTE_WRITE), round);
    }
    OK(crosser.result());
    settle();
    a.expect({.write = rounds, .remote_write = rounds});
    b.expect({.write = rounds / 2, .remote_write = rounds});
}

TEST_ALL_MODES(trigger, a_cancelled_one_is_reported_and_never_starts)
{
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr();
    Transfer &kept = transfer(a, b, Call::writemsg).triggered_by(gate, 1).post();
    Transfer &cancelled = transfer(a, b, Call::writemsg).triggered_by(gate, 1).post();
    OK(fi_cancel(&a.ep->fid, &cancelled));
    expect_entry(a.tx_cq, &cancelled, FI_ECANCELED);
    OK(fi_cntr_add(gate, 1));
    OK(fi_cancel(&a.ep->fid, &kept));
    expect_entry(a.tx_cq, &kept);
    a.expect({.write = 1}, {.write = 1});
    STAYS(cancelled.untouched());
}

TEST(trigger, a_counter_is_polled_no_more_once_its_last_is_cancelled)
{
    need_counters();
    Node a(trigger_config()), b;
    connect(a, b);
    a.device.inject(SHMVERBS_FAULT_THRESHOLD_WAIT, UINT32_MAX);
    const auto idle_wakeups = [] {
        rusage before{}, after{};
        sleep_ms(200);
        OK(getrusage(RUSAGE_SELF, &before));
        sleep_ms(500);
        OK(getrusage(RUSAGE_SELF, &after));
        return after.ru_nvcsw - before.ru_nvcsw;
    };
    const long usual = idle_wakeups();
    Transfer &write = transfer(a, b, Call::writemsg).triggered_by(a.counter(FI_REMOTE_WRITE), 1);
    write.post();
    OK(fi_cancel(&a.ep->fid, &write));
    // To poll would add one in 10 ms.
    CHECK_LE(idle_wakeups(), usual + 25);
}

TEST_ALL_MODES(trigger, one_that_fails_is_reported_and_the_next_fires)
{
    need_errors_to_spare_others();
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr();
    Transfer &bad = transfer(a, b, Call::writemsg).with_bad_key().triggered_by(gate, 1).post();
    Transfer &good = transfer(a, b, Call::writemsg).triggered_by(gate, 1).post();
    OK(fi_cntr_add(gate, 1));
    a.expect({.write = 1}, {.write = 1});
    expect_entry(a.tx_cq, &bad, FI_EACCES);
    CHECK(good.arrived());
}

TEST(trigger, one_that_cannot_start_when_it_fires_is_reported)
{
    Node a(trigger_config()), b;
    connect(a, b);
    fid_cntr *gate = a.open_cntr();
    Transfer &write = transfer(a, b, Call::writemsg, MiB).triggered_by(gate, 1).post();
    a.device.inject(SHMVERBS_FAULT_REG_MR, UINT32_MAX);
    OK(fi_cntr_add(gate, 1));
    expect_entry(a.tx_cq, &write, FI_ENOMEM);
    a.expect({}, {.write = 1});
}

TEST(trigger, its_counters_stay_busy_until_it_has_gone_and_a_close_discards_it)
{
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr(), *named = a.open_cntr();
    Transfer &write = transfer(a, b, Call::writemsg).triggered_by(gate, 1).counted_by(named).post();
    REFUSED(fi_close(&gate->fid), -FI_EBUSY, "queued work refers to it");
    REFUSED(fi_close(&named->fid), -FI_EBUSY, "queued work refers to it");
    a.shut();
    OK(fi_cntr_add(gate, 1));
    STAYS(write.untouched());
    a.close(&gate->fid);
    a.close(&named->fid);
}

TEST(trigger, a_bad_one_or_one_too_many_is_refused_at_the_call)
{
    setenv("FI_VCNTR_TRIGGER_LIMIT", "3", 1);
    Node a(trigger_config()), b;
    fid_cntr *gate = a.open_cntr(), *named = a.open_cntr();
    const auto write = [&]() -> Transfer & { return transfer(a, b, Call::writemsg); };
    REFUSED(write().triggered_by(nullptr, 1).try_post(), -FI_EINVAL, "is not a counter of vcntr's");
    REFUSED(write().triggered_by(b.counter(FI_SEND), 1).try_post(), -FI_EDOMAIN,
            "belongs to another domain");
    REFUSED(transfer(b, a, Call::writemsg).triggered_by(b.counter(FI_SEND), 0).try_post(),
            -FI_EBADFLAGS, "without the capability FI_TRIGGER");
    Transfer &xpu = write().triggered_by(gate, 1);
    xpu.trigger.event_type = FI_TRIGGER_XPU;
    REFUSED(xpu.try_post(), -FI_ENOSYS, "FI_TRIGGER_THRESHOLD");
    Transfer &nowhere = write().triggered_by(gate, 1);
    nowhere.address = 99;
    REFUSED(nowhere.try_post(), -FI_EINVAL, "is not in the address vector");

    for (int i = 0; i < 3; i++)
        write().triggered_by(gate, 1).post();
    Transfer &extra = write().triggered_by(gate, 1).counted_by(named);
    REFUSED(extra.try_post(), -FI_ENOSPC, "FI_VCNTR_TRIGGER_LIMIT");
    a.close(&named->fid);
    OK(fi_cntr_add(gate, 1));
    a.expect({.write = 3});
    b.expect({.remote_write = 3});
    CHECK(extra.untouched());
    write().triggered_by(gate, 1).run();
}

// A search through what waits would take minutes.
TEST(trigger, a_quarter_of_a_million_are_cancelled_from_the_back_whether_they_wait_or_are_due)
{
    const size_t count = on_model() ? 250000 : 5000;
    Node a(trigger_config()), b;
    connect(a, b);
    fid_cntr *gate = a.open_cntr();
    Transfer &write = transfer(a, b, Call::write);
    const iovec iov{write.source.data(), write.size};
    const fi_rma_iov remote{write.remote_address, write.size, write.key};
    std::vector<fi_triggered_context> contexts(count);
    // Those at the front start if they are due, until the transmit queue is full.
    constexpr size_t spared = 2000;
    for (const bool due : {false, true}) {
        for (size_t index = 0; index < count; index++) {
            contexts[index] = when(gate, 1 + (due ? index : index % 1000));
            const fi_msg_rma message{&iov, nullptr,          1, write.address, &remote,
                                     1,    &contexts[index], 0};
            OK(fi_writemsg(a.ep, &message, FI_TRIGGER));
        }
        if (due) {
            b.device.pause();
            OK(fi_cntr_add(gate, count));
        }
        for (size_t index = count; index-- > (due ? spared : 0);) {
            OK(fi_cancel(&a.ep->fid, &contexts[index]));
            expect_entry(a.tx_cq, &contexts[index], FI_ECANCELED);
        }
    }
    b.device.resume();
    a.expect({.write = spared}, {.write = 2 * count - spared});
}

TEST(trigger, a_cancel_takes_one_of_its_own_endpoint_also_of_those_queued_since_the_last)
{
    Node a(trigger_config()), b;
    Endpoint other(a, trigger_config());
    fid_cntr *gate = a.open_cntr(), *second_gate = a.open_cntr();
    Transfer &write = transfer(a, b, Call::writemsg).triggered_by(gate, 1).post();
    OK(fi_cancel(&other.ep->fid, &write));
    write.triggered_by(second_gate, 1).post().post();
    for (int cancels = 0; cancels < 2; cancels++) {
        OK(fi_cancel(&a.ep->fid, &write));
        expect_entry(a.tx_cq, &write, FI_ECANCELED);
    }
    OK(fi_cntr_add(gate, 1));
    OK(fi_cntr_add(second_gate, 1));
    a.expect({.write = 1}, {.write = 2});
}
