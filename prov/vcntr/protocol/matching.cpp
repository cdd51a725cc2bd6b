// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/matching.hpp"

#include <utility>

namespace vcntr {
namespace {

MatchKey key_of(const Posted &receive)
{
    const Selector &selector = receive.selector;
    return {Pattern(selector), selector.source, selector.tag, receive.order};
}

MatchKey key_of(const Message &message, Pattern pattern)
{
    return {pattern, message.from, message.header.tag, message.order};
}

/// The oldest entry that looks like that to the pattern, if any.
template <class Index>
const typename Index::mapped_type *oldest(const Index &index, Pattern pattern, const Peer *peer,
                                          uint64_t tag)
{
    const auto found = index.lower_bound({pattern, peer, tag, 0});
    const bool alike =
        found != index.end() && found->first == MatchKey(pattern, peer, tag, found->first.order);
    return alike ? &found->second : nullptr;
}

} // namespace

Posted *ReceiveQueue::look_up(const Peer &from, uint64_t tag)
{
    for (Posted *receive = list_.last(); receive && receive->order >= indexed_before_;
         receive = receive->before) {
        index_.emplace(key_of(*receive), receive);
        ++patterns_[Pattern(receive->selector)];
    }
    indexed_before_ = next_order_;

    Posted *best = nullptr;
    for (const auto &[pattern, count] : patterns_)
        if (Posted *const *found = oldest(index_, pattern, &from, tag))
            best = best && best->order < (*found)->order ? best : *found;
    return best;
}

void ReceiveQueue::unindex(const Posted &receive)
{
    index_.erase(key_of(receive));
    if (const auto pattern = patterns_.find(Pattern(receive.selector)); --pattern->second == 0)
        patterns_.erase(pattern);
}

void MessageQueue::push(Message &&message)
{
    list_.emplace_back(std::move(message)).order = next_order_++;
}

std::optional<MessageQueue::Messages::iterator> MessageQueue::find(const Selector &selector)
{
    unsigned seen = 0;
    for (auto message = list_.begin(); message != list_.end(); ++message) {
        if (selector.takes(message->from, message->header.tag))
            return message;
        if (++seen == kShortSearch &&
            (patterns_.size() < kMaxPatterns || patterns_.contains(Pattern(selector))))
            return look_up(selector);
    }
    return std::nullopt;
}

std::optional<MessageQueue::Messages::iterator> MessageQueue::look_up(const Selector &selector)
{
    const Pattern pattern(selector);
    uint64_t &indexed_before = patterns_[pattern];
    for (auto message = list_.end();
         message != list_.begin() && (--message)->order >= indexed_before;)
        index_.emplace(key_of(*message, pattern), message);
    indexed_before = next_order_;

    const auto *found = oldest(index_, pattern, selector.source, selector.tag);
    return found ? std::optional(*found) : std::nullopt;
}

Message MessageQueue::take(Messages::iterator message)
{
    for (const auto &[pattern, indexed_before] : patterns_)
        if (message->order < indexed_before)
            index_.erase(key_of(*message, pattern));
    if (index_.empty())
        patterns_.clear();

    Message taken = std::move(*message);
    list_.erase(message);
    return taken;
}

} // namespace vcntr
