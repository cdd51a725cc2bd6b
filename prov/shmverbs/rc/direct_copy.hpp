// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Both sides of an RC transfer by cross-memory attach. CmaCopy has the states.
#pragma once

#include "shmverbs/channel/channel.hpp"
#include "shmverbs/core/port.hpp"

namespace shmverbs::rc {

/// The responder's side. It copies the piece that a descriptor names. Of a long piece it leaves the
/// second half open to the requester, which may be polling with nothing better to do.
class DirectCopier {
public:
    /// Tells the requester for which requests to send descriptors.
    DirectCopier(Port &port, Channel &channel);
    ~DirectCopier() { await_peer(); }

    /// Copies between the descriptor of the request at `position` and `local`. `pending` means that
    /// the requester has taken the second half: call this again once peer_is_busy() is false. With
    /// `again`, the word is the number of bytes at the start of the piece that have landed.
    Answer copy(Packet &request, uint64_t position, std::span<const iovec> local, bool may_split);

    /// The request whose copy is pending, or null.
    const Packet *pending() const { return pending_; }
    /// Whether the requester has yet to finish its half of that copy.
    bool peer_is_busy() const { return pending_ && second_half().state == CmaCopy::copying; }
    /// The same, but false if the requester has died or is stopped.
    bool peer_is_copying() const { return pending_ && channel_.is_copying(second_half()); }
    /// Waits until peer_is_copying() is false.
    void await_peer() const
    {
        if (pending_)
            channel_.await_copy(second_half());
    }
    /// The pending request, if any, has been answered.
    void forget() { pending_ = nullptr; }

private:
    CmaCopy &second_half() const { return CmaDescriptor::of(*pending_).second_half; }
    uint32_t copy_in_halves(Packet &request, uint64_t position, const iovec &local);

    Port &port_;
    Channel &channel_;
    Packet *pending_ = nullptr;
};

/// The requester's side, which copies the second halves that the responder leaves open.
class CopyHelper {
public:
    CopyHelper(Port &port, Channel &channel)
        : port_(port), channel_(channel), can_copy_(port.settings.may_copy_directly())
    {}

    /// Whether the responder has split a descriptor since the last call of help().
    bool wanted() const
    {
        return channel_.segment().shared_copy.load(std::memory_order_relaxed) != seen_;
    }
    /// Returns true if it got to the half first.
    bool help();

private:
    Port &port_;
    Channel &channel_;
    bool can_copy_;
    uint64_t seen_ = 0;
};

} // namespace shmverbs::rc
