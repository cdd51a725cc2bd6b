// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Many senders at once, whose messages must not have to be sent again for want of a receive.
#include "support/fixture.hpp"

#include <list>

using namespace test;

namespace {

struct Incast {
    explicit Incast(size_t count) : senders(count)
    {
        for (Node &sender : senders)
            transfer(sender, target, Call::send).run();
        target.reset();
    }

    // Has that many messages of each sender's reach the target's device at once. Returns how often
    // that has found no receive.
    uint64_t burst(size_t each)
    {
        const uint64_t before = target.device.stats().rnr_naks;
        std::vector<uint64_t> arrived(each * senders.size());
        for (uint64_t &place : arrived)
            POST(fi_recv(target.ep, &place, sizeof place, nullptr, FI_ADDR_UNSPEC, nullptr));
        target.device.pause();
        uint64_t sent = 0;
        for (Node &sender : senders)
            for (size_t i = 0; i < each; i++) {
                sent++;
                POST(fi_inject(sender.ep, &sent, sizeof sent, sender.address_of(target)));
            }
        target.device.resume();
        expect_count(target.counter(FI_RECV), sent);
        std::ranges::sort(arrived);
        for (uint64_t i = 0; i < sent; i++)
            CHECK_EQ(arrived[i], i + 1);
        target.reset();
        return target.device.stats().rnr_naks - before;
    }

    Node target;
    std::list<Node> senders;
};

} // namespace

TEST(incast, receives_grow_until_a_burst_finds_enough_and_go_when_the_bursts_have_stopped)
{
    Incast incast(16);
    const uint64_t regions = incast.target.device.stats().regions;
    CHECK(incast.burst(48) > 0);
    EVENTUALLY(incast.burst(48) == 0);
    CHECK(incast.target.device.stats().regions > regions);

    EVENTUALLY((incast.burst(1), incast.target.device.stats().regions == regions));
    CHECK(incast.burst(48) > 0);
}

TEST(incast, a_target_that_can_pin_no_more_takes_all_with_the_receives_that_it_has)
{
    Incast incast(16);
    incast.target.device.inject(SHMVERBS_FAULT_REG_MR, UINT32_MAX);
    EVENTUALLY((incast.burst(48), incast.target.device.stats().faults > 0));
    CHECK(incast.burst(48) > 0);
}

TEST(incast, one_sender_makes_them_grow_no_further)
{
    Incast incast(1);
    const uint64_t registrations = incast.target.device.stats().registrations;
    for (int round = 0; round < 10; round++)
        incast.burst(250);
    settle();
    CHECK_EQ(incast.target.device.stats().registrations, registrations);
}
