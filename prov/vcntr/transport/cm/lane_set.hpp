// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/lane.hpp"

#include <vector>

namespace vcntr {

/// How often lanes are looked at while somebody waits for them to drain.
inline constexpr std::chrono::microseconds kDrainPause{200};

/// The lanes of one connection. Each is made when it is first asked for.
class LaneSet {
public:
    explicit LaneSet(CmConnection &connection) : connection_(connection) {}

    CmLane &usual(LaneKind kind)
    {
        CmLane *lane = by_kind_[static_cast<size_t>(kind)];
        return lane ? *lane : add(kind);
    }
    /// As Connection::pooled_lane().
    CmLane *pooled(const Path &path);

    template <class Visit>
    void for_each(Visit visit) const
    {
        for (const auto &lane : usual_)
            if (lane)
                visit(*lane);
        // By index, as a visit can add one.
        for (size_t index = 0; index < pooled_.size(); ++index)
            if (pooled_[index].lane)
                visit(*pooled_[index].lane);
    }

    bool any(bool (CmLane::*holds)() const) const;
    bool idle() const { return !any(&CmLane::has_work); }
    bool is_open(LaneKind kind) const;
    /// Probes the lanes that carry messages.
    void probe();
    /// Whether any lane is connected. With `probe`, finds out for the next time if that is still
    /// so.
    bool any_open(bool probe);

    /// As Iface::drain_counter().
    bool drain(uint32_t counter);
    /// Ends the lanes that start at that counter.
    void drop(uint32_t counter);
    /// Gives no more work to the lanes that end at a region's counter, and flushes them.
    void retire();
    /// Ends those of them that are idle. Returns whether none is left.
    bool drop_retired();
    void clear();

private:
    struct Pooled {
        std::unique_ptr<CmLane> lane;
        bool retired = false;
    };

    CmLane &add(LaneKind kind);
    static void drop(Pooled &entry);

    CmConnection &connection_;
    std::array<CmLane *, kLaneKinds> by_kind_{};
    std::array<std::unique_ptr<CmLane>, kLaneKinds> usual_;
    std::vector<Pooled> pooled_; ///< by slot, less 1
};

} // namespace vcntr
