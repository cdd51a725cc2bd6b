// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <csignal>
#include <memory>
#include <thread>

#include <pthread.h>

namespace util {

/// A library that is loaded with dlopen gets a thread's exception state at the first throw, and the
/// loader aborts if there is no memory then. One variable of this model makes the loader reserve
/// all of the library's thread-local data in every thread, the application's too.
[[gnu::tls_model("initial-exec")]] inline thread_local volatile bool has_started = false;

/// Starts a thread that leaves all signals to the application's threads, except those of its own
/// accesses. To block those would end the process, and bypass a handler that tracks its pages.
template <class Body>
std::thread start_thread(const char *name, Body body)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto restore = [](const sigset_t *mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
    const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before, restore);

    std::thread thread([body = std::move(body)]() mutable {
        has_started = true;
        body();
    });
    pthread_setname_np(thread.native_handle(), name);
    return thread;
}

} // namespace util
