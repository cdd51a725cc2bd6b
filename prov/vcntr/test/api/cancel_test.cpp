// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// fi_cancel of sends, and of very many operations.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

using namespace test;

namespace {

void expect_no_message(const Endpoint &at, uint64_t tag)
{
    Letter look;
    look.receive(at, tag, 0, FI_PEEK);
    expect_entry(at.rx_cq, &look, FI_ENOMSG);
}

} // namespace

TEST_ALL_MODES(cancel, send_that_waits_for_a_match_ends_and_its_message_is_gone)
{
    Node a(tagged_config()), b(tagged_config());
    b.passive = true;
    uint64_t cancelled = 0;
    for (const bool has_arrived : {false, true}) {
        for (const size_t size : {size_t{8}, MiB}) {
            Letter out(size, 1);
            out.send(a, b, 1, FI_MATCH_COMPLETE);
            if (has_arrived)
                await_arrival(a, b);
            OK(fi_cancel(&a.ep->fid, &out));
            expect_entry(a.tx_cq, &out, FI_ECANCELED);
            a.expect({}, {.send = ++cancelled});
            await_arrival(a, b);
            expect_no_message(b, 1);
        }
    }
}

TEST_ALL_MODES(cancel, send_that_is_matched_meanwhile_completes_at_both_ends_or_at_neither)
{
    Node a(tagged_config()), b(tagged_config());
    for (uint32_t round = 1; round <= 100; round++) {
        Letter out(20000, round), in(20000);
        out.send(a, b, 1);
        for (uint32_t step = 0; step < round % 4; step++)
            progress();
        if (round % 2 == 0)
            in.receive(b, 1);
        OK(fi_cancel(&a.ep->fid, &out));
        if (round % 2 != 0)
            in.receive(b, 1);
        const int error = next_entry(a.tx_cq).err;
        CHECK(error == 0 || error == FI_ECANCELED);
        if (error != 0)
            OK(fi_cancel(&b.ep->fid, &in));
        expect_entry(b.rx_cq, &in, error);
        CHECK_EQ(in.holds(round), error == 0);
    }
}

TEST(cancel, claimed_message_is_received_in_spite_of_it)
{
    Node a(tagged_config()), b(tagged_config());
    Letter out(MiB, 1), in(MiB);
    out.send(a, b, 1);
    await_arrival(a, b);
    in.receive(b, 1, 0, FI_PEEK | FI_CLAIM);
    expect_entry(b.rx_cq, &in);
    OK(fi_cancel(&a.ep->fid, &out));
    await_arrival(a, b);
    in.receive(b, 1, 0, FI_CLAIM);
    expect_entry(b.rx_cq, &in);
    expect_entry(a.tx_cq, &out);
    CHECK(in.holds(1));
}

TEST_ALL_MODES(cancel, operation_behind_a_fence_ends_and_lets_later_ones_go)
{
    Node a, b;
    Transfer &unmatched = transfer(a, b, Call::send, MiB).post();
    Transfer &fenced = transfer(a, b, Call::writemsg, 8, FI_FENCE).post();
    Transfer &message = transfer(a, b, Call::send).post();
    const Transfer &later = transfer(a, b, Call::write).post();
    for (Transfer *operation : {&message, &fenced}) {
        OK(fi_cancel(&a.ep->fid, operation));
        expect_entry(a.tx_cq, operation, FI_ECANCELED);
    }
    expect_entry(a.tx_cq, &later);
    unmatched.post_receive();
    transfer(a, b, Call::send).start();
    a.expect({.send = 2, .write = 1}, {.send = 1, .write = 1});
    CHECK(fenced.untouched());
}

// A search through all that waits would outlast the test.
TEST(cancel, very_many_receives_end_in_any_order)
{
    constexpr size_t count = 250000;
    for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_VCNTR_DIRECT_RECV}}) {
        Node b({.ep_flags = flags});
        std::vector<char> contexts(count);
        for (char &context : contexts)
            OK(fi_recv(b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &context));
        // The device has the first direct ones.
        for (size_t index = count; index-- > 1000;) {
            OK(fi_cancel(&b.ep->fid, &contexts[index]));
            expect_entry(b.rx_cq, &contexts[index], FI_ECANCELED);
        }
    }
}

TEST(cancel, very_many_sends_end_and_give_their_credit_back)
{
    constexpr size_t count = 60000;
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
    Node a, b;
    const Bytes data(20000);
    std::vector<char> contexts(count);
    const fi_addr_t to = a.address_of(b);
    for (uint64_t round = 1; round <= 3; round++) {
        for (char &context : contexts)
            POST(fi_send(a.ep, data.data(), data.size(), nullptr, to, &context));
        for (size_t index = count; index-- > 0;)
            OK(fi_cancel(&a.ep->fid, &contexts[index]));
        a.expect({}, {.send = round * count});
    }
    transfer(a, b, Call::send).run();
}
