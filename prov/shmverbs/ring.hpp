// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Packets, and the single-producer ring that carries them between two processes.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace shmverbs {

enum class Opcode : uint8_t {
    // Requests, in the order of ibv_wr_opcode
    write,
    send,
    read,
    datagram,
    // Responses. A request that gets none but read data has succeeded.
    read_data,
    not_ready,   ///< no receive was posted; `word` is the responder's RNR timer
    unreachable, ///< a real responder would have stayed silent
    again,       ///< the offer could not be taken
    failed,      ///< `word` is the requester's ibv_wc_status
};

enum PacketFlag : uint8_t {
    kImmediate = 1, ///< `word` is immediate data
    kFirst = 2,     ///< the first piece of its message
    kSolicited = 4,
    kOffer = 8, ///< the payload is an Offer, which stands for the data
};

inline constexpr uint32_t kPsnMask = 0xffffff;

/// Half a cache line, so that a small payload shares the line.
struct Packet {
    uint16_t stamp;    ///< written last; says which lap of the ring the packet belongs to
    uint16_t size;     ///< of the payload, which follows
    uint32_t qpn : 24; ///< always the responder's
    Opcode opcode : 8;
    uint32_t psn : 24; ///< one per message
    uint32_t flags : 8;
    uint32_t remaining; ///< bytes from this piece to the end of the message
    uint32_t key;       ///< R_Key or Q_Key
    uint32_t word;      ///< immediate data, or the length of this piece of a read
    uint64_t address;   ///< RDMA: of this piece. Datagram: source QP. Response: request's position

    std::byte *payload() { return reinterpret_cast<std::byte *>(this + 1); }
};
static_assert(sizeof(Packet) == 32);

/// A piece of the requester's memory, for the responder to copy by cross-memory attach.
struct Offer {
    enum State : uint32_t { open, copying, closed };

    /// The responder moves it through `copying`. The requester can close it while it is open.
    std::atomic<State> state;
    uint32_t length;
    uint64_t address;
    uint32_t lkey;
    uint32_t qpn; ///< the requester's
};

inline constexpr size_t kLine = 64;
inline constexpr size_t kMaxPayload = size_t{16} * 1024;

/// The bytes that a packet takes in a ring.
constexpr size_t footprint(size_t payload)
{
    return (sizeof(Packet) + payload + kLine - 1) & ~(kLine - 1);
}

/// Positions count bytes and never wrap. A packet that starts near the end runs on into the
/// slack, so every packet is contiguous.
struct Ring {
    static constexpr size_t kSize = size_t{128} * 1024;

    Packet *at(uint64_t position) { return reinterpret_cast<Packet *>(&bytes[position % kSize]); }
    static uint16_t stamp(uint64_t position) { return static_cast<uint16_t>(position / kSize + 1); }

    alignas(kLine) std::byte bytes[kSize + footprint(kMaxPayload)];
};

class RingWriter {
public:
    explicit RingWriter(Ring &ring) : ring_(ring) {}

    uint64_t position() const { return position_; }

    /// The place for the next packet, or null if it does not fit. The reader has reached `done`.
    Packet *reserve(size_t payload, uint64_t done, size_t keep_free = 0)
    {
        const bool fits = position_ + footprint(payload) + kLine + keep_free - done <= Ring::kSize;
        return fits ? ring_.at(position_) : nullptr;
    }

    /// Starts to take a line that is `ahead` bytes on out of the reader's cache.
    void prefetch(size_t ahead) const
    {
        const Packet *line = ring_.at(position_ + ahead);
#ifdef __x86_64__
        // The builtin prefetches for reading unless the build targets a recent CPU.
        asm("prefetchw %0" : : "m"(*line));
#else
        __builtin_prefetch(line, 1);
#endif
    }

    void publish(Packet &packet, size_t payload)
    {
        const uint64_t start = position_;
        const uint64_t end = position_ = start + footprint(payload);

        // The reader looks at the next line now, and old payload there must not pass for a stamp.
        const std::atomic_ref next(ring_.at(end)->stamp);
        if (next.load(std::memory_order_relaxed) == Ring::stamp(end)) [[unlikely]]
            next.store(Ring::stamp(end) - 1, std::memory_order_relaxed);

        packet.size = static_cast<uint16_t>(payload);
        std::atomic_ref(packet.stamp).store(Ring::stamp(start), std::memory_order_release);
    }

private:
    Ring &ring_;
    uint64_t position_ = 0;
};

class RingReader {
public:
    explicit RingReader(Ring &ring) : ring_(ring), next_(ring.at(0)) {}

    uint64_t position() const { return position_; }

    bool ready() const
    {
        return std::atomic_ref(next_->stamp).load(std::memory_order_acquire) == stamp_;
    }
    Packet &front() const { return *next_; }

    void pop()
    {
        position_ += footprint(next_->size);
        next_ = ring_.at(position_);
        stamp_ = Ring::stamp(position_);
    }

private:
    Ring &ring_;
    Packet *next_;
    uint16_t stamp_ = Ring::stamp(0);
    uint64_t position_ = 0;
};

} // namespace shmverbs
