// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Counters of one operation and of one address, and operations that are not counted.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

using namespace test;

namespace {

constexpr uint64_t transmit_events = FI_SEND | FI_WRITE | FI_READ;

fid_cntr *address_counter(Endpoint &at, const Endpoint &peer, uint64_t events = transmit_events)
{
    fid_cntr *cntr = at.owner.open_cntr();
    OK(at.owner.ops().addr_bind(at.ep, at.address_of(peer), cntr, events));
    return cntr;
}

Transfer &word_write(Endpoint &from, Endpoint &to, fid_cntr *cntr)
{
    Transfer &write = transfer(from, to, Call::writemsg).counted_by(cntr);
    write.local_pieces = write.remote_pieces = 1;
    return write;
}

// Has each of the counters count one write, and returns how many the device has counted.
size_t count_one_each(Node &a, Node &b, const std::vector<fid_cntr *> &cntrs)
{
    size_t by_device = 0;
    for (fid_cntr *cntr : cntrs) {
        const Transfer &write = word_write(a, b, cntr).post();
        expect_count(cntr, 1);
        CHECK(write.arrived());
        by_device += a.who_counts(cntr).by_device;
    }
    return by_device;
}

} // namespace

TEST_ALL_MODES(choice, named_counter_alone_counts_each_kind_and_size_once_and_never_early)
{
    Node a({.selective = true}), b;
    fid_cntr *cntr = a.open_cntr();
    Counts at_target;
    uint64_t done = 0;
    for (const auto [call, size] : cases(msg_calls, all_sizes)) {
        Transfer &one = transfer(a, b, call, size, FI_DELIVERY_COMPLETE).counted_by(cntr).start();
        expect_count(cntr, ++done);
        CHECK(one.arrived());
        one.release();
        at_target[target_event_of(call)]++;
    }
    a.expect({});
    b.expect(at_target);
    CHECK(drain(a.tx_cq).empty());
}

TEST_ALL_MODES(choice, device_counts_for_each_named_counter_among_interleaved_operations)
{
    Node a({.selective = true}), b;
    const std::array cntrs{a.open_cntr(), a.open_cntr(), a.open_cntr()};
    Transfer &usual = transfer(a, b, Call::write);
    const std::array named{&word_write(a, b, cntrs[0]),
                           &transfer(a, b, Call::readmsg, 20000).counted_by(cntrs[1]),
                           &transfer(a, b, Call::sendmsg).counted_by(cntrs[2])};
    constexpr uint64_t rounds = 200;
    for (uint64_t round = 0; round < rounds; round++) {
        usual.post();
        usual.post();
        for (Transfer *one : named)
            one->start();
    }
    for (fid_cntr *cntr : cntrs)
        expect_device_count(a, cntr, rounds);
    a.expect({.write = 2 * rounds});
    b.expect({.recv = rounds, .remote_write = 3 * rounds, .remote_read = rounds});
}

TEST_ALL_MODES(choice, tagged_messages_receives_and_atomics_can_name_a_counter)
{
    const Config config{.caps = FI_TAGGED | FI_ATOMIC | FI_RMA_EVENT};
    Node a(config), b(config);
    fi_vcntr_context at_a{.trigger = {}, .cntr = a.open_cntr()};
    fi_vcntr_context at_b{.trigger = {}, .cntr = b.open_cntr()};
    uint64_t operand = 5, target = 1, fetched = 0, received = 0;

    const iovec out{&operand, 8}, in{&received, 8};
    const fi_msg_tagged send{&out, nullptr, 1, a.address_of(b), 7, 0, &at_a, 0};
    const fi_msg_tagged receive{&in, nullptr, 1, FI_ADDR_UNSPEC, 7, 0, &at_b, 0};
    OK(fi_trecvmsg(b.ep, &receive, FI_VCNTR_CNTR));
    POST(fi_tsendmsg(a.ep, &send, FI_VCNTR_CNTR));
    expect_device_count(a, at_a.cntr, 1);
    expect_count(at_b.cntr, 1);
    CHECK_EQ(received, 5);

    const fi_ioc source{&operand, 1};
    fi_ioc result{&fetched, 1};
    const fi_rma_ioc remote{remote_address(&target), 1, fi_mr_key(b.open_mr(&target, 8))};
    const fi_msg_atomic sum{&source, nullptr,   1,      a.address_of(b), &remote,
                            1,       FI_UINT64, FI_SUM, &at_a,           0};
    POST(fi_atomicmsg(a.ep, &sum, FI_VCNTR_CNTR));
    POST(fi_fetch_atomicmsg(a.ep, &sum, &result, nullptr, 1, FI_VCNTR_CNTR));
    expect_count(at_a.cntr, 3);
    CHECK_EQ(fetched, 6);
    a.expect({});
    b.expect({.remote_write = 1, .remote_read = 1});
}

TEST_ALL_MODES(choice, uncounted_operation_has_its_entry_and_counts_at_the_target)
{
    Node a, b;
    fid_cntr *of_address = address_counter(a, b);
    Counts at_target;
    for (const auto [call, size] : cases(msg_calls, some_sizes)) {
        Transfer &one = transfer(a, b, call, size, FI_VCNTR_NO_CNTR).start();
        expect_entry(a.tx_cq, &one);
        EVENTUALLY(one.arrived());
        at_target[target_event_of(call)]++;
    }
    expect_entry(a.tx_cq,
                 &transfer(a, b, Call::writemsg, 8, FI_VCNTR_NO_CNTR).with_bad_key().post(),
                 FI_EACCES);
    b.expect(at_target);
    a.expect({});
    expect_count(of_address, 0);
    expect_errors(of_address, 0);
}

TEST_ALL_MODES(choice, an_alias_gives_the_flags_to_the_calls_that_take_none)
{
    Node a, b;
    fid_cntr *cntr = a.open_cntr();
    fid_ep *naming = a.open_alias(a.ep, FI_TRANSMIT | FI_VCNTR_CNTR);
    fid_ep *silent = a.open_alias(a.ep, FI_TRANSMIT | FI_VCNTR_NO_CNTR);
    uint64_t named = 0;
    for (const Call call : all_calls) {
        if (takes_flags(call))
            continue;
        Transfer &one = transfer(a, b, call).counted_by(cntr);
        one.ep = naming;
        if (is_inject(call)) {
            REFUSED(one.try_post(), -FI_EINVAL, "need the operation's context");
        } else {
            one.start();
            named++;
        }
        Transfer &other = transfer(a, b, call);
        other.ep = silent;
        other.start();
        EVENTUALLY(other.arrived());
    }
    expect_count(cntr, named);
    a.expect({});
}

TEST_ALL_MODES(choice, failure_moves_the_named_counter_alone_and_its_lane_goes_on)
{
    need_errors_to_spare_others();
    Node a({.selective = true}), b;
    fid_cntr *cntr = a.open_cntr();
    Transfer &good = word_write(a, b, cntr);
    Transfer &gone = word_write(a, b, cntr);
    for (uint64_t done = 2; done <= 4; done += 2) {
        good.post();
        gone.post();
        expect_count(cntr, done);
    }
    b.close(&std::exchange(gone.region, nullptr)->fid);
    good.post();
    gone.post();
    good.post();
    expect_errors(cntr, 1);
    expect_entry(a.tx_cq, &gone, FI_EACCES);
    expect_device_count(a, cntr, 6);
    a.expect({});
}

TEST_ALL_MODES(choice, address_counter_counts_beside_the_endpoints_what_goes_to_that_peer)
{
    Node a({.selective = true}), b, c;
    transfer(a, b, Call::write).run();
    fid_cntr *to_b = address_counter(a, b);
    fid_cntr *writes_to_c = address_counter(a, c, FI_WRITE);
    fid_cntr *late = a.add_counter(transmit_events);
    uint64_t each = 0, writes = 0;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        transfer(a, b, call, size).run().release();
        transfer(a, c, call, size).run().release();
        expect_count(to_b, ++each);
        expect_count(writes_to_c, writes += event_of(call) == FI_WRITE ? 1 : 0);
    }
    expect_device_count(a, writes_to_c, writes);
    expect_count(late, 2 * each);

    fid_cntr *named = a.open_cntr();
    word_write(a, b, named).post();
    expect_count(named, 1);
    expect_count(to_b, each);
}

TEST_ALL_MODES(choice, an_address_can_have_several_counters_and_a_counter_several_addresses)
{
    Node a({.selective = true}), b, c;
    fid_cntr *both = address_counter(a, b, FI_WRITE);
    OK(a.ops().addr_bind(a.ep, a.address_of(c), both, FI_WRITE));
    fid_cntr *bytes = a.open_cntr(FI_WAIT_UNSPEC, count_bytes);
    OK(a.ops().addr_bind(a.ep, a.address_of(c), bytes, FI_WRITE));
    Transfer &to_b = transfer(a, b, Call::inject_write), &to_c = transfer(a, c, Call::inject_write);
    for (int i = 0; i < 500; i++) {
        to_b.post();
        to_c.post();
    }
    expect_device_count(a, both, 1000);
    expect_count(bytes, 4000);
    a.expect({.write = 1000});
    REFUSED(fi_close(&both->fid), -FI_EBUSY, "open objects depend on it");
}

TEST(choice, host_counts_past_the_cap_and_says_why_and_a_closed_counter_frees_its_place)
{
    need_counters();
    setenv("FI_VCNTR_COUNTERS", "auto", 1);
    setenv("FI_VCNTR_POOL_LIMIT", " 2 ", 1);
    Node a({.selective = true}), b;
    const std::vector cntrs{a.open_cntr(), a.open_cntr(), a.open_cntr(), a.open_cntr()};
    CHECK_EQ(count_one_each(a, b, cntrs), 2);
    const fi_vcntr_cntr_info last = a.who_counts(cntrs.back());
    CHECK_EQ(last.host_events, FI_WRITE);
    CHECK(std::strstr(last.host_reason, "FI_VCNTR_POOL_LIMIT") != nullptr);

    for (int round = 0; round < 3; round++) {
        fid_cntr *fresh = a.open_cntr();
        if (round == 0)
            a.close(&cntrs.front()->fid);
        CHECK_EQ(count_one_each(a, b, {fresh}), 1);
        a.close(&fresh->fid);
    }
    a.expect({});
}

TEST(choice, past_the_cap_device_counting_refuses_the_call)
{
    need_counters();
    setenv("FI_VCNTR_POOL_LIMIT", "1", 1);
    Node a({.mode = Mode::device}), b;
    CHECK_EQ(count_one_each(a, b, {a.open_cntr()}), 1);
    fid_cntr *further = a.open_cntr();
    Transfer &refused = word_write(a, b, further);
    REFUSED(refused.try_post(), -FI_ENOSPC, "FI_VCNTR_POOL_LIMIT");
    STAYS(refused.untouched());
    a.close(&further->fid);
}

TEST(choice, host_counts_when_the_device_has_no_further_counter_or_qp)
{
    need_counters();
    for (const auto fault : {SHMVERBS_FAULT_CREATE_COUNTER, SHMVERBS_FAULT_CREATE_QP}) {
        Node a({.selective = true}), b;
        transfer(a, b, Call::write).run();
        a.device.inject(fault);
        fid_cntr *cntr = a.open_cntr();
        CHECK_EQ(count_one_each(a, b, {cntr}), 0);
        CHECK(a.who_counts(cntr).host_reason != nullptr);
        a.expect({.write = 1});
        b.expect({.remote_write = 2});
    }
}

TEST_ALL_MODES(choice, counter_cannot_be_closed_under_its_operation_and_gives_back_its_qps)
{
    Node a({.selective = true}), b;
    transfer(a, b, Call::send, MiB).run();
    transfer(a, b, Call::write).run();
    const shmverbs_stats before = on_model() ? a.device.stats() : shmverbs_stats{};
    fid_cntr *cntr = a.open_cntr();
    Transfer &unmatched = transfer(a, b, Call::sendmsg, MiB).counted_by(cntr).post();
    REFUSED(fi_close(&cntr->fid), -FI_EBUSY, "operations that it counts are under way");
    unmatched.post_receive();
    word_write(a, b, cntr).post();
    expect_count(cntr, 2);
    a.close(&cntr->fid);
    if (on_model()) {
        CHECK_EQ(a.device.stats().qps, before.qps);
        CHECK_EQ(a.device.stats().counters, before.counters);
    }
}

TEST_ALL_MODES(choice, operations_that_have_completed_on_many_lanes_leave_room_for_more)
{
    Node a({.tx_size = 16, .selective = true}), b;
    for (int lane = 0; lane < 8; lane++) {
        Transfer &write = word_write(a, b, a.open_cntr());
        // One too few for any to be signalled.
        for (uint64_t done = 1; done < 64; done++) {
            OK(write.try_post());
            expect_count(write.cntr, done);
        }
    }
}

TEST_ALL_MODES(choice, the_query_tells_of_what_only_the_host_can_count)
{
    Node a({.selective = true}), b;
    fid_cntr *cntr = a.open_cntr();
    transfer(a, b, Call::sendmsg, MiB).counted_by(cntr).start();
    expect_count(cntr, 1);
    CHECK_EQ(a.who_counts(cntr).host_events, FI_SEND);
    CHECK(a.who_counts(cntr).host_reason != nullptr);

    fi_vcntr_context context{.trigger = {}, .cntr = cntr};
    const fi_msg receive{nullptr, nullptr, 0, FI_ADDR_UNSPEC, &context, 0};
    OK(fi_recvmsg(a.ep, &receive, FI_VCNTR_CNTR));
    transfer(b, a, Call::send, 0).post();
    word_write(a, b, cntr).post();
    expect_count(cntr, 3);
    CHECK_EQ(a.who_counts(cntr).device_events, current_mode() == Mode::device ? FI_WRITE : 0);
}

TEST(choice, a_missing_or_foreign_counter_and_a_bad_binding_are_refused)
{
    Node a, b;
    fid_cntr *cntr = a.open_cntr();
    for (const Call call : msg_calls) {
        REFUSED(transfer(a, b, call).counted_by(nullptr).try_post(), -FI_EINVAL,
                "is not a counter of vcntr's");
        REFUSED(transfer(a, b, call).counted_by(b.counter(FI_SEND)).try_post(), -FI_EDOMAIN,
                "belongs to another domain");
    }
    const fi_msg bare{nullptr, nullptr, 0, a.address_of(b), nullptr, 0};
    REFUSED(fi_sendmsg(a.ep, &bare, FI_VCNTR_CNTR), -FI_EINVAL, "need the operation's context");

    const auto bind = a.ops().addr_bind;
    REFUSED(bind(a.ep, 99, cntr, FI_WRITE), -FI_EINVAL, "is not in the address vector");
    REFUSED(bind(a.ep, a.address_of(b), cntr, 0), -FI_EBADFLAGS, "an address has the events");
    REFUSED(bind(a.ep, a.address_of(b), cntr, FI_RECV), -FI_EBADFLAGS, "are not supported for");
    REFUSED(bind(a.ep, a.address_of(b), b.counter(FI_SEND), FI_WRITE), -FI_EDOMAIN,
            "belongs to another domain");
    REFUSED(bind(nullptr, a.address_of(b), cntr, FI_WRITE), -FI_EINVAL,
            "is not an endpoint of vcntr's");
    OK(bind(a.ep, a.address_of(b), cntr, FI_WRITE));
    REFUSED(bind(a.ep, a.address_of(b), cntr, FI_SEND | FI_WRITE), -FI_EINVAL, "already counts");
    transfer(a, b, Call::send).run();
    expect_count(cntr, 0);
    a.expect({.send = 1});
}
