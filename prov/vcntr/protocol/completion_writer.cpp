// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/completion_writer.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

CompletionWriter::CompletionWriter(const Device &device, const Settings &settings,
                                   bool remote_events, bool direct)
    : groups_{CounterGroup(FI_SEND), CounterGroup(FI_WRITE),        CounterGroup(FI_READ),
              CounterGroup(FI_RECV), CounterGroup(FI_REMOTE_WRITE), CounterGroup(FI_REMOTE_READ)}
{
    const char *obstacle = settings.why_host_counts(device.why_no_counters());
    // A device counts a read when it has served it. The response can still be lost, and the read
    // be served again or fail.
    const bool counts_reads = settings.counting == Counting::device;
    const uint64_t remote = FI_REMOTE_WRITE | (counts_reads ? FI_REMOTE_READ : 0);
    const uint64_t counted =
        FI_SEND | FI_WRITE | FI_READ | (direct ? FI_RECV : 0) | (remote_events ? remote : 0);
    remote_reads().count_on_host("only its initiator knows when a read has arrived");
    try {
        for (CounterGroup &group : groups_)
            if (!obstacle && (group.events() & counted))
                group.count_on(device);
    } catch (const Error &error) {
        if (settings.counting == Counting::device)
            throw Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what());
        warn(FI_LOG_CNTR, "the host counts for this endpoint, because %s", error.what());
        obstacle = "the device has run out of completion counters";
    }

    if (obstacle)
        for (CounterGroup &group : groups_)
            group.count_on_host(obstacle);
    if (!direct)
        group(Op::Kind::receive).count_on_host("a receive completes when the host has matched it");
}

IfaceGroups CompletionWriter::iface_groups() const
{
    const auto &[send, write, read, receive, remote_write, remote_read] = groups_;
    return {send, write, read, receive, remote_write, remote_read};
}

uint64_t CompletionWriter::own_work_on_device()
{
    auto &[send, write, read, receive, remote_write, remote_read] = groups_;
    return (send.exclusive() ? send.sample() : 0) + (receive.exclusive() ? receive.sample() : 0) +
           (write.exclusive() && read.exclusive() ? write.sample() + read.sample() : 0);
}

fi_cq_tagged_entry CompletionWriter::entry_for(const Op &op)
{
    const bool is_message = op.kind == Op::Kind::send || op.kind == Op::Kind::receive;
    const uint64_t kind = op.flags & (FI_TAGGED | FI_ATOMIC);
    fi_cq_tagged_entry entry{};
    entry.op_context = op.context;
    entry.flags = event(op.kind) | (kind != 0 ? kind : is_message ? FI_MSG : FI_RMA);
    if (op.kind == Op::Kind::receive) {
        entry.flags |= op.flags & (FI_REMOTE_CQ_DATA | FI_MULTI_RECV | FI_CLAIM);
        entry.len = op.length;
        entry.buf = op.parent ? reinterpret_cast<void *>(op.local.list[0].address) : nullptr;
        entry.data = op.has_data() ? op.immediate : 0;
        entry.tag = op.selector.tag;
    }
    return entry;
}

std::shared_ptr<const void> CompletionWriter::push(CompletionQueue &queue,
                                                   const CompletionQueue::Failure &failure)
{
    ++entries_;
    return queue.push(failure);
}

void CompletionWriter::write_entry(const Op &op)
{
    if (CompletionQueue *queue = queue_for(op))
        push(*queue, entry_for(op), op.kind == Op::Kind::receive ? op.peer : nullptr);
}

void CompletionWriter::failed(const Op &op, Outcome outcome)
{
    // An endpoint has no queue only once it is closing, and then it reports no failure.
    CompletionQueue *queue = queue_for(op);
    if (!queue)
        return;
    const auto entry =
        push(*queue, {entry_for(op), source_of(op.kind == Op::Kind::receive ? op.peer : nullptr),
                      outcome.error == FI_ETRUNC ? op.overflow : 0, outcome.error, outcome.status});
    // Of receives, only a look is not watched.
    if (op.watched || op.kind != Op::Kind::receive)
        op.group->failed(entry, outcome.error == FI_ECANCELED && op.loan.recalled());
}

void CompletionWriter::written(Peer *peer, uint64_t flags, uint32_t data, uint64_t length)
{
    if (receive_queue)
        push(*receive_queue, {nullptr, flags | FI_REMOTE_CQ_DATA, length, nullptr, data, 0}, peer);
    else
        warn(FI_LOG_EP_DATA, "remote CQ data has arrived, but no CQ is bound for FI_RECV");
}

void CompletionWriter::served_atomic(Peer &peer, bool fetched, uint64_t length,
                                     std::optional<uint32_t> data, std::span<Counter *const> also)
{
    CounterGroup &served = fetched ? remote_reads() : remote_writes();
    if (data)
        written(&peer, FI_ATOMIC | served.events(), *data, length);
    served.succeeded(1, length, false);
    for (Counter *counter : also)
        if (!served.has(*counter))
            counter->count_on_host(1, length);
}

std::shared_ptr<const void> CompletionWriter::died(Peer &peer)
{
    CompletionQueue *queue = receive_queue ? receive_queue : transmit_queue;
    if (!queue)
        return nullptr;
    return push(*queue, {{}, source_of(&peer), 0, peer.error(), IBV_WC_SUCCESS});
}

void CompletionWriter::released(void *context)
{
    if (receive_queue)
        push(*receive_queue, {context, FI_MULTI_RECV, 0, nullptr, 0, 0}, nullptr);
}

void CompletionWriter::detach()
{
    transmit_queue = receive_queue = nullptr;
    directory = nullptr;
    // Those of remote RMA stay, as the pool tells by them which counters a notice is for.
    for (CounterGroup &group : groups().first(kRemoteWrites))
        group.unbind_all();
}

} // namespace vcntr
