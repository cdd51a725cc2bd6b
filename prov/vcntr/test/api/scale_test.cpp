// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Many peers, counters and triggers.
#include "support/fixture.hpp"

#include <list>
#include <span>

using namespace test;

namespace {

// What the call adds to the heap.
size_t growth(const std::function<void()> &call)
{
    const size_t before = heap_in_use();
    if (before == 0)
        skip("a sanitizer has the heap");
    call();
    return heap_in_use() - before;
}

// The same, for `count` and then for ten times that, each with a node of its own.
void expect_linear_memory(size_t count, const std::function<void(Node &, size_t)> &make)
{
    std::vector<size_t> bytes;
    for (const size_t many : {count, 10 * count}) {
        Node node({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER});
        bytes.push_back(growth([&] { make(node, many); }));
    }
    CHECK(bytes[0] > 0);
    // Pools and vectors can be up to half empty.
    CHECK_LE(bytes[1], 20 * bytes[0]);
}

} // namespace

TEST(scale, an_idle_peer_of_100000_costs_at_most_128_bytes)
{
    constexpr size_t count = 100000;
    Node a, b;
    connect(a, b);
    const Name real = b.name();
    std::vector<char> names(count * real.size);
    for (uint32_t i = 0; i < count; i++) {
        // They differ in their Q_Key. The last is b's, so the endpoint sees the highest index.
        char *name =
            static_cast<char *>(std::memcpy(&names[i * real.size], real.bytes.data(), real.size));
        if (i < count - 1)
            std::memcpy(name + 12, &i, sizeof i);
    }
    Transfer &write = transfer(a, b, Call::write);
    const size_t bytes = growth([&] {
        CHECK_EQ(fi_av_insert(a.av, names.data(), count, nullptr, 0, nullptr), count);
        write.address = count;
        write.run();
    });
    CHECK_LE(bytes, 128 * count);
}

TEST(scale, memory_is_linear_in_counters_and_in_triggers)
{
    expect_linear_memory(1024, [](Node &node, size_t count) {
        for (size_t i = 0; i < count; i++)
            node.open_cntr();
    });
    expect_linear_memory(10000, [](Node &node, size_t count) {
        fi_op_cntr add{node.counter(FI_READ), 1};
        fi_deferred_work work{{}, 0, node.counter(FI_SEND), nullptr, FI_OP_CNTR_ADD, {}};
        work.op.cntr = &add;
        for (size_t i = 0; i < count; i++) {
            work.threshold = 1 + i * 7919 % count;
            OK(fi_control(&node.domain->fid, FI_QUEUE_WORK, &work));
        }
        OK(fi_cntr_add(work.triggering_cntr, count));
        CHECK_EQ(node.count(FI_READ), count);
    });
}

TEST(scale, memory_is_linear_in_connected_peers)
{
    std::vector<size_t> bytes;
    for (const size_t count : {6, 60}) {
        Node hub;
        Domain far;
        std::list<Endpoint> peers;
        std::vector<Transfer *> transfers;
        // The first peer also pays for what the two domains need once.
        for (size_t i = 0; i <= count; i++) {
            Endpoint &peer = peers.emplace_back(far, Config{});
            for (const Call call : {Call::inject, Call::inject_write}) {
                transfer(peer, peer, call).run(); // for the endpoint's own pools
                transfers.push_back(&transfer(hub, peer, call));
                transfers.push_back(&transfer(peer, hub, call));
            }
        }
        const auto run = [](std::span<Transfer *> some) {
            for (Transfer *one : some)
                one->run();
        };
        run(std::span(transfers).first(4));
        bytes.push_back(growth([&] { run(std::span(transfers).subspan(4)); }));
    }
    CHECK(bytes[0] > 0);
    // CQs grow in large steps.
    CHECK_LE(bytes[1], 20 * bytes[0]);
}
