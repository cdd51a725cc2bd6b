// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Finding the pooled lane for an operation. That of a write depends on the counters of the target's
// region, so the initiator asks for the route of each key, and keeps it until the generation
// changes.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

constexpr size_t kMaxRoutes = size_t{1} << 16;

bool needs_route(const Op &op)
{
    return op.kind == Op::Kind::write && !op.peer->routes_nothing();
}

} // namespace

/// Submits an operation, or the last piece of one, that may need a pooled lane.
void Endpoint::dispatch(Op &op)
{
    Peer &peer = *op.peer;
    if (peer.lost())
        return completed(op, {peer.error()});
    if (needs_route(op) && !peer.heard()) {
        // The answer to any request for a lane tells.
        peer.unrouted.push(op);
        CmLane *lane = op.pooled ? peer.pooled_lane({op.lane, op.group}) : nullptr;
        return (lane ? *lane : peer.lane(op.pooled ? uncounted(op.lane) : op.lane)).open();
    }

    const std::optional<uint32_t> to = op.direct         ? Path::kDirectRecv
                                       : needs_route(op) ? route(op)
                                                         : 0;
    if (!to) {
        peer.unrouted.push(op);
        if (peer.lost())
            dispatch_unrouted(peer);
        return;
    }
    CmLane &lane = lane_for(op, *to);
    // The group at the end of a lane answers for the counters of the target's endpoint too.
    if (op.kind == Op::Kind::write)
        op.notice = lane.path().to == 0;
    // The target's count waits for this end to see the completion.
    if (op.routed)
        worker_.automate();
    // A fence that waits for it has settled the lanes already.
    if (op.routed || peer.first_held())
        op.send_flags |= IBV_SEND_SIGNALED;
    if (op.pooled)
        op.hold.reset();
    lane.submit(op);
}

/// Sets its `regions`, and returns the group to which its lane is to lead, or 0. Returns nothing if
/// the peer has yet to answer for one of its keys.
std::optional<uint32_t> Endpoint::route(Op &op)
{
    Peer &peer = *op.peer;
    const wire::Span only{0, op.length, op.rkey};
    uint64_t left = op.length;
    bool known = true;
    size_t groups = 0;
    uint32_t flags = 0;
    op.regions = {};
    const bool several = op.split && op.length > 0;
    for (const wire::Span &span : several ? std::as_const(op.remote).all() : std::span(&only, 1)) {
        const uint64_t used = std::min(left, span.length);
        left -= used;
        if (used == 0 && op.length > 0)
            continue;
        if (peer.routes.size() >= kMaxRoutes && peer.unrouted.empty())
            peer.routes.clear();
        if (peer.resolves >= wire::kMaxInquiries && !peer.routes.contains(span.key))
            return std::nullopt;
        const auto [entry, is_new] = peer.routes.try_emplace(span.key);
        const std::optional<wire::KeyInfo> route = entry->second;
        if (is_new) {
            ++peer.resolves;
            send_own(peer, Op::Kind::request, {.type = wire::Type::key_query, .tag = span.key});
        }
        known &= route.has_value();
        if (route && route->group != 0 &&
            std::ranges::count(op.regions.groups, route->group) == 0) {
            op.regions.groups[groups++] = route->group;
            flags = route->flags;
        }
    }
    if (!known)
        return std::nullopt;

    op.regions.on_lane = groups == 1 && (flags & wire::KeyInfo::kHasLane);
    op.routed = op.regions.on_lane ? flags & wire::KeyInfo::kWantsNotice : groups > 0;
    return op.regions.on_lane ? op.regions.groups[0] : 0;
}

/// Where there is no pooled lane, the host counts instead: at this end first.
CmLane &Endpoint::lane_for(Op &op, uint32_t to)
{
    Peer &peer = *op.peer;
    if (op.pooled) {
        if (CmLane *lane = peer.pooled_lane({op.lane, op.group, to}))
            return *lane;
        count_on_host(op);
    }
    if (to != 0) {
        if (CmLane *lane = peer.pooled_lane({op.lane, nullptr, to}))
            return *lane;
        op.regions.on_lane = false;
        op.routed = true;
    }
    return peer.lane(op.lane);
}

void Endpoint::dispatch_unrouted(Peer &peer)
{
    for (util::Queue<Op> waiting = std::exchange(peer.unrouted, {}); !waiting.empty();)
        dispatch(waiting.pop());
}

void Endpoint::given_back(CmConnection &link, util::Queue<Work> work)
{
    while (!work.empty()) {
        Op &op = static_cast<Op &>(work.pop());
        if (op.pooled) {
            op.hold = hold(op.group);
            op.holds_memory = true;
        }
        dispatch(op);
    }
    dispatch_unrouted(static_cast<Peer &>(link));
}

void Endpoint::routes_changed(CmConnection &link)
{
    Peer &peer = static_cast<Peer &>(link);
    peer.routes.clear();
    dispatch_unrouted(peer);
}

void Endpoint::take_route(Peer &peer, uint64_t key, const wire::KeyInfo &route)
{
    if (peer.resolves == 0)
        return warn(FI_LOG_EP_DATA, "dropping a route from %s: nobody has asked for it",
                    peer.address().text().c_str());
    --peer.resolves;
    peer.learn_generation(route.generation);
    // An older one answers a question that has been asked again.
    if (const auto asked = peer.routes.find(key);
        asked != peer.routes.end() && route.generation == peer.generation())
        asked->second = route;
    dispatch_unrouted(peer);
}

// The target's side

void Endpoint::send_route(Peer &peer, uint64_t key)
{
    wire::KeyInfo route = pool_.route_of(key);
    route.generation = port_->generation();
    send_own(peer, Op::Kind::reply, {.type = wire::Type::key_info, .tag = key},
             std::as_bytes(std::span(&route, 1)));
}

void Endpoint::reroute(const Region &region)
{
    // An fi_enable that has failed can have routed it.
    if ((enabled_ || region.counters.empty()) && is_target_ &&
        pool_.route(region, region.counters, reporter_.remote_writes()))
        port_->change_routes();
}

bool Endpoint::settle_routes()
{
    if (port_->announcing())
        return false;
    pool_.reclaim();
    return true;
}

} // namespace vcntr
