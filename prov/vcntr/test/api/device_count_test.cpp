// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Who counts: the device where it can, with next to no completion entries.
#include "support/fixture.hpp"

using namespace test;

namespace {

constexpr uint64_t device_counted = FI_SEND | FI_WRITE | FI_READ | FI_REMOTE_WRITE | FI_REMOTE_READ;

void count_small_writes(Call call, uint64_t window)
{
    constexpr uint64_t writes = 3200;
    Node a({.mode = Mode::device, .selective = true}), b({.mode = Mode::device});
    b.address_of(a); // or else it would check by pings that its peer is still there
    Transfer &write = transfer(a, b, call).run();
    settle();
    const uint64_t initiator_entries = a.device.stats().cq_entries;
    const uint64_t target_entries = b.device.stats().cq_entries;
    for (uint64_t posted = 1; posted <= writes; posted++) {
        write.post();
        if (posted % window == 0)
            OK(fi_cntr_wait(a.counter(FI_WRITE), posted + 1, patience_ms));
    }
    CHECK_EQ(a.count(FI_WRITE), writes + 1);
    CHECK_EQ(a.device.count(device_writes), writes + 1);
    expect_count(b.counter(FI_REMOTE_WRITE), writes + 1);
    CHECK_EQ(b.device.count(device_remote_writes), writes + 1);
    // EFA has no request without an entry.
    CHECK_LE(a.device.stats().cq_entries - initiator_entries, on_srd() ? writes : writes / 64);
    CHECK_EQ(b.device.stats().cq_entries - target_entries, 0);
}

} // namespace

TEST(device_count, verbs_agree_with_fi_cntr_read_after_one_entry_per_64_writes)
{
    for (const Call call : {Call::write, Call::inject_write}) {
        for (const uint64_t window : {4, 64, 3200}) {
            note_case("windows of " + std::to_string(window));
            count_small_writes(call, window);
        }
    }
}

TEST(device_count, device_counts_each_user_operation_once_and_no_internal_traffic)
{
    Node a({.mode = Mode::device}), b({.mode = Mode::device});
    uint64_t eager = 0;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        transfer(a, b, call, size).run();
        eager += is_message(call) && size <= inject_size ? 1 : 0;
    }
    CHECK_EQ(a.device.count(device_sends), eager);
    CHECK_EQ(a.device.count(device_writes), a.count(FI_WRITE));
    CHECK_EQ(b.device.count(device_remote_writes), a.count(FI_WRITE));
    CHECK_EQ(b.device.count(device_remote_reads), a.count(FI_READ));
    CHECK_EQ(b.device.count(device_sends | device_writes | device_reads), 0);
    CHECK_EQ(a.device.count(device_remote_writes | device_remote_reads), 0);
}

TEST_ALL_MODES(device_count, query_tells_who_counted_each_event_and_why)
{
    Node a, b;
    for (const uint64_t event : all_events) {
        note_case(event_name(event));
        transfer_raising(event, a, b, event == FI_READ ? 20000 : 8).run().run();
        OK(fi_cntr_add(a.counter(event), 10));
        const fi_vcntr_cntr_info info = a.who_counts(a.counter(event));
        const bool by_device = current_mode() == Mode::device && (event & device_counted) != 0;
        CHECK_EQ(info.device_events, by_device ? event : 0);
        CHECK_EQ(info.host_events, by_device ? 0 : event);
        CHECK_EQ(info.host_reason == nullptr, by_device);
        CHECK_EQ(info.by_device, by_device ? 2 : 0);
        CHECK_EQ(info.by_host, by_device ? 0 : 2);
    }
    if (current_mode() != Mode::device)
        CHECK_EQ(a.device.stats().counters, 0);
}

TEST(device_count, device_counts_by_default)
{
    need_counters();
    Node a, b;
    transfer(a, b, Call::write).run();
    CHECK_EQ(a.who_counts(a.counter(FI_WRITE)).by_device, 1);
}

TEST(device_count, host_counts_rendezvous_delivery_bounced_reads_and_bytes)
{
    Node a({.mode = Mode::device}), b({.mode = Mode::device});
    fid_cntr *bytes = a.add_counter(FI_WRITE, FI_WAIT_NONE, count_bytes);
    transfer(a, b, Call::send, inject_size).run();
    transfer(a, b, Call::send, inject_size + 1).run();
    transfer(a, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).run();
    CHECK_EQ(a.who_counts(a.counter(FI_SEND)).by_device, 1);
    CHECK_EQ(a.who_counts(a.counter(FI_SEND)).by_host, 2);
    Transfer &read = transfer(a, b, Call::read).run();
    CHECK_EQ(a.who_counts(a.counter(FI_READ)).by_host, 1);
    read.descriptor = fi_mr_desc(a.open_mr(read.sink.data(), read.size));
    read.run();
    CHECK_EQ(a.who_counts(a.counter(FI_READ)).by_device, 1);
    CHECK_EQ(a.who_counts(bytes).host_events, FI_WRITE);
    CHECK(a.who_counts(bytes).host_reason != nullptr);
}

TEST(device_count, auto_falls_back_to_the_host_when_counters_run_out)
{
    Domain owner;
    Node b;
    owner.device.inject(SHMVERBS_FAULT_CREATE_COUNTER, UINT32_MAX);
    Endpoint a(owner, {});
    for (const uint64_t event : all_events) {
        transfer_raising(event, a, b).run();
        const fi_vcntr_cntr_info info = owner.who_counts(a.counter(event));
        CHECK(info.host_events == event && info.by_host == 1 && info.host_reason != nullptr);
    }
}

TEST(device_count, device_setting_fails_enable_and_bind_when_counters_run_out)
{
    for (const uint32_t skip : {0, 1}) {
        Node early({.mode = Mode::device, .enable = false});
        Node late({.mode = Mode::device, .counters = false});
        fid *cntr = &late.open_cntr()->fid;
        for (const Node *node : {&early, &late})
            node->device.inject(SHMVERBS_FAULT_CREATE_COUNTER, UINT32_MAX, 0, skip);
        REFUSED(fi_enable(early.ep), -FI_ENOMEM, "FI_VCNTR_COUNTERS");
        REFUSED(fi_ep_bind(late.ep, cntr, FI_SEND), -FI_ENOMEM, "FI_VCNTR_COUNTERS");
        for (const Node *node : {&early, &late}) {
            EVENTUALLY(node->device.stats().counters == 0);
            node->device.inject(SHMVERBS_FAULT_CREATE_COUNTER, 0);
        }
        OK(fi_enable(early.ep));
        OK(fi_ep_bind(late.ep, cntr, FI_SEND));
    }
}
