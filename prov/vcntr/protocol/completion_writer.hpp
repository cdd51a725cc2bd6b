// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/completion_queue.hpp"
#include "vcntr/protocol/address_lookup.hpp"

namespace vcntr {

/// Writes a context's entries to the CQ that is bound to it. With no CQ it writes nothing.
class CompletionWriter {
public:
    void bind(CompletionQueue *queue) { queue_ = queue; }
    /// Has entries tell their source, for FI_SOURCE.
    void tell_sources(const AddressLookup *addresses) { addresses_ = addresses; }
    bool bound() const { return queue_; }
    uint64_t entries() const { return entries_; }

    /// After this, the next entry of a success needs no memory.
    void make_room() const
    {
        if (queue_)
            queue_->make_room();
    }

    void succeeded(const fi_cq_tagged_entry &entry, Peer *source)
    {
        if (!queue_)
            return;
        queue_->push(entry, index_of(source));
        ++entries_;
    }

    /// Returns a token that lives until the application has read the entry, or null with no CQ.
    std::shared_ptr<const void> failed(const fi_cq_tagged_entry &entry, Peer *source,
                                       Outcome outcome, size_t overflow = 0)
    {
        if (!queue_)
            return nullptr;
        ++entries_;
        return queue_->push({entry, index_of(source), overflow, outcome.error, outcome.status});
    }

private:
    fi_addr_t index_of(Peer *peer) const
    {
        return addresses_ && peer ? addresses_->index_of(*peer) : FI_ADDR_NOTAVAIL;
    }

    CompletionQueue *queue_ = nullptr;
    const AddressLookup *addresses_ = nullptr;
    uint64_t entries_ = 0;
};

} // namespace vcntr
