// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Counters that are bound to regions.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>

using namespace test;

namespace {

// Sends the transfer to another's region.
Transfer &aim_at(Transfer &one, const Transfer &other)
{
    one.remote_address = other.remote_address;
    one.key = other.key;
    return one;
}

void post_times(Transfer &one, uint64_t times)
{
    for (uint64_t i = 0; i < times; i++)
        one.post();
}

// Keeps the notices from `a` waiting for some milliseconds, behind a message whose lane is late.
void delay_notices(Node &a, Node &b)
{
    if (!on_model() || on_srd())
        skip("it needs to lose a handshake and nothing else");
    a.device.drop_handshakes(1);
    transfer(a, b, Call::send).start();
}

} // namespace

TEST_ALL_MODES(region, each_write_counts_once_on_the_region_and_the_endpoint_and_never_early)
{
    Node a({.selective = true}), b;
    fid_cntr *cntr = b.open_cntr();
    Counts done;
    for (const auto [call, size] : cases(rma_calls, all_sizes)) {
        if (event_of(call) == FI_READ)
            continue;
        Transfer &write = transfer(a, b, call, size).with_region_counter(cntr).post();
        expect_count(cntr, ++done.write);
        CHECK(write.arrived());
        expect_count(a.counter(FI_WRITE), done.write);
        write.release();
    }
    a.expect(done);
    b.expect({.remote_write = done.write});
    expect_device_count(b, cntr, done.write);
}

TEST_ALL_MODES(region, a_counter_for_each_region_counts_with_no_call_at_the_target)
{
    Node a({.selective = true}), b({.caps = FI_RMA});
    b.passive = true;
    const std::array cntrs{b.open_cntr(), b.open_cntr(), b.open_cntr()};
    std::vector<Transfer *> writes;
    writes.reserve(cntrs.size());
    for (fid_cntr *cntr : cntrs)
        writes.push_back(&transfer(a, b, Call::inject_write).with_region_counter(cntr));
    Transfer &elsewhere = transfer(a, b, Call::inject_write);
    for (int round = 0; round < 100; round++) {
        for (size_t i = 0; i < writes.size(); i++)
            post_times(*writes[i], i + 1);
        elsewhere.post();
    }
    a.expect({.write = 700});
    for (size_t i = 0; i < cntrs.size(); i++)
        expect_device_count(b, cntrs.at(i), 100 * (i + 1));
}

TEST(region, the_target_takes_no_completion_entry_for_what_its_device_counts)
{
    need_counters();
    Node a({.selective = true}), b;
    fid_cntr *cntr = b.open_cntr();
    Transfer &write = transfer(a, b, Call::inject_write).with_region_counter(cntr).run();
    settle();
    const uint64_t before = b.device.stats().cq_entries;
    post_times(write, 5000);
    expect_count(cntr, 5001);
    CHECK_EQ(b.device.stats().cq_entries, before);
}

TEST_ALL_MODES(region, one_counter_on_two_regions_and_two_counters_on_one)
{
    Node a({.selective = true}), b;
    fid_cntr *both = b.open_cntr(), *first = b.open_cntr();
    fid_cntr *bytes = b.open_cntr(FI_WAIT_UNSPEC, count_bytes);
    Transfer &one = transfer(a, b, Call::write, 100).with_region_counter(both);
    Transfer &two = transfer(a, b, Call::write, 1000).with_region_counter(both);
    one.with_region_counter(first);
    two.with_region_counter(bytes);
    post_times(one, 30);
    post_times(two, 40);
    expect_device_count(b, both, 70);
    expect_device_count(b, first, 30);
    expect_count(bytes, 40000);

    // A write that spans both regions is one operation.
    const iovec local{two.source.data(), 1000};
    const std::array<fi_rma_iov, 2> remote{
        {{one.remote_address, 100, one.key}, {two.remote_address, 900, two.key}}};
    const fi_msg_rma spanning{&local, nullptr, 1, one.address, remote.data(), 2, nullptr, 0};
    POST(fi_writemsg(a.ep, &spanning, 0));
    expect_count(both, 71);
    expect_count(first, 31);
    a.expect({.write = 71});
    b.expect({.remote_write = 71});
    expect_count(both, 71);
}

TEST_ALL_MODES(region, counters_of_several_domains_endpoints_and_initiators_stay_apart)
{
    const Config config{.selective = true};
    Node a(config), b(config), c(config);
    Endpoint second(b, config);
    fid_cntr *at_b = b.open_cntr(), *at_c = c.open_cntr();
    Transfer &a_to_b = transfer(a, b, Call::write).with_region_counter(at_b);
    Transfer &a_to_c = transfer(a, c, Call::write).with_region_counter(at_c);
    Endpoint third(b, config);
    post_times(a_to_b, 1);
    post_times(aim_at(transfer(c, b, Call::write), a_to_b), 2);
    post_times(aim_at(transfer(a, second, Call::write), a_to_b), 4);
    post_times(aim_at(transfer(c, third, Call::write), a_to_b), 8);
    post_times(a_to_c, 16);
    post_times(aim_at(transfer(b, c, Call::write), a_to_c), 32);
    expect_device_count(b, at_b, 15);
    expect_device_count(c, at_c, 48);
    second.expect({.remote_write = 4});
    third.expect({.remote_write = 8});
    second.shut();
    expect_count(at_b, 15);
}

TEST_ALL_MODES(region, a_bind_and_a_close_take_effect_for_a_peer_that_is_writing_already)
{
    Node a({.selective = true}), b;
    Transfer &write = transfer(a, b, Call::inject_write);
    uint64_t total = 0;
    std::vector<fid_cntr *> cntrs;
    for (int round = 0; round < 4; round++) {
        post_times(write, 100);
        a.expect({.write = total += 100});
        b.expect({.remote_write = total});
        for (size_t i = 0; i < cntrs.size(); i++)
            expect_count(cntrs[i], 100 * (cntrs.size() - i));
        write.with_region_counter(cntrs.emplace_back(b.open_cntr()));
    }
    REFUSED(fi_close(&cntrs.front()->fid), -FI_EBUSY, "open objects depend on it");
    write.release();
    expect_count(cntrs.front(), 300);
    for (fid_cntr *cntr : cntrs)
        b.close(&cntr->fid);
    transfer(a, b, Call::inject_write).run();
    b.expect({.remote_write = total + 1});
}

TEST_ALL_MODES(region, a_close_at_the_initiators_completion_loses_no_count)
{
    constexpr uint64_t rounds = 40;
    Node a, b;
    fid_cntr *cntr = b.open_cntr();
    b.passive = true;
    for (uint64_t round = 0; round < rounds; round++) {
        Transfer &write = transfer(a, b, Call::write).with_region_counter(cntr).post();
        expect_entry(a.tx_cq, &write);
        write.release();
    }
    expect_count(cntr, rounds);
    b.expect({.remote_write = rounds});
}

TEST_ALL_MODES(region, a_fence_passes_a_write_that_had_to_ask_who_counts_it)
{
    Node a({.selective = true}), b;
    connect(a, b);
    fid_cntr *cntr = b.open_cntr();
    Transfer &first = transfer(a, b, Call::write).with_region_counter(cntr);
    Transfer &fenced = transfer(a, b, Call::sendmsg, 8, FI_FENCE);
    first.post();
    fenced.run();
    expect_count(cntr, 1);
}

TEST_ALL_MODES(region, the_initiators_choice_and_the_targets_counter_go_together)
{
    Node a({.selective = true}), b;
    fid_cntr *named = a.open_cntr(), *of_region = b.open_cntr();
    Transfer &write =
        transfer(a, b, Call::writemsg).counted_by(named).with_region_counter(of_region);
    write.local_pieces = write.remote_pieces = 1;
    Transfer &silent = aim_at(transfer(a, b, Call::writemsg, 8, FI_VCNTR_NO_CNTR), write);
    for (int i = 0; i < 300; i++) {
        write.post();
        silent.post();
    }
    expect_device_count(a, named, 300);
    expect_device_count(b, of_region, 600);
    a.expect({});
    b.expect({.remote_write = 600});
}

TEST_ALL_MODES(region, atomics_that_change_it_count_and_reads_and_failures_do_not)
{
    const Config config{.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT};
    Node a(config), b(config);
    std::array<uint64_t, 2> words{};
    uint64_t one = 1, fetched = 0;
    fid_mr *region = b.open_mr(words.data(), 8);
    fid_cntr *cntr = b.open_cntr();
    OK(fi_mr_bind(region, &cntr->fid, FI_REMOTE_WRITE));
    const fi_addr_t to = a.address_of(b);
    const uint64_t at = remote_address(words.data()), key = fi_mr_key(region);

    POST(fi_atomic(a.ep, &one, 1, nullptr, to, at, key, FI_UINT64, FI_SUM, nullptr));
    for (const fi_op op : {FI_SUM, FI_ATOMIC_READ})
        POST(fi_fetch_atomic(a.ep, &one, 1, nullptr, &fetched, nullptr, to, at, key, FI_UINT64, op,
                             nullptr));
    a.expect({.write = 1, .read = 2});
    POST(fi_read(a.ep, &fetched, 8, nullptr, to, at, key, nullptr));
    a.expect({.write = 1, .read = 3});
    POST(fi_write(a.ep, &one, 8, nullptr, to, at + 8, key, nullptr));
    a.expect({.write = 1, .read = 3}, {.write = 1});
    expect_count(cntr, 2);
    POST(fi_write(a.ep, &one, 8, nullptr, to, at, key, nullptr));
    expect_count(cntr, 3);
    CHECK_EQ(words[0], 1);
}

TEST(region, host_counts_past_the_cap_and_for_an_initiator_of_any_kind)
{
    need_counters();
    setenv("FI_VCNTR_POOL_LIMIT", "1", 1);
    setenv("FI_VCNTR_COUNTERS", "auto", 1);
    Node b;
    Node by_device({.selective = true}), by_host({.mode = Mode::host, .selective = true});
    const std::array cntrs{b.open_cntr(), b.open_cntr()};
    for (fid_cntr *cntr : cntrs) {
        Transfer &write = transfer(by_device, b, Call::write).with_region_counter(cntr);
        post_times(write, 50);
        post_times(aim_at(transfer(by_host, b, Call::write), write), 50);
        expect_count(cntr, 100);
    }
    b.expect({.remote_write = 200});
    CHECK_EQ(b.who_counts(cntrs[0]).by_device, 100);
    CHECK_EQ(b.who_counts(cntrs[1]).by_host, 100);
    CHECK(std::strstr(b.who_counts(cntrs[1]).host_reason, "FI_VCNTR_POOL_LIMIT") != nullptr);
}

TEST(region, past_the_cap_device_counting_refuses_the_bind_and_the_rest_goes_on)
{
    need_counters();
    setenv("FI_VCNTR_POOL_LIMIT", "1", 1);
    Node a({.mode = Mode::device}), b;
    fid_cntr *first = b.open_cntr(), *second = b.open_cntr();
    Transfer &write = transfer(a, b, Call::write).with_region_counter(first).run();
    REFUSED(fi_mr_bind(write.region, &second->fid, FI_REMOTE_WRITE), -FI_ENOSPC,
            "FI_VCNTR_POOL_LIMIT");
    write.run();
    expect_count(first, 2);
    expect_count(second, 0);
    write.release();
    transfer(a, b, Call::write).with_region_counter(second).run();
    CHECK_EQ(b.who_counts(second).by_device, 1);
}

TEST(region, an_endpoint_that_has_failed_to_enable_forgets_the_regions_that_close)
{
    need_counters();
    setenv("FI_VCNTR_POOL_LIMIT", "1", 1);
    Node a({.mode = Mode::device}), b({.mode = Mode::device, .enable = false});
    Transfer &one = transfer(a, b, Call::write).with_region_counter(b.open_cntr());
    Transfer &two = transfer(a, b, Call::write).with_region_counter(b.open_cntr());
    REFUSED(fi_enable(b.ep), -FI_ENOSPC, "FI_VCNTR_POOL_LIMIT");
    one.release();
    two.release();
    OK(fi_enable(b.ep));
    fid_cntr *cntr = b.open_cntr();
    transfer(a, b, Call::write).with_region_counter(cntr).run();
    expect_count(cntr, 1);
}

TEST(region, host_counts_when_the_target_has_no_qp_for_the_lane)
{
    need_counters();
    Node a({.selective = true}), b;
    connect(a, b);
    transfer(a, b, Call::send, MiB).run();
    transfer(b, a, Call::send, MiB).run();
    fid_cntr *cntr = b.open_cntr();
    b.device.inject(SHMVERBS_FAULT_CREATE_QP);
    post_times(transfer(a, b, Call::write).with_region_counter(cntr), 10);
    expect_count(cntr, 10);
    expect_count(b.counter(FI_REMOTE_WRITE), 10);
    CHECK_EQ(b.who_counts(cntr).by_host, 10);
    CHECK(b.who_counts(cntr).host_reason != nullptr);
}

TEST(region, a_write_on_its_lane_counts_once_on_an_endpoint_counter_that_the_host_counts)
{
    need_counters();
    setenv("FI_VCNTR_COUNTERS", "auto", 1);
    uint64_t word = 0;
    Node a({.selective = true}), b;
    fid_cntr *late = b.open_placed({0, FI_VCNTR_IN_MEMORY, 0, {&word, 0, 0, 0}, {}, 0}).front();
    OK(fi_ep_bind(b.ep, &late->fid, FI_REMOTE_WRITE));
    fid_cntr *bytes = b.add_counter(FI_REMOTE_WRITE, FI_WAIT_UNSPEC, count_bytes);
    fid_cntr *cntr = b.open_cntr();
    post_times(transfer(a, b, Call::write).with_region_counter(cntr), 10);
    post_times(transfer(a, b, Call::write), 5);
    a.expect({.write = 15});
    settle();
    b.expect({.remote_write = 15});
    expect_count(cntr, 10);
    expect_count(bytes, uint64_t{15} * 8);
    expect_count(late, 15);
}

TEST(region, a_notice_that_arrives_as_the_endpoint_closes_does_not_count_its_write_again)
{
    need_counters();
    setenv("FI_VCNTR_COUNTERS", "auto", 1);
    setenv("FI_VCNTR_POOL_LIMIT", "0", 1);
    Node a({.selective = true}), b;
    fid_cntr *bytes = b.open_cntr(FI_WAIT_UNSPEC, count_bytes);
    Transfer &write = transfer(a, b, Call::write).with_region_counter(bytes).run();
    expect_count(bytes, 8);
    delay_notices(a, b);
    write.post();
    EVENTUALLY(a.count(FI_WRITE) == 2 && b.count(FI_REMOTE_WRITE) == 2);
    b.shut();
    CHECK_EQ(b.count(FI_REMOTE_WRITE), 2);
}

TEST(region, the_others_count_a_write_whose_notice_comes_after_one_counter_has_gone)
{
    need_counters();
    uint64_t word = 0;
    Node a({.selective = true}), b;
    fid_cntr *cntr = b.open_placed({0, FI_VCNTR_IN_MEMORY, 0, {&word, 0, 0, 0}, {}, 0}).front();
    fid_cntr *other = b.open_cntr();
    Transfer &write = transfer(a, b, Call::write).with_region_counter(cntr);
    write.with_region_counter(other).run();
    delay_notices(a, b);
    write.post();
    EVENTUALLY(fi_cntr_read(cntr) == 2);
    write.release();
    b.close(&cntr->fid);
    b.expect({.recv = 1, .remote_write = 2});
    expect_count(other, 2);
    b.close(&other->fid);
}

TEST_ALL_MODES(region, the_host_counts_promptly_while_the_initiator_makes_no_calls)
{
    if (!on_model())
        skip("an emulated CPU's time says nothing");
    constexpr uint64_t rounds = 12;
    Node a({.selective = true}), b({.caps = FI_RMA});
    a.passive = true;
    fid_cntr *bytes = b.open_cntr(FI_WAIT_UNSPEC, count_bytes);
    Transfer &write = transfer(a, b, Call::write).with_region_counter(bytes);
    const double start = now_ms();
    for (uint64_t done = 1; done <= rounds; done++) {
        write.post();
        OK(fi_cntr_wait(bytes, 8 * done, patience_ms));
    }
    // The provider's thread ticks every 250 ms.
    CHECK_LE(now_ms() - start, 125 * rounds);
}

TEST(region, a_bad_bind_is_refused)
{
    Node a, b;
    fid_cntr *cntr = b.open_cntr();
    Transfer &write = transfer(a, b, Call::write);
    for (const uint64_t flags : std::array<uint64_t, 3>{0, FI_REMOTE_READ | FI_READ, FI_WRITE})
        REFUSED(fi_mr_bind(write.region, &cntr->fid, flags), -FI_EBADFLAGS,
                "the events of a region");
    REFUSED(fi_mr_bind(write.region, &a.counter(FI_SEND)->fid, FI_REMOTE_WRITE), -FI_EDOMAIN,
            "belongs to another domain");
    REFUSED(fi_mr_bind(write.region, &b.tx_cq->fid, FI_REMOTE_WRITE), -FI_EINVAL,
            "is not a counter of vcntr's");
    write.with_region_counter(cntr);
    REFUSED(fi_mr_bind(write.region, &cntr->fid, FI_REMOTE_WRITE), -FI_EINVAL, "already counts");
    OK(fi_mr_enable(write.region));
    write.run();
    expect_count(cntr, 1);
}
