// An endpoint takes only the QPs and device counters that its work needs.
#include "support/fixture.hpp"

#include <list>

using namespace test;

namespace {

struct Uncounted : Node {
    Uncounted() : Node({.counters = false}) {}
};

void finish(Transfer &one, Where where = {})
{
    expect_entry(one.from.tx_cq, one.context(), 0, where);
    if (is_message(one.call))
        expect_entry(one.to.rx_cq, &one, 0, where);
    check(one.arrived(), "the data has arrived", where);
}

void exchange(Endpoint &a, Endpoint &b, Call call, size_t size, Where where = {})
{
    finish(transfer(a, b, call, size).start(where), where);
    finish(transfer(b, a, call, size).start(where), where);
}

// However many peers it has, a domain that sends long messages has one QP to bind its windows.
constexpr uint64_t for_windows = 1;

// Besides the one that its address names.
void expect_qps(const Node &node, uint64_t on_rc, Where where = {})
{
    const uint64_t wanted = 1 + (on_srd() ? 0 : on_rc);
    for (Period period(patience_ms); node.device.stats().qps > wanted;)
        period.step_or_fail("the end of spare QPs", where);
    check(node.device.stats().qps == wanted, "it has as many QPs as expected", where);
}

} // namespace

TEST_ALL_MODES(few_qps, messages_with_no_counter_take_one_qp_or_two_with_long_ones)
{
    Uncounted a, b;
    for (const size_t size : {size_t{8}, inject_size})
        exchange(a, b, Call::send, size);
    expect_qps(a, 1);
    expect_qps(b, 1);
    exchange(a, b, Call::send, MiB);
    for (const Node *node : {&a, &b}) {
        expect_qps(*node, 2 + for_windows);
        CHECK_EQ(node->device.stats().counters, 0);
    }
}

TEST(few_qps, counters_that_the_host_keeps_cost_no_qp)
{
    Node a({.mode = Mode::host}), b({.mode = Mode::host});
    exchange(a, b, Call::send, 8);
    a.expect({.send = 1, .recv = 1});
    expect_qps(a, 1);
    CHECK_EQ(a.device.stats().counters, 0);
}

TEST(few_qps, a_receive_counter_takes_no_device_counter)
{
    Uncounted a, b;
    fid_cntr *received = a.add_counter(FI_RECV);
    exchange(a, b, Call::send, 8);
    expect_count(received, 1);
    expect_qps(a, 1);
    CHECK_EQ(a.device.stats().counters, 0);
}

TEST(few_qps, both_ends_can_begin_at_once_whichever_handshakes_are_lost)
{
    if (srd_has("fatal_errors"))
        skip("each loss costs a QP");
    for (uint32_t lost = 0; lost < 9; lost++) {
        note_case("lost " + std::to_string(lost));
        Uncounted a, b;
        a.device.drop_handshakes(lost % 3 > 0, lost % 3 / 2);
        b.device.drop_handshakes(lost / 3 > 0, lost / 3 / 2);
        Transfer &there = transfer(a, b, Call::send, MiB).post_receive();
        Transfer &back = transfer(b, a, Call::send, MiB).post_receive();
        there.post();
        back.post();
        finish(there);
        finish(back);
        expect_qps(a, 2 + for_windows);
        expect_qps(b, 2 + for_windows);
    }
}

TEST(few_qps, a_broken_qp_that_both_ends_use_loses_and_reorders_nothing)
{
    need_rc();
    constexpr uint32_t count = 24;
    for (const shmverbs_fault_kind fault : {SHMVERBS_FAULT_LOSE_REQUEST, SHMVERBS_FAULT_LOSE_ACK})
        for (const size_t size : {size_t{8}, 100 * KiB})
            for (const bool both : {false, true}) {
                Uncounted a, b;
                exchange(a, b, Call::send, size);
                const uint32_t requests = size > inject_size ? device_reads : device_sends;
                a.device.inject(fault, 1, requests, count / 2);
                b.device.inject(fault, both, requests, count / 2);
                std::vector<Transfer *> all;
                for (uint32_t i = 0; i < count; i++) {
                    all.push_back(&transfer(a, b, Call::send, size).start());
                    all.push_back(&transfer(b, a, Call::send, size).start());
                }
                for (const Transfer *one : all) {
                    CHECK_EQ(next_entry(one->from.tx_cq).err, 0);
                    CHECK_EQ(next_entry(one->to.rx_cq).err, 0);
                }
                for (const Transfer *one : all)
                    CHECK(one->arrived());
                CHECK(a.device.stats().faults + b.device.stats().faults > 0);
                exchange(a, b, Call::send, size);
                expect_qps(a, size > inject_size ? 2 + for_windows : 1);
            }
}

TEST(few_qps, a_bad_key_fails_none_of_the_peers_work)
{
    need_errors_to_spare_others();
    Uncounted a, b;
    exchange(a, b, Call::write, 8);
    exchange(a, b, Call::send, 8);
    std::vector<Transfer *> sound;
    for (int round = 0; round < 8; round++) {
        for (const Call call : plain_calls)
            sound.push_back(&transfer(b, a, call, MiB).start());
        Transfer &bad = transfer(a, b, Call::write).with_bad_key().post();
        expect_entry(a.tx_cq, &bad, FI_EACCES);
    }
    for (size_t i = 0; i < sound.size(); i++)
        CHECK_EQ(next_entry(b.tx_cq).err, 0);
    for (const Transfer *one : sound)
        CHECK(one->arrived());
}

TEST_ALL_MODES(few_qps, the_first_bind_has_the_device_count_also_for_connected_peers)
{
    for (const uint64_t event : {FI_SEND, FI_WRITE, FI_READ, FI_REMOTE_WRITE}) {
        note_case(event_name(event));
        Uncounted a, b;
        for (const Call call : plain_calls)
            exchange(a, b, call, 8);
        CHECK_EQ(a.device.stats().counters, 0);
        fid_cntr *counter = a.add_counter(event);
        for (int i = 0; i < 3; i++)
            finish(transfer_raising(event, a, b, event == FI_READ ? MiB : 8).start());
        expect_device_count(a, counter, 3);
    }
}

TEST(few_qps, the_host_counts_for_an_endpoint_that_gets_no_further_qp)
{
    need_counters();
    if (!on_srd())
        skip("only SRD takes one QP for all its counters");
    for (const bool late : {false, true}) {
        Node a({.counters = !late, .enable = late}), b;
        a.device.inject(SHMVERBS_FAULT_CREATE_QP, UINT32_MAX);
        clear_log();
        if (!late)
            OK(fi_enable(a.ep));
        fid_cntr *counter = a.add_counter(FI_WRITE | FI_REMOTE_WRITE);
        CHECK(logged("the host counts for this endpoint"));
        exchange(a, b, Call::write, 8);
        expect_count(counter, 2);
        CHECK_EQ(a.who_counts(counter).by_host, 2);
        expect_qps(a, 0);
        EVENTUALLY(a.device.stats().counters == 0);
    }
}

TEST(few_qps, the_host_counts_for_a_peer_with_which_there_is_no_further_qp)
{
    need_counters();
    need_rc();
    for (const Call call : {Call::send, Call::write})
        for (const bool at_target : {false, true}) {
            Uncounted a, b;
            // A reply can take the QP on which its request has come.
            if (call == Call::send)
                finish(transfer(b, a, call, 8).start());
            else
                exchange(a, b, call, 8);
            fid_cntr *counter = a.add_counter(event_of(call));
            (at_target ? b : a).device.inject(SHMVERBS_FAULT_CREATE_QP, UINT32_MAX);
            for (int i = 0; i < 3; i++)
                finish(transfer(a, b, call, 8).start());
            expect_count(counter, 3);
            CHECK_EQ(a.who_counts(counter).by_host, 3);
        }
}

TEST(few_qps, work_waits_for_that_qp_if_the_device_has_to_count)
{
    need_counters();
    need_rc();
    Node a({.mode = Mode::device}), b;
    finish(transfer(b, a, Call::send, MiB).start());
    a.device.inject(SHMVERBS_FAULT_CREATE_QP, 3);
    finish(transfer(a, b, Call::send, 8).start());
    expect_count(a.counter(FI_SEND), 1);
    CHECK_EQ(a.who_counts(a.counter(FI_SEND)).by_device, 1);
    CHECK_EQ(a.device.stats().faults, 3);
}

TEST_ALL_MODES(few_qps, as_many_endpoints_as_ep_cnt_says_can_be_open_and_count)
{
    if (!on_model() || (on_srd() && has_quirk("shared_numbers")))
        skip("the promise is of a device that has no other users");
    if (!on_srd())
        setenv("SHMVERBS_LIMITS", "qp=24", 1);
    Domain owner;
    const size_t promised = owner.info->domain_attr->ep_cnt;
    std::list<Endpoint> all;
    while (all.size() < promised)
        all.emplace_back(owner, Config{}).passive = true;
    transfer(all.back(), all.front(), Call::write).run();
    expect_device_count(owner, all.back().counter(FI_WRITE), 1);

    Query query;
    query.hints->domain_attr->ep_cnt = promised + 1;
    CHECK_EQ(query.ask(), -FI_ENODATA);
}
