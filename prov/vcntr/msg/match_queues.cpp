// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/match_queues.hpp"

#include <utility>

namespace vcntr {
namespace {

MatchKey key_of(const RxRequest &receive)
{
    const Selector &selector = receive.selector;
    return {Pattern(selector), selector.source, selector.tag, receive.order};
}

MatchKey key_of(const Message &message, Pattern pattern)
{
    return {pattern, message.from->source, message.header.tag, message.order};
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

/// The oldest receive from that order on, if any.
RxRequest *ReceiveQueue::first_from(uint64_t order) const
{
    RxRequest *first = nullptr;
    for (RxRequest *receive = list_.last(); receive && receive->order >= order;
         receive = receive->before)
        first = receive;
    return first;
}

RxRequest *ReceiveQueue::find(const void *context)
{
    listed_before_ = next_order_;
    for (RxRequest *receive = first_from(named_before_); receive; receive = receive->after) {
        by_context_.emplace(std::pair(receive->context, receive->order), receive);
        named_before_ = receive->order + 1;
    }
    const auto found = by_context_.lower_bound({context, 0});
    return found != by_context_.end() && found->first.first == context ? found->second : nullptr;
}

void ReceiveQueue::build_index()
{
    // One at a time, so that it can go on after running out of memory.
    listed_before_ = next_order_;
    for (RxRequest *receive = first_from(indexed_before_); receive; receive = receive->after) {
        size_t &alike = patterns_[Pattern(receive->selector)];
        index_.emplace(key_of(*receive), receive);
        ++alike;
        indexed_before_ = receive->order + 1;
    }
}

RxRequest *ReceiveQueue::find_naming(const Peer &source)
{
    build_index();
    for (const auto &[pattern, count] : patterns_)
        if (const auto found = index_.lower_bound({pattern, &source, 0, 0});
            found != index_.end() && found->second->selector.source == &source)
            return found->second;
    return nullptr;
}

RxRequest *ReceiveQueue::look_up(const Peer &from, uint64_t tag)
{
    build_index();
    RxRequest *best = nullptr;
    for (const auto &[pattern, count] : patterns_)
        if (RxRequest *const *found = oldest(index_, pattern, from.source, tag))
            best = best && best->order < (*found)->order ? best : *found;
    return best;
}

void ReceiveQueue::unindex(const RxRequest &receive)
{
    by_context_.erase({receive.context, receive.order});
    if (receive.order >= indexed_before_)
        return;
    index_.erase(key_of(receive));
    if (const auto pattern = patterns_.find(Pattern(receive.selector)); --pattern->second == 0)
        patterns_.erase(pattern);
}

MessageQueue::Messages::iterator MessageQueue::push(Message &&message)
{
    message.order = next_order_++;
    return list_.insert(list_.end(), std::move(message));
}

std::optional<MessageQueue::Messages::iterator> MessageQueue::find(const Selector &selector)
{
    unsigned seen = 0;
    for (auto message = list_.begin(); message != list_.end(); ++message) {
        if (selector.takes(message->from.get(), message->header.tag))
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
    // Oldest first, so that it can go on after running out of memory.
    auto message = list_.end();
    while (message != list_.begin() && std::prev(message)->order >= indexed_before)
        --message;
    for (; message != list_.end(); ++message) {
        index_.emplace(key_of(*message, pattern), message);
        indexed_before = message->order + 1;
    }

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
