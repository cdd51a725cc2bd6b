// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What real drivers do, and shmverbs does only with SHMVERBS_QUIRKS.
#include "support/fixture.hpp"
#include "support/gpu.hpp"

#include <list>

using namespace test;

namespace {

void use_only_quirk(const char *word)
{
    unsetenv("SHMVERBS_QUIRKS");
    use_quirks(word);
}

} // namespace

TEST(driver, inline_data_can_be_refused_with_no_errno_or_granted_in_part)
{
    need_rc();
    for (const char *quirk : {"inline_refused", "less_inline"}) {
        use_only_quirk(quirk);
        errno = ENOMEM; // from some earlier call
        Node a, b;
        for (const auto [call, size] : cases(std::array{Call::inject, Call::inject_write},
                                             std::array<size_t, 5>{8, 32, 48, 72, 120}))
            transfer(a, b, call, size).run();
    }
}

TEST(driver, hosts_whose_addresses_do_not_resolve_hold_up_no_other_peer)
{
    need_rc();
    use_quirks("arp");
    Node a, old_friend, new_friend;
    std::list<Node> down(3);
    transfer(a, old_friend, Call::write).run();
    for (Node &peer : down) {
        peer.device.set_link(false);
        transfer(a, peer, Call::write).post();
    }
    // Each of those calls blocks for a second, and then says so.
    clear_log();
    transfer(a, old_friend, Call::write).run();
    transfer(a, new_friend, Call::write).run();
    CHECK(!logged("cannot create an address handle"));
    EVENTUALLY(logged("cannot create an address handle"));
    for (const Node &peer : down)
        peer.device.set_link(true);
    expect_count(a.counter(FI_WRITE), 3 + down.size());
}

// VCNTR_TEST_PEERS sets the number of initiators.
TEST(driver, crowd_is_served_by_a_device_that_takes_60_ms_for_each_qp)
{
    const char *wanted = std::getenv("VCNTR_TEST_PEERS");
    const size_t crowd = wanted != nullptr ? std::strtoul(wanted, nullptr, 10) : 16;
    Domain theirs;
    std::list<Endpoint> initiators;
    while (initiators.size() < crowd)
        initiators.emplace_back(theirs, Config{});
    use_quirks("slow_qps");
    setenv("SHMVERBS_QP_MS", "60", 1);
    Node target;
    for (Endpoint &initiator : initiators)
        transfer(initiator, target, Call::send).start();
    for (const Endpoint &initiator : initiators)
        initiator.expect({.send = 1});
    target.expect({.recv = crowd});
}

TEST(driver, short_message_reaches_a_direct_receive_on_a_gpu_though_cq_entries_can_carry_it)
{
    need_rc();
    use_quirks("scatter_to_cqe");
    Config direct = gpu_config();
    direct.ep_flags = FI_VCNTR_DIRECT_RECV;
    Node a, b(direct);
    const GpuBuffer sink(b, 16);
    const Bytes message = pattern(sink.size, 1);
    OK(fi_recv(b.ep, sink.data(), sink.size, sink.descriptor(), FI_ADDR_UNSPEC, nullptr));
    POST(fi_inject(a.ep, message.data(), message.size(), a.address_of(b)));
    b.expect({.recv = 1});
    CHECK(sink.get() == message);
}

TEST(driver, qps_that_flush_late_take_no_shared_receive_with_them)
{
    constexpr int receives = 8;
    need_rc();
    use_quirks("late_flush");
    setenv("SHMVERBS_LIMITS", "wr=8", 1);
    Domain theirs;
    Node a;
    const uint64_t qps = a.device.stats().qps;
    for (int round = 0; round < 2 * receives; round++) {
        Endpoint client(theirs, {});
        transfer(client, a, Call::send).run();
        client.shut();
        EVENTUALLY(a.device.stats().qps == qps);
    }
}

TEST(driver, port_whose_first_pkey_is_a_limited_members_uses_a_full_members)
{
    need_rc();
    use_quirks("partitions");
    Node a;
    for (const char *same : {"", "0x8001", " 0X1 ", "32769"}) {
        setenv("FI_VCNTR_PKEY", same, 1);
        Node b;
        connect(a, b);
    }

    setenv("FI_VCNTR_PKEY", "0x8002", 1);
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node c, d;
    connect(c, d);
    expect_entry(c.tx_cq, &transfer(c, a, Call::send).post(), FI_EHOSTUNREACH);

    setenv("FI_VCNTR_PKEY", "0x8003", 1);
    REFUSED(Query().ask(), -FI_ENODATA, "is no member of that partition");
}

TEST(driver, device_that_is_left_out_is_named_with_the_reason)
{
    need_rc();
    for (const auto &[quirk, reason] :
         {std::pair{"iwarp", "shmverbs0 is left out: it is an iWARP device"},
          {"no_srq", "shmverbs0 is left out: it has no shared receive queues"}}) {
        use_only_quirk(quirk);
        REFUSED(Query().ask(), -FI_ENODATA, reason);
    }
}
