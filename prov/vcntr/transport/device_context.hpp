// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "util/fd.hpp"
#include "vcntr/mr/mr_cache.hpp"
#include "vcntr/verbs/cq_pool.hpp"

#include <map>
#include <random>

namespace vcntr {

/// The most that any work request carries inline.
inline constexpr uint32_t kMaxInline = 144;

/// What the device grants of what the transport would like.
struct Sizes {
    uint32_t send_depth; ///< of a QP
    uint32_t lane_depth;
    uint32_t receives;   ///< that a port keeps posted
    uint32_t handshakes; ///< that a port can have on their way
    uint32_t sges;
    uint32_t inline_send;
    uint32_t inline_write;
};

/// An address handle. EFA has few, so all who talk to one port of one device share it.
using Route = std::shared_ptr<ibv_ah>;

/// What the ports of one domain share.
class DeviceContext {
public:
    DeviceContext(const Device &of, const Settings &settings);

    /// Has the ports' timers run no later than that.
    void wake_by(util::Time time)
    {
        if (time < next_timer) {
            next_timer = time;
            doorbell.signal();
        }
    }

    Route route(const PortAddress &to);

    const Device &device;
    const Sizes sizes;
    CqPool data;
    CqPool handshakes; ///< of UD QPs
    MrCache registrations;
    const util::Duration timeout;

    util::EventFd doorbell; ///< wakes the provider's thread
    util::Time next_timer = util::kNever;
    uint64_t refills = 0; ///< how often an RC port has posted a batch of receives again
    std::mt19937 random{(*std::make_unique<std::random_device>())()};

private:
    using Gid = std::array<uint8_t, sizeof(ibv_gid)>;

    std::map<std::pair<Gid, uint16_t>, std::weak_ptr<ibv_ah>> routes_;
};

/// The pace of a handshake's retransmissions. It adds up its own waits rather than read the clock,
/// so that a process that was stopped does not blame its peer.
class Retry {
public:
    /// Notes that a packet has gone out.
    void sent(DeviceContext &network)
    {
        interval_ = std::clamp<util::Duration>(interval_ * 2, kFirst, kLongest);
        if (!exhausted(network))
            interval_ = std::min(interval_, network.timeout - waited_);
        waited_ += interval_;
        due_ = util::Clock::now() + interval_;
        network.wake_by(due_);
    }

    util::Time due() const { return due_; }
    bool exhausted(const DeviceContext &network) const { return waited_ >= network.timeout; }
    /// The time so far does not count towards the timeout.
    void forgive() { waited_ = {}; }

private:
    static constexpr std::chrono::milliseconds kFirst{10};
    static constexpr std::chrono::milliseconds kLongest{200};

    util::Duration interval_{};
    util::Duration waited_{};
    util::Time due_;
};

} // namespace vcntr
