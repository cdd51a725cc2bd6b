// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/match_queues.hpp"

#include <unordered_map>

namespace vcntr {

/// Keeps the posted receives and the unexpected messages, and finds which belong together. Tagged
/// and untagged messages have queues of their own.
class Matcher {
public:
    using Place = MessageQueue::Messages::iterator;

    ReceiveQueue &receives(bool tagged) { return receives_[tagged]; }

    /// Returns the oldest receive that takes the message, which stays posted. If there is none,
    /// this keeps the message as unexpected. If it throws, it has changed nothing.
    RxRequest *find_or_keep(Peer &peer, const wire::Header &header, Bytes body)
    {
        const bool tagged = header.flags & wire::kTagged;
        if (RxRequest *receive = receives_[tagged].find(peer, header.tag))
            return receive;
        keep(peer, header, body);
        return nullptr;
    }

    /// A posted receive with that context, if any.
    RxRequest *find_receive(const void *context)
    {
        RxRequest *untagged = receives_[0].find(context);
        return untagged ? untagged : receives_[1].find(context);
    }
    /// A posted receive that takes only that peer's messages, if any.
    RxRequest *find_naming(const Peer &source)
    {
        RxRequest *untagged = receives_[0].find_naming(source);
        return untagged ? untagged : receives_[1].find_naming(source);
    }

    /// The oldest unexpected message that the selector takes, if there is one.
    std::optional<Place> find(bool tagged, const Selector &selector)
    {
        return messages_[tagged].empty() ? std::nullopt : messages_[tagged].find(selector);
    }

    Message take(Place message)
    {
        if (message->header.flags & wire::kAckOnMatch)
            message->from->matcher.withdrawable.erase(message->header.sequence);
        return messages_[(message->header.flags & wire::kTagged) != 0].take(message);
    }

    // FI_CLAIM sets a message aside for a later receive with the same context.
    bool has_claimed(const void *context) const { return claimed_.contains(context); }
    void claim(const void *context, Place message)
    {
        Message &place = claimed_[context];
        place = take(message);
    }
    Message take_claimed(const void *context)
    {
        return std::move(claimed_.extract(context).mapped());
    }

private:
    [[gnu::noinline]] void keep(Peer &peer, wire::Header header, Bytes body)
    {
        const bool tagged = header.flags & wire::kTagged;
        const auto kept =
            messages_[tagged].push({{header, {body.begin(), body.end()}}, refer_to(&peer)});
        try {
            if (header.flags & wire::kAckOnMatch)
                peer.matcher.withdrawable.emplace(header.sequence, kept);
        } catch (const std::exception &) {
            messages_[tagged].take(kept);
            throw;
        }
    }

    std::array<ReceiveQueue, 2> receives_;
    std::array<MessageQueue, 2> messages_;
    std::unordered_map<const void *, Message> claimed_;
};

} // namespace vcntr
