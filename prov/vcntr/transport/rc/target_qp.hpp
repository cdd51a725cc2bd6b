// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"

namespace vcntr {

/// The RC QP at which a lane of a peer's ends. It is made and destroyed in the background.
///
/// If the lane runs both ways, this end's lane of that kind borrows the QP, and either can be the
/// first to need it. Both ends may then ask at once, and each connects its QP to the other's.
class TargetQp final : CqPool::Sink {
public:
    class Owner {
    public:
        /// It has been made or connected, or has failed to be.
        virtual void changed(TargetQp &target) = 0;
        virtual void closing(TargetQp &target) = 0;
        /// It is gone, and all that has arrived at it has been taken.
        virtual void closed(TargetQp &target) = 0;

    protected:
        ~Owner() = default;
    };

    class Borrower {
    public:
        virtual bool has_requests() const = 0;
        /// As that of the Owner.
        virtual void changed() = 0;
        /// It may post nothing after this call.
        virtual void closing() = 0;
        virtual void gone() = 0;

    protected:
        ~Borrower() = default;
    };

    /// Tells a QP from an earlier one of the same number. The first PSN of a pair, both ways, is
    /// the exclusive or of theirs.
    struct End {
        bool operator==(const End &) const = default;
        uint32_t qpn = 0;
        uint32_t psn = 0;
    };

    struct Plan {
        Path path;
        uint32_t slot;
        bool two_way;
        QpParts parts;
        ibv_cq *receive_cq;
    };

    /// How many entries it needs room for in the CQs.
    static uint32_t depth(const Sizes &sizes, bool two_way)
    {
        return two_way ? sizes.lane_depth : 1;
    }

    /// With a request, it is paired with the QP that this names.
    TargetQp(Owner &owner, CmConnection &connection, Plan plan,
             const std::optional<Handshake> &for_request);

    CmConnection &connection() const { return connection_; }
    const Path &path() const { return path_; }
    uint32_t slot() const { return slot_; }
    bool two_way() const { return two_way_; }
    /// Its number is 0 until the QP is there.
    End end() const { return end_; }
    const SharedQp &qp() const { return qp_; }
    const CqPool::Reservation &reservation() const { return reservation_; }
    bool busy() const { return job_.running(); }
    bool closing() const { return closing_; }
    /// Why it could not be made or connected, if it could not.
    std::exception_ptr failure() const { return failure_; }

    /// Names this QP in a handshake, and the one that it is paired with.
    void describe(Handshake &packet) const;
    // Both are about the QP that the peer's handshake names.
    bool can_pair_with(const Handshake &packet) const;
    void pair_with(const Handshake &packet);
    void close();

    /// Finds out whether the peer's device answers, by an empty write that nobody counts. Returns
    /// nothing until a later call has the result. A write that fails stops the QP.
    std::optional<Sign> diagnose();

    /// The last one for this lane.
    std::optional<Handshake> request;
    /// That has yet to be answered. If this QP is closing, the one that takes its place does so.
    bool owes_answer = false;
    Borrower *borrower = nullptr;

private:
    enum class State { idle, probing, answered, stopped };

    void set_up(std::function<SharedQp()> make);
    void go_on_closing(util::Time now);
    void completed(const ibv_wc &wc, uint32_t cookie) override;

    Owner &owner_;
    DeviceContext &context_;
    CmConnection &connection_;
    Path path_;
    uint32_t slot_;
    bool two_way_;
    State state_ = State::idle;
    bool connected_ = false;
    bool closing_ = false;
    std::optional<util::Time> drain_by_; ///< set once it has been stopped
    std::shared_ptr<DeviceEvents::OfQp> events_ = std::make_shared<DeviceEvents::OfQp>();
    End end_;
    std::optional<End> other_end_;
    uint8_t peers_reads_ = 0;
    CqPool::Reservation reservation_;
    Timer timer_;
    Job job_;
    SharedQp qp_;
    std::exception_ptr failure_;
};

} // namespace vcntr
