// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/chores.hpp"

namespace vcntr {

/// shmverbs has a thread yield its CPU when it polls in vain. This makes a chore of that, so that
/// the domain's other threads do not wait for the lock meanwhile.
class DeferredYields {
public:
    DeferredYields(const Device &device, const util::BiasedLock &lock, Chores &chores)
        : device_(device), lock_(lock), chores_(chores)
    {
        if (device_.verbs().defer_yields)
            device_.verbs().defer_yields(device_.context(), defer, this);
    }
    DeferredYields(const DeferredYields &) = delete;
    DeferredYields &operator=(const DeferredYields &) = delete;
    ~DeferredYields()
    {
        if (device_.verbs().defer_yields)
            device_.verbs().defer_yields(device_.context(), nullptr, nullptr);
    }

private:
    static int defer(void *argument) noexcept
    try {
        const auto &self = *static_cast<DeferredYields *>(argument);
        if (!self.lock_.held())
            return 0;
        // The provider's thread sleeps when it finds nothing, and one with a chore has work to do.
        if (!self.chores_.spares_this_thread() && !self.lock_.errand)
            self.chores_.add([&device = self.device_] { device.verbs().yield(device.context()); });
        return 1;
    } catch (const std::bad_alloc &) {
        return 1;
    }

    const Device &device_;
    const util::BiasedLock &lock_;
    Chores &chores_;
};

} // namespace vcntr
