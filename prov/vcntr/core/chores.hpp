// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/base/log.hpp"
#include "vcntr/core/timer.hpp"
#include "vcntr/verbs/device.hpp"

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
/// peers to answer, and passes its calls to a background thread, which starts when it is first
/// needed. A call can block for a second, so more threads join in when chores get stuck behind one.
class Chores {
public:
    using Step = std::function<void()>;

    /// `go_on` is called under the lock after each chore that has a second step.
    Chores(util::BiasedLock &lock, TimerHeap &timers, Step go_on);
    Chores(const Chores &) = delete;
    Chores &operator=(const Chores &) = delete;
    ~Chores() { finish(); }

    /// Waits for the background threads to do all that they have been given.
    void finish();

    /// Has `slow` called with no lock, and then `then`, if there is one, under the lock. The caller
    /// must hold the lock.
    void add(Step slow, Step then = {});
    /// The same, but not even an application's thread makes the call itself.
    void add_in_background(Step slow, Step then);
    /// For a call that must not be left out. It is made at once if the caller does not hold the
    /// lock, or if there is no memory for a chore.
    template <class Slow>
    void add_or_do(const Slow &slow) noexcept
    {
        try {
            if (lock_.held())
                return add(slow);
        } catch (const std::exception &) {
            report_exception(FI_LOG_DOMAIN);
        }
        attempt(std::cref(slow));
    }

    /// Makes a verbs object one that any of its owners may drop under the lock, since a chore
    /// destroys it. `needs` is kept until then.
    template <class T>
    std::shared_ptr<T> share(Owned<T> object, std::shared_ptr<const void> needs = {})
    {
        const Destroy<T> destroy = object.get_deleter();
        return {object.release(), [this, destroy, needs](T *last) mutable {
                    add_or_do([destroy, last, kept = std::move(needs)] { destroy(last); });
                }};
    }

    /// The calling thread passes its chores on from now on.
    void spare_this_thread() { spared_ = std::this_thread::get_id(); }
    bool spares_this_thread() const { return std::this_thread::get_id() == spared_; }

private:
    struct Chore {
        Step slow;
        Step then;
    };
    using List = std::list<Chore>;
    struct Batch;

    static void attempt(const Step &step) noexcept;
    void perform(List chores) noexcept;
    bool pass_on(List &chores) noexcept;
    void start_thread();
    void serve();
    void relieve(util::Time now);

    util::BiasedLock &lock_;
    Step go_on_;
    std::atomic<std::thread::id> spared_;
    Timer relief_;

    std::mutex mutex_; ///< guards the rest
    std::condition_variable changed_;
    std::list<List> passed_; ///< each is for one thread to do in order
    bool moving_ = false;    ///< a thread has taken one since relieve()
    size_t at_work_ = 0;
    bool stopping_ = false;
    std::vector<std::thread> threads_;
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

/// A background chore of an object that can change its mind, or be destroyed, before that is done.
class Job {
public:
    /// What the slow step has made, or has thrown.
    struct Result {
        std::shared_ptr<void> made;
        std::exception_ptr failure;

        template <class T = void>
        std::shared_ptr<T> get() const
        {
            if (failure)
                std::rethrow_exception(failure);
            return std::static_pointer_cast<T>(made);
        }
    };
    /// It must not refer to the job's owner.
    using Slow = std::function<std::shared_ptr<void>()>;

    void start(Chores &chores, Slow slow, std::function<void(const Result &)> then);
    bool running() const { return wanted_ != nullptr; }
    /// `then` will not be called.
    void cancel() { wanted_.reset(); }

private:
    std::shared_ptr<const bool> wanted_;
};

} // namespace vcntr
