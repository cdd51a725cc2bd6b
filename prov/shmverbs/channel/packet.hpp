// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The records that travel through a channel's rings.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <sys/uio.h>

namespace shmverbs {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kMaxPayload = size_t{16} * 1024;
inline constexpr uint32_t kPsnMask = 0xffffff;

enum class Opcode : uint8_t {
    // Requests, in the order of ibv_wr_opcode.
    write,
    send,
    read,
    datagram,
    local, ///< the request has had its effect at the requester, and only takes up a PSN
    // Responses. RC answers only reads and failures; SRD answers every packet.
    read_data,
    not_ready,   ///< RNR NAK: no receive was posted. `word` is the responder's RNR timer.
    unreachable, ///< wrong QP, state or PSN, to which a real responder would not reply
    again,       ///< a direct copy was not made. In RC, `word` bytes of the message have landed.
    failed,      ///< `word` is the ibv_wc_status for the requester
    done,        ///< success, which RC leaves to the acknowledgement
    pending,     ///< never sent: RC executes the packet again after a split copy
};

enum PacketFlag : uint8_t {
    kImmediate = 1, ///< `word` is immediate data
    kFirst = 2,     ///< the first piece of its message
    kSolicited = 4,
    kCma = 8,   ///< the payload ends with a CmaDescriptor, in place of the data
    kBase = 16, ///< the packet becomes the ring's BaseWrite
};

/// A read uses the top three flag bits to say how many other reads its QP may have in flight, so
/// that the responder can enforce max_dest_rd_atomic.
inline constexpr uint32_t kMaxOtherReads = 7;
inline constexpr unsigned kOtherReadsShift = 5;

/// The start of a Packet or a ShortWrite.
struct Record {
    static constexpr uint16_t kShortWrite = 0x8000;

    bool is_short_write() const { return size & kShortWrite; }
    /// The position of the next record, if this one is at `position`.
    uint64_t end(uint64_t position) const;

    uint16_t stamp; ///< the lap of the ring. It is written last, and so publishes the record.
    uint16_t size;  ///< of the payload. A ShortWrite adds the bit kShortWrite.
};

/// What a responder has to tell the requester about a packet.
struct Answer {
    Opcode opcode = Opcode::done;
    uint32_t word = 0;
};

/// One piece of a request, or a response. The header takes half a cache line, so that a small
/// payload shares the line.
struct Packet : Record {
    uint32_t qpn_and_opcode;
    uint32_t psn_and_flags;
    uint32_t remaining; ///< bytes from the start of this piece to the end of the message
    uint32_t key;       ///< R_Key or Q_Key
    uint32_t word;      ///< immediate data, or the length of this piece of a read
    uint64_t address;   ///< RDMA: of this piece. Datagram: source QP. Response: request's position

    /// `qpn` is the responder's QP in both directions. All pieces of a message have the same PSN.
    void set_route(uint32_t qpn, Opcode opcode, uint32_t psn, uint8_t flags)
    {
        qpn_and_opcode = qpn << 8 | static_cast<uint8_t>(opcode);
        psn_and_flags = psn << 8 | flags;
    }
    uint32_t qpn() const { return qpn_and_opcode >> 8; }
    Opcode opcode() const { return static_cast<Opcode>(qpn_and_opcode); }
    uint32_t psn() const { return psn_and_flags >> 8; }
    uint8_t flags() const { return psn_and_flags; }

    std::byte *payload() { return reinterpret_cast<std::byte *>(this + 1); }
};
static_assert(sizeof(Packet) == 32);

/// The compressed form of an RDMA write of up to 8 bytes. Each cache line of a ring costs its
/// writer a miss, and four of these share one line. The BaseWrite supplies the QP, PSN and R_Key.
struct ShortWrite : Record {
    using Payload = std::array<std::byte, 8>;

    uint32_t length() const { return size & ~kShortWrite; }

    int32_t offset; ///< from the BaseWrite's address
    Payload payload;
};
static_assert(sizeof(ShortWrite) == 16);

/// The header fields that a ShortWrite leaves out. Both ends of a ring derive them from its records
/// in the same way: a packet with kBase sets them, and each ShortWrite advances the PSN, whether or
/// not the responder executes it.
struct BaseWrite {
    static BaseWrite of(const Packet &packet)
    {
        return {packet.qpn(), (packet.psn() + 1) & kPsnMask, packet.key, packet.address};
    }
    void advance(uint32_t writes) { psn = (psn + writes) & kPsnMask; }

    uint32_t qpn = UINT32_MAX; ///< no QP has this number
    uint32_t psn = 0;          ///< of the next ShortWrite
    uint32_t key = 0;
    uint64_t address = 0;
};

/// A copy by cross-memory attach (CMA) that one process may make to or from another's memory.
struct CmaCopy {
    enum State : uint32_t { open, copying, closed, failed };

    /// Moves the state from `open` to `next`. Returns false if the other end has moved it first.
    bool claim(State next)
    {
        State expected = open;
        return state.compare_exchange_strong(expected, next);
    }

    /// The copier takes this through `copying`. While it is `open`, the other end can close it.
    std::atomic<State> state;
    /// The other end has taken its memory back from a copier that is stopped.
    std::atomic<bool> revoked = false;
    /// The system call's own argument, so that the other end can empty it up to the last moment.
    iovec remote{};
};

/// Describes a piece of the requester's memory, which the responder copies. On RC the responder
/// lets a polling requester copy the second half, to use both CPUs.
struct CmaDescriptor {
    /// A shorter piece is not worth a system call.
    static constexpr uint32_t kShortest = 32 * 1024;
    /// Bounds how long the responder holds its lock.
    static constexpr uint32_t kLongest = 1024 * 1024;

    /// The packet must have been published.
    static CmaDescriptor &of(Packet &packet)
    {
        return reinterpret_cast<CmaDescriptor *>(packet.payload() + packet.size)[-1];
    }

    uint32_t first_half() const { return length / 2 / kCacheLine * kCacheLine; }

    uint32_t length;
    uint64_t address;
    uint32_t lkey;
    uint32_t qpn; ///< the requester's
    CmaCopy by_responder{CmaCopy::open};
    /// The requester's. It is open only while the responder is copying.
    CmaCopy second_half{CmaCopy::closed};
    uint64_t responder_address = 0; ///< of the whole piece
};

/// The position after a packet with that much payload, rounded up to a cache line.
constexpr uint64_t packet_end(uint64_t position, size_t payload)
{
    return (position + sizeof(Packet) + payload + kCacheLine - 1) & ~(kCacheLine - 1);
}

inline uint64_t Record::end(uint64_t position) const
{
    return is_short_write() ? position + sizeof(ShortWrite) : packet_end(position, size);
}

} // namespace shmverbs
