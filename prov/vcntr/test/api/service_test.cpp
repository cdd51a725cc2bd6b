// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Service levels, traffic classes and the link's speed.
#include "support/fixture.hpp"

#include <fcntl.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sched.h>
#include <unistd.h>

using namespace test;

namespace {

constexpr uint64_t bit(unsigned number)
{
    return uint64_t{1} << number;
}

Config with_tclass(uint32_t of_domain, uint32_t of_endpoint = FI_TC_UNSPEC)
{
    return {.adjust = [=](fi_info &hints) {
        hints.domain_attr->tclass = of_domain;
        hints.tx_attr->tclass = of_endpoint;
    }};
}

// Those of a device that has been the initiator and the target of each kind of operation.
shmverbs_stats paths_with(const Config &config)
{
    Node a(config), b;
    connect(a, b);
    return a.device.stats();
}

// Sees the packets of the network namespace in that file.
int open_tap(const char *path)
{
    int tap = -1;
    std::thread([&] {
        const int space = open(path, O_RDONLY | O_CLOEXEC);
        OK(setns(space, CLONE_NEWNET));
        close(space);
        tap = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(ETH_P_ALL));
    }).join();
    CHECK(tap >= 0);
    return tap;
}

// A bit for each DSCP of the RoCE packets that a tap has seen.
uint64_t dscps_at(int tap)
{
    constexpr uint16_t roce_port = 4791;
    uint64_t dscps = 0;
    struct {
        iphdr ip;
        udphdr udp;
    } packet{};
    while (read(tap, &packet, sizeof packet) > 0)
        if (packet.ip.version == 4 && packet.ip.protocol == IPPROTO_UDP &&
            packet.udp.dest == htons(roce_port))
            dscps |= bit(packet.ip.tos >> 2U);
    return dscps;
}

} // namespace

TEST(service, level_is_the_settings_or_on_efa_that_for_low_latency)
{
    constexpr unsigned efa_low_latency = 8;
    const auto levels_with = [](const Config &config) {
        // On EFA the QPs by which a domain tries the device out have level 0, and carry nothing.
        return paths_with(config).service_levels & ~(on_srd() ? bit(0) : 0);
    };
    for (const Config &config :
         {with_tclass(FI_TC_LOW_LATENCY), with_tclass(FI_TC_BULK_DATA, FI_TC_LOW_LATENCY)})
        CHECK_EQ(levels_with(config), on_srd() ? bit(efa_low_latency) : bit(0));
    CHECK_EQ(levels_with(with_tclass(FI_TC_LOW_LATENCY, FI_TC_BULK_DATA)), on_srd() ? 0 : bit(0));
    setenv("FI_VCNTR_SERVICE_LEVEL", " 5", 1);
    CHECK_EQ(levels_with(with_tclass(FI_TC_LOW_LATENCY)), bit(5));
}

TEST(service, traffic_class_is_the_settings_or_else_the_endpoints_or_else_the_domains)
{
    need_rc();
    CHECK_EQ(paths_with({}).dscps, bit(0));
    CHECK_EQ(paths_with(with_tclass(fi_tc_dscp_set(26))).dscps, bit(26));
    // Handshakes keep the domain's.
    const Config both = with_tclass(fi_tc_dscp_set(26), fi_tc_dscp_set(46));
    CHECK_EQ(paths_with(both).dscps, bit(26) | bit(46));
    setenv("FI_VCNTR_TRAFFIC_CLASS", "106", 1);
    CHECK_EQ(paths_with(with_tclass(fi_tc_dscp_set(1), fi_tc_dscp_set(2))).dscps, bit(26));
}

TEST(service, tclass_is_returned_and_one_that_does_not_exist_is_refused)
{
    Query query(with_tclass(FI_TC_SCAVENGER, fi_tc_dscp_set(63)));
    OK(query.ask());
    CHECK_EQ(query.info->domain_attr->tclass, FI_TC_SCAVENGER);
    CHECK_EQ(query.info->tx_attr->tclass, fi_tc_dscp_set(63));
    for (const uint32_t bad : {1U, fi_tc_dscp_set(64), FI_TC_NETWORK_CTRL + 1U}) {
        CHECK_EQ(Query(with_tclass(bad)).ask(), -FI_ENODATA);
        CHECK_EQ(Query(with_tclass(FI_TC_UNSPEC, bad)).ask(), -FI_ENODATA);
    }
}

// VCNTR_TEST_NETNS has one end of a RoCE link, whose devices have a default ToS of 104.
TEST(service, real_link_carries_the_dscp_of_the_site_the_hint_or_the_setting)
{
    const char *space = std::getenv("VCNTR_TEST_NETNS");
    if (space == nullptr)
        skip("it needs a link that it may tap");
    const auto dscps_with = [&](const Config &config) {
        const int tap = open_tap(space);
        {
            Node a(config), b(config);
            connect(a, b);
        }
        const uint64_t dscps = dscps_at(tap);
        close(tap);
        return dscps;
    };
    CHECK_EQ(dscps_with({}), bit(26));
    CHECK_EQ(dscps_with(with_tclass(fi_tc_dscp_set(46))), bit(46));
    setenv("FI_VCNTR_TRAFFIC_CLASS", "40", 1);
    CHECK_EQ(dscps_with(with_tclass(fi_tc_dscp_set(46))), bit(10));
}

TEST(service, nic_has_the_speed_of_its_link)
{
    constexpr size_t giga = 1'000'000'000;
    Query query;
    OK(query.ask());
    const size_t speed = query.info->nic->link_attr->speed;
    if (on_model())
        CHECK_EQ(speed, (on_srd() ? 400 : 100) * giga);
    CHECK_LE(giga, speed);
    CHECK(std::strstr(fi_tostr(query.info, FI_TYPE_INFO), std::to_string(speed).c_str()));
}
