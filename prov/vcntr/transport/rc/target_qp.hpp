// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"

namespace vcntr {

/// The RC QP at which a lane of a peer's ends. It is made and destroyed in the background.
class TargetQp final : CqPool::Sink {
public:
    class Owner {
    public:
        /// It is connected, or has failed to be.
        virtual void opened(TargetQp &target) = 0;
        /// It is gone, and all that has arrived at it has been taken.
        virtual void closed(TargetQp &target) = 0;

    protected:
        ~Owner() = default;
    };

    /// There must be room for one entry in the CQs. `cq` is for its receives.
    TargetQp(Owner &owner, CmConnection &connection, const Handshake &for_request, QpParts parts,
             ibv_cq *cq);

    CmConnection &connection() const { return connection_; }
    /// It is 0 until the QP is there.
    uint32_t qpn() const { return qpn_; }
    bool busy() const { return job_.running(); }
    bool closing() const { return closing_; }
    /// Why it could not be made, if it could not.
    std::exception_ptr failure() const { return made_.failure; }
    void close();

    /// Finds out whether the peer's device answers, by an empty write that nobody counts. Returns
    /// nothing until a later call has the result. A write that fails stops the QP.
    std::optional<Sign> diagnose();

    /// The last one for this lane.
    Handshake request;
    /// That has come since close(), and is for the QP that takes the place of this one.
    bool replaced = false;

private:
    enum class State { idle, probing, answered, stopped };

    void go_on_closing(util::Time now);
    void completed(const ibv_wc &wc, uint32_t cookie) override;

    Owner &owner_;
    DeviceContext &context_;
    CmConnection &connection_;
    State state_ = State::idle;
    bool closing_ = false;
    std::optional<util::Time> drain_by_; ///< set once it has been stopped
    std::shared_ptr<DeviceEvents::OfQp> events_ = std::make_shared<DeviceEvents::OfQp>();
    uint32_t qpn_ = 0;
    CqPool::Reservation reservation_;
    Timer timer_;
    Job job_;
    Job::Result made_;
};

} // namespace vcntr
