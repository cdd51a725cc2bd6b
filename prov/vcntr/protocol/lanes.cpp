// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/lanes.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/announcer.hpp"

namespace vcntr {
namespace {

/// For a request that has found no lane from its group's device counter.
void count_on_host(TxRequest &tx)
{
    tx.group->publish(event_of(tx.kind), "there is no queue pair for a further lane");
    tx.peer->stats.device_counted -= tx.device_counted;
    tx.peer->stats.host_counted += !tx.host_counted;
    tx.pooled = tx.device_counted = false;
    tx.host_counted = tx.signalled = true;
    tx.lane = uncounted(tx.lane);
}

/// Where there is no lane for a device counter the host counts instead, at this end first.
Lane &choose_lane(TxRequest &tx)
{
    Connection &connection = tx.peer->connection();
    if (tx.pooled) {
        if (Lane *lane = connection.pooled_lane({tx.lane, tx.group->id(), tx.to}))
            return *lane;
        count_on_host(tx);
    }
    if (tx.to != 0) {
        if (Lane *lane = connection.pooled_lane({tx.lane, 0, tx.to}))
            return *lane;
        tx.regions.on_lane = false;
        tx.notifies_regions = true;
    }
    if (Lane &lane = connection.lane(tx.lane); !lane.refused())
        return lane;
    count_on_host(tx);
    return connection.lane(tx.lane);
}

/// Returns null if it has failed the request.
[[gnu::noinline]] Lane *find_lane(TxRequest &tx, Worker &worker)
{
    Lane *lane = nullptr;
    int error = tx.peer->error();
    try {
        lane = error == 0 ? &choose_lane(tx) : nullptr;
    } catch (const std::exception &) {
        error = -report_exception(FI_LOG_EP_DATA);
    }
    if (!lane) {
        tx.complete({error});
        return nullptr;
    }

    // The counter at the end of a pooled lane counts for the target's endpoint too.
    tx.notify &= lane->path().to == 0;
    // The target's count waits for this end to see the completion.
    if (tx.notifies_regions)
        worker.thread().automate();
    tx.signalled |= tx.notifies_regions;
    // From here on, the close of a counter finds it by draining the lane.
    if (tx.pooled)
        tx.group_hold.reset();
    return lane;
}

} // namespace

void post_on_lane(TxRequest &tx, Worker &worker)
{
    assert(tx.started && worker.lock().held());
    tx.notify = tx.opcode != Work::Opcode::send;
    Lane *lane = tx.peer->connection().known_lane(tx.lane);
    if (!lane || tx.pooled || tx.to != 0 || tx.notifies_regions || tx.peer->lost()) [[unlikely]]
        lane = find_lane(tx, worker);
    if (!lane)
        return;
    if (tx.opcode == Work::Opcode::write && tx.notify)
        Announcer::consider(tx);
    // A fence that waits for it has flushed the lanes already.
    if (tx.peer->ordering.held.first())
        tx.signalled = true;
    lane->post(tx);
}

} // namespace vcntr
