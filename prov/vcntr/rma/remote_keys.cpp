// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/remote_keys.hpp"

#include "util/reentry.hpp"
#include "util/serial.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {
namespace {

/// A peer's answers are dropped when there are this many.
constexpr size_t kMaxKnown = size_t{1} << 16;

} // namespace

bool RemoteKeys::translate(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    if (!std::exchange(tx.awaits_rkeys, true))
        tx.first_query = peer.remote_keys.next_query;
    Spans spans = tx.remote.slice(0, tx.length);
    const bool may_ask = peer.connection().knows_counters() && !peer.lost();
    bool known = may_ask;
    int error = 0;
    for (size_t index = 0; may_ask && index < spans.count; ++index) {
        wire::Span &span = spans.list[index];
        const std::optional<wire::KeyInfo> info = look_up(peer, span.key, tx.first_query);
        known &= info.has_value();
        if (info && !(info->flags & wire::KeyInfo::kIsOpen))
            error = FI_EACCES;
        else if (info)
            tx.chosen_keys[index] =
                std::exchange(span, {info->base + span.address, span.length, info->rkey}).key;
    }

    if (error != 0 || peer.lost()) {
        tx.finish({error != 0 ? error : peer.error()});
        return false;
    }
    if (!known) {
        await_answer(tx);
        return false;
    }
    tx.awaits_rkeys = false;
    tx.translated = true;
    tx.remote = spans;
    tx.remote_address = spans.list[0].address;
    tx.rkey = spans.list[0].key;
    return true;
}

void RemoteKeys::post(TxRequest &tx)
{
    const Connection &connection = tx.peer->connection();
    if (connection.knows_counters() && !connection.counts_by_key(tx.opcode)) [[likely]]
        post_on_lane(tx, worker_);
    else
        post_by_key(tx);
}

void RemoteKeys::post_by_key(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    // To ask can lose the peer.
    if (peer.lost() || (peer.connection().knows_counters() && resolve(tx)) || peer.lost())
        post_on_lane(tx, worker_);
    else
        await_answer(tx);
}

void RemoteKeys::await_answer(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    Connection &connection = peer.connection();
    tx.more = false;
    peer.remote_keys.waiting.push(tx);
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
    const bool reads = tx.opcode == Work::Opcode::read;
    bool known = true;
    size_t groups = 0;
    uint32_t flags = 0;
    tx.regions = {};
    Spans spans = tx.remote.slice(0, tx.length);
    // An empty one counts for the region of its first key.
    if (tx.length == 0)
        spans.add(tx.remote.list[0]);
    for (size_t index = 0; index < spans.count; ++index) {
        const std::optional<wire::KeyInfo> info =
            look_up(*tx.peer, tx.translated ? tx.chosen_keys[index] : spans.list[index].key);
        known &= info.has_value();
        const uint32_t group = !info ? 0 : reads ? info->read_group : info->group;
        if (group != 0 && std::ranges::count(tx.regions.groups, group) == 0) {
            tx.regions.groups[groups++] = group;
            flags = reads ? 0 : info->flags;
        }
    }

    tx.regions.on_lane = groups == 1 && (flags & wire::KeyInfo::kHasLane);
    tx.notifies_regions =
        tx.regions.on_lane ? flags & wire::KeyInfo::kWantsNotification : groups > 0;
    tx.to = tx.regions.on_lane ? tx.regions.groups[0] : 0;
    return known;
}

/// Returns nothing until the answer is here. A key can be registered at any time, so an answer that
/// no region has it holds only if its query is `asked_from` or later.
std::optional<wire::KeyInfo> RemoteKeys::look_up(Peer &peer, uint64_t key,
                                                 std::optional<uint32_t> asked_from)
{
    auto &state = peer.remote_keys;
    if (const auto found = state.known.find(key); found != state.known.end()) {
        const std::optional<wire::KeyInfo> &info = found->second;
        if (!info || (info->flags & wire::KeyInfo::kIsOpen) || !asked_from ||
            !util::is_later(*asked_from, info->query))
            return info;
    }
    if (state.queries >= wire::kMaxRequests)
        return std::nullopt;
    if (state.known.size() >= kMaxKnown && state.waiting.empty())
        state.known.clear();
    state.known[key].reset();
    ++state.queries;
    control_.send(peer, ControlSender::Purpose::request,
                  {.type = wire::Type::key_query, .data = state.next_query++, .tag = key});
    return std::nullopt;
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
    const util::Reentry resuming(peer.remote_keys.resuming);
    for (util::Queue<TxRequest> waiting = std::exchange(peer.remote_keys.waiting, {});
         !waiting.empty();) {
        TxRequest &tx = waiting.pop();
        if (tx.awaits_rkeys)
            tx.protocol->start(tx);
        else
            post(tx);
    }
}

void RemoteKeys::forget(Peer &peer)
{
    peer.remote_keys.known.clear();
    resume(peer);
}

} // namespace vcntr
