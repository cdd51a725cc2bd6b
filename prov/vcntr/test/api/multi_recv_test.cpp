// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// FI_MULTI_RECV.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

using namespace test;

namespace {

void set_minimum(const Endpoint &at, size_t bytes)
{
    OK(fi_setopt(&at.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &bytes, sizeof bytes));
}

void post_buffer(const Endpoint &at, Bytes &buffer)
{
    const iovec iov{buffer.data(), buffer.size()};
    const fi_msg message{&iov, nullptr, 1, FI_ADDR_UNSPEC, &buffer, 0};
    OK(fi_recvmsg(at.ep, &message, FI_MULTI_RECV));
}

} // namespace

TEST_ALL_MODES(multi_recv, messages_are_packed_and_the_last_to_finish_releases_the_buffer)
{
    constexpr std::array<size_t, 4> sizes{300000, 7, 20000, 4000};
    Node a(tagged_config()), b(tagged_config());
    set_minimum(b, 100);
    for (const bool expected : {true, false}) {
        Bytes buffer(324007 + 99), next(1000);
        if (expected)
            post_buffer(b, buffer);
        std::vector<const Transfer *> sent;
        sent.reserve(sizes.size());
        for (const size_t size : sizes)
            sent.push_back(&transfer(a, b, Call::senddata, size).post());
        const Transfer &after = transfer(a, b, Call::send).post();
        if (!expected) {
            await_arrival(a, b);
            post_buffer(b, buffer);
        }
        for (size_t left = sizes.size(); left > 0; left--) {
            const Entry entry = expect_entry(b.rx_cq, &buffer);
            CHECK_EQ(entry.flags,
                     FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA | (left == 1 ? FI_MULTI_RECV : 0));
            const size_t index = entry.data - sent[0]->id;
            size_t offset = 0;
            for (size_t before = 0; before < index; before++)
                offset += sizes.at(before);
            CHECK(entry.buf == &buffer[offset] && entry.len == sizes.at(index));
            CHECK(has_pattern(&buffer[offset], entry.len, entry.data));
        }
        post_buffer(b, next);
        expect_entry(b.rx_cq, &next);
        CHECK(has_pattern(next.data(), 8, after.id));
        OK(fi_cancel(&b.ep->fid, &next));
        expect_entry(b.rx_cq, &next, FI_ECANCELED);
        a.expect({.send = 5});
        b.expect({.recv = 5}, {.recv = 1});
        a.reset();
        b.reset();
    }
}

TEST(multi_recv, release_has_an_entry_of_its_own_under_selective_completion)
{
    Config config = tagged_config();
    config.selective = true;
    config.rx_flags = FI_MULTI_RECV;
    Node a(tagged_config()), b(config);
    set_minimum(b, 0);
    Bytes buffer(24);
    OK(fi_recv(b.ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, &buffer));
    for (int i = 0; i < 3; i++)
        transfer(a, b, Call::inject).post();
    CHECK_EQ(expect_entry(b.rx_cq, &buffer).flags, FI_MULTI_RECV);
    b.expect({.recv = 3});

    // The default flag is not for tagged receives.
    OK(fi_trecv(b.ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr));
    Letter out(8, 1);
    out.send(a, b, 1).send(a, b, 1);
    await_arrival(a, b);
    b.expect({.recv = 4});
}

TEST(multi_recv, message_longer_than_the_rest_is_truncated_and_then_the_buffer_is_released)
{
    Node a(tagged_config()), b(tagged_config());
    Bytes buffer(100);
    post_buffer(b, buffer);
    transfer(a, b, Call::send, 150).post();
    const Entry entry = expect_entry(b.rx_cq, &buffer, FI_ETRUNC);
    CHECK(entry.buf == buffer.data() && entry.len == 100 && entry.olen == 50);
    CHECK_EQ(expect_entry(b.rx_cq, &buffer).flags, FI_MULTI_RECV);
}

TEST(multi_recv, cancel_waits_for_a_message_that_is_still_coming_in)
{
    Node a(tagged_config()), b(tagged_config());
    transfer(a, b, Call::send, 20000).run();
    b.reset();
    const Transfer &message = transfer(a, b, Call::send, MiB).post();
    await_arrival(a, b);
    a.device.pause();
    Bytes buffer(2 * MiB);
    post_buffer(b, buffer);
    OK(fi_cancel(&b.ep->fid, &buffer));
    STAYS(drain(b.rx_cq).empty());
    a.device.resume();
    b.expect({.recv = 1}, {.recv = 1});
    CHECK(has_pattern(buffer.data(), MiB, message.id));
    // Only the last entry gives the buffer back.
    CHECK_EQ(expect_entry(b.rx_cq, &buffer, FI_ECANCELED).flags, FI_MSG | FI_RECV);
    CHECK_EQ(expect_entry(b.rx_cq, &buffer).flags, FI_MSG | FI_RECV);
    CHECK_EQ(expect_entry(b.rx_cq, &buffer).flags, FI_MULTI_RECV);

    post_buffer(b, buffer);
    OK(fi_cancel(&b.ep->fid, &buffer));
    CHECK(expect_entry(b.rx_cq, &buffer, FI_ECANCELED).flags & FI_MULTI_RECV);
    CHECK(drain(b.rx_cq).empty());
}

TEST(multi_recv, minimum_can_be_read_back_and_bad_uses_are_refused)
{
    const Node a(tagged_config());
    set_minimum(a, 12345);
    size_t value = 0;
    size_t size = 1;
    fid *ep = &a.ep->fid;
    REFUSED(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size), -FI_ETOOSMALL,
            "option 0 has 8 bytes");
    OK(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size));
    CHECK(value == 12345 && size == sizeof value);
    REFUSED(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, 4), -FI_EINVAL,
            "option 0 has 8 bytes, not 4");

    const std::array<iovec, 2> halves{{{&value, 4}, {&size, 4}}};
    const fi_msg message{halves.data(), nullptr, 2, FI_ADDR_UNSPEC, nullptr, 0};
    REFUSED(fi_recvmsg(a.ep, &message, FI_MULTI_RECV), -FI_EINVAL, "takes one buffer");
}

TEST_ALL_MODES(multi_recv, message_of_a_peer_that_has_closed_fails_and_the_buffer_goes_on)
{
    Node a(tagged_config()), b(tagged_config()), other(tagged_config());
    transfer(a, b, Call::send, MiB).post();
    await_arrival(a, b);
    a.shut();
    Bytes buffer(2 * MiB);
    post_buffer(b, buffer);
    CHECK(next_entry(b.rx_cq).err != 0);
    transfer(other, b, Call::send).post();
    expect_entry(b.rx_cq, &buffer);
    b.expect({.recv = 1}, {.recv = 1});
}
