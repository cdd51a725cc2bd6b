// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/counter.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/counter/counter_group.hpp"

namespace vcntr {

Counter::Counter(Worker &worker, CounterMonitor &monitor, fi_wait_obj kind, bool counts_bytes,
                 std::unique_ptr<Placement> placement)
    : WaitObject(worker, kind), worker_(worker), monitor_(monitor),
      placement_(std::move(placement)),
      gpu_doorbell_(placement_ ? placement_->gpu_doorbell() : nullptr),
      account_{{},
               this,
               placement_ ? placement_->hw_counter() : nullptr,
               placement_ ? placement_->far_words() : nullptr},
      counts_bytes_(counts_bytes)
{
    if (in_memory())
        subscribe(*in_memory());
    if (placement_ && placement_->kind() == FI_VCNTR_MIRROR_PERIODIC)
        monitor_.add_periodic(*this);
    if (gpu_doorbell_)
        monitor_.add_on_gpu(entry_);
}

Counter::~Counter()
{
    monitor_.remove(entry_);
    monitor_.adder().remove(account_);
    if (gpu_doorbell_ && own_errors() != 0)
        monitor_.gpu().one_recovers();
}

void Counter::leave(CounterGroup &group)
{
    groups_.erase(&group);
    if (own_group == &group)
        own_group = nullptr;
}

void Counter::subscribe(HwCounter &hw)
{
    hw_counters_.push_back(&hw);
    rebase(-hw.sample());
}

void Counter::unsubscribe(HwCounter &hw)
{
    if (std::erase(hw_counters_, &hw) > 0)
        rebase(hw.sample());
}

/// Follows a change of the subscriptions. `amount` keeps the value as it was.
void Counter::rebase(uint64_t amount)
{
    addend_ += amount;
    device_addend_ += amount;
    shown_ = sample();
    changed();
    if (watched())
        worker_.watch(*this);
}

void Counter::note(uint64_t events, const char *host_reason)
{
    (host_reason ? host_events_ : device_events_) |= events;
    host_reason_ = host_reason ? host_reason : host_reason_;
}

uint64_t Counter::read()
{
    worker_.progress();
    return take_value();
}

uint64_t Counter::take_value()
{
    if (gpu_doorbell_)
        follow_gpu();
    if (const uint64_t counted = sample(); counted != shown_)
        show(counted);
    return seen_value_ = value();
}

uint64_t Counter::sample()
{
    assert(worker_.lock().held());
    uint64_t sum = 0;
    for (HwCounter *hw : hw_counters_)
        sum += hw->sample();
    return sum;
}

void Counter::catch_up(Lag lag)
{
    worker_.poll();
    for (HwCounter *hw : hw_counters_)
        hw->catch_up(lag, worker_);
}

/// Whatever else a counted operation causes (a CQ entry, a notification) is done before its count
/// shows.
void Counter::show(uint64_t counted)
{
    catch_up(Lag::entries);
    shown_ = counted;
    if (has_followers()) {
        propagate();
        monitor_.fire();
        monitor_.changed(entry_);
    }
}

void Counter::take_gpu_adds()
{
    const uint64_t amount = gpu_doorbell_->take();
    if (amount == 0)
        return;
    if (!monitor_.gpu().halted()) {
        raise(amount);
    } else if (errors_ == 0) {
        adds_dropped_ = true;
        unheard_failure_ = monitor_.no_entry();
        show_errors(1);
    }
}

void Counter::follow_gpu()
{
    take_gpu_adds();
    if (entry_.due)
        monitor_.run();
}

void Counter::halt()
{
    take_gpu_adds();
    cancel_work();
}

void Counter::cancel_work()
{
    if (!triggers_)
        return;
    triggers_->cancel(true);
    changed();
}

void Counter::forget_dropped_adds()
{
    if (!std::exchange(adds_dropped_, false))
        return;
    unheard_failure_.reset();
    show_errors(0);
}

void Counter::await_on_gpu(uint64_t threshold)
{
    gpu_doorbell_->awaited = std::max(gpu_doorbell_->awaited, threshold);
    propagate();
}

void Counter::refresh()
{
    if (gpu_doorbell_)
        take_gpu_adds();
    if (const uint64_t counted = sample(); counted != shown_)
        show(counted);
    else if (triggers_ && (triggers_->waiting() == 0 || triggers_->any_due() != entry_.due))
        propagate(); // after a cancel of the last, or a lack of memory for what is due
}

/// Brings a change of the values, or of what waits for them, to the mirror and the triggers. It
/// fires none, so it can be called while completions are handled.
void Counter::propagate()
{
    assert(worker_.lock().held());
    if (!has_followers())
        return;
    const uint64_t errors_in_word = gpu_doorbell_ && monitor_.gpu().draining() ? 0 : errors_;
    if (placement_) {
        if (const uint64_t amount = placement_->follow(value(), errors_in_word); amount != 0)
            monitor_.adder().add(account_, amount);
        write_far_words();
    }
    if (triggers_) {
        triggers_->collect(value(), errors_);
        if (triggers_->any_due())
            monitor_.add_due(entry_);
    }
    if (gpu_doorbell_ && (value() >= gpu_doorbell_->awaited || errors_in_word != 0))
        gpu_doorbell_->awaited = 0;
    const bool wanted = (placement_ && placement_->follows()) || has_waiting_triggers();
    monitor_.follow(entry_, gpu_doorbell_ || (wanted && !hw_counters_.empty()));
}

void Counter::write_far_words()
{
    if (account_.far)
        monitor_.adder().write(account_, placement_->contents());
}

void Counter::write_mirror()
{
    refresh();
    placement_->write(value());
    write_far_words();
}

void Counter::changed()
{
    propagate();
    monitor_.changed(entry_);
}

uint64_t Counter::read_errors()
{
    worker_.progress();
    if (gpu_doorbell_)
        follow_gpu();
    unheard_failure_.reset();
    return seen_errors_ = errors_;
}

void Counter::count_on_host(uint64_t operations, uint64_t bytes)
{
    const uint64_t amount = counts_bytes_ ? bytes : operations;
    by_host_ += amount;
    if (watched() || has_followers())
        raise(amount);
    else
        addend_ += amount;
}

void Counter::raise(uint64_t amount)
{
    addend_ += amount;
    if (in_memory())
        monitor_.adder().add(account_, amount);
    changed();
    if (watched())
        look();
}

void Counter::word_moved()
{
    refresh();
    // The thresholds that the device has been given were for the old word.
    monitor_.changed(entry_);
    if (watched())
        look();
}

void Counter::add(uint64_t amount)
{
    // The amount can take the value down, and what it has reached before that must count.
    if (has_followers())
        refresh();
    raise(amount);
    if (has_followers())
        monitor_.run();
}

void Counter::hear_of_all()
{
    if (!((host_events_ | device_events_) & (FI_SEND | FI_WRITE | FI_READ)))
        return;
    Doubts::Wait wait;
    worker_.pause_until([&] {
        worker_.poll();
        return wait.is_over(worker_.doubts());
    });
}

void Counter::set(uint64_t value)
{
    {
        const Adder::Pause keeps_it_settled(monitor_.adder());
        // What has completed by now is overwritten, whoever counts it.
        catch_up(Lag::counts);
        refresh();
        raise(value - this->value());
    }
    monitor_.run();
}

void Counter::add_errors(uint64_t amount)
{
    change_errors(own_errors() + amount);
    monitor_.run();
}

void Counter::set_errors(uint64_t errors)
{
    worker_.progress();
    refresh();
    forget_dropped_adds();
    unheard_failure_.reset();
    if (errors == 0)
        chain_broken_ = moved_after_error = false;
    change_errors(errors);
    monitor_.run();
}

void Counter::change_errors(uint64_t errors)
{
    const uint64_t before = own_errors();
    if (errors == before)
        return;
    if (gpu_doorbell_ && before == 0)
        monitor_.gpu().one_fails();
    adds_dropped_ = false;
    show_errors(errors);
    if (gpu_doorbell_ && errors == 0)
        monitor_.gpu().one_recovers();
}

void Counter::show_errors(uint64_t errors)
{
    if (std::exchange(errors_, errors) == errors)
        return;
    ++error_changes_;
    changed();
    wake_all();
}

void Counter::count_failure(const std::shared_ptr<const void> &entry, bool recalled)
{
    unheard_failure_ = entry;
    if ((recalled || monitor_.cancelling) && !gpu_doorbell_ && !std::exchange(chain_broken_, true))
        cancel_work();
    change_errors(own_errors() + 1);
}

bool Counter::try_to_close(bool overdue)
{
    refresh();
    if (holds > 0 || has_waiting_triggers() || (triggers_ && triggers_->any_due()))
        throw Error(FI_EBUSY, "cannot close it: queued work refers to it");
    if (awaited_on_gpu())
        throw Error(FI_EBUSY, "cannot close it: a stream waits for it");
    // What the device has counted in silence is still on its lanes.
    bool idle = true;
    bool held = false;
    for (CounterGroup *group : groups_) {
        idle &= group->pool()->drain(*group);
        held |= group->holds > 0;
    }
    if (held || (!idle && overdue))
        throw Error(FI_EBUSY, "cannot close it: operations that it counts are under way");
    while (idle && !groups_.empty())
        idle = (*groups_.begin())->pool()->part(**groups_.begin(), *this);
    account_.retries = !idle;
    account_.closed = idle && !word_lags();
    // The device can write to its word for as long as a QP is attached.
    return account_.closed && !(in_memory() && in_memory()->attached());
}

void Counter::trigger_added()
{
    if (gpu_doorbell_ ? monitor_.gpu().halted() : chain_broken_)
        triggers_->cancel(false);
    refresh();
    changed();
    if (entry_.due)
        monitor_.fire();
}

void Counter::arm_mirror(uint64_t threshold)
{
    placement_->arm(threshold);
    refresh();
    changed();
}

void Counter::flush_mirror()
{
    catch_up(Lag::counts);
    write_mirror();
}

util::Time Counter::mirror_periodically(util::Time now)
{
    if (placement_->take_period(now))
        write_mirror();
    return placement_->period_end();
}

bool Counter::ring_when_wanted()
{
    const uint64_t wanted = std::min(placement_ ? placement_->wanted(value()) : UINT64_MAX,
                                     triggers_ ? triggers_->wanted(errors_) : UINT64_MAX);
    const uint64_t now = sample() + addend_;
    // With nothing more to count, it rings at once.
    return ring_after(wanted > now ? wanted - now : 0) && !gpu_doorbell_;
}

int Counter::wait(uint64_t threshold, int timeout)
{
    // Before the lock, on which the change can overtake this thread.
    const uint64_t changes_before = error_changes_;
    int result = -FI_ETIMEDOUT;
    Waiter waiter{{}, threshold};
    const auto leave = [this](Waiter *listed) {
        const util::Guard guard(worker_.lock());
        waiters_.remove(*listed);
    };
    std::unique_ptr<Waiter, decltype(leave)> listed(nullptr, leave);
    // fi_cntr(3) has no result for a signal.
    WaitObject::wait(timeout, OnSignal::go_on, [&] {
        worker_.progress();
        if (take_value() >= threshold) {
            result = 0;
            return true;
        }
        // An operation can fail between its posting and this call. To sleep on would be to hang.
        if (error_changes_ != changes_before || has_unheard_failure()) {
            unheard_failure_.reset();
            seen_errors_ = errors_;
            result = -FI_EAVAIL;
            return true;
        }
        wake_at_ = std::min(wake_at_, threshold);
        if (!listed) {
            waiters_.push(waiter);
            listed.reset(&waiter);
        }
        return false;
    });
    return result;
}

int Counter::try_wait(bool clears_fd)
{
    const uint64_t value_before = seen_value_;
    worker_.progress();
    fd_value_ = take_value();
    arm_fd(clears_fd);
    const bool errors_changed = std::exchange(seen_errors_, errors_) != errors_;
    return fd_value_ != value_before || errors_changed ? -FI_EAGAIN : 0;
}

bool Counter::look()
{
    const uint64_t value = sample() + addend_;
    if (value != fd_value_)
        signal_fd();
    if (value >= wake_at_ || value != slept_on_.value_or(value)) {
        // Those who want more name their thresholds again.
        wake_at_ = UINT64_MAX;
        slept_on_.reset();
        wake_sleepers();
    }
    return !watched() ||
           ring_after(fd_armed() || slept_on_ ? 1 : std::max<uint64_t>(wake_at_ - value, 1));
}

/// Has the doorbell rung once the device counters may have risen that far since their last samples.
bool Counter::ring_after(uint64_t more)
{
    if (hw_counters_.empty())
        return true;
    // For the sum to rise that far, one of them must rise by its share.
    const uint64_t share = more / hw_counters_.size() + (more % hw_counters_.size() != 0);
    return std::ranges::all_of(hw_counters_, [&](const HwCounter *hw) {
        return hw->notify_after(share, worker_.doorbell().get());
    });
}

Counter::Snapshot Counter::snapshot()
{
    const uint64_t counted = sample();
    Snapshot snapshot{{},         counted + addend_,
                      errors_,    0,
                      UINT64_MAX, 0,
                      0,          gpu_doorbell_ ? gpu_doorbell_->awaited : 0};
    for (const Waiter *waiter = waiters_.first(); waiter; waiter = waiter->after) {
        ++snapshot.threads;
        snapshot.thread_threshold = std::min(snapshot.thread_threshold, waiter->threshold);
    }
    if (triggers_) {
        snapshot.triggers = triggers_->waiting();
        snapshot.trigger_threshold = triggers_->wanted(0);
    }

    fi_vcntr_cntr_info &info = snapshot.info;
    info.size = sizeof(info);
    info.by_device = counted + device_addend_;
    info.by_host = by_host_;
    info.device_events = device_events_;
    info.host_events = host_events_;
    info.host_reason = host_reason_;
    info.max_word_value = UINT64_MAX;
    if (placement_)
        placement_->describe(info);
    return snapshot;
}

} // namespace vcntr
