// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Names and address vectors.
#include "support/fixture.hpp"

using namespace test;

TEST(av, getname_reports_the_size_it_needs)
{
    Node a;
    const size_t size = a.name().size;
    CHECK_EQ(size, 32);
    size_t needed = 0;
    CHECK_EQ(fi_getname(&a.ep->fid, nullptr, &needed), -FI_ETOOSMALL);
    CHECK_EQ(needed, size);
    Bytes too_short(size - 1);
    needed = too_short.size();
    CHECK_EQ(fi_getname(&a.ep->fid, too_short.data(), &needed), -FI_ETOOSMALL);
    CHECK_EQ(needed, size);
}

TEST(av, table_numbers_addresses_in_order_and_reuses_the_lowest_free_index)
{
    Node a, b, c, d;
    Bytes names;
    for (const Name &name : {b.name(), c.name(), d.name()})
        names.insert(names.end(), name.bytes.begin(), name.bytes.begin() + name.size);
    std::array<fi_addr_t, 3> addresses{};
    CHECK_EQ(fi_av_insert(a.av, names.data(), 3, addresses.data(), FI_MORE, nullptr), 3);
    CHECK((addresses == std::array<fi_addr_t, 3>{0, 1, 2}));
    OK(fi_av_remove(a.av, addresses.data(), 2, 0));
    CHECK_EQ(a.insert(c.name()), 0);
    CHECK_EQ(a.insert(b.name()), 1);
    CHECK_EQ(a.insert(a.name()), 3);
}

TEST(av, each_type_reaches_the_peer_that_was_inserted)
{
    for (const fi_av_type type : {FI_AV_TABLE, FI_AV_MAP, FI_AV_UNSPEC}) {
        Node a({.av_type = type}), b, c;
        for (const Call call : plain_calls) {
            transfer(a, b, call).run();
            transfer(a, c, call).run().run();
        }
        b.expect({.recv = 1, .remote_write = 1, .remote_read = 1});
    }
}

TEST(av, removed_address_is_refused_and_its_index_then_names_the_new_peer)
{
    for (const fi_av_type type : {FI_AV_TABLE, FI_AV_MAP}) {
        Node a({.av_type = type}), b, c;
        Transfer &to_b = transfer(a, b, Call::send).run();
        OK(fi_av_remove(a.av, &to_b.address, 1, 0));
        REFUSED(to_b.try_post(), -FI_EINVAL, "is not in the address vector");
        REFUSED(fi_av_remove(a.av, &to_b.address, 1, 0), -FI_EINVAL,
                "is not in the address vector");
        transfer(a, c, Call::send).run();
        transfer(b, a, Call::send).run();
        to_b.address = a.insert(b.name());
        to_b.run();
    }
}

TEST(av, address_inserted_twice_keeps_messages_in_order)
{
    Node a, b;
    const fi_addr_t again = a.insert(b.name());
    std::vector<const Transfer *> messages;
    for (int i = 0; i < 20; i++) {
        Transfer &message = transfer(a, b, Call::send);
        if (i % 2 == 0)
            message.address = again;
        messages.push_back(&message.start());
    }
    b.expect({.recv = messages.size()});
    for (const Transfer *message : messages)
        CHECK(message->arrived());
}

TEST(av, lookup_returns_the_name_and_truncates_to_the_buffer)
{
    Node a, b;
    const fi_addr_t address = a.address_of(b);
    Name found;
    OK(fi_av_lookup(a.av, address, found.bytes.data(), &found.size));
    CHECK(found.size == b.name().size && found.bytes == b.name().bytes);
    Name cut{.size = 4};
    OK(fi_av_lookup(a.av, address, cut.bytes.data(), &cut.size));
    CHECK_EQ(cut.size, found.size);
    std::memset(&found.bytes[4], 0, found.bytes.size() - 4);
    CHECK(cut.bytes == found.bytes);
    REFUSED(fi_av_lookup(a.av, address + 1, found.bytes.data(), &found.size), -FI_EINVAL,
            "is not in the address vector");
}

TEST(av, straddr_tells_endpoints_apart_and_truncates_to_the_buffer)
{
    Node a, b;
    const auto print = [&](const Endpoint &endpoint, size_t &size) {
        std::array<char, 200> text{};
        CHECK(fi_av_straddr(a.av, endpoint.name().bytes.data(), text.data(), &size) == text.data());
        return std::string(text.data());
    };
    size_t size = 200;
    size_t other_size = 200;
    size_t short_size = 5;
    const std::string text = print(a, size);
    CHECK_EQ(size, text.size() + 1);
    CHECK(print(b, other_size) != text);
    CHECK(print(a, short_size) == text.substr(0, 4));
    CHECK_EQ(short_size, size);
}

TEST(av, malformed_address_fails_alone_and_says_why)
{
    Node a, b;
    const Name name = b.name();
    for (const int garbage : {0, 0xff}) {
        Bytes names(2 * name.size, garbage);
        std::memcpy(&names[name.size], name.bytes.data(), name.size);
        std::array<fi_addr_t, 2> addresses{};
        std::array<int, 2> statuses{0, 1};
        clear_log();
        CHECK_EQ(
            fi_av_insert(a.av, names.data(), 2, addresses.data(), FI_SYNC_ERR, statuses.data()), 1);
        CHECK(addresses[0] == FI_ADDR_NOTAVAIL && addresses[1] != FI_ADDR_NOTAVAIL);
        CHECK(statuses[0] != 0 && statuses[1] == 0);
        CHECK(logged("it is not a vcntr address"));
    }
}

TEST(av, address_of_another_version_is_refused_as_such)
{
    constexpr size_t version_offset = 2;
    Node a, b;
    Name name = b.name();
    name.bytes[version_offset]--;
    clear_log();
    CHECK_EQ(fi_av_insert(a.av, name.bytes.data(), 1, nullptr, 0, nullptr), 0);
    CHECK(logged("another version"));
}

TEST(av, address_from_another_host_is_refused_as_such)
{
    constexpr size_t subnet_prefix_offset = 16;
    Node a, b;
    Name name = b.name();
    name.bytes[subnet_prefix_offset] ^= 1;
    clear_log();
    CHECK_EQ(fi_av_insert(a.av, name.bytes.data(), 1, nullptr, 0, nullptr), 0);
    CHECK(logged("another host"));
}
