// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Keeps what an endpoint knows of the scalable endpoints among its peers.
///
/// Each index of a scalable endpoint's contexts is an endpoint of its own, a *member*. The first,
/// its *head*, has the address that the application sees. The others name it in their handshakes,
/// and it tells their addresses to whoever asks.
class PeerContexts {
public:
    /// From now on, what comes from the member has the head for its source. Returns false if that
    /// contradicts what is known of either.
    static bool join(Peer &member, Peer &head);
    /// The peer is about to be freed.
    static void leave(Peer &member);

    /// The member with that receive context, or null if it is not known.
    static Peer *find(const Peer &head, uint64_t index)
    {
        const auto &answers = head.contexts.answers;
        return index < answers.size() ? answers[index].value_or(nullptr) : nullptr;
    }
    /// For a context that find() lacks. Returns -FI_EAGAIN while the head has yet to answer.
    static int ask(Peer &head, uint64_t index);
    /// Whether a call is to wait for that answer, as it does for the first second.
    static bool is_worth_waiting(const Peer &head, uint64_t index);
    /// `member` is null if the head has no such context.
    static void take_answer(Peer &head, uint32_t index, Peer *member);
};

} // namespace vcntr
