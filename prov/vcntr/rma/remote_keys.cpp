// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/remote_keys.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {
namespace {

/// A peer's answers are dropped when there are this many.
constexpr size_t kMaxKnown = size_t{1} << 16;

} // namespace

void RemoteKeys::post(TxRequest &tx)
{
    const Connection &connection = tx.peer->connection();
    if (connection.knows_counters() && !connection.counts_by_key()) [[likely]]
        post_on_lane(tx, worker_);
    else
        post_by_key(tx);
}

void RemoteKeys::post_by_key(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    Connection &connection = peer.connection();
    if (peer.lost() || (connection.knows_counters() && resolve(tx)))
        return post_on_lane(tx, worker_);

    tx.more = false;
    peer.remote_keys.waiting.push(tx);
    if (peer.lost())
        return resume(peer);
    if (connection.knows_counters())
        return peer.review_soon();
    // The answer to any request for a lane tells whether the peer has such regions.
    Lane *lane = tx.pooled ? connection.pooled_lane({tx.lane, tx.group->id()}) : nullptr;
    (lane ? *lane : connection.lane(tx.pooled ? uncounted(tx.lane) : tx.lane)).open();
}

/// Sets its `to` and its `regions`. Returns false if the peer has yet to answer for one of its
/// keys.
bool RemoteKeys::resolve(TxRequest &tx)
{
    auto &state = tx.peer->remote_keys;
    uint64_t left = tx.length;
    bool known = true;
    size_t groups = 0;
    uint32_t flags = 0;
    tx.regions = {};
    // An empty write counts for the region of the key that it is posted with.
    const wire::Span empty{0, 0, tx.rkey};
    for (const wire::Span &span :
         tx.length > 0 ? std::as_const(tx.remote).all() : std::span(&empty, 1)) {
        const uint64_t used = std::min(left, span.length);
        left -= used;
        if (used == 0 && tx.length > 0)
            continue;
        if (state.known.size() >= kMaxKnown && state.waiting.empty())
            state.known.clear();
        if (state.queries >= wire::kMaxRequests && !state.known.contains(span.key))
            return false;
        const auto [entry, is_new] = state.known.try_emplace(span.key);
        const std::optional<wire::KeyInfo> info = entry->second;
        if (is_new) {
            ++state.queries;
            control_.send(*tx.peer, ControlSender::Purpose::request,
                          {.type = wire::Type::key_query, .tag = span.key});
        }
        known &= info.has_value();
        if (info && info->group != 0 && std::ranges::count(tx.regions.groups, info->group) == 0) {
            tx.regions.groups[groups++] = info->group;
            flags = info->flags;
        }
    }
    tx.regions.on_lane = groups == 1 && (flags & wire::KeyInfo::kHasLane);
    tx.notifies_regions =
        tx.regions.on_lane ? flags & wire::KeyInfo::kWantsNotification : groups > 0;
    tx.to = tx.regions.on_lane ? tx.regions.groups[0] : 0;
    return known;
}

void RemoteKeys::take_key_info(Peer &peer, uint64_t key, const wire::KeyInfo &info)
{
    auto &state = peer.remote_keys;
    if (state.queries == 0)
        return warn(FI_LOG_EP_DATA,
                    "dropping an answer about a key from %s: nobody has asked for it",
                    peer.address().text().c_str());
    --state.queries;
    peer.connection().learn_generation(info.generation);
    // An answer of an older generation is to a question that has been asked again.
    if (const auto asked = state.known.find(key);
        asked != state.known.end() && info.generation == peer.connection().generation())
        asked->second = info;
    resume(peer);
}

void RemoteKeys::resume(Peer &peer)
{
    for (util::Queue<TxRequest> waiting = std::exchange(peer.remote_keys.waiting, {});
         !waiting.empty();)
        post(waiting.pop());
}

void RemoteKeys::forget(Peer &peer)
{
    peer.remote_keys.known.clear();
    resume(peer);
}

} // namespace vcntr
