// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "vcntr/mr/extent.hpp"
#include "vcntr/mr/region.hpp"

#include <deque>
#include <mutex>

namespace vcntr {

/// A device's memory windows. Each lets peers read one part of a registration, for a time. That
/// takes a NIC two work requests, where to register the part would take it two commands to its
/// firmware.
///
/// The requests go to a QP that is connected to itself, so no peer can hold them up. Any thread may
/// call it, but not under the worker's lock.
class WindowPool {
public:
    /// Its key works until it is destroyed or given back, which must be before its registration
    /// ends.
    struct Window {
        explicit operator bool() const { return handle != nullptr; }

        Owned<ibv_mw> handle;
        ibv_mr *region = nullptr;
        unsigned binds = 0;
    };

    explicit WindowPool(const Device &device) : device_(device) {}

    /// False if the device has no windows, or has lately refused what they need.
    bool usable() const
    {
        return device_.has_windows() &&
               util::Clock::now() >= next_try_.load(std::memory_order_relaxed);
    }
    /// The registration has kWindowBind. The result is empty on failure.
    Window bind(const Registration &registration, Extent part);
    /// Ends its key, and keeps it for a later bind, unless that would repeat a key.
    void give_back(Window window) noexcept;

private:
    void connect();
    bool post(Window &window, Extent part, unsigned access);

    const Device &device_;
    std::atomic<util::Time> next_try_{};
    std::mutex mutex_; ///< guards the rest
    Owned<ibv_cq> cq_;
    Owned<ibv_qp> qp_; ///< null until the first bind, and after a failure
    std::deque<Window> unbound_;
};

} // namespace vcntr
