// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/lane_set.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {

CmLane &LaneSet::add(LaneKind kind)
{
    // Kinds that no device tells apart share a lane.
    const bool merges =
        kind == LaneKind::bulk && !(connection_.address().flags & Address::kCountsRemoteRma);
    const LaneKind actual = merges ? LaneKind::bounced : kind;
    std::unique_ptr<CmLane> &lane = usual_[static_cast<size_t>(actual)];
    if (!lane)
        lane = connection_.iface().make_lane(connection_, {actual}, 0);
    by_kind_[static_cast<size_t>(kind)] = lane.get();
    return *lane;
}

CmLane *LaneSet::pooled(const Path &path)
{
    for (const auto &[lane, retired] : pooled_)
        if (lane && !retired && lane->path() == path)
            return lane->refused() ? nullptr : lane.get();

    // Direct receives have a lane that is counted and one that is not.
    constexpr size_t kNotOptional = 2;
    const size_t index =
        std::ranges::find_if(pooled_, std::logical_not(), &Pooled::lane) - pooled_.begin();
    if (path.optional() && index >= Handshake::kMaxSlots - kNotOptional)
        return nullptr;
    pooled_.resize(std::max(pooled_.size(), index + 1));
    pooled_[index] = {connection_.iface().make_lane(connection_, path, index + 1)};
    return pooled_[index].lane.get();
}

bool LaneSet::any(bool (CmLane::*holds)() const) const
{
    bool any = false;
    for_each([&](const CmLane &lane) { any |= (lane.*holds)(); });
    return any;
}

bool LaneSet::is_open(LaneKind kind) const
{
    const std::unique_ptr<CmLane> &lane = usual_[static_cast<size_t>(kind)];
    return lane && lane->is_open();
}

void LaneSet::probe()
{
    // If messages have taken only pooled lanes, the control lane is probed for them.
    if (!usual_[static_cast<size_t>(LaneKind::message)] && connection_.error() == 0)
        usual(LaneKind::control);
    for (const LaneKind kind : {LaneKind::message, LaneKind::control})
        if (const auto &lane = usual_[static_cast<size_t>(kind)]; lane && connection_.error() == 0)
            lane->probe();
}

bool LaneSet::any_open(bool probe)
{
    // The probe of a lane for RMA uses up a receive, so those come last.
    for (const bool rma : {false, true}) {
        bool any = false;
        for_each([&](CmLane &lane) {
            if (!lane.is_open() || carries_rma(lane.path().kind) != rma)
                return;
            any = true;
            if (probe)
                lane.probe();
        });
        if (any)
            return true;
    }
    return false;
}

bool LaneSet::drain(uint32_t counter)
{
    bool idle = true;
    for_each([&](CmLane &lane) {
        if (lane.path().from == counter && !lane.idle()) {
            lane.flush();
            idle = false;
        }
    });
    return idle;
}

void LaneSet::drop(Pooled &entry)
{
    assert(entry.lane->idle());
    std::exchange(entry, {}).lane->abort();
}

void LaneSet::drop(uint32_t counter)
{
    for (Pooled &entry : pooled_)
        if (entry.lane && entry.lane->path().from == counter)
            drop(entry);
}

void LaneSet::retire()
{
    for (size_t index = 0; index < pooled_.size(); ++index) {
        CmLane *lane = pooled_[index].lane.get();
        if (lane && lane->path().to != 0 && lane->path().to != Path::kDirectRecv) {
            pooled_[index].retired = true;
            lane->flush();
        }
    }
}

bool LaneSet::drop_retired()
{
    for (Pooled &entry : pooled_)
        if (entry.retired && entry.lane->idle())
            drop(entry);
    return std::ranges::none_of(pooled_, &Pooled::retired);
}

void LaneSet::clear()
{
    connection_.forget_lanes();
    by_kind_ = {};
    usual_ = {};
    pooled_ = std::vector<Pooled>();
}

} // namespace vcntr
