// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/meter.hpp"
#include "vcntr/protocol/completion_queue.hpp"
#include "vcntr/protocol/peer.hpp"
#include "vcntr/settings.hpp"
#include "vcntr/transport/port.hpp"

namespace vcntr {

/// Knows where an address is in the address vector.
class Directory {
public:
    /// FI_ADDR_NOTAVAIL if it is not there.
    virtual fi_addr_t index_of(const Address &address) const = 0;
    /// Changes whenever an answer can.
    uint64_t edition = 1;

protected:
    ~Directory() = default;
};

/// Tells the application what has become of an endpoint's operations: on its completion queues
/// first, and then on its counters.
class Reporter {
public:
    /// Creates the device counters. If it cannot, the host counts, or under Counting::device this
    /// throws.
    Reporter(const Device &device, const Settings &settings, bool remote_events, bool direct);

    PortMeters port_meters() const;

    /// The sum of the device's counts that stand for the port's `reaped`.
    uint64_t own_work_on_device();

    /// The meters of the counters that are bound to the endpoint.
    Meter &meter(Op::Kind kind) { return meters_[static_cast<size_t>(kind)]; }
    Meter &remote_writes() { return meters_[kRemoteWrites]; }
    Meter &remote_reads() { return meters_[kRemoteReads]; }
    std::span<Meter> meters() { return meters_; }
    uint64_t event(Op::Kind kind) { return meter(kind).events(); }

    void report(const Op &op, Outcome outcome)
    {
        if (outcome.error != 0)
            return failed(op, outcome);
        if (op.reported())
            write_entry(op);
        if (op.watched)
            op.meter->succeeded(1, op.length, op.device_counted);
        if (op.kind == Op::Kind::receive && op.watched && op.peer) {
            op.peer->tally.device_counted += op.device_counted;
            op.peer->tally.host_counted += op.meter->needs_host(op.device_counted);
        }
    }

    /// After this, the next entry of a receive that succeeds cannot lack memory.
    void make_room() const
    {
        if (receive_queue)
            receive_queue->make_room();
    }

    /// A peer's operation with CQ data has taken effect. `flags` say what it was.
    void written(Peer *peer, uint64_t flags, uint32_t data, uint64_t length);
    /// `also` are counters of regions that it has changed.
    void served_atomic(Peer &peer, bool fetched, uint64_t length, std::optional<uint32_t> data,
                       std::span<Counter *const> also);
    /// Queues an error entry that is of no operation, and returns it. Null if there is no queue.
    std::shared_ptr<const void> died(Peer &peer);
    /// A multi-receive buffer is the application's again.
    void released(void *context);
    /// How many it has queued.
    uint64_t entries() const { return entries_; }

    /// Lets go of the queues and counters, so that no operation of its own is reported any more.
    void detach();

    CompletionQueue *transmit_queue = nullptr;
    CompletionQueue *receive_queue = nullptr;
    const Directory *directory = nullptr; ///< set if entries are to tell their source

private:
    static constexpr size_t kRemoteWrites = 4;
    static constexpr size_t kRemoteReads = 5;

    CompletionQueue *queue_for(const Op &op) const
    {
        return op.kind == Op::Kind::receive ? receive_queue : transmit_queue;
    }
    fi_cq_tagged_entry entry_for(const Op &op);
    fi_addr_t source_of(Peer *peer) const
    {
        if (!directory || !peer)
            return FI_ADDR_NOTAVAIL;
        if (std::exchange(peer->index_edition, directory->edition) != directory->edition)
            peer->index = directory->index_of(peer->address());
        return peer->index;
    }
    void push(CompletionQueue &queue, const fi_cq_tagged_entry &entry, Peer *source)
    {
        queue.push(entry, source_of(source));
        ++entries_;
    }
    std::shared_ptr<const void> push(CompletionQueue &queue,
                                     const CompletionQueue::Failure &failure);
    void write_entry(const Op &op);
    void failed(const Op &op, Outcome outcome);

    /// The first four are in the order of Op::Kind.
    std::array<Meter, 6> meters_;
    uint64_t entries_ = 0;
};

} // namespace vcntr
