// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/fork_watch.hpp"

#include "vcntr/base/log.hpp"

#include <atomic>

#include <pthread.h>

namespace vcntr {
namespace {

constinit std::atomic<unsigned> unsafe_devices = 0;
constinit std::atomic<bool> has_warned = false;

void after_fork()
{
    if (unsafe_devices > 0 && !has_warned.exchange(true))
        alert(FI_LOG_CORE, "the process has forked, after which transfers can miss its memory: use "
                           "Linux 5.12 or later, or set RDMAV_FORK_SAFE=1");
}

} // namespace

ForkWatch::ForkWatch(const Device &device) : unsafe_(!device.survives_forks())
{
    if (!unsafe_)
        return;
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, after_fork, nullptr);
    ++unsafe_devices;
}

ForkWatch::~ForkWatch()
{
    unsafe_devices -= unsafe_ ? 1 : 0;
}

} // namespace vcntr
