// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/biased_lock.hpp"

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace vcntr {

/// Slow calls, such as registrations, that come up while a domain's lock is held. Peers get no
/// answer under that lock, so the calls wait until it is released.
///
/// An application's thread makes its own calls then, before it returns. The provider's thread has
/// peers to answer, and passes its calls to a further thread, which starts when it is first needed.
class Chores {
public:
    using Step = std::function<void()>;

    /// `go_on` is called under the lock after each chore that has a second step.
    Chores(util::BiasedLock &lock, Step go_on) : lock_(lock), go_on_(std::move(go_on)) {}
    Chores(const Chores &) = delete;
    Chores &operator=(const Chores &) = delete;
    ~Chores() { finish(); }

    /// Waits for the further thread to do all that it has been given.
    void finish();

    /// Has `slow` called with no lock, and then `then`, if there is one, under the lock. The caller
    /// must hold the lock.
    void add(Step slow, Step then = {});

    /// The calling thread passes its chores on from now on.
    void spare_this_thread() { spared_ = std::this_thread::get_id(); }

private:
    struct Chore {
        Step slow;
        Step then;
    };
    using List = std::list<Chore>;
    struct Batch;

    void perform(List chores) noexcept;
    bool pass_on(List &chores) noexcept;
    void serve();

    util::BiasedLock &lock_;
    Step go_on_;
    std::atomic<std::thread::id> spared_;

    std::mutex mutex_; ///< guards the rest
    std::condition_variable changed_;
    List passed_;
    bool stopping_ = false;
    std::thread thread_;
};

/// The chores that refer to an endpoint, which cannot be freed while one of them is under way.
class ChoreGroup {
public:
    explicit ChoreGroup(Chores &chores) : chores_(chores) {}

    /// For a chore that refers to nothing of the endpoint's.
    Chores &ungrouped() const { return chores_; }
    void add(Chores::Step slow, Chores::Step then);
    /// Returns false while a chore is under way. Once it has returned true, add() drops them.
    bool close() { return closed_ = under_way_ == 0; }

private:
    Chores &chores_;
    size_t under_way_ = 0;
    bool closed_ = false;
};

} // namespace vcntr
