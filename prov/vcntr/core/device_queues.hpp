// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/chores.hpp"
#include "vcntr/verbs/cq_pool.hpp"
#include "vcntr/verbs/device_events.hpp"

namespace vcntr {

/// All that one device reports to a worker: completions, and asynchronous events.
class DeviceQueues {
public:
    DeviceQueues(const Device &device, util::BiasedLock &lock)
        : events(device), data(device, lock, kFirstDataCq),
          handshakes(device, lock, kFirstHandshakeCq), device_(device), lock_(lock)
    {
        device.keep_out_of(lock);
    }

    /// Whether that much can be reserved in `data` with no Pause. If not, this has a CQ made, or
    /// throws why the last try has failed.
    bool has_room(uint32_t entries, Chores &chores)
    {
        if (data.has_room(entries))
            return true;
        std::exchange(last_growth_, {}).get();
        const auto grow = [this, entries] {
            const util::PausableGuard guard(lock_);
            data.queue_with_room(entries);
            return nullptr;
        };
        if (!growth_.running())
            growth_.start(chores, grow, [this](const Job::Result &it) { last_growth_ = it; });
        return false;
    }

    /// Has a device that only a CPU drives go on promptly when the application stops polling.
    void make_prompt() const
    {
        if (device_.verbs().hurry)
            device_.verbs().hurry(device_.context());
    }

    DeviceEvents events;
    CqPool data;
    /// They are apart so that the progress thread hears of each handshake, and not of each message.
    CqPool handshakes;

private:
    static constexpr uint32_t kFirstDataCq = 8192;
    static constexpr uint32_t kFirstHandshakeCq = 1024;

    const Device &device_;
    util::BiasedLock &lock_;
    Job growth_;
    Job::Result last_growth_;
};

} // namespace vcntr
