// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/courtesy.hpp"
#include "shmverbs/dialer.hpp"
#include "shmverbs/reminder.hpp"
#include "shmverbs/requester.hpp"
#include "shmverbs/responder.hpp"
#include "shmverbs/srd_nic.hpp"
#include "util/biased_lock.hpp"

#include <thread>
#include <unordered_map>

namespace shmverbs {

/// Moves one context's packets. The application's thread runs it while it polls, and the device
/// thread when it does not. Everything but the constructor and destructor needs the lock.
class Engine {
public:
    explicit Engine(Port &port);
    Engine(const Engine &) = delete;
    Engine &operator=(const Engine &) = delete;
    ~Engine();

    /// Holds the lock, with no run open.
    class Guard {
    public:
        explicit Guard(Engine &engine) : guard_(engine.lock_) { engine.close_run(); }

    private:
        util::Guard guard_;
    };
    /// For the short paths.
    util::BiasedLock &lock() { return lock_; }
    void close_run()
    {
        if (port_.run.qp) [[unlikely]]
            static_cast<Qp *>(port_.run.qp)->requester->close_run();
    }

    uint16_t lid() const { return listener_.lid(); }

    /// Null on the other profiles. On this one there are no RC requesters or responders.
    srd::Nic *srd() const { return srd_.get(); }
    /// Makes sure that the device thread finishes what a call has left to the SRD device.
    void leave_srd();

    /// Runs the engine on behalf of a polling application.
    void poll_any() { polled(progress_any()); }
    /// The same, where the profile is known not to be `srd`.
    [[gnu::always_inline]] void poll() { polled(progress(port_.must_look())); }

    /// The same, if there is nothing to do. Returns whether that is so. A run may be open.
    [[gnu::always_inline]] bool poll_if_idle()
    {
        if (roster_.called()) [[unlikely]]
            return false;
        for (Responder *responder : roster_.responders.active())
            if (!responder->idle()) [[unlikely]]
                return false;
        if (port_.must_look()) [[unlikely]]
            for (Requester *requester : roster_.requesters.active())
                if (!requester->idle())
                    return false;
        if (!courtesy_.can_wait()) [[unlikely]]
            return false;
        port_.attendance.mark();
        return true;
    }

    /// The application is about to sleep, so the device thread takes over without delay.
    void hand_over();

    /// Starts what has been posted to a QP.
    void transmit(Qp &qp)
    {
        if (!qp.requester || qp.state != IBV_QPS_RTS) [[unlikely]]
            return transmit_unconnected(qp);
        roster_.enlist(*qp.requester);
        qp.requester->transmit(qp);
    }

    /// Returns true if no peer is copying to or from that region, or will.
    bool try_withdraw(uint32_t lkey);

    /// When this returns, no peer is copying for a request that it has made to that QP.
    void await_help(const Qp &qp) const;

    /// Whether it is certain that the context with that LID is gone, or has no such UD QP.
    bool is_gone(uint16_t lid, uint32_t qpn, uint32_t qkey);
    /// To be called when a QP has been modified.
    void announce(const Qp &qp);

    void pause(bool paused);
    void count_channels(shmverbs_stats &stats);

private:
    [[gnu::always_inline]] void polled(bool moved)
    {
        port_.attendance.mark(moved ? util::Attendance::kBusy : 1);
        if (moved) {
            courtesy_.worked();
            port_.pace.hurry(1); // the read that follows has its news
        }
        // Seldom, as it reads the clock.
        if (util::usually(moved) ? ++busy_polls_ == 0 : courtesy_.idled()) [[unlikely]]
            sweep();
    }

    /// Calls `use` with the profile's roster.
    template <class Use>
    auto with_roster(Use use)
    {
        return srd_ ? use(srd_->roster()) : use(roster_);
    }
    void sweep();

    [[gnu::always_inline]] bool progress(bool with_requesters)
    {
        bool moved = false;
        roster_.answer();
        if (!paused_) [[likely]]
            for (Responder *responder : roster_.responders.active())
                moved |= responder->progress();
        if (moved) [[likely]]
            port_.next_line.fetch_for_reply();
        if (with_requesters) [[unlikely]]
            moved |= progress_requesters();
        return moved;
    }
    bool progress_requesters();

    bool progress_any() { return srd_ ? srd_->progress(paused_) : progress(true); }

    void transmit_unconnected(Qp &qp);
    void strand(Qp &qp);
    void transmit_datagrams(Qp &qp);
    void await_channel(Qp &qp) noexcept;
    Reached<Requester *> reach(uint16_t lid) noexcept;
    Reached<std::optional<Channel>> dial(uint16_t lid) noexcept;
    void redial_later();
    void redial();
    void watch_process(Channel &channel);
    void bury(uint16_t lid);
    void patrol();
    void complain(const char *action, const std::exception &error);

    void run();
    void await_events(int timeout);
    bool handle_events(int timeout);
    void set_deaf(bool deaf);
    int work();
    void fall_asleep();
    bool watch(int operation, int fd, uint32_t events, int name);
    void watch(int fd, uint32_t events);
    void handle(int fd);
    void greet(int fd);
    void hang_up(int fd);
    void retire(Responder &responder);

    util::BiasedLock lock_;
    Courtesy courtesy_;
    bool paused_ = false;
    uint8_t busy_polls_ = 0;
    Port &port_;
    util::Fd board_memory_ = create_memory(sizeof(Board));
    Mapping<Board> board_ = map<Board>(board_memory_);
    Roster<Requester, Responder> roster_{*board_};
    Stranded stranded_{port_.qps};
    util::Time asked_at_; ///< when a peer was last asked to ring
    std::unique_ptr<srd::Nic> srd_;
    bool may_be_asleep_ = true; ///< the thread has not been kicked since it last went to sleep

    Listener listener_;
    Dialer dialer_;
    std::vector<uint32_t> unreached_; ///< the RC QPs that wait for a channel
    unsigned redials_ = 0;            ///< in a row
    bool congested_ = false;          ///< it dials nobody until the next redial
    Reminder redial_;
    Reminder patrol_;
    Reminder deafness_; ///< set while the thread accepts nobody
    util::Fd epoll_;
    util::EventFd kick_;
    std::atomic<bool> summoned_ = false; ///< the thread's next wake-up ends its nap
    std::atomic<bool> stopping_ = false;
    std::unordered_map<int, Socket> callers_; ///< accepted and yet to greet; the thread's own
    util::Time crowded_until_;                ///< for its Lingering
    std::atomic<bool> complained_ = false;    ///< of a failure, since the last new channel
    std::thread thread_;
};

} // namespace shmverbs
