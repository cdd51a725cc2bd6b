// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The single-producer, single-consumer ring that carries records between two processes.
#pragma once

#include "shmverbs/channel/packet.hpp"

#include <cassert>
#include <utility>

namespace shmverbs {

/// Positions count bytes and never wrap. A record that starts near the end of the ring runs on into
/// spare bytes behind it, so every record is contiguous.
struct Ring {
    static constexpr size_t kSize = size_t{128} * 1024;

    template <class T = Record>
    T *at(uint64_t position)
    {
        return reinterpret_cast<T *>(&bytes[position % kSize]);
    }
    /// The stamp that marks a record at this position as published.
    static uint16_t stamp(uint64_t position) { return static_cast<uint16_t>(position / kSize + 1); }

    alignas(kCacheLine) std::byte bytes[kSize + packet_end(0, kMaxPayload)];
};

class RingWriter {
public:
    explicit RingWriter(Ring &ring) : ring_(ring) {}

    uint64_t position() const { return position_; }

    /// Whether a record with that payload fits, given that the reader has reached `done`. The
    /// margin covers its header, its padding and the stamp of the record after it.
    bool has_room(size_t payload, uint64_t done, size_t keep_free = 0) const
    {
        assert(done <= position_);
        return position_ - done + payload + keep_free <= Ring::kSize - 3 * kCacheLine;
    }

    /// The place for the next record, which the caller fills in and then publishes.
    template <class T>
    T &next()
    {
        return *ring_.at<T>(position_);
    }

    void publish(Packet &packet, size_t payload)
    {
        assert(payload <= kMaxPayload);
        commit(packet, payload, packet_end(position_, payload));
    }
    void publish(ShortWrite &write, size_t length)
    {
        assert(length <= sizeof(write.payload));
        commit(write, Record::kShortWrite | length, position_ + sizeof(write));
    }

private:
    void commit(Record &record, uint16_t size, uint64_t end)
    {
        assert(&record == ring_.at(position_));
        const uint16_t stamp = Ring::stamp(std::exchange(position_, end));
        // The reader will poll the place behind this record, where payload from an earlier lap
        // could look like a valid stamp. Test first, since a store costs the reader a cache miss.
        const std::atomic_ref next(ring_.at(end)->stamp);
        if (next.load(std::memory_order_relaxed) == Ring::stamp(end))
            next.store(stamp - 1, std::memory_order_relaxed);

        record.size = size;
        std::atomic_ref(record.stamp).store(stamp, std::memory_order_release);
    }

    Ring &ring_;
    uint64_t position_ = 0;
};

class RingReader {
public:
    explicit RingReader(Ring &ring) : ring_(ring), front_(ring.at(0)) {}

    uint64_t position() const { return position_; }

    /// Whether the writer has published a record at this reader's position.
    bool ready() const
    {
        return std::atomic_ref(front_->stamp).load(std::memory_order_acquire) == stamp_;
    }
    template <class T = Record>
    T &front() const
    {
        assert(ready());
        return *static_cast<T *>(front_);
    }
    void pop()
    {
        position_ = front().end(position_);
        front_ = ring_.at(position_);
        stamp_ = Ring::stamp(position_);
    }

private:
    Ring &ring_;
    Record *front_;
    uint16_t stamp_ = Ring::stamp(0);
    uint64_t position_ = 0;
};

} // namespace shmverbs
