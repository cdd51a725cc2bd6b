// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What a burst of operations shares: completion entries, doorbells and acknowledgements.
#include "support/fixture.hpp"

#include <numeric>
#include <rdma/fi_atomic.h>
#include <rdma/fi_trigger.h>

using namespace test;

namespace {

constexpr uint64_t window = 64;

// One work request, which the device is given no earlier than the caller's next operation.
Transfer &start_with_more(Endpoint &from, Endpoint &to, Call call)
{
    Transfer &one = transfer(from, to, call, 8, FI_MORE);
    one.local_pieces = one.remote_pieces = 1;
    return one.start();
}

// It takes less than a tick, at which the provider's thread would catch up.
void await_acknowledged(const std::vector<Transfer *> &all)
{
    EVENTUALLY(std::ranges::all_of(all, &Transfer::arrived));
    all.front()->to.owner.device.stats(); // which waits until the device has finished them
}

// Deferred work that sets the counter to 0.
class DeferredSet {
public:
    DeferredSet(Node &node, fid_cntr *counter) : op_{counter, 0}
    {
        work_.threshold = 1;
        work_.triggering_cntr = node.open_cntr();
        work_.op_type = FI_OP_CNTR_SET;
        work_.op.cntr = &op_;
        OK(fi_control(&node.domain->fid, FI_QUEUE_WORK, &work_));
    }

    void fire() const { OK(fi_cntr_add(work_.triggering_cntr, 1)); }

private:
    fi_op_cntr op_;
    fi_deferred_work work_{};
};

void set_to_zero(Node &node, fid_cntr *counter, bool deferred)
{
    if (deferred)
        DeferredSet(node, counter).fire();
    else
        OK(fi_cntr_set(counter, 0));
}

} // namespace

TEST(batching, a_window_that_the_host_counts_takes_few_completion_entries)
{
    need_rc();
    constexpr uint64_t windows = 8;
    for (const Call call : {Call::inject, Call::inject_write}) {
        Node a({.mode = Mode::host}), b({.mode = Mode::host, .counters = false});
        transfer(a, b, call).start();
        expect_count(a.counter(event_of(call)), 1);
        const uint64_t before = a.device.stats().cq_entries;
        for (uint64_t round = 1; round <= windows; round++) {
            std::vector<Transfer *> all;
            while (all.size() < window)
                all.push_back(&transfer(a, b, call).post_receive());
            for (Transfer *one : all)
                one->post();
            expect_count(a.counter(event_of(call)), 1 + round * window);
        }
        CHECK_LE(a.device.stats().cq_entries - before, windows * window / 16);
    }
}

TEST(batching, a_lone_operation_takes_one_work_request)
{
    for (const Call call : plain_calls) {
        Node a({.mode = Mode::host}), b({.mode = Mode::host, .counters = false});
        transfer(a, b, call).start();
        expect_count(a.counter(event_of(call)), 1);
        settle();
        const uint64_t before = a.device.stats().send_requests;
        for (uint64_t count = 2; count <= 9; count++) {
            transfer(a, b, call).start();
            expect_count(a.counter(event_of(call)), count);
        }
        CHECK_EQ(a.device.stats().send_requests - before, 8);
    }
}

TEST(batching, a_lone_write_tells_a_target_that_counts_on_the_host_by_itself)
{
    need_rc();
    constexpr uint64_t rounds = 30; // for which the target has to grant more, several times
    Node a({.mode = Mode::host}), b({.mode = Mode::host});
    fid_cntr *bytes = b.add_counter(FI_REMOTE_WRITE, FI_WAIT_NONE, count_bytes);
    transfer(a, b, Call::write, 0).run();
    settle();
    const uint64_t before = a.device.stats().send_requests;
    const uint64_t targets_before = b.device.stats().send_requests;
    for (uint64_t round = 0; round < rounds; round++)
        for (const size_t size : some_sizes)
            transfer(a, b, Call::write, size).run().release();
    const uint64_t writes = rounds * some_sizes.size();
    CHECK_EQ(a.device.stats().send_requests - before, writes);
    CHECK_LE(b.device.stats().send_requests - targets_before, writes / 16);
    expect_count(bytes, rounds * std::reduce(some_sizes.begin(), some_sizes.end()));
    b.expect({.remote_write = 1 + writes});
    CHECK(drain(b.rx_cq).empty());
}

TEST(batching, a_target_does_not_wait_at_its_close_for_a_grant_to_reach_a_peer_that_is_stopped)
{
    need_rc();
    Node a({.mode = Mode::host}), b({.mode = Mode::host});
    transfer(a, b, Call::write).run();
    settle();
    a.device.pause();
    const uint64_t before = b.device.stats().send_requests;
    while (b.device.stats().send_requests == before)
        transfer(a, b, Call::write).run();
    const double start = now_ms();
    b.shut();
    CHECK_LE(now_ms() - start, patience_ms); // a third of the timeout
}

TEST_ALL_MODES(batching, cq_data_can_be_the_value_by_which_a_write_does_that)
{
    constexpr uint64_t value = 0x9e3779b9;
    Node a, b;
    const Transfer &one = transfer(a, b, Call::write);
    for (uint64_t count = 1; count <= 3; count++) {
        POST(fi_inject_writedata(a.ep, one.source.data(), one.size, value, one.address,
                                 one.remote_address, one.key));
        const Entry entry = next_entry(b.rx_cq);
        CHECK(entry.data == value && entry.len == one.size && one.arrived());
        b.expect({.remote_write = count});
    }
}

TEST_ALL_MODES(batching, the_end_of_a_burst_reaches_a_descriptor_that_was_armed_before_it)
{
    Node a({.cq_wait = FI_WAIT_FD}), b;
    connect(a, b);
    for (const Call call : plain_calls) {
        a.reset();
        a.passive = true;
        EVENTUALLY(a.trywait(&a.tx_cq->fid) == 0);
        for (int i = 0; i < 5; i++)
            transfer(a, b, call).start();
        for (size_t entries = 0; entries < 5; entries += drain(a.tx_cq).size())
            if (a.trywait(&a.tx_cq->fid) == 0)
                EVENTUALLY(readable(wait_fd(&a.tx_cq->fid)));
    }
}

TEST_ALL_MODES(batching, operations_with_fi_more_go_out_with_the_next_whatever_its_peer)
{
    Node a, b, c;
    connect(a, b);
    connect(a, c);
    // The provider's thread can post them early, but not every time.
    bool were_kept = false;
    for (int round = 0; round < 20 && !were_kept; round++) {
        settle();
        const uint64_t before = a.device.stats().send_requests;
        std::vector<Transfer *> all;
        for (const Call call : {Call::sendmsg, Call::writemsg, Call::sendmsg})
            all.push_back(&start_with_more(a, b, call));
        were_kept |= a.device.stats().send_requests == before;
        all.push_back(&transfer(a, c, Call::write).start());
        CHECK_LE(before + all.size(), a.device.stats().send_requests);
        for (const Transfer *one : all)
            EVENTUALLY(one->arrived());
    }
    CHECK(were_kept);
}

TEST_ALL_MODES(batching, a_batch_with_fi_more_is_one_post)
{
    constexpr uint64_t batch = 16;
    Node a, b({.counters = false});
    for (const Call call : msg_calls) {
        transfer(a, b, call).start();
        expect_count(a.counter(event_of(call)), 1);
        // The provider's thread can post a part early, but not every time.
        uint64_t fewest = UINT64_MAX;
        for (uint64_t round = 1; round <= 20 && fewest > 1; round++) {
            const uint64_t before = a.device.stats().posts;
            for (uint64_t index = 1; index <= batch; index++) {
                Transfer &one = transfer(a, b, call, 8, index < batch ? FI_MORE : 0);
                one.local_pieces = one.remote_pieces = 1;
                one.start();
            }
            fewest = std::min(fewest, a.device.stats().posts - before);
            expect_count(a.counter(event_of(call)), 1 + round * batch);
        }
        CHECK_EQ(fewest, 1);
    }
}

TEST_ALL_MODES(batching, a_backlog_goes_to_the_device_in_chains)
{
    constexpr uint64_t backlog = 256;
    Node a, b({.counters = false});
    b.device.pause();
    for (uint64_t index = 0; index < backlog; index++)
        transfer(a, b, Call::write).post();
    const uint64_t before = a.device.stats().posts;
    b.device.resume();
    expect_count(a.counter(FI_WRITE), backlog);
    CHECK_LE(a.device.stats().posts - before, backlog / 8);
}

TEST_ALL_MODES(batching, an_operation_with_fi_more_that_nothing_follows_needs_no_further_call)
{
    Node a, b;
    connect(a, b);
    a.passive = true;
    for (const Call call : {Call::sendmsg, Call::writemsg}) {
        const Transfer &one = start_with_more(a, b, call);
        EVENTUALLY(one.arrived());
    }
}

TEST_ALL_MODES(batching, a_call_that_fails_starts_what_fi_more_has_delayed)
{
    Node a, b;
    connect(a, b);
    for (const Call call : {Call::send, Call::sendv, Call::write, Call::readmsg}) {
        const uint64_t before = a.device.stats().send_requests;
        const Transfer &delayed = start_with_more(a, b, Call::writemsg);
        Transfer &bad = transfer(a, b, call);
        bad.address = 99;
        CHECK_EQ(bad.try_post(), -FI_EINVAL);
        CHECK(a.device.stats().send_requests > before);
        EVENTUALLY(delayed.arrived());
    }
}

TEST_ALL_MODES(batching, a_set_overwrites_a_burst_that_has_arrived_and_no_other_counter_loses_it)
{
    need_rc();
    for (const Call call : plain_calls) {
        Node a, b;
        const uint64_t event = event_of(call);
        fid_cntr *bytes = a.add_counter(event, FI_WAIT_NONE, count_bytes);
        fid_cntr *other = a.add_counter(event);
        transfer(a, b, call).run();
        a.passive = true;
        std::vector<Transfer *> all;
        while (all.size() < 10) {
            Transfer &one = transfer(a, b, call);
            if (call == Call::read) // or its data would arrive only with its completion
                one.descriptor = fi_mr_desc(a.open_mr(one.sink.data(), one.size));
            all.push_back(&one);
        }
        for (Transfer *one : all)
            one->start();
        await_acknowledged(all);
        set_to_zero(a, a.counter(event), call == Call::write);
        OK(fi_cntr_set(bytes, 0));
        expect_count(other, 11);
        transfer(a, b, call).start();
        expect_count(other, 12);
        expect_count(a.counter(event), 1);
        expect_count(bytes, 8);
    }
}

TEST_ALL_MODES(batching, a_set_that_was_deferred_before_a_burst_overwrites_it_at_once)
{
    need_rc();
    Node a, b;
    connect(a, b);
    a.passive = true;
    DeferredSet set(a, a.counter(FI_WRITE));
    std::vector<Transfer *> all;
    while (all.size() < 10)
        all.push_back(&transfer(a, b, Call::write).post());
    await_acknowledged(all);
    b.device.pause(); // so that no flush request is answered
    set.fire();
    CHECK_EQ(a.count(FI_WRITE), 0);
    b.device.resume();
    transfer(a, b, Call::write).post();
    expect_count(a.counter(FI_WRITE), 1);
    STAYS(a.count(FI_WRITE) == 1);
}

TEST_ALL_MODES(batching, a_set_leaves_a_burst_that_cannot_have_arrived_to_be_counted)
{
    Node a, b;
    connect(a, b);
    b.device.pause();
    for (int i = 0; i < 10; i++)
        transfer(a, b, Call::write).post();
    OK(fi_cntr_set(a.counter(FI_WRITE), 0));
    b.device.resume();
    expect_count(a.counter(FI_WRITE), 10);
}

// Only the first is signalled, and it alone gets through.
TEST_ALL_MODES(batching, a_set_leaves_the_rest_of_a_burst_to_be_counted_if_its_peer_has_stopped)
{
    need_rc();
    for (const bool deferred : {false, true}) {
        Node a, b;
        connect(a, b);
        fid_cntr *counter = a.counter(FI_WRITE);
        a.passive = true;
        await_acknowledged({&transfer(a, b, Call::write).post()});
        b.device.pause();
        for (int i = 0; i < 10; i++)
            transfer(a, b, Call::write).post();
        set_to_zero(a, counter, deferred);
        CHECK_EQ(fi_cntr_read(counter), 0);
        b.device.resume();
        expect_count(counter, 10);
    }
}

TEST_ALL_MODES(batching, no_count_of_a_burst_shows_before_its_entry)
{
    for (const Call call : {Call::sendmsg, Call::writemsg})
        for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_MORE}}) {
            Node a, b;
            connect(a, b);
            a.reset();
            a.passive = true;
            std::vector<Transfer *> all;
            while (all.size() < 10) {
                Transfer &one = transfer(a, b, call, 8, all.size() < 9 ? flags : 0);
                one.local_pieces = one.remote_pieces = 1;
                all.push_back(&one.start());
            }
            await_acknowledged(all);
            b.device.pause(); // so that no flush request is answered
            const uint64_t count = a.count(event_of(call));
            CHECK_LE(count, drain(a.tx_cq).size());
            b.device.resume();
        }
}

TEST(batching, a_trigger_starts_its_operation_at_once_in_spite_of_fi_more)
{
    Node a({.caps = Config().caps | FI_TRIGGER}), b;
    connect(a, b);
    fid_cntr *gate = a.open_cntr();
    Transfer &one = transfer(a, b, Call::writemsg, 8, FI_MORE).triggered_by(gate, 1);
    one.local_pieces = one.remote_pieces = 1;
    one.start();
    const uint64_t before = a.device.stats().send_requests;
    OK(fi_cntr_add(gate, 1));
    CHECK(a.device.stats().send_requests > before);
    EVENTUALLY(one.arrived());
}

TEST_ALL_MODES(batching, atomics_that_arrive_together_share_acknowledgements_but_not_errors)
{
    const Config config{.caps = Config().caps | FI_ATOMIC};
    uint64_t word = 0;
    Node a(config), b(config);
    connect(a, b);
    a.reset();
    const uint64_t key = fi_mr_key(b.open_mr(&word, sizeof word));
    const uint64_t one = 1, before = b.device.stats().send_requests;
    std::array<char, window> contexts{};
    const char *const bad = &contexts[window / 2];

    b.device.pause();
    for (char &context : contexts)
        POST(fi_atomic(a.ep, &one, 1, nullptr, a.address_of(b), remote_address(&word),
                       &context == bad ? key + 1 : key, FI_UINT64, FI_SUM, &context));
    b.device.resume();
    for (size_t i = 0; i < window; i++) {
        const Entry entry = next_entry(a.tx_cq);
        CHECK_EQ(entry.err, entry.op_context == bad ? FI_EACCES : 0);
        CHECK_EQ(++*static_cast<char *>(entry.op_context), 1);
    }
    CHECK_EQ(word, window - 1);
    a.expect({.write = window - 1}, {.write = 1});
    // SRD hands them over a few at a time.
    CHECK_LE(b.device.stats().send_requests - before, on_srd() ? window - 1 : window / 4);
}

TEST_ALL_MODES(batching, a_send_with_a_descriptor_is_read_in_place_and_alone_fails_without_it)
{
    for (const uint64_t level : {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE}) {
        Node a, b;
        Transfer &whole = transfer(a, b, Call::sendmsg, 4000, level);
        Transfer &bereft = transfer(a, b, Call::sendmsg, 4000, level);
        whole.local_pieces = bereft.local_pieces = 1;
        whole.descriptor = fi_mr_desc(a.open_mr(whole.source.data(), whole.size));
        fid_mr *region = a.open_mr(bereft.source.data(), bereft.size);
        bereft.descriptor = fi_mr_desc(region);

        // They wait for their first connection meanwhile.
        b.device.pause();
        bereft.post();
        whole.start();
        a.close(&region->fid);
        b.device.resume();
        expect_entry(a.tx_cq, &bereft, FI_EFAULT);
        expect_entry(a.tx_cq, &whole);
        EVENTUALLY(whole.arrived());
        a.expect({.send = 1}, {.send = 1});
    }
}
