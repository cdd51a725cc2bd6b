// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/reorder.hpp"

#include <algorithm>

namespace vcntr {

bool Reorder::has_seen(uint64_t number) const
{
    const auto after = entries_.upper_bound(number);
    return static_cast<int64_t>(number - next_) < 0 ||
           (after != entries_.begin() && number < std::prev(after)->second.end);
}

void Reorder::skip(uint64_t number)
{
    if (number == next_ && entries_.empty())
        return advance();
    const auto entry = entries_.emplace(number, Entry{number + 1, std::nullopt}).first;
    bytes_ += kEntryBytes;
    join(entry);
}

void Reorder::keep(uint64_t number, Packet message)
{
    const size_t size = message.body.size();
    entries_.emplace(number, Entry{number + 1, std::move(message)});
    bytes_ += kEntryBytes + size;
    ++messages_;
    first_message_ = std::min(first_message_, number);
}

std::optional<uint64_t> Reorder::due(bool despite_gaps)
{
    if (messages_ == 0)
        return std::nullopt;
    first_message_ =
        std::find_if(entries_.lower_bound(first_message_), entries_.end(), [](const auto &entry) {
            return entry.second.message.has_value();
        })->first;
    return despite_gaps || first_message_ == next_ ? std::optional(first_message_) : std::nullopt;
}

const Packet *Reorder::find(uint64_t number) const
{
    const auto found = entries_.find(number);
    return found != entries_.end() && found->second.message ? &*found->second.message : nullptr;
}

Packet Reorder::take(uint64_t number)
{
    const auto entry = entries_.find(number);
    Packet message = std::move(*entry->second.message);
    entry->second.message.reset();
    bytes_ -= message.body.size();
    --messages_;
    join(entry);
    return message;
}

/// Makes one run of it and its neighbours, and drops that if nothing before it is missing.
void Reorder::join(Entries::iterator done)
{
    const auto absorb_next = [&](Entries::iterator run) {
        const auto next = std::next(run);
        if (next == entries_.end() || run->second.end != next->first || run->second.message ||
            next->second.message)
            return false;
        run->second.end = next->second.end;
        entries_.erase(next);
        bytes_ -= kEntryBytes;
        return true;
    };
    absorb_next(done);
    if (done->first == next_) {
        next_ = done->second.end;
        entries_.erase(done);
        bytes_ -= kEntryBytes;
    } else if (done != entries_.begin()) {
        absorb_next(std::prev(done));
    }
}

} // namespace vcntr
