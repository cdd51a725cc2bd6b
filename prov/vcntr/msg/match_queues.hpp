// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The two queues in which receives and messages wait for each other.
//
// Nearly always the partner is among the first few in its queue. Only a search that gets past those
// builds an index, so a short queue pays nothing for one, and a long one is never walked twice.
#pragma once

#include "vcntr/msg/rx_request.hpp"

#include <compare>
#include <list>
#include <map>
#include <optional>

namespace vcntr {

/// A message that waits for a receive.
struct Message : Packet {
    PeerRef from;
    uint64_t order = 0;
};

/// What selectors have in common that look at the same things. A program uses few.
struct Pattern {
    explicit Pattern(const Selector &of) : ignore(of.ignore), directed(of.source) {}
    auto operator<=>(const Pattern &) const = default;

    uint64_t ignore;
    bool directed;
};

/// A place in an index. Those that look alike to a pattern are together, oldest first.
struct MatchKey {
    MatchKey(Pattern by, const Peer *source, uint64_t full_tag, uint64_t place)
        : pattern(by), peer(by.directed ? reinterpret_cast<uintptr_t>(source) : 0),
          tag(full_tag & ~by.ignore), order(place)
    {}
    auto operator<=>(const MatchKey &) const = default;

    Pattern pattern;
    uintptr_t peer;
    uint64_t tag;
    uint64_t order;
};

inline constexpr unsigned kShortSearch = 8;

class ReceiveQueue {
public:
    RxRequest *first() const { return list_.first(); }

    void push(RxRequest &receive)
    {
        receive.order = next_order_++;
        list_.push(receive);
    }

    /// The oldest that takes such a message, if any.
    RxRequest *find(const Peer &from, uint64_t tag)
    {
        RxRequest *receive = list_.first();
        for (unsigned left = kShortSearch; receive; receive = receive->after) {
            if (receive->selector.takes(&from, tag))
                break;
            if (--left == 0)
                return look_up(from, tag);
        }
        return receive;
    }

    /// The oldest with that context, if any.
    RxRequest *find(const void *context);
    /// One that takes only that peer's messages, if any.
    RxRequest *find_naming(const Peer &source);

    void remove(RxRequest &receive)
    {
        list_.remove(receive);
        if (receive.order < listed_before_)
            unindex(receive);
    }

private:
    RxRequest *first_from(uint64_t order) const;
    void build_index();
    [[gnu::noinline]] RxRequest *look_up(const Peer &from, uint64_t tag);
    [[gnu::noinline]] void unindex(const RxRequest &receive);

    util::List<RxRequest> list_;
    uint64_t next_order_ = 0;
    uint64_t indexed_before_ = 0;
    uint64_t named_before_ = 0;
    uint64_t listed_before_ = 0; ///< the higher of those two
    std::map<MatchKey, RxRequest *> index_;
    std::map<Pattern, size_t> patterns_; ///< how many in the index have each
    std::map<std::pair<const void *, uint64_t>, RxRequest *> by_context_; ///< and then by order
};

class MessageQueue {
public:
    using Messages = std::list<Message>;

    bool empty() const { return list_.empty(); }
    Messages::iterator push(Message &&message);

    /// The oldest that the selector takes, if any.
    [[gnu::noinline]] std::optional<Messages::iterator> find(const Selector &selector);
    Message take(Messages::iterator message);

private:
    /// The queue is indexed for up to this many patterns, each at the cost of an entry for every
    /// message. A search with a further pattern is linear.
    static constexpr size_t kMaxPatterns = 8;

    std::optional<Messages::iterator> look_up(const Selector &selector);

    Messages list_;
    uint64_t next_order_ = 0;
    std::map<MatchKey, Messages::iterator> index_;
    std::map<Pattern, uint64_t> patterns_; ///< each has indexed the messages before that order
};

} // namespace vcntr
