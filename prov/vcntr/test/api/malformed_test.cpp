// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Packets that no endpoint would send.
#include "support/fixture.hpp"
#include "support/raw_peer.hpp"

#include <rdma/fi_atomic.h>

using namespace test;

namespace {

using Type = wire::Type;

// An endpoint with a receive posted and a region open, which a raw peer has connected to.
struct Target : Node {
    Target() : Node({.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT}), address(raw.face(*this))
    {
        OK(fi_recv(ep, &inbox, sizeof inbox, nullptr, FI_ADDR_UNSPEC, &inbox));
        raw.send({});
    }

    wire::Span span(uint64_t offset = 0, uint64_t length = 8) const
    {
        return {remote_address(memory.data()) + offset, length, fi_mr_key(region)};
    }

    void expect_log(const char *cause, Where where = {})
    {
        note_case(cause);
        for (Period period(patience_ms); raw.run(), !logged(cause);)
            period.step_or_fail("the log line", where);
        clear_log();
    }

    // Checks that nothing has happened, and that a message with that number is the next to count.
    void expect_unharmed(uint32_t sequence, Counts failures = {}, Where where = {})
    {
        expect({}, failures, where);
        check(drain(rx_cq).empty(), "there is no CQ entry", where);
        check(memory == pattern(memory.size(), 1), "the region is unchanged", where);
        raw.await_handling();
        raw.send(packet(wire::Header{.type = Type::eager, .sequence = sequence}, uint64_t{42}));
        expect_entry(rx_cq, &inbox, 0, where);
        check_eq(static_cast<int64_t>(inbox), 42, "the message", where);
        expect({.recv = 1}, failures, where);
    }

    uint64_t inbox = 0;
    Bytes memory = pattern(64, 1);
    fid_mr *region = open_mr(memory.data(), memory.size());
    RawPeer raw;
    fi_addr_t address;
};

} // namespace

TEST(malformed, message_is_dropped_and_logged)
{
    struct Bad {
        Type type;
        size_t body;
    };
    constexpr std::array bad{Bad{Type::eager, wire::kEagerLimit + 1},
                             Bad{Type::rendezvous, 0},
                             Bad{Type::rendezvous, sizeof(wire::Span) + 1},
                             Bad{Type::rendezvous, (wire::kMaxSpans + 1) * sizeof(wire::Span)},
                             Bad{Type::parked, 7},
                             Bad{Type::pushed, 7},
                             Bad{Type::part, wire::kEagerLimit + 1},
                             Bad{Type::fetch, 1},
                             Bad{Type::withdraw, 1},
                             Bad{Type::contents, wire::kEagerLimit + 1},
                             Bad{Type::written, 7},
                             Bad{Type::status, sizeof(wire::Status) - sizeof(wire::Notification)},
                             Bad{Type::status, sizeof(wire::Status) + 1},
                             Bad{Type::barrier, 1},
                             Bad{Type::member, sizeof(wire::Membership) - 1},
                             Bad{Type::signal, 1},
                             Bad{Type::key_query, 1},
                             Bad{Type::key_info, sizeof(wire::KeyInfo) - 1},
                             Bad{Type::ack, wire::kEagerLimit + 1}};
    Target target;
    for (const auto [type, body] : bad) {
        target.raw.send(packet(wire::Header{.type = type}, Bytes(body, 1)));
        target.expect_log("its length does not suit its type");
    }
    target.raw.send(Bytes(sizeof(wire::Header) - 1));
    target.expect_log("it is shorter than a header");
    target.raw.send(packet(wire::Header{.type = Type{static_cast<uint8_t>(wire::kLastType) + 1}}));
    target.expect_log("its type is unknown");
    target.raw.send(packet(wire::Header{.type = Type::key_info},
                           wire::KeyInfo{vcntr::Path::kDirectRecv, 1, 0}));
    target.expect_log("it sends writes to the direct receives");
    target.raw.send(packet(wire::Header{.type = Type::member, .data = wire::kMaxSignals},
                           wire::Membership{wire::Membership::Kind::join, 1}));
    target.expect_log("something impossible of a schedule");
    // This send fails, and the raw peer does not replace an SRD QP that has stopped.
    if (!srd_has("fatal_errors")) {
        target.raw.send(Bytes(vcntr::kMaxSend + 1));
        target.expect_log("longer than any message");
    }
    target.expect_unharmed(0);
}

TEST(malformed, acknowledgement_needs_an_error_code)
{
    Target target;
    const uint64_t word = 0;
    const wire::Span window = target.raw.window();
    POST(fi_atomic(target.ep, &word, 1, nullptr, target.address, window.address, window.key,
                   FI_UINT64, FI_SUM, &target));
    EVENTUALLY((target.raw.run(), !target.raw.messages.empty()));
    for (const uint32_t code : {UINT32_MAX, 1U << 31, 1U << 20}) {
        target.raw.send(packet(wire::Header{.type = Type::ack, .data = code}));
        target.expect_log("it has no error code");
    }
    target.raw.send(packet(wire::Header{.type = Type::ack, .data = FI_EACCES}));
    expect_entry(target.tx_cq, &target, FI_EACCES);
    target.expect_unharmed(0, {.write = 1});
}

TEST(malformed, atomic_is_refused_and_logged)
{
    Target target;
    uint32_t sequence = 0;
    const auto refused = [&](uint8_t op, uint8_t spans, const Bytes &body, uint32_t error,
                             const char *cause) {
        const wire::AtomicForm form{{vcntr::Atomic::Family::base, op, FI_UINT64}, spans};
        target.raw.messages.clear();
        target.raw.send(packet(wire::Header{.type = Type::atomic,
                                            .flags = wire::kHasData,
                                            .sequence = sequence,
                                            .tag = std::bit_cast<uint64_t>(form)},
                               body));
        target.expect_log(cause);
        EVENTUALLY((target.raw.run(), !target.raw.messages.empty()));
        CHECK(target.raw.messages.front() ==
              packet(wire::Header{.type = Type::ack, .sequence = sequence++, .data = error}));
    };
    const wire::Span good = target.span();
    const uint64_t one = 1;
    refused(FI_CSWAP, 1, packet(good, one), FI_EOPNOTSUPP, "there is no such operation");
    refused(FI_SUM, 2, packet(good, one), FI_EOPNOTSUPP, "its list of targets");
    refused(FI_SUM, 5, packet(good, good, good, good, good, Bytes(40, 1)), FI_EOPNOTSUPP,
            "its list of targets");
    refused(FI_SUM, 1, packet(target.span(0, 4), 1), FI_EMSGSIZE, "a target's length");
    refused(FI_SUM, 2, packet(good, target.span(0, -8)), FI_EMSGSIZE, "a target's length");
    refused(FI_SUM, 2, packet(good, target.span(60), one, one), FI_EACCES, "no region allows it");
    refused(FI_SUM, 1, packet(wire::Span{good.address, 8, good.key + (one << 32)}, one), FI_EACCES,
            "no region allows it");
    refused(FI_SUM, 1, packet(good, 1), FI_EMSGSIZE, "its operands");
    target.expect_unharmed(sequence);
}

TEST(malformed, peer_that_sends_on_and_on_behind_a_gap_is_given_up)
{
    Target target;
    const wire::AtomicForm form{{vcntr::Atomic::Family::base, FI_SUM, FI_UINT64}, 1};
    wire::Header header{.type = Type::atomic, .tag = std::bit_cast<uint64_t>(form)};
    while (!logged("behind a gap") && ++header.sequence <= 33 * MiB / wire::kEagerLimit)
        target.raw.send(packet(header, Bytes(wire::kEagerLimit)));
    target.expect_log("behind a gap");
}

TEST(malformed, statuses_behind_a_gap_and_unasked_routes_take_no_memory)
{
    Target target;
    const size_t before = heap_in_use();
    wire::Header header{};
    for (header.sequence = 1; header.sequence < 20000; header.sequence++) {
        const bool routes = header.sequence % 2 == 0;
        header.type = routes ? Type::key_info : Type::status;
        header.tag = header.sequence;
        clear_log();
        target.raw.send(routes ? packet(header, wire::KeyInfo{}) : packet(header, wire::Status{}));
    }
    target.raw.send(
        packet(wire::Header{.type = Type::key_info, .sequence = header.sequence}, wire::KeyInfo{}));
    target.expect_log("nobody has asked for it");
    CHECK_LE(heap_in_use(), before + 128 * KiB);
    target.expect_unharmed(0);
}

TEST(malformed, peer_that_asks_on_and_on_but_takes_no_answer_is_given_up)
{
    Target target;
    target.raw.accepts_lanes = false;
    constexpr const char *cause = "more answers than it takes";
    for (wire::Header header{.type = Type::barrier}; !logged(cause) && header.sequence < 5000;
         ++header.sequence)
        target.raw.send(packet(header));
    target.expect_log(cause);
}

TEST(malformed, handshake_is_dropped_and_logged)
{
    Target target;
    // If the endpoint took one of these, it would give the peer up.
    const Handshake goodbye = target.raw.handshake(Handshake::Type::goodbye);
    for (const size_t size : {sizeof goodbye - 1, sizeof goodbye + 1, size_t{4096}}) {
        Bytes bytes = packet(goodbye);
        bytes.resize(size);
        target.raw.tell(bytes);
        target.expect_log("its length is wrong");
    }
    const auto dropped = [&](void (*damage)(Handshake &), const char *cause) {
        Handshake damaged = goodbye;
        damage(damaged);
        target.raw.tell(packet(damaged));
        target.expect_log(cause);
    };
    dropped([](Handshake &it) { it.from.version++; }, "another version");
    dropped([](Handshake &it) { it.from.mtu = 0; }, "it is damaged");
    dropped([](Handshake &it) { it.from.mtu = IBV_MTU_4096 + 1; }, "it is damaged");
    dropped([](Handshake &it) { it.type = Handshake::Type{12}; }, "its type is unknown");
    dropped([](Handshake &it) { it.lane = vcntr::LaneKind{vcntr::kLaneKinds}; },
            "there is no such lane");
    dropped([](Handshake &it) { it.slot = Handshake::kMaxSlots + 1; }, "there is no such lane");
    dropped([](Handshake &it) { it.to = 1; }, "there is no such lane");
    dropped([](Handshake &it) { it.qpn = 1 << 24; }, "more than 24 bits");
    dropped([](Handshake &it) { it.psn = 1 << 24; }, "more than 24 bits");
    target.expect_unharmed(0);
}

TEST(malformed, datagram_that_stops_the_qp_for_handshakes_keeps_no_peer_out)
{
    if (on_srd())
        skip("SRD has no datagrams");
    setenv("SHMVERBS_LIMITS", "sge=1", 1);
    Target target;
    target.raw.tell(Bytes(4096));
    target.expect_log("a handshake has failed");
    Node other;
    transfer(other, target, Call::write).run();
    transfer(target, other, Call::write).run();
}

TEST(malformed, message_from_a_stranger_is_dropped_and_logged)
{
    if (!on_srd())
        skip("on RC only a connected peer can send");
    Target target;
    RawPeer stranger;
    stranger.face(target);
    stranger.tell(packet(wire::Header{.type = Type::eager}, uint64_t{7}));
    target.expect_log("its sender has opened no lane");
    target.expect_unharmed(0);
}
