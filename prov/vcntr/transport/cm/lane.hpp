// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/queue.hpp"
#include "vcntr/transport/cm/handshake.hpp"
#include "vcntr/transport/device_context.hpp"

namespace vcntr {

class CmConnection;
class CmIface;

/// A way for one kind of work to one peer, and for nothing back. It connects when it is first
/// used, and again after an error. Work can execute and complete in any order.
class CmLane {
public:
    /// The most requests that a lane has posted at once.
    static constexpr uint32_t kMaxDepth = 256;
    /// The most of them that can have succeeded without the lane's knowledge, and one more.
    static constexpr uint32_t kSignalEvery = 64;

    CmLane(const CmLane &) = delete;
    CmLane &operator=(const CmLane &) = delete;
    virtual ~CmLane() = default;

    virtual void submit(Work &work) = 0;

    const Path &path() const { return path_; }
    /// It is a pooled lane for which there is no QP, and takes no work.
    bool refused() const { return refused_; }

    bool is_open() const { return state_ == State::ready; }
    bool connecting() const { return state_ == State::connecting; }
    /// That of its own QP, if it has one.
    virtual std::optional<uint32_t> qp_number() const { return std::nullopt; }

    /// Starts to connect, ahead of need.
    void open();
    /// Has everything that was submitted so far complete promptly, signalled or not.
    virtual void settle() {}
    /// Finds out whether the peer is still there, if nothing else will.
    virtual void probe() = 0;
    /// The QP at its other end may have stopped. Makes sure that later work does not fail for that.
    virtual void doubt() {}
    bool idle() const { return waiting_.empty() && !has_posted(); }
    /// How many of its requests no completion entry will tell of, unless more follow.
    virtual uint32_t silent() const { return 0; }

    /// From now on, signals what the target wants notices of by these flags of a handshake.
    void send_notices(uint8_t flags) { notices_ = flags; }

    /// Takes an accept or a refusal.
    void answered(const Handshake &packet);
    void tick(util::Time now);

    /// Fails the work that it has not posted, with the link's error, and posts no more.
    void abort();
    /// After that, has posted work fail too, if the transport can.
    virtual void cut_off() {}

protected:
    enum class State { closed, connecting, ready, aborting };

    CmLane(CmIface &port, CmConnection &link, const Path &path, uint32_t slot);

    /// Makes what a new connection needs, and returns the number of the QP at this end.
    virtual uint32_t prepare() = 0;
    /// Returns false if it is not prepared.
    virtual bool connect(const Handshake &accept) = 0;
    /// Posts what waits, as far as there is room.
    virtual void pump() = 0;
    virtual bool has_posted() const = 0;
    /// Posts no more, and has what it has posted complete, one way or the other.
    virtual void wind_down() = 0;

    /// To be called as work is posted.
    void decide_notice(Work &work) const
    {
        work.notice &= notices_ != 0;
        if (work.notice)
            signal_for_notice(work);
    }
    void log_failure(ibv_wc_status status) const;
    /// After the lane has closed for an error: connects again if there is work, or gives the peer
    /// up. `path_fault` says that no request was to blame.
    void reopen(bool path_fault);
    /// Becomes refused, and hands what waits back to the client.
    void give_back();

    State state_ = State::closed;
    uint8_t notices_ = 0;
    util::Queue<Work> waiting_;
    CmIface &port_;
    CmConnection &link_;
    Path path_;
    uint64_t weight_; ///< what a success adds to the port's `reaped`
    uint32_t epoch_ = 0;
    uint32_t psn_ = 0;
    unsigned breakdowns_ = 0; ///< since the last success

private:
    void request();
    void deny();
    void signal_for_notice(Work &work) const;

    uint32_t slot_;
    bool refused_ = false;
    bool denied_ = false; ///< at the last request, one of the two ends lacked what it takes
    Retry retry_;
    util::Time breaking_since_;
};

} // namespace vcntr
