// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/schedule/schedule_table.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/schedule/schedule.hpp"

#include <cinttypes>

namespace vcntr {

void ScheduleTable::add(uint64_t id, Schedule &schedule)
{
    if (open_.size() >= Members::kMaxSchedules)
        throw Error(FI_ENOSPC, "the endpoint has %zu schedules open", open_.size());
    if (!open_.emplace(id, &schedule).second)
        throw Error(FI_EADDRINUSE, "another schedule of the endpoint has the id %" PRIu64, id);
}

void ScheduleTable::take(Peer &peer, const wire::Header &header,
                         const wire::Membership &message) noexcept
try {
    const auto found = open_.find(header.tag);
    if (found == open_.end() || !found->second->take(peer, header.data, message))
        Members::keep(services.control, peer, header, message);
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
    peer.connection().end(FI_ENOMEM, "there is no memory for its schedule");
}

void ScheduleTable::lost(Peer &peer)
{
    if (peer.schedules.memberships > 0)
        for (const auto &[id, schedule] : open_)
            schedule->members().lost(peer);
}

void ScheduleTable::call_roll()
{
    for (const auto &[id, schedule] : open_)
        schedule->members().call_roll();
}

} // namespace vcntr
