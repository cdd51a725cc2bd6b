// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/base/settings.hpp"
#include "vcntr/core/completion_queue.hpp"
#include "vcntr/counter/counter_group.hpp"
#include "vcntr/protocol/peer.hpp"
#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {

/// Knows where an address is in the address vector.
class AddressLookup {
public:
    /// FI_ADDR_NOTAVAIL if it is not there.
    virtual fi_addr_t index_of(const Address &address) const = 0;
    /// Changes whenever an answer can.
    uint64_t generation = 1;

protected:
    ~AddressLookup() = default;
};

/// Tells the application what has become of an endpoint's operations: on its completion queues
/// first, and then on its counters.
class CompletionWriter {
public:
    /// Creates the device counters. If it cannot, the host counts, or under Counting::device this
    /// throws.
    CompletionWriter(const Device &device, const Settings &settings, bool remote_events,
                     bool direct);

    IfaceGroups iface_groups() const;

    /// The sum of the device's counts that stand for the port's `reaped`.
    uint64_t own_work_on_device();

    /// The groups of the counters that are bound to the endpoint.
    CounterGroup &group(Op::Kind kind) { return groups_[static_cast<size_t>(kind)]; }
    CounterGroup &remote_writes() { return groups_[kRemoteWrites]; }
    CounterGroup &remote_reads() { return groups_[kRemoteReads]; }
    std::span<CounterGroup> groups() { return groups_; }
    uint64_t event(Op::Kind kind) { return group(kind).events(); }

    void report(const Op &op, Outcome outcome)
    {
        if (outcome.error != 0)
            return failed(op, outcome);
        if (op.reported())
            write_entry(op);
        if (op.watched)
            op.group->succeeded(1, op.length, op.device_counted);
        if (op.kind == Op::Kind::receive && op.watched && op.peer) {
            op.peer->tally.device_counted += op.device_counted;
            op.peer->tally.host_counted += op.group->needs_host(op.device_counted);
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
    const AddressLookup *directory = nullptr; ///< set if entries are to tell their source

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
        if (std::exchange(peer->index_generation, directory->generation) != directory->generation)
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
    std::array<CounterGroup, 6> groups_;
    uint64_t entries_ = 0;
};

} // namespace vcntr
