// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/services.hpp"
#include "vcntr/msg/direct_receiver.hpp"
#include "vcntr/msg/receiver.hpp"
#include "vcntr/rma/atomic_target.hpp"

namespace vcntr {

/// The receive side of an endpoint: its receives, what it does for peers' RMA and atomics, and the
/// CQ that reports them.
class RxContext final : public Context {
public:
    /// Receives cost only memory, and a program that cannot post one is likely to hang.
    static constexpr size_t kMaxReceives = size_t{1} << 18;

    /// `self` returns the peer that stands for this endpoint.
    RxContext(Services &services, std::function<Peer &()> self);

    /// Returns 0, or a negative code if post() would refuse the request whatever else is posted.
    int check(const Request &request) const
    {
        return is_direct(request) ? DirectReceiver::check(request) : 0;
    }
    ssize_t post(const Request &request) override;
    void reject(const Request &request, int error) override { queue.reject(request, error); }
    /// Returns false unless a receive with that context is unmatched.
    bool cancel(const void *context) { return receiver.cancel(context) || direct.cancel(context); }

private:
    bool is_direct(const Request &request) const
    {
        return receives_directly_ && !(request.flags & FI_TAGGED);
    }

    Worker &worker_;
    bool receives_directly_;
    BouncePool gpu_buffers_;
    Matcher matcher_;

public:
    CompletionWriter writer;
    RxQueue queue;
    CreditGrants credit;
    MultiRecv multi;
    GpuBounce gpu;
    Rendezvous rendezvous;
    Assembler assembler;
    Receiver receiver;
    DirectReceiver direct;
    RmaTarget rma;
    AtomicTarget atomics;
};

} // namespace vcntr
