// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Handshakes of every kind, while the application's calls have lanes connecting and in use.
#include "subject.hpp"

namespace test {
namespace {

constexpr size_t longest_datagram = 4096;
constexpr uint8_t kinds = static_cast<uint8_t>(Handshake::kLastType) + 1;

Handshake next_handshake(Input &input, const RawPeer &peer, Handshake::Type type)
{
    Handshake packet = peer.handshake(type);
    packet.flags = input.below(8);
    packet.era = input.below(3);
    packet.lane = static_cast<vcntr::LaneKind>(input.below(vcntr::kLaneKinds));
    packet.epoch = input.below(8);
    packet.qpn = input.mostly(packet.qpn);
    packet.slot = input.mostly<uint32_t>(input.below(3));
    if (packet.slot != 0)
        packet.to = input.rarely() ? vcntr::Path::kDirectRecv : input.below(3);
    packet.your_qpn = input.mostly<uint32_t>(0);
    if (input.rarely()) {
        packet.kin = packet.from;
        packet.kin.qpn += input.below(3);
    }
    packet.generation = input.mostly<uint32_t>(input.below(3));
    return packet;
}

} // namespace

void fuzz_handshake(Input input)
{
    Subject subject(input);
    RawPeer &peer = subject.peer;
    peer.accepts_lanes = input.below(2) == 0;
    peer.flags = input.below(4);
    // After some handshakes the endpoint rightly gives it none.
    if (input.below(2) == 0)
        peer.send({});
    uint32_t sequence = 0;
    for (int step = 0; step < max_steps && !input.empty(); step++) {
        const uint8_t choice = input.below(kinds + 6);
        if (choice < kinds) {
            const Handshake sound = next_handshake(input, peer, Handshake::Type{choice});
            const Bytes bytes = input.damaged(packet(sound), longest_datagram);
            // That name is for the check that the endpoint still answers.
            if (bytes.size() != sizeof sound || Address::read(bytes.data()).rdma_bits != 0)
                peer.tell(bytes);
        } else if (choice == kinds) {
            subject.run();
        } else if (choice == kinds + 1 && peer.has_lane()) {
            // It has the endpoint's writes ask for pooled lanes.
            const wire::Header header{
                .type = wire::Type::key_info, .sequence = sequence++, .tag = peer.window().key};
            peer.send(
                packet(header, wire::KeyInfo{input.below(3), input.below(4), input.below(3)}));
        } else {
            subject.act(input);
        }
    }
    subject.run();
}

} // namespace test
