// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/chores.hpp"

#include "util/thread.hpp"

#include <cassert>

namespace vcntr {
namespace {

constexpr size_t kMaxThreads = 16;
/// A further thread starts when all have been at their chores for so long, and another waits.
constexpr std::chrono::milliseconds kPatience{50};

} // namespace

/// The chores that have come up since the lock was taken. It owns itself.
struct Chores::Batch final : util::BiasedLock::Errand {
    explicit Batch(Chores &of) : owner(of) {}

    void run() noexcept override
    {
        const std::unique_ptr<Batch> self(this);
        if (!owner.spares_this_thread() || !owner.pass_on(chores))
            owner.perform(std::move(chores));
    }

    Chores &owner;
    List chores;
};

Chores::Chores(util::BiasedLock &lock, TimerHeap &timers, Step go_on)
    : lock_(lock), go_on_(std::move(go_on)),
      relief_(timers, std::bind_front(&Chores::relieve, this))
{}

void Chores::finish()
{
    std::unique_lock guard(mutex_);
    stopping_ = true;
    guard.unlock();
    changed_.notify_all();
    for (std::thread &thread : threads_)
        if (thread.joinable())
            thread.join();
}

void Chores::add(Step slow, Step then)
{
    assert(lock_.held());
    if (!lock_.errand)
        lock_.errand = new Batch(*this);
    static_cast<Batch *>(lock_.errand)->chores.push_back({std::move(slow), std::move(then)});
    if (spares_this_thread())
        relief_.fire_by(util::Clock::now() + kPatience);
}

void Chores::add_in_background(Step slow, Step then)
{
    List one;
    one.push_back({std::move(slow), std::move(then)});
    if (pass_on(one))
        relief_.fire_by(util::Clock::now() + kPatience);
    else
        add(std::move(one.front().slow), std::move(one.front().then));
}

void Chores::attempt(const Step &step) noexcept
try {
    step();
} catch (const std::exception &) {
    report_exception(FI_LOG_DOMAIN);
}

void Chores::perform(List chores) noexcept
{
    for (; !chores.empty(); chores.pop_front()) {
        attempt(chores.front().slow);
        if (!chores.front().then)
            continue;
        const util::Guard guard(lock_);
        attempt(chores.front().then);
        attempt(go_on_);
        // Left to the guard, a chain of chores would recurse.
        const std::unique_ptr<Batch> more(
            static_cast<Batch *>(std::exchange(lock_.errand, nullptr)));
        if (more)
            chores.splice(chores.end(), more->chores);
    }
}

/// Returns false if there is no thread to be had.
bool Chores::pass_on(List &chores) noexcept
try {
    const std::lock_guard guard(mutex_);
    if (threads_.empty())
        start_thread();
    passed_.push_back(std::move(chores));
    changed_.notify_one();
    return true;
} catch (const std::exception &) {
    report_exception(FI_LOG_DOMAIN);
    return false;
}

void Chores::start_thread()
{
    threads_.reserve(kMaxThreads);
    threads_.push_back(util::start_thread("vcntr-chores", [this] { serve(); }));
}

void Chores::relieve(util::Time now)
{
    const std::lock_guard guard(mutex_);
    const bool stuck = !std::exchange(moving_, false) && at_work_ == threads_.size();
    // The chores of this thread are passed on only when it releases the lock.
    if ((passed_.empty() && !lock_.errand) || threads_.size() == kMaxThreads)
        return;
    if (stuck && !passed_.empty())
        start_thread();
    relief_.fire_by(now + kPatience);
}

void Chores::serve()
{
    std::unique_lock guard(mutex_);
    while (true) {
        changed_.wait(guard, [&] { return stopping_ || !passed_.empty(); });
        if (passed_.empty())
            return;
        List chores = std::move(passed_.front());
        passed_.pop_front();
        moving_ = true;
        ++at_work_;
        guard.unlock();
        perform(std::move(chores));
        guard.lock();
        --at_work_;
    }
}

void ChoreGroup::add(Chores::Step slow, Chores::Step then)
{
    if (closed_)
        return;
    chores_.add(std::move(slow), [this, then = std::move(then)] {
        --under_way_;
        then();
    });
    ++under_way_;
}

void Job::start(Chores &chores, Slow slow, std::function<void(const Result &)> then)
{
    assert(!running());
    const auto wanted = std::make_shared<const bool>();
    const auto result = std::make_shared<Result>();
    chores.add_in_background(
        [wanted = std::weak_ptr(wanted), result, slow = std::move(slow)]() mutable {
            try {
                if (!wanted.expired())
                    result->made = std::exchange(slow, {})();
            } catch (const std::exception &) {
                result->failure = std::current_exception();
            }
        },
        [this, wanted = std::weak_ptr(wanted), result, then = std::move(then)] {
            if (wanted.expired())
                return;
            wanted_.reset();
            then(std::exchange(*result, {}));
        });
    wanted_ = wanted;
}

} // namespace vcntr
