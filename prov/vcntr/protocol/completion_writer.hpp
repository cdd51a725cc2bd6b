// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/completion_queue.hpp"
#include "vcntr/protocol/address_lookup.hpp"

namespace vcntr {

/// Writes a context's entries to the CQ that is bound to it. With no CQ it writes nothing.
class CompletionWriter {
public:
    void bind(CompletionQueue *queue) { queue_ = queue; }
    /// With `tells_sources`, which is for FI_SOURCE, every entry tells its source.
    void use(const AddressLookup &addresses, bool tells_sources)
    {
        addresses_ = &addresses;
        tells_sources_ = tells_sources;
    }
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
        queue_->push(entry, source_of(source));
        ++entries_;
    }

    /// Returns a token that lives until the application has read the entry, or null with no CQ.
    [[gnu::noinline]] std::shared_ptr<const void>
    failed(const fi_cq_tagged_entry &entry, Peer *peer, Outcome outcome, size_t overflow = 0);

private:
    fi_addr_t source_of(Peer *peer) const
    {
        return tells_sources_ && peer ? addresses_->index_of(*peer) : FI_ADDR_NOTAVAIL;
    }
    std::string name_of(Peer &peer) const;

    CompletionQueue *queue_ = nullptr;
    const AddressLookup *addresses_ = nullptr;
    bool tells_sources_ = false;
    uint64_t entries_ = 0;
};

} // namespace vcntr
