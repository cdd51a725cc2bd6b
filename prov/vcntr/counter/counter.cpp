// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/counter.hpp"

namespace vcntr {
namespace {

constexpr unsigned kReadsPerProgress = 4;

} // namespace

void Counter::bind(const Binding &binding)
{
    bindings_.push_back(binding);
    if (binding.source)
        sources_.push_back(binding.source);
    rebase(binding.source ? -binding.source->sample() : 0);
}

void Counter::unbind(const Event &event)
{
    const auto binding = std::ranges::find(bindings_, &event, &Binding::event);
    Source *source = binding->source;
    bindings_.erase(binding);
    std::erase(sources_, source);
    rebase(source ? source->sample() : 0);
}

/// Follows a change of the bindings. `amount` keeps the value as it was.
void Counter::rebase(uint64_t amount)
{
    // Of sends and reads, the host counts some even where there is a source.
    const bool device_alone =
        !bindings_.empty() && std::ranges::all_of(bindings_, [](const Binding &binding) {
            return binding.source && !(binding.flag & (FI_SEND | FI_READ));
        });
    progress_mask_ = device_alone ? kReadsPerProgress - 1 : 0;
    only_source_ = sources_.size() == 1 ? sources_.front() : nullptr;
    addend_ += amount;
    device_addend_ += amount;
    if (watched())
        driver().watch(*this);
}

[[gnu::noinline]] uint64_t Counter::sample_all()
{
    uint64_t sum = 0;
    for (Source *source : sources_)
        sum += source->sample();
    return sum;
}

/// Whatever else a counted operation causes (a CQ entry, a notice) is done before its count shows.
[[gnu::noinline]] void Counter::show(uint64_t counted)
{
    shown_ = counted;
    driver().catch_up(Lag::entries);
}

uint64_t Counter::read_errors()
{
    driver().progress();
    unheard_failure_.reset();
    return seen_errors_ = errors_;
}

void Counter::add(uint64_t amount)
{
    addend_ += amount;
    if (watched())
        look();
}

void Counter::set(uint64_t value)
{
    // What has completed by now is overwritten, whoever counts it.
    driver().catch_up(Lag::counts);
    add(value - (sample() + addend_));
}

void Counter::set_errors(uint64_t errors)
{
    driver().progress();
    unheard_failure_.reset();
    change_errors(errors);
}

void Counter::change_errors(uint64_t errors)
{
    if (std::exchange(errors_, errors) == errors)
        return;
    ++error_changes_;
    wake_all();
}

void Counter::count_failure(const std::shared_ptr<const void> &entry)
{
    unheard_failure_ = entry;
    add_errors(1);
}

int Counter::wait(uint64_t threshold, int timeout)
{
    // Before the lock, on which the change can overtake this thread.
    const uint64_t changes_before = error_changes_;
    int result = -FI_ETIMEDOUT;
    Waitable::wait(timeout, [&] {
        driver().progress();
        if (read([] {}) >= threshold) {
            result = 0;
            return true;
        }
        // An operation can fail between its posting and this call. To sleep on would be to hang.
        if (error_changes_ != changes_before || !unheard_failure_.expired()) {
            unheard_failure_.reset();
            seen_errors_ = errors_;
            result = -FI_EAVAIL;
            return true;
        }
        wake_at_ = std::min(wake_at_, threshold);
        return false;
    });
    return result;
}

int Counter::try_wait()
{
    const uint64_t value_before = seen_value_;
    driver().progress();
    fd_value_ = read([] {});
    arm_fd();
    const bool errors_changed = std::exchange(seen_errors_, errors_) != errors_;
    return fd_value_ != value_before || errors_changed ? -FI_EAGAIN : 0;
}

bool Counter::look()
{
    const uint64_t value = sample() + addend_;
    if (value != fd_value_)
        signal_fd();
    if (value >= wake_at_) {
        // Those who want more name their thresholds again.
        wake_at_ = UINT64_MAX;
        wake_sleepers();
    }
    if (!watched() || sources_.empty())
        return true;

    // For the sum to rise that far, one source must rise by its share.
    const uint64_t missing = fd_armed() ? 1 : wake_at_ - value;
    const uint64_t share = missing / sources_.size() + (missing % sources_.size() != 0);
    return std::ranges::all_of(sources_, [&](const Source *source) {
        return source->notify_after(std::max<uint64_t>(share, 1), driver().doorbell());
    });
}

fi_vcntr_cntr_info Counter::describe()
{
    fi_vcntr_cntr_info info{};
    info.size = sizeof(info);
    info.by_device = sample() + device_addend_;
    driver().progress();
    info.by_host = by_host_;
    for (const Binding &binding : bindings_) {
        (binding.source ? info.device_events : info.host_events) |= binding.flag;
        if (!binding.source)
            info.host_reason = binding.host_reason;
    }
    return info;
}

} // namespace vcntr
