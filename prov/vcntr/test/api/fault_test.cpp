// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Faults of the network and the device: nothing is dropped, and nothing is executed twice.
#include "support/fixture.hpp"

using namespace test;

namespace {

constexpr std::array losses{SHMVERBS_FAULT_LOSE_REQUEST, SHMVERBS_FAULT_LOSE_ACK};

// Sends messages of every size, with one loss at that device, and checks that each arrives once.
void send_through_loss(Node &a, Node &b, const Device &device, shmverbs_fault_kind loss,
                       uint32_t op_mask, uint32_t skip)
{
    note_case("fault " + std::to_string(loss) + " after " + std::to_string(skip) + " requests");
    const uint64_t faults = device.stats().faults;
    device.inject(loss, 1, op_mask, skip);
    std::vector<Transfer *> messages;
    for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_DELIVERY_COMPLETE}})
        for (const size_t size : some_sizes)
            messages.push_back(&transfer(a, b, Call::sendmsg, size, flags).start());
    Transfer &spare = transfer(a, b, Call::send).post_receive();
    a.expect({.send = messages.size()});
    b.expect({.recv = messages.size()});
    CHECK_EQ(device.stats().faults, faults + 1);
    spare.post();
    a.expect({.send = messages.size() + 1});
    b.expect({.recv = messages.size() + 1});
    CHECK(spare.arrived());
    for (const Transfer *message : messages)
        CHECK(message->arrived());
    a.reset();
    b.reset();
}

// The operation is refused by the call for that cause, or ends in exactly one count.
void expect_an_outcome(Node &a, Transfer &operation, const char *cause)
{
    const uint64_t event = event_of(operation.call);
    fid_cntr *const target = operation.to.counter(target_event_of(operation.call));
    const uint64_t targeted = fi_cntr_read(target);
    ssize_t result = 0;
    EVENTUALLY((result = operation.try_post()) != -FI_EAGAIN);
    if (result == 0) {
        const bool failed = next_entry(a.tx_cq).err != 0;
        a.expect(only(event, failed ? 0 : 1), only(event, failed ? 1 : 0));
        CHECK(failed || operation.arrived());
        if (!failed)
            expect_count(target, targeted + 1);
    } else {
        CHECK(logged(cause));
        a.expect({});
    }
    a.reset();
}

} // namespace

TEST_ALL_MODES(fault, lost_rma_fails_once_and_later_operations_work)
{
    Node a, b;
    connect(a, b);
    for (const shmverbs_fault_kind loss : losses) {
        for (const auto [call, size] : cases(rma_calls, std::array<size_t, 2>{8, 300000})) {
            const uint64_t event = event_of(call);
            a.device.inject(loss, 1, event == FI_WRITE ? device_writes : device_reads);
            const Transfer &lost = transfer(a, b, call, size).post();
            expect_entry(a.tx_cq, lost.context(), FI_EIO);

            const Transfer &next = transfer(a, b, call, size).post();
            a.expect(only(event, 1), only(event, 1));
            CHECK(next.arrived());
            if (!is_inject(call))
                expect_entry(a.tx_cq, &next);
            EVENTUALLY(b.count(target_event_of(call)) >= 1);
            CHECK_LE(b.count(target_event_of(call)), loss == SHMVERBS_FAULT_LOSE_ACK ? 2 : 1);
            // With no order, any part of a piece between the lost one and the last can land.
            const bool has_middle = on_srd() && size > inject_size &&
                                    (call == Call::writev || call == Call::writemsg ||
                                     call == Call::readv || call == Call::readmsg);
            const auto is_empty = [&](size_t from, size_t to) {
                return std::count(&lost.sink[from], &lost.sink[to - 1] + 1, 0) ==
                       static_cast<ssize_t>(to - from);
            };
            CHECK(loss == SHMVERBS_FAULT_LOSE_ACK || lost.untouched() ||
                  (has_middle && is_empty(0, size / 3) && is_empty(2 * size / 3, size)));
            settle();
            a.reset();
            b.reset();
        }
    }
}

TEST_ALL_MODES(fault, loss_amid_a_burst_of_writes_accounts_for_each_and_repeats_none)
{
    constexpr uint64_t writes = 50;
    for (const shmverbs_fault_kind loss : losses) {
        Node a, b;
        connect(a, b);
        a.device.inject(loss, 1, device_writes, 20);
        // In chains, which have no flush request among them that the fault would take for a write.
        for (uint64_t i = 1; i <= writes; i++) {
            Transfer &one =
                transfer(a, b, Call::writemsg, 8, FI_REMOTE_CQ_DATA | (i < writes ? FI_MORE : 0));
            one.local_pieces = one.remote_pieces = 1;
            one.post();
        }
        uint64_t failed = 0;
        for (uint64_t i = 0; i < writes; i++) {
            const Entry entry = next_entry(a.tx_cq);
            failed += entry.err != 0 ? 1 : 0;
            CHECK(entry.err != 0 || static_cast<Transfer *>(entry.op_context)->arrived());
        }
        CHECK(failed >= 1);
        if (errors_spare_others())
            CHECK_LE(failed, writes - 20);
        a.expect({.write = writes - failed}, {.write = failed});
        EVENTUALLY(b.count(FI_REMOTE_WRITE) >= writes - failed);
        settle();
        CHECK_LE(b.count(FI_REMOTE_WRITE), writes);
        std::vector<uint64_t> seen;
        for (const Entry &entry : drain(b.rx_cq)) {
            CHECK(entry.err == 0 && std::erase(seen, entry.data) == 0);
            seen.push_back(entry.data);
        }
        CHECK_LE(writes - failed, seen.size());
    }
}

TEST_ALL_MODES(fault, lost_message_is_replayed_and_delivered_once)
{
    Node a, b;
    connect(a, b);
    for (const shmverbs_fault_kind loss : losses)
        for (uint32_t skip = 0; skip < 8; skip++)
            send_through_loss(a, b, a.device, loss, device_sends, skip);
}

TEST_ALL_MODES(fault, lost_rendezvous_read_or_reply_is_replayed)
{
    Node a, b;
    connect(a, b);
    for (const shmverbs_fault_kind loss : losses) {
        send_through_loss(a, b, b.device, loss, device_sends, 0);
        for (uint32_t skip = 0; skip < 4; skip++)
            send_through_loss(a, b, b.device, loss, device_reads, skip);
    }
}

TEST_ALL_MODES(fault, messages_survive_repeated_losses_at_both_ends)
{
    Node a, b;
    connect(a, b);
    for (const shmverbs_fault_kind loss : losses) {
        a.device.inject(loss, 3);
        b.device.inject(loss, 3);
        std::vector<const Transfer *> messages;
        for (size_t i = 0; i < 20; i++) {
            messages.push_back(&transfer(a, b, Call::send, some_sizes.at(i % 4)).start());
            messages.push_back(&transfer(b, a, Call::send, some_sizes.at(i % 4)).start());
        }
        a.expect({.send = 20, .recv = 20});
        b.expect({.send = 20, .recv = 20});
        for (const Transfer *message : messages)
            CHECK(message->arrived());
        a.reset();
        b.reset();
    }
}

TEST(fault, target_counts_a_read_by_default_only_if_its_initiator_has_the_data)
{
    Node a, b;
    connect(a, b);
    uint64_t reads = 0;
    for (const size_t size : some_sizes) {
        a.device.inject(SHMVERBS_FAULT_LOSE_ACK, 1, device_reads);
        const fi_addr_t to = a.address_of(b);
        Bytes there(size), here(size);
        fid_mr *region = b.open_mr(there.data(), size);
        POST(fi_read(a.ep, here.data(), size, nullptr, to, remote_address(there.data()),
                     fi_mr_key(region), &here));
        expect_entry(a.tx_cq, &here, FI_EIO);
        // The message follows any notice.
        transfer(a, b, Call::read, size).run();
        transfer(a, b, Call::send).run();
        CHECK_EQ(b.count(FI_REMOTE_READ), ++reads);
        a.reset();
    }
    CHECK(b.who_counts(b.counter(FI_REMOTE_READ)).host_reason != nullptr);
}

TEST(fault, lost_notice_to_a_counting_host_is_replayed)
{
    Node a({.mode = Mode::host}), b({.mode = Mode::host});
    for (const shmverbs_fault_kind loss : losses) {
        // So that the loss hits the notice, and no handshake. The last one can have replaced a QP.
        connect(a, b);
        settle();
        a.device.inject(loss, 1, device_sends);
        transfer(a, b, Call::writedata).run(); // which cannot tell its target by itself
        settle();
        b.expect({.remote_write = 1});
    }
    CHECK_EQ(a.device.stats().faults, std::size(losses));
}

TEST(fault, lost_handshake_datagrams_are_sent_again)
{
    for (const auto &[requests, replies] : {std::pair{2U, 0U}, {0U, 2U}, {1U, 1U}}) {
        Node a, b;
        a.device.drop_handshakes(requests);
        b.device.drop_handshakes(replies);
        connect(a, b);
        CHECK_EQ(a.device.stats().faults + b.device.stats().faults, requests + replies);
    }
}

TEST(fault, unanswered_handshake_fails_the_operations_no_earlier_than_the_timeout)
{
    setenv("FI_VCNTR_TIMEOUT", "300", 1);
    Node a, b;
    a.device.drop_handshakes(UINT32_MAX);
    const double start = now_ms();
    for (const Call call : plain_calls)
        transfer(a, b, call).post();
    CHECK_EQ(next_entry(a.tx_cq).err, FI_EHOSTUNREACH);
    CHECK(now_ms() - start >= 300);
    a.expect({}, {.send = 1, .write = 1, .read = 1});
    CHECK(logged("has not answered within FI_VCNTR_TIMEOUT"));
}

TEST(fault, running_out_of_qps_at_either_end_gives_an_outcome_and_later_operations_work)
{
    if (on_srd())
        skip("on SRD a peer takes no QP");
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    for (const bool at_target : {false, true}) {
        for (const uint32_t count : {1U, UINT32_MAX}) {
            Node a, b;
            const Device &device = at_target ? b.device : a.device;
            device.inject(SHMVERBS_FAULT_CREATE_QP, count);
            expect_an_outcome(a, transfer(a, b, Call::write), "cannot create a queue pair");
            CHECK(device.stats().faults > 0 && logged("cannot create a queue pair"));
            device.inject(SHMVERBS_FAULT_CREATE_QP, 0);
            transfer(a, b, Call::write).run();
        }
    }
}

TEST(fault, failed_registration_gives_an_outcome_and_later_operations_work)
{
    Node a, b;
    connect(a, b);
    for (const Call call : {Call::write, Call::read}) {
        Transfer &operation = transfer(a, b, call, MiB);
        a.device.inject(SHMVERBS_FAULT_REG_MR);
        expect_an_outcome(a, operation, "cannot register memory");
        a.device.inject(SHMVERBS_FAULT_REG_MR, 0);
    }
    std::array<char, 8> buffer{};
    fid_mr *mr = nullptr;
    a.device.inject(SHMVERBS_FAULT_REG_MR);
    REFUSED(fi_mr_reg(a.domain, buffer.data(), 8, any_access, 0, 0, 0, &mr, nullptr), -FI_ENOMEM,
            "cannot register memory");
    transfer(a, b, Call::send, MiB).run();
}

TEST(fault, running_out_of_registered_buffers_refuses_calls_and_loses_no_peer)
{
    constexpr uint64_t flood = 400;
    Node a, stopped, other;
    connect(a, stopped);
    connect(a, other);
    stopped.device.pause();
    a.device.inject(SHMVERBS_FAULT_REG_MR, UINT32_MAX);
    Transfer &stuck = transfer(a, stopped, Call::inject, inject_size);
    const uint64_t accepted = stuck.post_until_full();
    CHECK(accepted < 100 && logged("cannot register memory"));

    // Their credit has to be sent in a buffer, on a device with little room for inline data.
    Transfer &message = transfer(other, a, Call::inject, inject_size);
    for (uint64_t i = 0; i < flood / 2; i++)
        message.post();
    settle();
    a.device.inject(SHMVERBS_FAULT_REG_MR, 0);
    for (uint64_t i = 0; i < flood / 2; i++)
        message.post();
    other.expect({.send = flood});
    stopped.device.resume();
    a.expect({.send = accepted});
}

TEST(fault, buffers_that_a_burst_has_pinned_are_given_back_amid_other_traffic)
{
    Node a, stopped, other;
    connect(a, stopped);
    connect(a, other);
    Transfer &trickle = transfer(a, other, Call::write, 4000).run();
    const uint64_t before = a.device.stats().regions;
    stopped.device.pause();
    Transfer &write = transfer(a, stopped, Call::inject_write, inject_size);
    write.post_until_full();
    CHECK_LE(before + 20, a.device.stats().regions);
    stopped.device.resume();
    EVENTUALLY(
        (trickle.post(), drain(a.tx_cq), sleep_ms(1), a.device.stats().regions <= before + 4));
    EVENTUALLY(write.arrived());
    CHECK_EQ(a.errors(FI_WRITE), 0);
}

TEST(fault, failed_registration_at_the_receiver_ends_both_sides_of_a_rendezvous)
{
    Node a, b;
    connect(a, b);
    Transfer &message = transfer(a, b, Call::send, MiB).post();
    b.device.inject(SHMVERBS_FAULT_REG_MR);
    if (fi_recv(b.ep, message.sink.data(), MiB, nullptr, FI_ADDR_UNSPEC, &message) != 0)
        message.post_receive();
    CHECK(next_entry(b.rx_cq).err != 0 || message.arrived());
    CHECK(next_entry(a.tx_cq).op_context == &message);
    CHECK_EQ(a.count(FI_SEND) + a.errors(FI_SEND), 1);
    CHECK_EQ(b.count(FI_RECV) + b.errors(FI_RECV), 1);
    transfer(a, b, Call::send, MiB).run();
}

TEST_ALL_MODES(fault, write_is_not_executed_before_an_earlier_read_on_its_lane_has_its_answer)
{
    if (on_srd())
        skip("SRD posts nothing again for another request's failure");
    Node a, b;
    Transfer &read = transfer(a, b, Call::read, 20000).run();
    transfer(a, b, Call::inject_write).run();
    b.device.pause();
    read.post();
    const Transfer &write = transfer(a, b, Call::inject_write).post();
    a.device.inject(SHMVERBS_FAULT_LOSE_ACK, 1, device_reads);
    read.post();
    const Transfer &behind_a_failure = transfer(a, b, Call::inject_write).post();
    b.device.resume();
    a.expect({.write = 2, .read = 2}, {.write = 1, .read = 1});
    CHECK(write.arrived() && behind_a_failure.untouched());
}
