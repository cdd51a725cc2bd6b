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
    /// Its `rkey` works until it is destroyed or given back, which must be before its registration
    /// ends.
    using Window = Owned<ibv_mw>;

    explicit WindowPool(const Device &device) : device_(device) {}

    /// False if the device has no windows, or has lately refused what they need.
    bool usable() const
    {
        return device_.has_windows() &&
               util::Clock::now() >= next_try_.load(std::memory_order_relaxed);
    }
    /// The registration has kWindowBind. Returns null on failure.
    Window bind(const Registration &registration, Extent part);
    /// Ends its key, and keeps it for a later bind. Its keys come round again after 128 of those.
    void give_back(Window window) noexcept;

private:
    void connect();
    bool post(ibv_mw &window, const ibv_mw_bind_info &info);

    const Device &device_;
    std::atomic<util::Time> next_try_{};
    std::mutex mutex_; ///< guards the rest
    Owned<ibv_cq> cq_;
    Owned<ibv_qp> qp_; ///< null until the first bind, and after a failure
    std::deque<Window> unbound_;
};

} // namespace vcntr
