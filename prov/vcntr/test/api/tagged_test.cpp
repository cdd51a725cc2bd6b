// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Tagged messages.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

#include <deque>
#include <numeric>
#include <random>

using namespace test;

namespace {

constexpr uint64_t any_tag = UINT64_MAX;
constexpr uint64_t wide_tag = 0xfedcba9876543210;

struct Wish {
    uint64_t tag;
    uint64_t ignore;
    int sender; // -1 for any

    bool takes(uint64_t sent, int from) const
    {
        return ((sent ^ tag) & ~ignore) == 0 && (sender < 0 || sender == from);
    }
};

} // namespace

TEST_ALL_MODES(tagged, every_size_arrives_with_its_tag_data_and_source_expected_or_not)
{
    Node a(tagged_config()), b(tagged_config());
    const fi_addr_t source = b.address_of(a);
    uint64_t count = 0;
    for (const size_t size : all_sizes) {
        for (const bool expected : {true, false}) {
            note_case(std::to_string(size) + (expected ? " expected" : " unexpected"));
            Letter out(size, ++count), in(size);
            if (expected)
                in.receive(b, wide_tag);
            out.send(a, b, wide_tag, FI_REMOTE_CQ_DATA, count);
            if (!expected) {
                await_arrival(a, b);
                b.expect({.recv = count - 1});
                in.receive(b, wide_tag);
            }
            const Entry entry = expect_entry(b.rx_cq, &in);
            CHECK_EQ(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
            CHECK(entry.tag == wide_tag && entry.data == count && entry.len == size);
            CHECK_EQ(entry.source, source);
            CHECK(in.holds(count));
            CHECK_EQ(expect_entry(a.tx_cq, &out).flags, FI_TAGGED | FI_SEND);
            a.expect({.send = count});
            b.expect({.recv = count});
        }
    }
}

TEST(tagged, every_call_carries_its_tag)
{
    Node a(tagged_config()), b(tagged_config());
    const fi_addr_t to = a.address_of(b);
    Bytes out = pattern(8, 1);
    const iovec from{out.data(), out.size()};
    POST(fi_tsend(a.ep, out.data(), 8, nullptr, to, 1, nullptr));
    POST(fi_tsendv(a.ep, &from, nullptr, 1, to, 2, nullptr));
    POST(fi_tinject(a.ep, out.data(), 8, to, 3));
    POST(fi_tsenddata(a.ep, out.data(), 8, nullptr, 40, to, 4, nullptr));
    POST(fi_tinjectdata(a.ep, out.data(), 8, 50, to, 5));
    for (uint64_t tag = 5; tag >= 1; tag--) {
        Letter in;
        const iovec into{in.bytes.data(), 8};
        OK(tag % 2 == 0 ? fi_trecv(b.ep, into.iov_base, 8, nullptr, FI_ADDR_UNSPEC, tag + 8, 8, &in)
                        : fi_trecvv(b.ep, &into, nullptr, 1, FI_ADDR_UNSPEC, tag + 8, 8, &in));
        const Entry entry = expect_entry(b.rx_cq, &in);
        CHECK(in.holds(1) && entry.tag == tag && entry.data == (tag >= 4 ? 10 * tag : 0));
    }
    a.expect({.send = 5});
    CHECK_EQ(drain(a.tx_cq).size(), 3);
}

TEST(tagged, each_of_the_64_bits_counts_unless_it_is_ignored)
{
    Node a(tagged_config()), b(tagged_config());
    for (uint64_t bit = 1; bit != 0; bit <<= 1U) {
        Letter strict, lax, out(8, 1);
        strict.receive(b, wide_tag, ~bit);
        lax.receive(b, wide_tag, bit);
        out.send(a, b, wide_tag ^ bit);
        CHECK_EQ(expect_entry(b.rx_cq, &lax).tag, wide_tag ^ bit);
        OK(fi_cancel(&b.ep->fid, &strict));
        CHECK_EQ(expect_entry(b.rx_cq, &strict, FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
    }
    b.expect({.recv = 64}, {.recv = 64});
}

TEST(tagged, tagged_and_untagged_messages_do_not_meet)
{
    Node a(tagged_config()), b(tagged_config());
    Letter in, out(8, 1);
    in.receive(b, 0, any_tag);
    Transfer &plain = transfer(a, b, Call::send).post();
    STAYS(drain(b.rx_cq).empty());
    CHECK_EQ(expect_entry(b.rx_cq, &plain.post_receive()).flags, FI_MSG | FI_RECV);
    plain.post_receive();
    out.send(a, b, 0);
    expect_entry(b.rx_cq, &in);
}

TEST(tagged, source_is_ignored_and_untold_without_its_capabilities)
{
    Node a(tagged_config(0)), b(tagged_config(0));
    b.address_of(a);
    Letter in, out(8, 1);
    in.receive(b, 1, 0, 0, 77);
    out.send(a, b, 1);
    CHECK_EQ(expect_entry(b.rx_cq, &in).source, FI_ADDR_NOTAVAIL);
}

TEST(tagged, source_follows_the_address_vector)
{
    Node a(tagged_config()), b(tagged_config()), other(tagged_config());
    const auto source = [&] {
        Letter in, out(8, 1);
        out.send(a, b, 1, FI_INJECT);
        return expect_entry(b.rx_cq, &in.receive(b, 1)).source;
    };
    CHECK_EQ(source(), FI_ADDR_NOTAVAIL);
    fi_addr_t first = b.insert(a.name());
    CHECK_EQ(source(), first);
    OK(fi_av_remove(b.av, &first, 1, 0));
    CHECK_EQ(source(), FI_ADDR_NOTAVAIL);
    REFUSED(Letter().try_receive(b, 1, 0, 0, first), -FI_EINVAL, "is not in the address vector");
    CHECK_EQ(b.insert(other.name()), first);
    const fi_addr_t second = b.insert(a.name());
    CHECK_EQ(source(), second);
}

TEST(tagged, untagged_receive_can_be_directed_too)
{
    Node a(tagged_config()), b(tagged_config()), other(tagged_config());
    Transfer &wanted = transfer(a, b, Call::send);
    OK(fi_recv(b.ep, wanted.sink.data(), 8, nullptr, b.address_of(a), &wanted));
    transfer(other, b, Call::send).post();
    await_arrival(other, b);
    expect_entry(b.rx_cq, &wanted.post());
    CHECK(wanted.arrived());
}

TEST_ALL_MODES(tagged, long_message_is_truncated_with_its_tag_and_its_send_succeeds)
{
    Node a(tagged_config()), b(tagged_config());
    for (const size_t size : some_sizes) {
        Letter in(size / 2), out(size, 1);
        in.receive(b, 0, any_tag);
        out.send(a, b, wide_tag);
        const Entry entry = expect_entry(b.rx_cq, &in, FI_ETRUNC);
        CHECK(entry.tag == wide_tag && entry.len == size / 2 && entry.olen == size - size / 2);
        CHECK(in.holds(1));
        expect_entry(a.tx_cq, &out);
    }
    b.expect({}, {.recv = some_sizes.size()});
}

TEST_ALL_MODES(tagged, messages_of_mixed_sizes_match_in_the_order_sent_to_another_or_to_self)
{
    constexpr uint32_t count = 200;
    Node a(tagged_config()), b(tagged_config());
    for (Node *to : {&b, &a}) {
        std::deque<Letter> out, in;
        for (uint32_t i = 0; i < count; i++)
            out.emplace_back(some_sizes.at(i * 7 % 3), i + 1)
                .send(a, *to, 5, i % 5 == 0 ? FI_DELIVERY_COMPLETE : 0);
        for (const Letter &letter : out)
            in.emplace_back(letter.bytes.size()).receive(*to, 5);
        expect_count(to->counter(FI_RECV), count);
        expect_count(a.counter(FI_SEND), count);
        for (uint32_t i = 0; i < count; i++)
            CHECK(in[i].holds(i + 1));
        a.reset();
    }
}

TEST_ALL_MODES(tagged, match_complete_waits_for_a_receive_or_a_discard)
{
    Node a(tagged_config()), b(tagged_config());
    for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_PEEK | FI_DISCARD}}) {
        Letter in, out(8, 1);
        out.send(a, b, 1, FI_MATCH_COMPLETE);
        await_arrival(a, b);
        STAYS(drain(a.tx_cq).empty());
        expect_entry(b.rx_cq, &in.receive(b, 1, 0, flags));
        expect_entry(a.tx_cq, &out);
    }
    a.expect({.send = 2});
}

TEST_ALL_MODES(tagged, peek_tells_of_a_message_leaves_it_and_is_not_counted)
{
    Config config = tagged_config();
    config.selective = true;
    Node a(config), b(config);
    const fi_addr_t source = b.address_of(a);
    for (const size_t size : {8, 20000}) {
        Letter look, in(size), out(size, 1);
        expect_entry(b.rx_cq, &look.receive(b, 7, 0, FI_PEEK), FI_ENOMSG);
        out.send(a, b, 7, FI_REMOTE_CQ_DATA, 9);
        await_arrival(a, b);
        expect_entry(b.rx_cq, &look.receive(b, 8, 0, FI_PEEK), FI_ENOMSG);
        const Entry entry =
            expect_entry(b.rx_cq, &look.receive(b, 0, any_tag, FI_PEEK | FI_REMOTE_CQ_DATA));
        CHECK(entry.len == size && entry.tag == 7 && entry.data == 9 && entry.source == source);
        b.expect({});
        in.receive(b, 7);
        b.expect({.recv = 1});
        a.expect({.send = 1});
        CHECK(in.holds(1));
        a.reset();
        b.reset();
    }
}

TEST_ALL_MODES(tagged, claimed_message_goes_only_to_its_context_and_a_discarded_one_nowhere)
{
    Node a(tagged_config()), b(tagged_config());
    for (const size_t size : {8, 20000}) {
        Letter first(size, 1), second(size, 2), third(size, 3), fourth(size, 4);
        for (Letter *letter : {&first, &second, &third, &fourth})
            letter->send(a, b, 7);
        await_arrival(a, b);
        Letter kept(size), dropped(size), look, in(size);
        expect_entry(b.rx_cq, &kept.receive(b, 7, 0, FI_PEEK | FI_CLAIM));
        REFUSED(kept.try_receive(b, 7, 0, FI_PEEK | FI_CLAIM), -FI_EINVAL,
                "has claimed another message");
        expect_entry(b.rx_cq, &dropped.receive(b, 7, 0, FI_PEEK | FI_CLAIM));
        expect_entry(b.rx_cq, &look.receive(b, 7, 0, FI_PEEK | FI_DISCARD));
        expect_entry(b.rx_cq, &in.receive(b, 7));
        expect_entry(b.rx_cq, &dropped.receive(b, 0, 0, FI_CLAIM | FI_DISCARD));
        CHECK_EQ(expect_entry(b.rx_cq, &kept.receive(b, 0, 0, FI_CLAIM)).tag, 7);
        CHECK(kept.holds(1) && in.holds(4) && dropped.bytes == Bytes(size));
        REFUSED(kept.try_receive(b, 7, 0, FI_CLAIM), -FI_EINVAL, "has claimed no message");
        a.expect({.send = 4});
        b.expect({.recv = 2});
        a.reset();
        b.reset();
    }
}

TEST_ALL_MODES(tagged, claimed_long_message_fails_if_its_sender_has_closed)
{
    for (const size_t size : {20000, 300000}) {
        Node a(tagged_config()), b(tagged_config());
        Letter out(size, 1), in(size), left;
        out.send(a, b, 1).send(a, b, 1);
        await_arrival(a, b);
        expect_entry(b.rx_cq, &in.receive(b, 1, 0, FI_PEEK | FI_CLAIM));
        expect_entry(b.rx_cq, &left.receive(b, 1, 0, FI_PEEK | FI_CLAIM));
        a.shut();
        if (size == 20000)
            settle(); // a pushed one has its data, and succeeds until the close is known
        expect_entry(b.rx_cq, &in.receive(b, 0, 0, FI_CLAIM), FI_ECONNRESET);
        b.expect({}, {.recv = 1});
    }
}

TEST(tagged, receive_without_a_context_cannot_be_cancelled)
{
    const Node a(tagged_config());
    OK(fi_trecv(a.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr));
    OK(fi_cancel(&a.ep->fid, nullptr));
    CHECK(drain(a.rx_cq).empty());
}

TEST(tagged, flags_that_make_no_sense_are_refused)
{
    const Node a(tagged_config());
    for (const uint64_t flags :
         {uint64_t{FI_DISCARD}, uint64_t{FI_PEEK | FI_CLAIM | FI_DISCARD}, uint64_t{FI_MULTI_RECV}})
        REFUSED(Letter().try_receive(a, 0, 0, flags), -FI_EBADFLAGS,
                flags == FI_MULTI_RECV ? "are not supported for" : "FI_DISCARD goes with");
    REFUSED(fi_trecvmsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
    REFUSED(fi_tsendmsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
}

TEST(tagged, ten_thousand_posted_or_unexpected_match_in_any_order)
{
    constexpr uint32_t count = 10000;
    Node a(tagged_config()), b(tagged_config());
    std::vector<uint64_t> tags(count), values(count);
    std::iota(tags.begin(), tags.end(), 0);
    std::shuffle(tags.begin(), tags.end(), std::mt19937(1));
    const auto post_receives = [&] {
        for (const uint64_t tag : tags)
            OK(fi_trecv(b.ep, &values[tag], 8, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr));
    };
    for (const bool expected : {true, false}) {
        std::ranges::fill(values, count);
        if (expected)
            post_receives();
        const fi_addr_t to = a.address_of(b);
        for (uint64_t tag = 0; tag < count; tag++)
            POST(fi_tinject(a.ep, &tag, 8, to, tag));
        if (!expected) {
            await_arrival(a, b);
            post_receives();
        }
        b.expect({.recv = count});
        for (uint64_t tag = 0; tag < count; tag++)
            CHECK_EQ(values[tag], tag);
        b.reset();
    }
}

// Queues long enough to be indexed, and more masks than have an index, against two plain lists.
TEST(tagged, random_masks_sources_and_cancels_match_as_a_walk_of_the_queues_does)
{
    struct Sent {
        uint64_t tag;
        int sender;
        uint64_t number;
    };
    struct Wanted : Wish {
        uint64_t *into;
    };
    Node receiver(tagged_config()), one(tagged_config()), two(tagged_config());
    const std::array<Node *, 2> senders{&one, &two};
    std::mt19937 random(2);
    std::deque<uint64_t> values;
    std::vector<std::pair<uint64_t *, uint64_t>> due;
    std::vector<Sent> unexpected;
    std::vector<Wanted> posted;

    const auto send = [&](Sent sent) {
        Node &from = *senders.at(sent.sender);
        POST(fi_tinject(from.ep, &sent.number, 8, from.address_of(receiver), sent.tag));
        const auto match = std::ranges::find_if(
            posted, [&](const Wish &wish) { return wish.takes(sent.tag, sent.sender); });
        if (match == posted.end())
            return unexpected.push_back(sent);
        due.emplace_back(match->into, sent.number);
        posted.erase(match);
    };
    const auto receive = [&](Wish wish) {
        uint64_t *into = &values.emplace_back();
        const fi_addr_t from =
            wish.sender < 0 ? FI_ADDR_UNSPEC : receiver.address_of(*senders.at(wish.sender));
        OK(fi_trecv(receiver.ep, into, 8, nullptr, from, wish.tag, wish.ignore, into));
        const auto match = std::ranges::find_if(
            unexpected, [&](const Sent &sent) { return wish.takes(sent.tag, sent.sender); });
        if (match == unexpected.end())
            return posted.push_back({wish, into});
        due.emplace_back(into, match->number);
        unexpected.erase(match);
    };

    uint64_t number = 0;
    uint64_t cancelled = 0;
    for (int round = 0; round < 100; round++) {
        // One sender at a time, and a last message that is known to have come after its others.
        const int sender = round % 2;
        for (int i = 0; i < 30; i++)
            send({random() % 256, sender, ++number});
        uint64_t last = 0;
        OK(fi_trecv(receiver.ep, &last, 8, nullptr, FI_ADDR_UNSPEC, wide_tag, 0, nullptr));
        Node &from = *senders.at(sender);
        POST(fi_tinject(from.ep, &number, 8, from.address_of(receiver), wide_tag));
        EVENTUALLY(receiver.count(FI_RECV) > 0 && last == number);

        for (int i = 0; i < 30; i++)
            receive({random() % 256, random() % 8, static_cast<int>(random() % 3) - 1});
        if (!posted.empty()) {
            const auto victim = posted.begin() + static_cast<ptrdiff_t>(random() % posted.size());
            OK(fi_cancel(&receiver.ep->fid, victim->into));
            posted.erase(victim);
            cancelled++;
        }
        receiver.expect({.recv = due.size() + round + 1}, {.recv = cancelled});
    }
    CHECK(unexpected.size() > 50 && posted.size() > 50 && due.size() > 1000);
    for (const auto &[into, value] : due)
        CHECK_EQ(*into, value);
}
