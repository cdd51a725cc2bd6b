// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "util/fd.hpp"
#include "vcntr/transport/completions.hpp"

#include <random>

namespace vcntr {

/// The most that any work request carries inline.
inline constexpr uint32_t kMaxInline = 144;

/// What the ports of one domain share.
class Network {
public:
    Network(const Device &of, util::Duration handshake_timeout);

    /// Has the ports' timers run no later than that.
    void wake_by(util::Time time)
    {
        if (time < next_timer) {
            next_timer = time;
            doorbell.signal();
        }
    }

    const Device &device;
    Completions data;
    Completions handshakes;
    const uint32_t inline_size; ///< what the device grants of kMaxInline
    const uint32_t max_sges;
    const util::Duration timeout;

    util::EventFd doorbell; ///< wakes the provider's thread
    util::Time next_timer = util::kNever;
    std::mt19937 random{std::random_device{}()};
};

/// The pace of a handshake's retransmissions. It adds up its own waits rather than read the clock,
/// so that a process that was stopped does not blame its peer.
class Retry {
public:
    /// Notes that a packet has gone out.
    void sent(Network &network)
    {
        interval_ = std::min(std::clamp<util::Duration>(interval_ * 2, kFirst, kLongest),
                             network.timeout - waited_);
        waited_ += interval_;
        due_ = util::Clock::now() + interval_;
        network.wake_by(due_);
    }

    util::Time due() const { return due_; }
    bool exhausted(const Network &network) const { return waited_ >= network.timeout; }

private:
    static constexpr std::chrono::milliseconds kFirst{10};
    static constexpr std::chrono::milliseconds kLongest{200};

    util::Duration interval_{};
    util::Duration waited_{};
    util::Time due_;
};

} // namespace vcntr
