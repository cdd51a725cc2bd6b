// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/schedule/schedule.hpp"

#include "vcntr/base/log.hpp"

#include <cinttypes>

namespace vcntr {
namespace {

/// So much is reduced at a time, since peers get no answer under the lock.
constexpr size_t kReductionSlice = size_t{256} << 10;
/// How long a failure waits for puts. With the times to find a dead peer and to take a put back,
/// that is under 5 s.
constexpr std::chrono::milliseconds kWaitForPuts{2000};
constexpr const char *kPeerHasLeft = "a peer has closed it before this round";

} // namespace

Schedule::Schedule(Worker &worker, ScheduleTable &table, const Plan &plan)
    : WaitObject(worker, FI_WAIT_UNSPEC), table_(table), services_(table.services), id_(plan.id),
      for_gpu_(!plan.turns.empty()), dependencies_(plan.steps),
      signals_(services_.signals, *this, dependencies_.counts()),
      members_(services_.control, {id_, signals_.first(), dependencies_.counts()}, plan.peers,
               std::bind_front(&Schedule::fail, this)),
      turns_(plan.steps, plan.turns), flush_word_(plan.flush),
      patience_(worker.timers(), [this](util::Time) { cut_off_puts(); })
{
    steps_.reserve(plan.steps.size());
    for (size_t index = 0; index < plan.steps.size(); ++index)
        add_step(plan.steps[index], plan.targets[index]);
    due_.reserve(steps_.size() + 1);
    flushing_.reserve(due_.capacity());
    table_.add(id_, *this);

    // It has to go on while the application makes no calls.
    worker.thread().automate();
    services_.monitor.wake(*this);
    members_.join(services_.iface.address());
}

Schedule::~Schedule()
{
    services_.monitor.remove(*this);
    table_.remove(id_);
}

void Schedule::add_step(const fi_vcntr_step &given, Peer *target)
{
    Step &step = steps_.emplace_back(*this, given);
    if (!target)
        return;
    step.target = members_.find(target);
    if (!step.target)
        throw Error(FI_EINVAL, "step %zu puts to an address that is not among the peers",
                    steps_.size() - 1);
    step.target->highest_signal = std::max(step.target->highest_signal, given.signal);
    step.flags = kOwnWork | FI_COMPLETION | FI_VCNTR_NO_CNTR |
                 (given.signal != 0 ? kSignals | FI_REMOTE_CQ_DATA : 0) |
                 (is_on_gpu(given.desc) ? FI_HMEM : 0);
    if (given.desc)
        step.rkey = static_cast<const Region *>(given.desc)->rkey();
}

// The application's calls

void Schedule::require_task(uint32_t task) const
{
    if (task != FI_VCNTR_ROUND &&
        (task >= steps_.size() || steps_[task].given.kind != FI_VCNTR_STEP_TASK))
        throw Error(FI_EINVAL, "step %u is no task of the schedule's", task);
}

int Schedule::give_back(uint32_t task)
{
    if (!turns_.is_given(task) && failure_.error == 0)
        return task == FI_VCNTR_ROUND ? refuse(FI_EBUSY, "the last round has not finished")
                                      : refuse(FI_EOPBADSTATE, "task %u is not due", task);
    // Even after a failure, so that no wait takes the last turn for the next.
    turns_.give_back(task);
    services_.worker.activity().mark();
    services_.monitor.wake(*this);
    return turns_.failed() ? -failure_.error : 0;
}

/// It waits anew after each step, since a wait that has spun for a while sleeps, and would leave
/// the rest of a long round to the provider's thread.
int Schedule::wait(uint32_t task, int timeout)
{
    const util::Time start = timeout > 0 ? util::Clock::now() : util::Time();
    int result = -FI_ETIMEDOUT;
    for (int left = timeout;;) {
        std::optional<size_t> unfinished;
        bool has_advanced = false;
        bool has_ended = false;
        WaitObject::wait(left, OnSignal::go_on, [&] {
            services_.worker.progress();
            if (turns_.is_given(task))
                result = 0;
            else if (turns_.failed())
                result = -failure_.error;
            has_advanced =
                std::exchange(unfinished, unfinished_).value_or(unfinished_) != unfinished_;
            has_ended = result == 0 || turns_.failed();
            return has_ended || has_advanced;
        });
        if (has_ended || !has_advanced || left == 0)
            return result;
        if (timeout > 0) {
            const auto spent = (util::Clock::now() - start) / std::chrono::milliseconds(1);
            left = static_cast<int>(std::max<int64_t>(timeout - spent, 0));
        }
    }
}

// Running

bool Schedule::run() noexcept
{
    try {
        if (failure_.error == 0)
            advance();
    } catch (const std::exception &) {
        fail({-report_exception(FI_LOG_EP_DATA), "a put cannot be posted"});
    }
    // Only polling finds what a GPU gives back.
    return failure_.error == 0 && (for_gpu_ || !dependencies_.ready().empty());
}

bool Schedule::urgent() const
{
    return reduced_ > 0 || (for_gpu_ && (phase_ != Phase::idle ||
                                         util::Clock::now() < last_round_end_ + kUrgentFor));
}

void Schedule::advance()
{
    turns_.collect([&](uint32_t task) {
        if (task == FI_VCNTR_ROUND)
            phase_ = Phase::started;
        else
            finish(steps_[task]);
        if (for_gpu_) {
            services_.monitor.wake(*this);
            services_.worker.thread().hurry();
        }
    });
    // To post can make progress, and so bring word of a close.
    const auto has_failed = [&] {
        if (Peer *gone = phase_ != Phase::idle ? members_.missing_from(rounds_) : nullptr)
            fail({FI_ECONNRESET, kPeerHasLeft, gone});
        return failure_.error != 0;
    };
    if (has_failed())
        return;
    if (phase_ == Phase::started && members_.have_joined()) {
        phase_ = Phase::running;
        unfinished_ = steps_.size();
        dependencies_.begin_round(rounds_);
    }
    run_steps();
    if (has_failed())
        return;
    if (phase_ == Phase::running && unfinished_ == 0) {
        phase_ = Phase::idle;
        due_.push_back(FI_VCNTR_ROUND);
    }
    hand_over();
}

void Schedule::run_steps()
{
    size_t budget = kReductionSlice;
    bool chained = false;
    for (bool goes_on = true; goes_on && !dependencies_.ready().empty() && failure_.error == 0;) {
        const std::span ready = dependencies_.ready();
        Step &step = steps_[ready.front()];
        if (step.target) {
            const bool more = ready.size() > 1 && steps_[ready[1]].target;
            goes_on = put(step, more);
            chained |= more;
        } else if (step.given.kind == FI_VCNTR_STEP_REDUCE) {
            goes_on = reduce(step, budget);
        } else if (step.given.kind == FI_VCNTR_STEP_TASK) {
            due_.push_back(ready.front());
        } else {
            finish(step);
        }
        if (goes_on)
            dependencies_.take();
    }
    if (chained)
        services_.worker.follow_up();
}

/// Returns false if it has to be tried again.
bool Schedule::put(Step &step, bool more)
{
    const fi_vcntr_step &given = step.given;
    Members::Member &target = *step.target;
    Peer &peer = *target.peer;
    // To make room it can make progress, and what follows must still hold when it is posted.
    if (!services_.queue.has_room(peer) || failure_.error != 0)
        return false;
    // A peer that has finished its last round has no more use for credit.
    if (given.len == 0 && (target.ended || given.signal == 0)) {
        finish(step);
        return true;
    }
    if (target.ended) {
        fail({FI_ECONNRESET, kPeerHasLeft, &peer});
        return false;
    }
    if (given.desc && !services_.regions.is_open(given.desc, step.rkey)) {
        fail({FI_EINVAL, "the region of a put's descriptor has been closed"});
        return false;
    }

    const iovec local{const_cast<void *>(given.buf), given.len};
    const fi_rma_iov remote{given.addr, given.len, given.key};
    const Request request{.local = {&local, 1},
                          .descriptors = &given.desc,
                          .remote = {&remote, 1},
                          .context = static_cast<OwnWork *>(&step),
                          .data = target.first_signal + given.signal,
                          .flags = step.flags | (more ? FI_MORE : 0),
                          .tag = 1,
                          .length = given.len,
                          .kind = OpKind::write,
                          .peer = &peer};
    ++puts_;
    ++target.puts;
    ssize_t result = 0;
    try {
        result = services_.transmitter.post(request);
    } catch (const std::exception &) {
        result = report_exception(FI_LOG_EP_DATA);
    }
    if (result != 0)
        put_finished(step, static_cast<int>(-result));
    return result == 0;
}

/// FI_EAGAIN says that it has not been posted.
void Schedule::put_finished(Step &step, int error)
{
    Members::Member &target = *step.target;
    if (error == 0 || (step.given.len == 0 && target.ended && error != FI_EAGAIN))
        finish(step);
    else if (error != FI_EAGAIN)
        fail({error, "a put has failed", target.peer.get()});
    unflushed_ |= !target.told && step.given.len > 0; // it is to this very rank
    --puts_;
    members_.put_finished(target);
    release_if_drained();
    if (error != FI_EAGAIN)
        services_.monitor.wake(*this);
}

/// Returns false if the budget has not been enough.
bool Schedule::reduce(const Step &step, size_t &budget)
{
    const fi_vcntr_step &given = step.given;
    const Atomic operation{Atomic::Family::base, static_cast<uint8_t>(given.op),
                           static_cast<uint8_t>(given.datatype)};
    const size_t size = std::min(given.len - reduced_, budget - budget % operation.element_size());
    operation.reduce(static_cast<std::byte *>(given.result) + reduced_,
                     static_cast<const std::byte *>(given.buf) + reduced_, size);
    budget -= size;
    if ((reduced_ += size) < given.len) {
        services_.monitor.wake(*this);
        return false;
    }
    reduced_ = 0;
    finish(step);
    return true;
}

void Schedule::finish(const Step &step)
{
    --unfinished_;
    dependencies_.raise(step.given.done, 1);
}

void Schedule::signalled(uint32_t count, uint64_t amount)
{
    dependencies_.raise(count, amount);
    unflushed_ = true;
    services_.monitor.wake(*this);
}

bool Schedule::take(Peer &peer, uint32_t first_signal, const wire::Membership &message)
{
    services_.monitor.wake(*this);
    return members_.take(peer, first_signal, message);
}

/// Gives the turns that are due, once the GPU is sure to see what has arrived.
void Schedule::hand_over()
{
    if (due_.empty() || flush_.running())
        return;
    if (!flush_word_ || !std::exchange(unflushed_, false))
        return give(due_);
    std::swap(due_, flushing_);
    flush_.start(
        services_.worker.chores(),
        [&loopback = services_.loopback, word = *flush_word_] {
            loopback.flush(word);
            return nullptr;
        },
        [this](const Job::Result &result) {
            if (result.failure)
                return fail(
                    {FI_EIO, "the device cannot read the GPU's memory, to flush its writes"});
            give(flushing_);
            services_.monitor.wake(*this);
        });
}

void Schedule::give(std::vector<uint32_t> &tasks)
{
    for (const uint32_t task : tasks) {
        rounds_ += task == FI_VCNTR_ROUND;
        if (task == FI_VCNTR_ROUND && for_gpu_)
            last_round_end_ = util::Clock::now();
        turns_.give(task);
    }
    tasks.clear();
    wake_all();
}

// Ending

void Schedule::fail(const Failure &failure)
{
    if (failure_.error != 0)
        return;
    warn(FI_LOG_EP_DATA, "schedule %" PRIu64 " has failed after %" PRIu64 " rounds: %s (%s)", id_,
         rounds_, failure.reason, fi_strerror(failure.error));
    end(failure, {wire::Membership::Kind::fail});
}

void Schedule::end(const Failure &cause, const wire::Membership &farewell)
{
    failure_ = cause;
    flush_.cancel();
    members_.end(farewell);
    patience_.fire_by(util::Clock::now() + kWaitForPuts);
    release_if_drained();
}

void Schedule::release_if_drained()
{
    if (failure_.error == 0 || puts_ > 0 || turns_.failed())
        return;
    turns_.fail();
    wake_all();
}

void Schedule::cut_off_puts()
{
    for (const Step &step : steps_)
        if (step.target && step.target->puts > 0)
            step.target->peer->connection().fail(FI_ECANCELED,
                                                 "it holds up a put of a schedule that has ended");
}

bool Schedule::try_to_close(bool overdue)
{
    if (failure_.error == 0)
        end({FI_ECANCELED, "it has been closed"},
            {.kind = wire::Membership::Kind::leave, .rounds = rounds_});
    if (overdue && puts_ > 0)
        throw Error(FI_EBUSY, "cannot close it: a peer has yet to take a put that is under way");
    return puts_ == 0 && (overdue || members_.are_quiet());
}

} // namespace vcntr
