// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/schedule/dependencies.hpp"
#include "vcntr/schedule/members.hpp"
#include "vcntr/schedule/schedule_table.hpp"
#include "vcntr/schedule/turns.hpp"

namespace vcntr {

/// Runs the steps of a collective once in each round, as their counts let it. Every call but wait()
/// needs the worker's lock.
///
/// A failure is for good. No step starts after it, and no wait ends by it while a put could still
/// read a buffer, so a peer never gets what the application has written since. A peer that holds
/// such a put up for seconds is given up.
class Schedule final : public WaitObject, CounterMonitor::Agent, SignalTable::Sink {
public:
    static constexpr size_t kMaxSteps = size_t{1} << 16;

    /// The API has checked each step by itself.
    struct Plan {
        uint64_t id;
        std::span<Peer *const> peers;
        std::span<const fi_vcntr_step> steps;
        std::span<Peer *const> targets; ///< for each step. It is null unless that is a put
        // Only if a GPU can use it
        std::span<fi_vcntr_turn> turns{};
        std::optional<Loopback::Word> flush{};
    };

    Schedule(Worker &worker, ScheduleTable &table, const Plan &plan);
    ~Schedule() override;

    /// Starts a round, or with a task's index says that it is done. It does no step itself. This
    /// and the next return 0 or a negative code.
    int give_back(uint32_t task);
    int wait(uint32_t task, int timeout);
    /// Throws unless it is a task's index, or FI_VCNTR_ROUND. It needs no lock.
    void require_task(uint32_t task) const;
    void fail(const Failure &failure);
    /// To be called until it returns true. Once it is `overdue`, it waits for no peer, and throws
    /// FI_EBUSY if a put is under way.
    bool try_to_close(bool overdue);

    uint64_t rounds() const { return rounds_; }
    const Failure &failure() const { return failure_; }
    /// Whether a round has been started and has not finished.
    bool in_round() const { return !turns_.is_given(FI_VCNTR_ROUND); }

    // For the ScheduleTable
    Members &members() { return members_; }
    bool take(Peer &peer, uint32_t first_signal, const wire::Membership &message);

private:
    struct Step final : OwnWork {
        Step(Schedule &of, const fi_vcntr_step &description) : owner(of), given(description) {}
        void finished(int error) override { owner.put_finished(*this, error); }

        Schedule &owner;
        fi_vcntr_step given;
        Members::Member *target = nullptr;
        uint32_t rkey = 0;  ///< of its descriptor's region
        uint64_t flags = 0; ///< of its request
    };

    enum class Phase : uint8_t { idle, started, running };

    void add_step(const fi_vcntr_step &given, Peer *target);
    bool run() noexcept override;
    bool urgent() const override;
    void signalled(uint32_t count, uint64_t amount) override;
    void advance();
    void run_steps();
    bool put(Step &step, bool more);
    void put_finished(Step &step, int error);
    bool reduce(const Step &step, size_t &budget);
    void finish(const Step &step);
    void hand_over();
    void give(std::vector<uint32_t> &tasks);
    void end(const Failure &cause, const wire::Membership &farewell);
    void release_if_drained();
    void cut_off_puts();

    ScheduleTable &table_;
    const ScheduleTable::Services &services_;
    const uint64_t id_;
    const bool for_gpu_;
    Dependencies dependencies_;
    SignalTable::Range signals_;
    Members members_;
    Turns turns_;
    std::vector<Step> steps_;

    Phase phase_ = Phase::idle;
    uint64_t rounds_ = 0;
    size_t unfinished_ = 0; ///< steps of this round
    size_t puts_ = 0;       ///< that are under way
    size_t reduced_ = 0;    ///< the bytes that the first ready step has done
    util::Time last_round_end_;
    Failure failure_;

    std::vector<uint32_t> due_; ///< turns that have yet to be given
    const std::optional<Loopback::Word> flush_word_;
    bool unflushed_ = false; ///< a peer has signalled since the last flush began
    std::vector<uint32_t> flushing_;
    Job flush_;
    Timer patience_;
};

} // namespace vcntr
