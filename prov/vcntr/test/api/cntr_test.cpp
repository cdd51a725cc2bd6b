// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The values of a counter, and what it can be bound to.
#include "support/fixture.hpp"

#include <sys/resource.h>

using namespace test;

namespace {

// While it lives, malloc() has nothing to give.
class EmptyHeap {
public:
    EmptyHeap()
    {
        OK(getrlimit(RLIMIT_DATA, &usual_));
        const rlimit none{1, usual_.rlim_max};
        OK(setrlimit(RLIMIT_DATA, &none));
        // The bound is for a kernel that ignores the limit.
        size_t left = 256 * MiB;
        for (const size_t size : {64 * KiB, KiB, sizeof(void *)}) {
            for (void *block = nullptr; left >= 64 * KiB && (block = std::malloc(size));) {
                *static_cast<void **>(block) = std::exchange(blocks_, block);
                left -= size;
            }
        }
    }
    ~EmptyHeap()
    {
        setrlimit(RLIMIT_DATA, &usual_);
        while (blocks_ != nullptr)
            std::free(std::exchange(blocks_, *static_cast<void **>(blocks_)));
    }
    EmptyHeap(const EmptyHeap &) = delete;
    EmptyHeap &operator=(const EmptyHeap &) = delete;

private:
    rlimit usual_{};
    void *blocks_ = nullptr;
};

} // namespace

TEST(cntr, add_and_set_change_one_value_each)
{
    Domain owner;
    for (const fi_wait_obj wait : all_wait_objects) {
        fid_cntr *cntr = owner.open_cntr(wait);
        CHECK(fi_cntr_read(cntr) == 0 && fi_cntr_readerr(cntr) == 0);
        OK(fi_cntr_add(cntr, 5));
        OK(fi_cntr_add(cntr, 2));
        CHECK(fi_cntr_read(cntr) == 7 && fi_cntr_readerr(cntr) == 0);
        OK(fi_cntr_adderr(cntr, 3));
        OK(fi_cntr_adderr(cntr, 1));
        CHECK(fi_cntr_read(cntr) == 7 && fi_cntr_readerr(cntr) == 4);
        OK(fi_cntr_set(cntr, 2));
        CHECK(fi_cntr_read(cntr) == 2 && fi_cntr_readerr(cntr) == 4);
        OK(fi_cntr_seterr(cntr, UINT64_MAX));
        CHECK(fi_cntr_read(cntr) == 2 && fi_cntr_readerr(cntr) == UINT64_MAX);
    }
}

TEST(cntr, counter_keeps_its_context_and_has_default_flags)
{
    Domain owner;
    fi_cntr_attr attr{};
    fid_cntr *cntr = nullptr;
    OK(fi_cntr_open(owner.domain, &attr, &cntr, &owner));
    CHECK(cntr->fid.context == &owner);
    CHECK_EQ(cntr->fid.fclass, FI_CLASS_CNTR);
    uint64_t flags = 1;
    OK(fi_control(&cntr->fid, FI_GETOPSFLAG, &flags));
    CHECK_EQ(flags, 0);
    OK(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags));
    OK(fi_close(&cntr->fid));
}

TEST_ALL_MODES(cntr, set_and_add_combine_with_counted_operations)
{
    Node a, b;
    for (const uint64_t event : all_events) {
        Transfer &operation = transfer_raising(event, a, b).run().run();
        OK(fi_cntr_set(a.counter(event), 1));
        operation.run();
        OK(fi_cntr_add(a.counter(event), 100));
        operation.run();
        CHECK_EQ(a.count(event), 103);
    }
}

TEST_ALL_MODES(cntr, domain_holds_1024_counters_that_all_count)
{
    Node a, b;
    CHECK_LE(1024, std::min<size_t>(a.info->domain_attr->cntr_cnt, INT32_MAX));
    std::vector<fid_cntr *> counters;
    for (size_t i = 0; i < 1024; i++)
        counters.push_back(a.add_counter(all_events.at(i % all_events.size())));
    for (const uint64_t event : all_events)
        transfer_raising(event, a, b).run();
    for (fid_cntr *cntr : counters)
        expect_count(cntr, 1);
}

TEST_ALL_MODES(cntr, every_combination_of_bind_flags_counts_just_its_events)
{
    Node a({.counters = false, .enable = false}), b;
    std::array<fid_cntr *, 64> counters{};
    std::array<uint64_t, 64> bound{};
    for (size_t bits = 1; bits < 64; bits++) {
        for (size_t i = 0; i < all_events.size(); i++)
            bound.at(bits) |= (bits >> i & 1U) != 0 ? all_events.at(i) : 0;
        counters.at(bits) = a.add_counter(bound.at(bits));
    }
    OK(fi_enable(a.ep));
    std::array<uint64_t, 64> expected{};
    for (const uint64_t event : all_events) {
        note_case(event_name(event));
        transfer_raising(event, a, b).start();
        for (size_t bits = 1; bits < 64; bits++) {
            expected.at(bits) += (bound.at(bits) & event) != 0 ? 1 : 0;
            expect_count(counters.at(bits), expected.at(bits));
        }
    }
}

TEST_ALL_MODES(cntr, counter_may_gain_events_in_separate_binds)
{
    Node a, b;
    fid_cntr *cntr = a.open_cntr();
    for (const uint64_t event : all_events)
        OK(fi_ep_bind(a.ep, &cntr->fid, event));
    for (const uint64_t event : all_events)
        transfer_raising(event, a, b).run();
    expect_count(cntr, all_events.size());
}

TEST_ALL_MODES(cntr, binding_after_enable_counts_only_later_operations)
{
    Node a, b;
    for (const uint64_t event : all_events) {
        note_case(event_name(event));
        Transfer &operation = transfer_raising(event, a, b).run().run();
        fid_cntr *late = a.add_counter(event);
        CHECK_EQ(fi_cntr_read(late), 0);
        operation.run();
        expect_count(late, 1);
        CHECK_EQ(a.count(event), 3);
    }
}

TEST_ALL_MODES(cntr, first_counter_may_be_bound_after_traffic_has_flowed)
{
    Node a({.counters = false}), b({.counters = false});
    for (const Call call : plain_calls) {
        note_case(event_name(event_of(call)));
        Transfer &operation = transfer(a, b, call).start();
        expect_entry(a.tx_cq, &operation);
        if (is_message(call))
            expect_entry(b.rx_cq, &operation);
        settle();
        fid_cntr *initiator = a.add_counter(event_of(call));
        fid_cntr *target = b.add_counter(target_event_of(call));
        operation.start();
        expect_entry(a.tx_cq, &operation);
        settle();
        expect_count(initiator, 1);
        expect_count(target, 1);
    }
}

TEST_ALL_MODES(cntr, counter_sums_its_endpoints_and_outlives_them)
{
    Node a, b;
    Endpoint second(a, {});
    for (const uint64_t event : all_events)
        OK(fi_ep_bind(second.ep, &a.counter(event)->fid, event));
    for (const uint64_t event : all_events) {
        transfer_raising(event, a, b).run();
        transfer_raising(event, second, b).run();
    }
    a.expect({2, 2, 2, 2, 2, 2});
    second.expect({1, 1, 1, 1, 1, 1});
    second.shut();
    a.expect({2, 2, 2, 2, 2, 2});
    for (const uint64_t event : all_events)
        transfer_raising(event, a, b).run();
    a.shut();
    a.expect({3, 3, 3, 3, 3, 3});
}

TEST_ALL_MODES(cntr, bytes_counter_adds_the_length_of_every_call_at_both_ends)
{
    Node a, b;
    fid_cntr *initiator = a.add_counter(FI_SEND | FI_WRITE | FI_READ, FI_WAIT_NONE, count_bytes);
    fid_cntr *target =
        b.add_counter(FI_RECV | FI_REMOTE_WRITE | FI_REMOTE_READ, FI_WAIT_NONE, count_bytes);
    uint64_t total = 0;
    for (const auto [call, size] : cases(all_calls, all_sizes)) {
        transfer(a, b, call, size).run();
        total += size;
        expect_count(initiator, total);
        expect_count(target, total);
    }
}

TEST_ALL_MODES(cntr, bytes_counter_bound_late_counts_only_later_bytes)
{
    Node a, b;
    connect(a, b);
    for (const uint64_t event : all_events) {
        note_case(event_name(event));
        fid_cntr *bytes = a.add_counter(event, FI_WAIT_UNSPEC, count_bytes);
        settle();
        transfer_raising(event, a, b, 1000).run();
        expect_count(bytes, 1000);
    }
}

TEST_ALL_MODES(cntr, bytes_counter_takes_received_length_and_one_error_per_failure)
{
    Node a, b;
    fid_cntr *written = a.add_counter(FI_WRITE, FI_WAIT_NONE, count_bytes);
    fid_cntr *received = b.add_counter(FI_RECV, FI_WAIT_NONE, count_bytes);
    Transfer &roomy = transfer(a, b, Call::send, 100);
    roomy.receive_size = 110;
    roomy.run();
    Transfer &truncated = transfer(a, b, Call::send, 100);
    truncated.receive_size = 10;
    truncated.start();
    transfer(a, b, Call::write, 100).with_bad_key().post();
    a.expect({.send = 2}, {.write = 1});
    b.expect({.recv = 1}, {.recv = 1});
    CHECK(fi_cntr_read(written) == 0 && fi_cntr_readerr(written) == 1);
    CHECK(fi_cntr_read(received) == 100 && fi_cntr_readerr(received) == 1);
}

TEST(cntr, a_read_returns_the_count_when_memory_has_run_out)
{
    if (heap_in_use() == 0)
        skip("the sanitizer has a malloc of its own");
    Node a({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER}), b;
    connect(a, b);
    settle();
    fid_cntr *written = a.counter(FI_WRITE), *follower = a.open_cntr();
    // The first work that becomes due in a domain takes memory.
    fi_op_cntr add{follower, 1};
    fi_deferred_work work{{}, 1, written, nullptr, FI_OP_CNTR_ADD, {}};
    work.op.cntr = &add;
    OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, &work));
    // So do a thread's first exception and the log, so these make room.
    for (int refusals = 0; refusals < 2000; refusals++)
        CHECK_EQ(fi_close(&follower->fid), -FI_EBUSY);
    clear_log();

    uint64_t value = 1, errors = 0;
    {
        const EmptyHeap empty;
        fi_cntr_add(written, 1);
        for (int reads = 0; reads < 20 && value == 1 && errors == 0; reads++) {
            value = fi_cntr_read(written);
            errors = fi_cntr_readerr(written);
        }
    }
    CHECK_EQ(value, 1);
    CHECK_EQ(errors, 0);
    OK(fi_cntr_add(written, 0));
    expect_count(follower, 1);
}
