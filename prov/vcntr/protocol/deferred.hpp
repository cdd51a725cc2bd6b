// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What triggers do: transfers, and changes to counters.
#pragma once

#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

class DeferredTransfer final : public Trigger {
public:
    /// Keeps the call's lists, and with FI_INJECT its data.
    DeferredTransfer(const Terms &on, Endpoint &endpoint, const Call &call, Worker &worker);
    ~DeferredTransfer() override { --endpoint_.triggers.waiting; }

    bool fire() noexcept override;
    bool cancel() noexcept override;
    Counter *target() const override { return counter_.get(); }
    /// Reports it as failed.
    void fail(int error) { endpoint_.reject(call_, error); }

private:
    template <class T>
    std::span<T> keep(std::span<const T> list, size_t &offset);
    void keep_data(std::span<iovec> parts, size_t &offset);
    void forget_closed_regions();

    Endpoint &endpoint_;
    const Regions &regions_;
    Call call_;
    Hold<Counter> counter_;
    std::span<void *> descriptors_;
    std::array<uint32_t, wire::kMaxSpans> keys_{}; ///< of their regions
    std::pmr::vector<uint64_t> kept_;
};

class DeferredUpdate final : public Trigger {
public:
    using Change = void (Counter::*)(uint64_t);

    DeferredUpdate(const Terms &on, Counter &counter, Change change, uint64_t value)
        : Trigger(on, nullptr), counter_(hold(&counter)), change_(change), value_(value)
    {}

    bool fire() noexcept override;
    /// It has no CQ, so it counts an error on the counter that it would have changed.
    bool cancel() noexcept override;
    Counter *target() const override { return counter_.get(); }

private:
    Hold<Counter> counter_;
    Change change_;
    uint64_t value_;
};

} // namespace vcntr
