// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/chores.hpp"

#include "util/thread.hpp"
#include "vcntr/base/log.hpp"

#include <cassert>

#include <memory>

namespace vcntr {
namespace {

void attempt(const Chores::Step &step) noexcept
try {
    step();
} catch (const std::exception &) {
    report_exception(FI_LOG_DOMAIN);
}

} // namespace

/// The chores that have come up since the lock was taken. It owns itself.
struct Chores::Batch final : util::BiasedLock::Errand {
    explicit Batch(Chores &of) : owner(of) {}

    void run() noexcept override
    {
        const std::unique_ptr<Batch> self(this);
        if (std::this_thread::get_id() != owner.spared_ || !owner.pass_on(chores))
            owner.perform(std::move(chores));
    }

    Chores &owner;
    List chores;
};

void Chores::finish()
{
    if (!thread_.joinable())
        return;
    std::unique_lock guard(mutex_);
    stopping_ = true;
    guard.unlock();
    changed_.notify_one();
    thread_.join();
}

void Chores::add(Step slow, Step then)
{
    assert(lock_.held());
    if (!lock_.errand)
        lock_.errand = new Batch(*this);
    static_cast<Batch *>(lock_.errand)->chores.push_back({std::move(slow), std::move(then)});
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
    if (!thread_.joinable())
        thread_ = util::start_thread("vcntr-chores", [this] { serve(); });
    passed_.splice(passed_.end(), chores);
    changed_.notify_one();
    return true;
} catch (const std::exception &) {
    report_exception(FI_LOG_DOMAIN);
    return false;
}

void Chores::serve()
{
    while (true) {
        std::unique_lock guard(mutex_);
        changed_.wait(guard, [&] { return stopping_ || !passed_.empty(); });
        if (passed_.empty())
            return;
        List chores = std::exchange(passed_, {});
        guard.unlock();
        perform(std::move(chores));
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

} // namespace vcntr
