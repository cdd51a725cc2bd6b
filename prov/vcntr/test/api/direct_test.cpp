// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Direct-receive endpoints.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

#include <algorithm>

using namespace test;

namespace {

Config direct_config(uint64_t order = FI_ORDER_SAS)
{
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_RMA_EVENT | FI_SOURCE | FI_MULTI_RECV,
            .cq_format = FI_CQ_FORMAT_TAGGED,
            .ep_flags = FI_VCNTR_DIRECT_RECV,
            .adjust = [order](fi_info &hints) { hints.rx_attr->msg_order = order; }};
}

// Sends the numbers below `count`, with every third on a lane of another counter's.
void send_numbers(Node &from, Node &to, uint64_t count)
{
    fi_vcntr_context other{.trigger = {}, .cntr = from.open_cntr()};
    const fi_addr_t address = from.address_of(to);
    for (uint64_t number = 0; number < count; number++) {
        const iovec iov{&number, 8};
        const fi_msg message{&iov, nullptr, 1, address, &other, 0};
        POST(fi_sendmsg(from.ep, &message, FI_INJECT | (number % 3 == 0 ? FI_VCNTR_CNTR : 0)));
    }
}

std::vector<uint64_t> receive_numbers(Node &at, uint64_t count)
{
    std::vector<uint64_t> numbers(count);
    void *descriptor = fi_mr_desc(at.open_mr(numbers.data(), 8 * count));
    for (uint64_t &number : numbers)
        OK(fi_recv(at.ep, &number, 8, descriptor, FI_ADDR_UNSPEC, nullptr));
    return numbers;
}

} // namespace

TEST_ALL_MODES(direct, device_counts_each_receive_once_its_data_is_there)
{
    Node a, b(direct_config());
    const fi_addr_t source = b.address_of(a);
    uint64_t done = 0;
    for (const auto [call, size] : cases(message_calls, all_sizes)) {
        Transfer &one = transfer(a, b, call, size);
        if (on_srd() && size > inject_size) {
            REFUSED(one.try_post(), -FI_EMSGSIZE, "has at most 8192 bytes");
            continue;
        }
        one.run();
        const Entry entry = expect_entry(b.rx_cq, &one);
        CHECK_EQ(entry.len, size);
        CHECK_EQ(entry.source, source);
        CHECK_EQ(entry.flags, FI_MSG | FI_RECV | (one.carries_data() ? FI_REMOTE_CQ_DATA : 0));
        CHECK(!one.carries_data() || entry.data == one.id);
        one.release();
        done++;
    }
    expect_device_count(b, b.counter(FI_RECV), done);
    expect_device_count(a, a.counter(FI_SEND), done);
}

TEST_ALL_MODES(direct, a_send_waits_for_its_receive_and_holds_up_nothing_else)
{
    Node a(direct_config()), b(direct_config());
    Transfer &early = transfer(a, b, Call::send).post();
    Letter in, out(8, 1);
    in.receive(b, 5);
    out.send(a, b, 5);
    transfer(a, b, Call::write).run();
    transfer(b, a, Call::send).run();
    b.expect({.send = 1, .recv = 1, .remote_write = 1});
    a.expect({.send = 1, .recv = 1, .write = 1});
    CHECK(in.holds(1));
    early.post_receive();
    expect_count(b.counter(FI_RECV), 2);
    CHECK(early.arrived());
    expect_count(a.counter(FI_SEND), 2);
}

TEST_ALL_MODES(direct, the_order_of_sends_neither_waits_for_other_operations_nor_holds_them_up)
{
    Node a(direct_config()), b(direct_config());
    Letter long_in(MiB), long_out(MiB, 1), in, out(8, 2);
    long_out.send(a, b, 4);
    transfer(a, b, Call::send).run();

    Transfer &first = transfer(a, b, Call::send).post();
    Transfer &second = transfer(a, b, Call::sendmsg).counted_by(a.open_cntr()).post();
    in.receive(b, 5);
    out.send(a, b, 5);
    transfer(a, b, Call::write).run();
    expect_count(b.counter(FI_RECV), 2);
    first.post_receive();
    second.post_receive();
    long_in.receive(b, 4);
    b.expect({.recv = 5, .remote_write = 1});
    a.expect({.send = 4, .write = 1});
    CHECK(first.arrived() && second.arrived() && in.holds(2) && long_in.holds(1));
}

TEST_ALL_MODES(direct, sends_that_wait_for_their_turn_fail_when_the_receiver_closes)
{
    Node a, b(direct_config());
    fid_cntr *other = a.open_cntr();
    transfer(a, b, Call::send).run();
    for (int i = 0; i < 100; i++) {
        transfer(a, b, Call::send).post();
        transfer(a, b, Call::sendmsg).counted_by(other).post();
    }
    b.shut();
    a.expect({.send = 1}, {.send = 100});
    expect_errors(other, 100);
}

TEST_ALL_MODES(direct, messages_keep_their_order_through_more_receives_than_the_device_takes)
{
    constexpr uint64_t count = 1000;
    Node a({.selective = true}), b(direct_config());
    b.passive = true;
    const std::vector<uint64_t> numbers = receive_numbers(b, count);
    send_numbers(a, b, count);
    expect_count(a.counter(FI_SEND), 2 * count / 3);
    expect_device_count(b, b.counter(FI_RECV), count);
    for (uint64_t i = 0; i < count; i++)
        CHECK_EQ(numbers[i], i);
}

TEST_ALL_MODES(direct, without_order_every_message_arrives_once)
{
    constexpr uint64_t count = 1000;
    Config config = direct_config(0);
    config.enable = false;
    Node a({.selective = true});
    Domain owner(config);
    owner.info->rx_attr->msg_order = 0;
    Endpoint b(owner, config);
    OK(fi_enable(b.ep));
    uint64_t received = 0;
    for (const bool receives_come_late : {false, true}) {
        const auto send = [&] {
            for (uint64_t number = 0; number < count; number++)
                POST(fi_inject(a.ep, &number, 8, a.address_of(b)));
        };
        if (receives_come_late) {
            send();
            settle();
        }
        std::vector<uint64_t> numbers(count);
        for (uint64_t &number : numbers)
            OK(fi_recv(b.ep, &number, 8, nullptr, FI_ADDR_UNSPEC, nullptr));
        if (!receives_come_late)
            send();
        expect_count(b.counter(FI_RECV), received += count);
        std::ranges::sort(numbers);
        for (uint64_t i = 0; i < count; i++)
            CHECK_EQ(numbers[i], i);
        drain(b.rx_cq);
    }
}

TEST_ALL_MODES(direct, a_message_that_is_too_long_fails_at_both_ends_and_the_next_arrives)
{
    Node a, b(direct_config());
    Transfer &too_long = transfer(a, b, Call::send, 100);
    too_long.receive_size = 50;
    too_long.start();
    expect_entry(b.rx_cq, &too_long, FI_ETRUNC);
    CHECK(next_entry(a.tx_cq).err != 0);
    transfer(a, b, Call::send, 100).run();
    a.expect({.send = 1}, {.send = 1});
    b.expect({.recv = 1}, {.recv = 1});
}

TEST_ALL_MODES(direct, a_send_that_waits_fails_when_the_receiver_closes)
{
    Node a, b(direct_config());
    transfer(a, b, Call::send).run();
    transfer(a, b, Call::send).post();
    settle();
    b.shut();
    a.expect({.send = 1}, {.send = 1});
}

TEST(direct, only_a_receive_that_the_device_does_not_have_yet_can_be_cancelled)
{
    Node a, b(direct_config());
    Transfer &first = transfer(a, b, Call::send).post_receive();
    const std::vector<uint64_t> filling = receive_numbers(b, 2000);
    Transfer &last = transfer(a, b, Call::send).post_receive();
    OK(fi_cancel(&b.ep->fid, &first));
    OK(fi_cancel(&b.ep->fid, &last));
    expect_entry(b.rx_cq, &last, FI_ECANCELED);
    first.post();
    expect_entry(b.rx_cq, &first);
    b.expect({.recv = 1}, {.recv = 1});
    b.shut();
}

TEST(direct, a_cancel_ends_a_send_that_waits_for_earlier_ones_and_lets_others_complete)
{
    for (const uint64_t order : std::array<uint64_t, 2>{FI_ORDER_SAS, 0}) {
        constexpr uint64_t between = 300;
        Node a, b(direct_config(order));
        Transfer &first = transfer(a, b, Call::send).post();
        send_numbers(a, b, between);
        Transfer &cancelled = transfer(a, b, Call::send).post();
        OK(fi_cancel(&a.ep->fid, &first));
        OK(fi_cancel(&a.ep->fid, &cancelled));
        expect_entry(a.tx_cq, &cancelled, FI_ECANCELED);

        const std::vector<uint64_t> received = receive_numbers(b, between + 2);
        b.expect({.recv = between + 1});
        EVENTUALLY(std::ranges::count(drain(a.tx_cq), &first, &Entry::op_context) == 1);
        CHECK_EQ(a.errors(FI_SEND), 1);
        STAYS(b.count(FI_RECV) == between + 1);
        b.shut();
    }
}

TEST(direct, what_the_device_cannot_do_is_refused)
{
    Node b(direct_config());
    fi_vcntr_context context{.trigger = {}, .cntr = b.open_cntr()};
    std::array<uint64_t, 32> buffer{};
    const std::array<iovec, 2> iov{{{buffer.data(), 128}, {&buffer[16], 128}}};
    const fi_msg message{iov.data(), nullptr, 1, FI_ADDR_UNSPEC, &context, 0};
    REFUSED(fi_recvv(b.ep, iov.data(), nullptr, 2, FI_ADDR_UNSPEC, nullptr), -FI_EINVAL,
            "from any source into one buffer");
    REFUSED(fi_recvmsg(b.ep, &message, FI_MULTI_RECV), -FI_EINVAL,
            "from any source into one buffer");
    REFUSED(fi_recvmsg(b.ep, &message, FI_VCNTR_CNTR), -FI_EBADFLAGS,
            "moves the endpoint's counters");
    b.expect({});

    Domain rma_only({.caps = FI_RMA});
    fid_ep *ep = nullptr;
    REFUSED(fi_endpoint2(rma_only.domain, rma_only.info, &ep, FI_VCNTR_DIRECT_RECV, nullptr),
            -FI_EINVAL, "needs the capabilities FI_MSG and FI_RECV");
    REFUSED(fi_endpoint2(b.domain, b.info, &ep, FI_VCNTR_CNTR, nullptr), -FI_EBADFLAGS,
            "are not supported for");
}
