// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Which messages a receive takes.
struct Selector {
    bool takes(const Peer *from, uint64_t sent) const
    {
        return ((sent ^ tag) & ~ignore) == 0 && (!source || source == from->source);
    }

    const Peer *source; ///< null for any
    uint64_t tag;
    uint64_t ignore;
};

/// A receive that is posted or under way. Once it is matched, `peer` is the message's sender.
struct RxRequest : Transfer, util::List<RxRequest>::Links {
    /// Finishes the parts of a multi-receive buffer.
    class Owner {
    public:
        virtual void finish(RxRequest &part, Outcome outcome) = 0;

    protected:
        ~Owner() = default;
    };

    explicit RxRequest(const Request &request)
        : Transfer(request), selector{request.peer, request.tag, request.ignore},
          peer_ref(refer_to(request.peer))
    {
        peer = nullptr;
    }

    bool is_multi() const { return flags & FI_MULTI_RECV; }

    /// Takes from a message what its completion tells, other than the length.
    void describe(Peer &from, const wire::Header &header)
    {
        peer = &from;
        sequence = header.sequence;
        flags |= header.flags & wire::kHasData ? FI_REMOTE_CQ_DATA : 0;
        immediate = header.data;
        selector.tag = header.tag;
    }

    Selector selector;
    PeerRef peer_ref;   ///< to the selector's source, or to the sender while data is on its way
    uint64_t order = 0; ///< in its ReceiveQueue
    uint32_t sequence = 0;
    bool answers = false;  ///< its sender is to hear when the data is in place
    uint64_t overflow = 0; ///< the bytes of the message that did not fit
    PeerRef read_from;     ///< the BulkReader's

    // Of a part of a multi-receive buffer
    Owner *owner = nullptr;
    RxRequest *parent = nullptr;

    // Of a multi-receive buffer
    size_t least_room = 0;
    uint32_t parts = 0; ///< that have not finished
    bool used = false;
    bool closed = false; ///< it takes no more messages: it is full, or has a `verdict`
};

} // namespace vcntr
