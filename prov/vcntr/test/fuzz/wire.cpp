// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Messages of every kind from a connected peer, among the application's calls.
#include "subject.hpp"

namespace test {
namespace {

using Type = wire::Type;

// Appends spans that lie in that memory, or near to it. Returns their total length.
uint64_t add_spans(Input &input, Bytes &body, size_t count, const wire::Span &memory)
{
    uint64_t total = 0;
    for (size_t index = 0; index < count; index++) {
        const uint64_t offset = input.rarely() ? input.take<int16_t>() : input.take<uint8_t>();
        const uint64_t length = input.rarely() ? input.take<uint16_t>() : 8 * input.below(9);
        const wire::Span span{input.mostly(memory.address + offset), input.mostly(length),
                              input.mostly(memory.key)};
        body = packet(body, span);
        total += span.length;
    }
    return total;
}

Bytes atomic_body(Input &input, const Subject &subject, wire::Header &header)
{
    const wire::AtomicForm form{{static_cast<vcntr::Atomic::Family>(input.below(4)),
                                 input.below(FI_MSWAP + 2), input.below(FI_UINT128 + 2)},
                                input.below(wire::kMaxSpans + 2)};
    header.tag = std::bit_cast<uint64_t>(form);
    Bytes body;
    const uint64_t length = add_spans(input, body, form.spans, subject.region(input));
    return packet(body, Bytes(std::min(form.atomic.operands() * length, wire::kEagerLimit),
                              input.take<uint8_t>()));
}

Bytes status_body(Input &input)
{
    Bytes body = input.bytes(sizeof(wire::Status));
    for (int left = input.below(3); left > 0; left--)
        body = packet(body, wire::Notification{{{input.below(3), input.below(3)}, input.below(2)},
                                               input.take<uint32_t>(),
                                               input.take<uint64_t>()});
    return body;
}

// One that suits the header's type. It sets the tag where that has a meaning of its own.
Bytes body_for(Input &input, const Subject &subject, wire::Header &header)
{
    Bytes body;
    switch (header.type) {
    case Type::eager:
    case Type::ack:
        return Bytes(input.rarely() ? wire::kEagerLimit : input.below(65));
    case Type::rendezvous:
        add_spans(input, body, 1 + input.below(wire::kMaxSpans), subject.peer.window());
        break;
    case Type::contents:
        if (!(header.flags & wire::kHasSpans))
            return Bytes(input.below(65));
        add_spans(input, body, 1 + input.below(wire::kMaxSpans), subject.peer.window());
        break;
    case Type::parked:
        return packet(input.mostly<uint64_t>(input.below(65)));
    case Type::pushed:
        header.flags |= input.rarely() ? 0 : wire::kAckOnMatch;
        return packet(input.mostly<uint64_t>(input.below(2) * wire::kEagerLimit + input.below(3)));
    case Type::part:
        header.data = input.below(max_steps);
        header.tag = input.mostly<uint64_t>(input.below(2) * wire::kEagerLimit);
        return Bytes(input.below(2) != 0 ? wire::kEagerLimit : input.below(3));
    case Type::withdraw:
        header.tag = input.mostly<uint64_t>(input.below(max_steps));
        break;
    case Type::written:
        return input.bytes(sizeof(uint64_t));
    case Type::status:
        return status_body(input);
    case Type::atomic:
        return atomic_body(input, subject, header);
    case Type::key_query:
        header.tag = subject.region(input).key;
        break;
    case Type::key_info:
        header.tag = subject.peer.window().key;
        return packet(
            wire::KeyInfo{input.mostly<uint32_t>(input.below(3)), input.below(4), input.below(3)});
    case Type::member:
        header.data = input.mostly<uint32_t>(input.below(3));
        return packet(wire::Membership{wire::Membership::Kind{input.below(5)}, input.below(4),
                                       input.below(3)});
    case Type::signal:
        header.data =
            input.mostly<uint32_t>((input.below(2) << FI_VCNTR_SIGNAL_BITS) + input.below(4));
        break;
    case Type::barrier:
    case Type::fetch:
        break;
    }
    return body;
}

} // namespace

void fuzz_wire(Input input)
{
    // Enough of the longest messages to overrun the credit.
    constexpr size_t flood = wire::kWindow / wire::kEagerLimit + 1;
    Subject subject(input);
    subject.peer.flags = input.below(8);
    uint32_t sequence = 0;
    bool flooded = false;
    for (int step = 0; step < max_steps && !input.empty(); step++) {
        const uint8_t choice = input.below(24);
        if (choice > static_cast<uint8_t>(wire::kLastType)) {
            choice % 4 == 0 ? subject.run() : subject.act(input);
            continue;
        }
        wire::Header header{.type = static_cast<Type>(choice),
                            .flags = input.below(64),
                            .data = input.mostly<uint32_t>(0),
                            .tag = input.below(4)};
        const Bytes body = body_for(input, subject, header);
        const bool in_turn = wire::is_numbered(header.type) && !input.rarely();
        header.sequence = in_turn ? sequence++ : input.below(max_steps);
        subject.peer.send(input.damaged(packet(header, body), vcntr::kMaxSend + 64));

        if (body.size() == wire::kEagerLimit && input.rarely() && !std::exchange(flooded, true))
            for (size_t sent = 0; sent < flood; sent++) {
                header.sequence = sequence++;
                subject.peer.send(packet(header, body));
            }
    }
    subject.run();
}

} // namespace test
