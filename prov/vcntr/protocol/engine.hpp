// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/attendance.hpp"
#include "vcntr/counter/waitable.hpp"
#include "vcntr/protocol/region.hpp"
#include "vcntr/transport/network.hpp"

#include <thread>

namespace vcntr {

/// A domain's progress engine, and its lock.
///
/// The application's threads run it inside their calls. The provider's thread answers handshakes
/// and runs the timers. It also runs the engine when the application does not: promptly under
/// automatic progress or while anything is watched, and otherwise when a peer asks, and each tick.
/// EFA gives a peer no way to ask, so there progress is always automatic.
class Engine final : public Driver {
public:
    /// An endpoint.
    class Client {
    public:
        /// Called when a time given to Network::wake_by() has come, and at each tick.
        virtual void run_timers(util::Time now, bool tick) = 0;
        /// As the driver's, for its own requests.
        virtual void catch_up(Lag lag) = 0;

    protected:
        ~Client() = default;
    };

    Engine(const Device &device, const Settings &settings, bool automatic);
    ~Engine() override;

    Network &network() { return network_; }
    Regions &regions() { return regions_; }

    void progress() override
    {
        attendance_.mark();
        network_.data.poll();
    }

    void catch_up(Lag lag) override;
    void watch(Waitable &waitable) override;
    void unwatch(Waitable &waitable) override;
    int doorbell() const override { return network_.doorbell.get(); }

    void add(Client &client);
    void remove(Client &client);

    /// Makes progress automatic from now on.
    void automate();

private:
    void run();
    util::Time work();
    void run_timers(util::Time now);

    Network network_;
    Regions regions_;
    util::Attendance attendance_;
    bool automatic_;
    std::vector<Waitable *> watched_;
    std::vector<Client *> clients_;
    util::Time next_tick_ = util::kNever;
    util::Duration back_off_{};
    uint64_t entries_seen_ = 0;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

} // namespace vcntr
