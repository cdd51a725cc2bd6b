// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the receiver of a long message can read, with the keys that it gets.
#include "support/fixture.hpp"
#include "support/raw_peer.hpp"

#include <set>

using namespace test;

namespace {

constexpr size_t margin = 100, length = 20000;

// So that a message of that length is offered with keys.
Config without_pushing()
{
    setenv("FI_VCNTR_PUSH_LIMIT", "0", 1);
    return {};
}

// An endpoint that sends from the middle of its memory to a raw peer.
struct Sender : Node {
    Sender() : Node(without_pushing()), to(raw.face(*this))
    {
        if (!errors_spare_others())
            skip("the raw peer does not replace an SRD QP that has stopped");
    }

    // Returns what the peer is offered.
    wire::Span announce(void *descriptor)
    {
        raw.messages.clear();
        POST(fi_send(ep, &memory[margin], length, descriptor, to, this));
        EVENTUALLY((raw.run(), !raw.messages.empty()));
        const auto bytes = std::as_bytes(std::span(raw.messages.front()));
        sequence = wire::parse<wire::Header>(bytes).sequence;
        return wire::parse<wire::Span>(bytes.subspan(sizeof(wire::Header)));
    }

    // The same, having checked that this reaches the message and no more.
    wire::Span offer(void *descriptor)
    {
        const wire::Span span = announce(descriptor);
        CHECK(raw.read(span) == Bytes(&memory[margin], &memory[margin + length]));
        CHECK(!raw.read({span.address - 1, 1, span.key}));
        CHECK(!raw.read({span.address + length, 1, span.key}));
        return span;
    }

    Bytes memory = pattern(length + 2 * margin, 1);
    RawPeer raw;
    fi_addr_t to;
    uint32_t sequence = 0;
};

} // namespace

TEST(exposure, key_reaches_only_the_message_and_is_dead_when_the_send_completes)
{
    Sender sender;
    const auto region = [&](uint64_t access) {
        return fi_mr_desc(sender.open_mr(sender.memory.data(), sender.memory.size(), access));
    };
    for (void *descriptor : {static_cast<void *>(nullptr), region(FI_SEND),
                             region(FI_SEND | FI_RECV), region(any_access)}) {
        // A longer transfer must leave no registration for the next to use.
        POST(fi_write(sender.ep, sender.memory.data(), sender.memory.size(), nullptr, sender.to,
                      sender.raw.window().address, sender.raw.window().key, nullptr));
        EVENTUALLY((sender.raw.run(), sender.count(FI_WRITE) == 1));
        sender.reset();

        const wire::Span span = sender.offer(descriptor);
        sender.raw.send(packet(wire::Header{.type = wire::Type::ack, .sequence = sender.sequence}));
        expect_entry(sender.tx_cq, &sender);
        CHECK(!sender.raw.read(span));
    }
}

TEST(exposure, no_later_send_has_the_key_of_an_earlier_one)
{
    Sender sender;
    std::set<uint64_t> keys;
    // More than the tags of a window.
    for (int round = 0; round < 300; round++) {
        CHECK(keys.insert(sender.announce(nullptr).key).second);
        sender.raw.send(packet(wire::Header{.type = wire::Type::ack, .sequence = sender.sequence}));
        expect_entry(sender.tx_cq, &sender);
    }
}

TEST(exposure, key_is_dead_when_the_send_fails_or_is_discarded)
{
    setenv("FI_VCNTR_MR_CACHE_LIMIT", "0", 1); // so that no registration is meant to stay
    for (const bool has_descriptor : {false, true}) {
        Sender sender;
        fid_mr *region = has_descriptor ? sender.open_mr(sender.memory.data(), sender.memory.size(),
                                                         FI_SEND | FI_RECV)
                                        : nullptr;
        void *descriptor = has_descriptor ? fi_mr_desc(region) : nullptr;
        const uint64_t regions = sender.device.stats().regions;
        const wire::Span span = sender.offer(descriptor);
        sender.raw.send(packet(wire::Header{
            .type = wire::Type::ack, .sequence = sender.sequence, .data = FI_EREMOTEIO}));
        expect_entry(sender.tx_cq, &sender, FI_EREMOTEIO);
        CHECK(!sender.raw.read(span));
        CHECK_EQ(sender.device.stats().regions, regions);

        sender.offer(descriptor);
        sender.shut();
        // A window that was still bound would keep the region.
        if (has_descriptor)
            sender.close(&region->fid);
        CHECK_EQ(sender.device.stats().regions, 0);
    }
}

// The receiver could otherwise take what the buffer has by then for the message.
TEST(exposure, even_a_trusted_peers_key_is_dead_when_the_send_fails)
{
    setenv("FI_VCNTR_TRUST_PEERS", "yes", 1);
    Sender sender;
    wire::Span span{};
    for (const uint32_t error : {0, FI_EREMOTEIO}) {
        span = sender.offer(nullptr);
        sender.raw.send(packet(
            wire::Header{.type = wire::Type::ack, .sequence = sender.sequence, .data = error}));
        expect_entry(sender.tx_cq, &sender, static_cast<int>(error));
    }
    CHECK(!sender.raw.read(span));
}
