// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/exit_watch.hpp"

#include "util/clock.hpp"
#include "vcntr/base/log.hpp"

#include <mutex>
#include <thread>

#include <pthread.h>

namespace vcntr {
namespace {

constexpr std::chrono::microseconds kExitStep{200};

constinit std::mutex exit_mutex; ///< guards the list
constinit util::List<ExitWatch> exit_watches;

} // namespace

void ExitWatch::hold_exit()
{
    const std::unique_lock lock(exit_mutex, std::try_to_lock);
    if (!lock)
        return;
    for (ExitWatch *watch = exit_watches.first(); watch; watch = watch->after)
        if (watch->process_ == getpid()) {
            watch->holds_exit_ = true;
            watch->doorbell_.signal();
        }
    const util::Time deadline = util::Clock::now() + kLongest;
    for (const ExitWatch *watch = exit_watches.first(); watch; watch = watch->after)
        for (; watch->holds_exit_; std::this_thread::sleep_for(kExitStep))
            if (util::Clock::now() >= deadline)
                return alert(FI_LOG_EP_CTRL,
                             "the process exits before its peers have all its operations: close "
                             "each endpoint first, which waits for them");
}

ExitWatch::ExitWatch(const util::EventFd &doorbell) : Links{}, doorbell_(doorbell)
{
    const auto unlock = [] { exit_mutex.unlock(); };
    [[maybe_unused]] static const int registered =
        pthread_atfork([] { exit_mutex.lock(); }, unlock, unlock);
    const std::scoped_lock lock(exit_mutex);
    exit_watches.push(*this);
}

ExitWatch::~ExitWatch()
{
    let_go();
    const std::scoped_lock lock(exit_mutex);
    exit_watches.remove(*this);
}

} // namespace vcntr
