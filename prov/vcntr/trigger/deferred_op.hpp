// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What triggers do: transfers, and changes to counters.
#pragma once

#include "vcntr/mr/key_table.hpp"
#include "vcntr/protocol/peer.hpp"
#include "vcntr/trigger/trigger.hpp"

namespace vcntr {

/// A request that is posted, by the usual path, when its trigger fires.
class DeferredTransfer final : public Trigger {
public:
    /// Keeps the request's lists, and with FI_INJECT its data.
    DeferredTransfer(const Terms &on, Context &context, const Request &given,
                     const KeyTable &regions);
    ~DeferredTransfer() override { --context_.triggers.waiting; }

    bool fire() noexcept override;
    bool cancel() noexcept override { return fail(FI_ECANCELED); }
    Counter *target() const override { return counter_.get(); }
    /// Reports it as failed. It throws if there is no memory for that.
    void reject(int error) { context_.reject(request_, error); }

private:
    template <class T>
    std::span<T> keep(std::span<const T> list, size_t &offset);
    void keep_data(std::span<iovec> parts, size_t &offset);
    void forget_closed_regions();
    bool fail(int error) noexcept;

    Context &context_;
    const KeyTable &regions_;
    Request request_;
    PeerRef peer_;
    Hold<Counter> counter_;
    std::span<void *> descriptors_;
    std::array<uint32_t, wire::kMaxSpans> keys_{}; ///< the rkeys of their regions
    std::vector<uint64_t> kept_;
};

class DeferredUpdate final : public Trigger {
public:
    using Change = void (Counter::*)(uint64_t);

    /// A set cannot wait when it fires, so it keeps the lanes from having doubts until then.
    DeferredUpdate(const Terms &on, Counter &counter, Change change, uint64_t value,
                   Hold<Doubts> no_doubts)
        : Trigger(on, nullptr), counter_(hold(&counter)), change_(change), value_(value),
          no_doubts_(std::move(no_doubts))
    {}

    bool fire() noexcept override;
    /// It has no CQ, so it counts an error on the counter that it would have changed.
    bool cancel() noexcept override;
    Counter *target() const override { return counter_.get(); }

private:
    Hold<Counter> counter_;
    Change change_;
    uint64_t value_;
    Hold<Doubts> no_doubts_;
};

} // namespace vcntr
