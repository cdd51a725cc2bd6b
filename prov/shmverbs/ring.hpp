// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Packets, and the single-producer ring that carries them between two processes.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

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
    again,       ///< the offer could not be taken; in RC, `word` bytes of the message are done
    failed,      ///< `word` is the requester's ibv_wc_status
    done,        ///< SRD alone answers success too
};

enum PacketFlag : uint8_t {
    kImmediate = 1, ///< `word` is immediate data
    kFirst = 2,     ///< the first piece of its message
    kSolicited = 4,
    kOffer = 8,  ///< the payload is an Offer, which stands for the data
    kLeads = 16, ///< a plain write in one packet, to which later Sequels refer
};

/// The flags above those tell of a read how many more its QP may have in flight, up to this many.
inline constexpr uint32_t kMostOtherReads = 7;
inline constexpr unsigned kOtherReadsShift = 5;

inline constexpr uint32_t kPsnMask = 0xffffff;

inline constexpr size_t kLine = 64;
inline constexpr size_t kMaxPayload = size_t{16} * 1024;

/// How everything in a ring begins.
struct Record {
    uint16_t stamp; ///< written last; says which lap of the ring the record belongs to
    uint16_t size;  ///< of the payload, which follows the header. A Sequel has flags here too.

    bool is_sequel() const { return size & kSequel; }
    /// Where the next record starts, if this one is at `position`.
    uint64_t end(uint64_t position) const;

protected:
    static constexpr uint16_t kSequel = 0x8000;
};

/// Half a cache line, so that a small payload shares the line.
struct Packet : Record {
    uint32_t qpn_and_opcode;
    uint32_t psn_and_flags;
    uint32_t remaining; ///< bytes from this piece to the end of the message
    uint32_t key;       ///< R_Key or Q_Key
    uint32_t word;      ///< immediate data, or the length of this piece of a read
    uint64_t address;   ///< RDMA: of this piece. Datagram: source QP. Response: request's position

    /// The QP is always the responder's, and a message has one PSN. These are not bit-fields, as
    /// setting one would read the line, and that waits for the reader's cache.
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

/// A write of up to 8 bytes with the QP and key of the last packet that leads, and the next PSN.
///
/// Each cache line of a ring costs its writer a miss that no prefetch hides. Four of these share
/// one.
struct Sequel : Record {
    using Payload = std::array<std::byte, 8>;

    /// `in_burst` says that more are likely to be on their way.
    static uint16_t size_for(size_t length, bool in_burst)
    {
        return kSequel | (in_burst ? kInBurst : 0) | length;
    }
    uint32_t length() const { return size & 0xf; }
    bool in_burst() const { return size & kInBurst; }
    bool is_lone_word() const { return size == size_for(sizeof(Payload), false); }

    /// The stamp and size of one of full length in a burst, as one word.
    static uint32_t follower_head(uint16_t stamp)
    {
        return stamp | uint32_t{size_for(sizeof(Payload), true)} << 16;
    }
    uint32_t head() { return head_word().load(std::memory_order_acquire); }
    /// Writes one with that head. The place behind it must be on the same lap.
    void publish(uint32_t head, int32_t from_lead, const void *data)
    {
        std::memcpy(&payload, data, sizeof(payload));
        offset = from_lead;
        // The reader looks there next, and old payload must not pass for a stamp.
        this[1].head_word().store(head - 1, std::memory_order_relaxed);
        head_word().store(head, std::memory_order_release);
    }

    int32_t offset; ///< from the address of the packet that leads
    Payload payload;

private:
    static constexpr uint16_t kInBurst = 0x4000;

    std::atomic_ref<uint32_t> head_word()
    {
        static_assert(std::endian::native == std::endian::little);
        return std::atomic_ref(*reinterpret_cast<uint32_t *>(this));
    }
};
static_assert(sizeof(Sequel) == 16);

/// What a Sequel leaves out. Both ends keep a copy.
struct Lead {
    uint32_t qpn = 0;
    uint32_t psn = 0; ///< of the next Sequel, which only the responder keeps up
    uint32_t key = 0;
    uint64_t address = 0;
};

/// A piece of the requester's memory, for the responder to copy by cross-memory attach.
///
/// A requester that polls has nothing better to do, so the responder can offer it the second half
/// of the work in turn.
struct Offer {
    enum State : uint32_t { open, copying, closed, failed };

    /// Of a piece. Which requests are worth offering at all is for the responder's Race to say.
    static constexpr uint32_t kShortest = 32 * 1024;
    /// Bounds how long the responder holds its lock.
    static constexpr uint32_t kLongest = 1024 * 1024;

    uint32_t first_half() const { return length / 2 / kLine * kLine; }

    /// The responder moves it through `copying`. The requester can close it while it is open.
    std::atomic<State> state;
    uint32_t length;
    uint64_t address;
    uint32_t lkey;
    uint32_t qpn; ///< the requester's

    /// The same, with the roles swapped. It is never open unless `state` is `copying`.
    std::atomic<State> second_half = closed;
    uint64_t responder_address = 0; ///< of the whole piece
};

/// After a packet the ring is aligned to a line again.
constexpr uint64_t packet_end(uint64_t position, size_t payload)
{
    return (position + sizeof(Packet) + payload + kLine - 1) & ~(kLine - 1);
}

inline uint64_t Record::end(uint64_t position) const
{
    return is_sequel() ? position + sizeof(Sequel) : packet_end(position, size);
}

/// Positions count bytes and never wrap. A record that starts near the end runs on into the
/// slack, so every record is contiguous.
struct Ring {
    static constexpr size_t kSize = size_t{128} * 1024;

    template <class T = Record>
    T *at(uint64_t position)
    {
        return reinterpret_cast<T *>(&bytes[position % kSize]);
    }
    static uint16_t stamp(uint64_t position) { return static_cast<uint16_t>(position / kSize + 1); }
    static uint64_t last_of_lap(uint64_t position) { return position | (kSize - sizeof(Sequel)); }

    alignas(kLine) std::byte bytes[kSize + packet_end(0, kMaxPayload)];
};

class RingWriter {
public:
    static constexpr size_t kClaim = 18 * kLine;

    explicit RingWriter(Ring &ring) : ring_(ring) {}

    uint64_t position() const { return position_; }

    /// Whether a record with that payload fits, if the reader has reached `done`.
    bool has_room(size_t payload, uint64_t done, size_t keep_free = 0) const
    {
        return position_ - done + payload + keep_free <= Ring::kSize - 3 * kLine;
    }

    /// The place for the next record.
    template <class T>
    T &next()
    {
        return *ring_.at<T>(position_);
    }

    /// In a burst: takes the next lines from the reader's cache, a batch at a time, so
    /// that the misses overlap. Only a store does that. There must be room for kClaim bytes.
    void claim_ahead()
    {
        if (position_ < claimed_) [[likely]]
            return;
        claimed_ = (position_ + kClaim) & ~(kLine - 1);
        for (uint64_t line = claimed_ + kLine - kClaim; line < claimed_; line += kLine)
            std::atomic_ref(ring_.at(line)->size).store(0, std::memory_order_relaxed);
    }
    /// The reader's CPU fetches ahead, so it has taken some of them back once it has caught up.
    void forget_claim() { claimed_ = 0; }

    void publish(Packet &packet, size_t payload, bool in_burst = false)
    {
        commit(packet, payload, packet_end(position_, payload), in_burst);
    }
    void publish(Sequel &sequel, size_t length, bool in_burst)
    {
        commit(sequel, Sequel::size_for(length, in_burst), position_ + sizeof(Sequel), in_burst);
    }

    /// How many sequels fit the lines that are claimed, on this lap.
    uint64_t room_for_run() const
    {
        const uint64_t end = std::min(claimed_, Ring::last_of_lap(position_));
        return (std::max(end, position_) - position_) / sizeof(Sequel);
    }
    /// Moves past those that a Run has written.
    void skip_run(uint64_t length) { position_ += length * sizeof(Sequel); }

private:
    void commit(Record &record, uint16_t size, uint64_t end, bool in_burst)
    {
        const uint16_t stamp = Ring::stamp(std::exchange(position_, end));
        // The reader looks at the next place now, and old payload there must not pass for a stamp.
        // A store would cost an idle reader a miss, and a load can cost a busy writer one.
        const std::atomic_ref next(ring_.at(end)->stamp);
        if (in_burst || next.load(std::memory_order_relaxed) == Ring::stamp(end))
            next.store(stamp - 1, std::memory_order_relaxed);

        record.size = size;
        std::atomic_ref(record.stamp).store(stamp, std::memory_order_release);
    }

    Ring &ring_;
    uint64_t position_ = 0;
    uint64_t claimed_ = 0;
};

class RingReader {
public:
    explicit RingReader(Ring &ring) : ring_(&ring), next_(ring.at(0)) {}

    uint64_t position() const { return position_; }

    bool ready() const
    {
        return std::atomic_ref(next_->stamp).load(std::memory_order_acquire) == stamp_;
    }
    template <class T = Record>
    T &front() const
    {
        return *static_cast<T *>(next_);
    }

    /// Starts to fetch the first lines of what is known to be there.
    void prefetch_until(uint64_t end) const
    {
        constexpr size_t kMost = 24 * kLine;
        for (uint64_t line = position_; line < std::min(end, position_ + kMost); line += kLine)
            (void)std::atomic_ref(ring_->at(line)->stamp).load(std::memory_order_relaxed);
    }

    void pop() { move_to(next_->end(position_)); }
    void pop_packet() { move_to(packet_end(position_, next_->size)); }
    void pop_sequels(uint64_t count) { move_to(position_ + count * sizeof(Sequel)); }

private:
    void move_to(uint64_t position)
    {
        position_ = position;
        next_ = ring_->at(position_);
        stamp_ = Ring::stamp(position_);
    }

    Ring *ring_;
    Record *next_;
    uint16_t stamp_ = Ring::stamp(0);
    uint64_t position_ = 0;
};

} // namespace shmverbs
