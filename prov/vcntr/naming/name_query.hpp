// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "vcntr/naming/service_name.hpp"

namespace vcntr {

/// Asks the NameServer at a ServiceName for its Address, again and again, since that may not have
/// started yet. No call blocks.
class NameQuery {
public:
    enum class State {
        asking,
        found,
        unusable, ///< there is an answer, but no address that the device can reach
        timed_out,
    };

    NameQuery(const ServiceName &name, const Device &device, util::Duration timeout);

    /// Does what is due. Returns when to call again, if it is still asking.
    util::Time step(util::Time now);
    /// After it has failed.
    void restart();

    State state() const { return state_; }
    /// Whether its first try has ended.
    bool has_tried() const { return state_ != State::asking || pause_ != util::Duration{}; }
    const ServiceName &name() const { return name_; }
    Address address() const { return Address::read(answer_.data()); }
    /// Why the last try has failed.
    const char *why() const { return why_; }

private:
    void connect(util::Time now);
    void receive(util::Time now);
    void end_try(const char *why, util::Time now);

    ServiceName name_;
    const Device &device_;
    util::Duration timeout_;
    State state_ = State::asking;
    const char *why_ = nullptr;
    util::Time deadline_;
    util::Time due_; ///< when the present try is given up, or the next one starts
    util::Duration pause_{};
    util::Fd socket_;
    std::array<std::byte, sizeof(Address)> answer_{};
    size_t received_ = 0;
};

} // namespace vcntr
