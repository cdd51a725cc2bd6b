// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/reporter.hpp"

#include "vcntr/log.hpp"

namespace vcntr {

Reporter::Reporter(const Device &device, Counting counting, bool remote_events)
    : events_{Event(FI_SEND), Event(FI_WRITE),        Event(FI_READ),
              Event(FI_RECV), Event(FI_REMOTE_WRITE), Event(FI_REMOTE_READ)}
{
    const char *obstacle =
        counting == Counting::host ? "FI_VCNTR_COUNTERS is host" : device.why_no_counters();
    try {
        for (Event &event : events_) {
            const bool remote = event.flag() & (FI_REMOTE_WRITE | FI_REMOTE_READ);
            if (!obstacle && event.flag() != FI_RECV && (!remote || remote_events))
                event.count_on(device);
        }
    } catch (const Error &error) {
        if (counting == Counting::device)
            throw Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what());
        warn(FI_LOG_CNTR, "the host counts for this endpoint, because %s", error.what());
        obstacle = "the device has run out of completion counters";
    }

    if (obstacle)
        for (Event &event : events_)
            event.count_on_host(obstacle);
    event(Op::Kind::receive).count_on_host("a receive completes when the host has matched it");
}

DeviceCounters Reporter::device_counters() const
{
    const auto of = [&](auto index) {
        return events_[static_cast<size_t>(index)].device_counter();
    };
    return {of(Op::Kind::send), of(Op::Kind::write), of(Op::Kind::read), of(kRemoteWrites),
            of(kRemoteReads)};
}

inline fi_cq_tagged_entry Reporter::entry_for(const Op &op)
{
    const bool is_rma = op.kind == Op::Kind::write || op.kind == Op::Kind::read;
    fi_cq_tagged_entry entry{};
    entry.op_context = op.context;
    entry.flags = event(op.kind).flag() | (is_rma ? FI_RMA : FI_MSG);
    if (op.kind == Op::Kind::receive) {
        entry.len = op.length;
        if (op.has_data()) {
            entry.flags |= FI_REMOTE_CQ_DATA;
            entry.data = op.immediate;
        }
    }
    return entry;
}

void Reporter::write_entry(const Op &op)
{
    if (CompletionQueue *queue = queue_for(op))
        queue->push(entry_for(op));
}

void Reporter::failed(const Op &op, Outcome outcome)
{
    const size_t overflow = outcome.error == FI_ETRUNC ? op.overflow : 0;
    // An endpoint has no queue only once it is closing, and then it has no counters either.
    if (CompletionQueue *queue = queue_for(op))
        event(op.kind).failed(queue->push(
            CompletionQueue::Failure{entry_for(op), overflow, outcome.error, outcome.status}));
}

void Reporter::written(uint32_t data, uint64_t length) const
{
    if (receive_queue)
        receive_queue->push(fi_cq_tagged_entry{
            nullptr, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, length, nullptr, data, 0});
    else
        warn(FI_LOG_EP_DATA, "remote CQ data has arrived, but no CQ is bound for FI_RECV");
}

void Reporter::detach()
{
    transmit_queue = receive_queue = nullptr;
    for (Event &event : events_)
        event.unbind_all();
}

} // namespace vcntr
