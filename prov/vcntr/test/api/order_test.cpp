// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The orders among reads, writes, atomics and sends that an endpoint can ask for.
#include "support/fixture.hpp"

#include <deque>
#include <rdma/fi_atomic.h>

using namespace test;

namespace {

constexpr uint64_t rounds = 100;
// These take different lanes and different times, so that a later one could overtake.
constexpr std::array<size_t, 5> word_counts{40000, 1, 500, 1, 3000};

Config ordered(uint64_t orders, int modes)
{
    return {.caps = Config().caps | FI_ATOMIC, .selective = true, .adjust = [=](fi_info &hints) {
                hints.tx_attr->msg_order = hints.rx_attr->msg_order = orders;
                hints.domain_attr->mr_mode = modes;
            }};
}

// Operations on the same memory of a target's, which two regions cover in turn.
struct Scene {
    Scene(uint64_t orders, int modes) : a(ordered(orders, modes)), b(ordered(orders, modes))
    {
        CHECK_EQ(a.info->tx_attr->msg_order & a.info->rx_attr->msg_order & orders, orders);
        CHECK_LE(8 * memory.size(), a.info->ep_attr->max_order_waw_size);
        for (uint64_t &key : keys)
            key = fi_mr_key(b.open_mr(memory.data(), 8 * memory.size()));
        address = modes & FI_MR_VIRT_ADDR ? remote_address(memory.data()) : 0;
    }

    std::vector<uint64_t> &buffer(uint64_t value)
    {
        return buffers.emplace_back(word_counts[buffers.size() % word_counts.size()], value);
    }
    uint64_t key() const { return keys[buffers.size() / 3 % 2]; }
    void write(uint64_t value)
    {
        const std::vector<uint64_t> &data = buffer(value);
        POST(fi_write(a.ep, data.data(), 8 * data.size(), nullptr, a.address_of(b), address, key(),
                      nullptr));
    }
    const uint64_t &read()
    {
        std::vector<uint64_t> &data = buffer(UINT64_MAX);
        POST(fi_read(a.ep, data.data(), 8 * data.size(), nullptr, a.address_of(b), address, key(),
                     nullptr));
        return data.front();
    }
    void add(uint64_t value)
    {
        POST(fi_inject_atomic(a.ep, &value, 1, a.address_of(b), address, key(), FI_UINT64, FI_SUM));
    }

    std::vector<uint64_t> memory = std::vector<uint64_t>(word_counts.front());
    std::deque<std::vector<uint64_t>> buffers;
    Node a, b;
    std::array<uint64_t, 2> keys{};
    uint64_t address;
};

constexpr std::array all_mr_modes{FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY, 0};

} // namespace

TEST_ALL_MODES(order, each_read_sees_the_writes_before_it_and_none_after_it)
{
    for (const int modes : all_mr_modes) {
        Scene scene(FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW, modes);
        std::vector<const uint64_t *> seen;
        for (uint64_t round = 0; round < rounds; round++) {
            scene.write(0);
            scene.write(round + 1);
            seen.push_back(&scene.read());
        }
        scene.a.expect({.write = 2 * rounds, .read = rounds});
        for (uint64_t round = 0; round < rounds; round++)
            CHECK_EQ(*seen[round], round + 1);
    }
}

TEST_ALL_MODES(order, atomics_and_rma_follow_each_other)
{
    Scene scene(FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW, 0);
    std::vector<const uint64_t *> seen;
    for (uint64_t round = 0; round < rounds; round++) {
        scene.write(1000 * round);
        scene.add(7);
        seen.push_back(&scene.read());
    }
    scene.a.expect({.write = 2 * rounds, .read = rounds});
    for (uint64_t round = 0; round < rounds; round++)
        CHECK_EQ(*seen[round], 1000 * round + 7);
}

TEST_ALL_MODES(order, message_finds_the_write_before_it_in_place)
{
    Scene scene(FI_ORDER_SAW, all_mr_modes.front());
    for (uint64_t round = 1; round <= rounds; round++) {
        uint64_t told = 0;
        OK(fi_recv(scene.b.ep, &told, 8, nullptr, FI_ADDR_UNSPEC, nullptr));
        scene.write(round);
        POST(fi_inject(scene.a.ep, &round, 8, scene.a.address_of(scene.b)));
        expect_count(scene.b.counter(FI_RECV), round);
        CHECK_EQ(scene.memory[scene.buffers.back().size() - 1], told);
    }
}

TEST(order, write_does_not_wait_for_the_match_of_a_send_before_it)
{
    Node a(ordered(FI_ORDER_WAS, 0)), b(ordered(FI_ORDER_WAS, 0));
    Transfer &send = transfer(a, b, Call::send, MiB).post();
    transfer(a, b, Call::write).run();
    send.post_receive();
    a.expect({.send = 1, .write = 1});
}
