// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Finding an endpoint by a node and a service, all on the loopback interface.
#include "support/fixture.hpp"
#include "support/listener.hpp"

#include <filesystem>

using namespace test;

namespace {

std::string free_port()
{
    return Listener().port();
}

Config found_at(const char *node, const std::string &port)
{
    return {.caps = Config().caps | FI_SOURCE,
            .node = node,
            .service = port.c_str(),
            .info_flags = FI_SOURCE};
}

size_t tcp_sockets()
{
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const auto &entry) {
                                     int protocol = 0;
                                     socklen_t size = sizeof protocol;
                                     getsockopt(std::stoi(entry.path().filename()), SOL_SOCKET,
                                                SO_PROTOCOL, &protocol, &size);
                                     return protocol == IPPROTO_TCP;
                                 });
}

fi_addr_t insert_service(const Node &node, const std::string &port)
{
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insertsvc(node.av, "127.0.0.1", port.c_str(), &index, 0, nullptr), 1);
    return index;
}

void expect_to_reach(Node &from, fi_addr_t index, Node &to)
{
    uint64_t word = 0;
    const uint64_t sent = 42;
    OK(fi_recv(to.ep, &word, 8, nullptr, FI_ADDR_UNSPEC, &word));
    POST(fi_inject(from.ep, &sent, 8, index));
    expect_entry(to.rx_cq, &word);
    CHECK_EQ(word, sent);
}

} // namespace

TEST(naming, client_finds_a_server_however_it_writes_the_name)
{
    const std::string port = free_port(), spaced = " " + port + " ",
                      uri = "fi_sockaddr_in://127.0.0.1:" + port;
    Node server(found_at("localhost", port));
    for (const auto &[node, service] : {std::pair{"127.0.0.1", port.c_str()},
                                        {" LocalHost ", spaced.c_str()},
                                        {nullptr, port.c_str()},
                                        {uri.c_str(), nullptr}}) {
        Node client({.node = node, .service = service});
        CHECK_EQ(client.info->dest_addrlen, client.name().size);
        fi_addr_t index = FI_ADDR_NOTAVAIL;
        CHECK_EQ(fi_av_insert(client.av, client.info->dest_addr, 1, &index, 0, nullptr), 1);
        Name found;
        OK(fi_av_lookup(client.av, index, found.bytes.data(), &found.size));
        CHECK(found.bytes == server.name().bytes);
        expect_to_reach(client, index, server);
    }
}

TEST(naming, only_an_endpoint_that_asks_to_be_found_listens_and_only_where_it_asks)
{
    const std::string port = free_port();
    const Node plain, nowhere({.node = "127.0.0.1", .info_flags = FI_SOURCE});
    Node client({.node = "127.0.0.1", .service = port.c_str()});
    CHECK(plain.info->src_addr && plain.info->src_addrlen == plain.name().size);
    CHECK_EQ(tcp_sockets(), 0);

    Node server(found_at("127.0.0.2", port));
    CHECK_EQ(tcp_sockets(), 1);
    const fi_addr_t elsewhere = insert_service(client, port);
    STAYS(fi_inject(client.ep, nullptr, 0, elsewhere) == -FI_EAGAIN);
    OK(fi_av_remove(client.av, const_cast<fi_addr_t *>(&elsewhere), 1, 0));
    fid_ep *second = nullptr;
    REFUSED(fi_endpoint(server.domain, server.info, &second, nullptr), -FI_EADDRINUSE,
            "cannot be found at its src_addr, fi_sockaddr://127.0.0.2:");
    server.shut();
    CHECK_EQ(tcp_sockets(), 0);
    server.open_ep();
}

TEST(naming, server_can_start_after_its_client_and_then_send_first)
{
    const std::string port = free_port();
    Node client({.caps = FI_MSG | FI_SOURCE});
    const fi_addr_t index = insert_service(client, port);
    CHECK_EQ(fi_inject(client.ep, nullptr, 0, index), -FI_EAGAIN);
    Name name;
    std::array<char, 64> text{};
    size_t size = text.size();
    OK(fi_av_lookup(client.av, index, name.bytes.data(), &name.size));
    CHECK(fi_av_straddr(client.av, name.bytes.data(), text.data(), &size) ==
          "fi_sockaddr://127.0.0.1:" + port);

    client.passive = true;
    Node server(found_at("127.0.0.1", port));
    EVENTUALLY(fi_av_lookup(client.av, index, name.bytes.data(), &name.size) == 0 &&
               name.bytes == server.name().bytes);
    client.passive = false;
    const Transfer &first = transfer(server, client, Call::send).start();
    CHECK_EQ(expect_entry(client.rx_cq, &first).source, index);
}

TEST(naming, call_fails_with_the_cause_after_the_timeout_and_a_later_one_tries_again)
{
    setenv("FI_VCNTR_TIMEOUT", "200", 1);
    const std::string port = free_port();
    Node client;
    unsetenv("FI_VCNTR_TIMEOUT");
    const fi_addr_t index = insert_service(client, port);
    EVENTUALLY(fi_inject(client.ep, nullptr, 0, index) == -FI_EHOSTUNREACH);
    CHECK(logged("no endpoint is found at fi_sockaddr://127.0.0.1:") &&
          logged("Connection refused"));
    const Node server(found_at("127.0.0.1", port));
    EVENTUALLY(fi_inject(client.ep, nullptr, 0, index) == 0);
}

TEST(naming, answer_that_is_no_address_is_not_inserted)
{
    Node client;
    const Listener stranger;
    fi_addr_t index = 0;
    stranger.answer_during(Bytes(64, 'x'), [&] {
        CHECK_EQ(
            fi_av_insertsvc(client.av, "127.0.0.1", stranger.port().c_str(), &index, 0, nullptr),
            0);
    });
    CHECK(index == FI_ADDR_NOTAVAIL && logged("it is not a vcntr address"));
    CHECK_EQ(fi_av_insertsvc(client.av, "127.0.0.1", nullptr, &index, 0, nullptr), 0);
    CHECK(logged("it names no service"));
    CHECK_EQ(client.insert(client.name()), 0);
}

TEST(naming, addresses_in_the_hints_come_back_or_rule_the_provider_out)
{
    setenv("FI_LOG_LEVEL", "info", 1);
    const Node other;
    Query named, query;
    OK(named.ask("127.0.0.1", "4711", FI_SOURCE));
    std::swap(query.hints->src_addr, named.info->src_addr);
    query.hints->src_addrlen = named.info->src_addrlen;
    OK(query.ask());
    CHECK(std::memcmp(query.info->src_addr, query.hints->src_addr, query.info->src_addrlen) == 0);

    std::memcpy(query.hints->src_addr, other.name().bytes.data(), query.hints->src_addrlen);
    REFUSED(query.ask(), -FI_ENODATA, "cannot take over the name of another");
    std::swap(query.hints->src_addr, query.hints->dest_addr);
    query.hints->dest_addrlen = query.hints->src_addrlen;
    OK(query.ask());
    CHECK(std::memcmp(query.info->dest_addr, other.name().bytes.data(), query.info->dest_addrlen) ==
          0);
    query.hints->dest_addrlen = 16;
    REFUSED(query.ask(), -FI_ENODATA, "dest_addr is not a vcntr address");

    REFUSED(named.ask("localhost", "1", FI_NUMERICHOST), -FI_ENODATA,
            "cannot resolve the node \"localhost\"");
    REFUSED(named.ask("127.0.0.1", "65536"), -FI_ENODATA, "no port is above 65535");
}
