// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/peer_contexts.hpp"

#include "vcntr/base/log.hpp"

#include <cinttypes>

namespace vcntr {
namespace {

constexpr std::chrono::seconds kWaitForAnswer{1};

bool has_answered(const Peer &head, uint64_t index)
{
    const auto &answers = head.contexts.answers;
    return index >= kMaxContexts || (index < answers.size() && answers[index]);
}

} // namespace

bool PeerContexts::join(Peer &member, Peer &head)
{
    if (&member == &head || member.source != &member)
        return member.source == &head && &member != &head;
    // A message that waits is filed under its source.
    if (head.source != &head || !member.contexts.members.empty() || member.stats.messages > 0)
        return false;
    head.contexts.members.push_back(&member);
    ++head.table.references;
    member.source = &head;
    member.table.index_generation = 0;
    return true;
}

void PeerContexts::leave(Peer &member)
{
    if (member.source == &member)
        return;
    const PeerRef head(std::exchange(member.source, &member));
    std::erase(head->contexts.members, &member);
    std::ranges::replace(head->contexts.answers, std::optional(&member), std::optional<Peer *>());
}

int PeerContexts::ask(Peer &head, uint64_t index)
{
    if (has_answered(head, index))
        return refuse(FI_EINVAL, "the endpoint at %s has no receive context %" PRIu64,
                      head.address().text().c_str(), index);
    head.contexts.answers.resize(std::max<size_t>(head.contexts.answers.size(), index + 1));
    head.connection().ask_for_context(index);
    if (head.lost())
        return refuse(head.error(), "receive context %" PRIu64 " of %s cannot be found: %s", index,
                      head.address().text().c_str(), head.connection().why_lost());
    head.contexts.asked_at = std::min(head.contexts.asked_at, util::Clock::now());
    return -FI_EAGAIN;
}

bool PeerContexts::is_worth_waiting(const Peer &head, uint64_t index)
{
    return !has_answered(head, index) && !head.lost() &&
           util::Clock::now() - kWaitForAnswer < head.contexts.asked_at;
}

void PeerContexts::take_answer(Peer &head, uint32_t index, Peer *member)
{
    if (index >= head.contexts.answers.size() || has_answered(head, index))
        return;
    head.contexts.answers[index] = member && join(*member, head) ? member : nullptr;
    head.contexts.asked_at = util::kNever;
}

} // namespace vcntr
