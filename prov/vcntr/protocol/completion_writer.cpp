// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/completion_writer.hpp"

namespace vcntr {

std::shared_ptr<const void> CompletionWriter::failed(const fi_cq_tagged_entry &entry, Peer *peer,
                                                     Outcome outcome, size_t overflow)
{
    if (!queue_)
        return nullptr;
    ++entries_;
    // A program that polls by peeking has one of these for each call.
    const bool is_routine = outcome.error == FI_ENOMSG;
    const bool is_own = entry.flags & (FI_SEND | FI_READ | FI_WRITE);
    const bool is_lost = peer && peer->error() == outcome.error;
    return queue_->push({entry, source_of(is_own ? nullptr : peer), overflow, outcome.error,
                         outcome.status, outcome.vendor_err,
                         peer && !is_routine ? name_of(*peer) : std::string(),
                         is_lost ? peer->connection().why_lost() : nullptr});
}

std::string CompletionWriter::name_of(Peer &peer) const
{
    const fi_addr_t index = addresses_ ? addresses_->index_of(peer) : FI_ADDR_NOTAVAIL;
    return (index != FI_ADDR_NOTAVAIL ? std::to_string(index) + " at " : "at ") +
           peer.address().text();
}

} // namespace vcntr
