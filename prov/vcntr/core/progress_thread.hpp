// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/poll_pace.hpp"
#include "vcntr/core/exit_watch.hpp"
#include "vcntr/core/look_cost.hpp"
#include "vcntr/core/wait_object.hpp"

#include <functional>
#include <optional>
#include <thread>

namespace vcntr {

class Worker;

/// The provider's thread. It answers handshakes and runs the timers.
///
/// It also handles completions when the application does not. It does that at once if progress is
/// automatic, while a wait object is watched, and while it keeps finding messages. Otherwise it
/// does it when a peer sends a solicited message, and at each tick. EFA has no solicited events, so
/// progress is always automatic there.
class ProgressThread {
public:
    explicit ProgressThread(Worker &worker) : worker_(worker) {}

    /// If the process exits, that waits until `may_exit`, which is called under the lock, agrees.
    void start(bool automatic, std::function<bool()> may_exit);
    void stop();

    // These need the worker's lock.
    /// Makes progress automatic from now on, and prompt even just after the application has stopped
    /// polling. That takes up to 2% of a CPU while it polls.
    void automate()
    {
        if (!prompt_)
            become_prompt();
    }
    /// The worker's task has become urgent.
    void hurry();
    /// The worker's task has new work, which the thread is to see soon.
    void rouse();
    void watch(WaitObject &object);
    void unwatch(WaitObject &object) { std::erase(watched_, &object); }
    /// A transport has used up a batch of its receive buffers, and has posted them again.
    void note_reposted_receives() { ++reposts_; }

private:
    [[gnu::noinline, gnu::cold]] void become_prompt();
    void run();
    util::Duration next_nap(util::Duration last, bool paced);
    util::Duration awaited_period();
    util::Time work(bool attended, util::Duration &nap);
    util::Time attend_exit();
    void take_completions(bool attended, util::Time now);

    Worker &worker_;
    std::vector<WaitObject *> watched_;
    bool automatic_ = false;
    bool prompt_ = false;
    bool awaited_ = false; ///< it was prompt, or an object was watched, when the thread last looked
    bool roused_ = false;  ///< the task has changed since the thread last looked
    bool alert_ = false;   ///< the thread will look within a nap of the application's last call
    bool urgent_ = false;
    util::Time last_advance_;
    util::Duration back_off_{};
    LookCost look_cost_;
    util::PollPace pace_;
    uint64_t entries_seen_ = 0;
    uint64_t reposts_ = 0;
    /// Until this time the thread handles each completion, because the application leaves them.
    util::Time standing_in_until_;
    std::atomic<bool> stopping_ = false;
    std::function<bool()> may_exit_;
    std::optional<ExitWatch> exit_watch_;
    std::thread thread_;
};

} // namespace vcntr
