// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"
#include "vcntr/protocol/credit.hpp"
#include "vcntr/protocol/transfer.hpp"

namespace vcntr {

struct TxRequest;

/// Carries out one kind of transmit operation. Every operation takes these three steps, whatever
/// its size, transport, counters or thread.
class TxProtocol {
public:
    /// Checks the request, copies or registers its data, and decides who counts it. It sends
    /// nothing. Returns 0, or a negative code if the call is refused.
    virtual int prepare(TxRequest &tx, const Request &request) = 0;
    /// Called when the Ordering lets the operation go.
    virtual void start(TxRequest &tx) = 0;
    /// Ends an operation, started or not, that nothing else uses any more.
    virtual void finish(TxRequest &tx, Outcome outcome) = 0;

protected:
    ~TxProtocol() = default;
};

/// What the OrderRules tell apart. An atomic is a `fetch` if it fetches, and a send is `direct` if
/// it is for a direct receive.
enum class OrderClass : uint8_t { none, read, write, fetch, atomic, message, direct };
inline constexpr size_t kOrderClasses = 6;

/// A send, write, read or atomic that is under way.
struct TxRequest : Transfer, util::List<TxRequest>::Links {
    /// When the receiver of its message is to acknowledge it.
    enum class Ack : uint8_t { never, on_arrival, on_match };

    TxRequest(const Request &request, TxProtocol *by) : Transfer(request), protocol(by)
    {
        immediate = static_cast<uint32_t>(request.data);
        more = request.flags & FI_MORE;
    }

    bool fenced() const { return flags & FI_FENCE; }
    bool injected() const { return flags & FI_INJECT; }
    void finish(Outcome outcome) { protocol->finish(*this, outcome); }
    /// Calls `change`, which charges or uncharges, on each allowance that its message draws on.
    void pay(std::span<Allowance, wire::kCreditKinds> allowances,
             void (Allowance::*change)(uint64_t)) const
    {
        (allowances[cost.kind].*change)(cost.amount);
        if (type == wire::Type::pushed)
            (allowances[wire::kData].*change)(wire::cost_of_parts(length).amount);
    }
    /// Only once its message is staged.
    wire::Header &header() const { return *reinterpret_cast<wire::Header *>(sges[0].addr); }

    TxProtocol *protocol;
    GpuGroup::Loan loan;

    // What starts as 0 is together and has no gaps, so that a few stores clear it.

    // Of a message
    wire::Cost cost{wire::kData, 0};
    uint64_t sequence = 0;
    wire::Type type = wire::Type::eager;
    Ack ack = Ack::never;
    bool numbered = false; ///< it has its `sequence`
    uint8_t on_lanes = 0;  ///< the work requests that use it: its own, and those of its parts
    bool acked = false;
    bool fetched = false;   ///< it is parked, and its receiver has asked for the data
    bool withdrawn = false; ///< its receiver has been asked to drop it

    std::optional<uint32_t> part_lkey; ///< if it is pushed, and its parts need no copy
    // Which lane it takes
    uint32_t to = 0; ///< as in a Path
    LaneKind lane = LaneKind::message;
    bool pooled = false; ///< the lane starts at its group's device counter

    // The Ordering's
    bool held = false;
    bool started = false;
    OrderClass order_class = OrderClass::none; ///< if it has started under any rules

    // Of RMA
    bool is_whole = false;         ///< one work request carries it all, and is set
    bool announces = false;        ///< see Announcer
    bool notifies_regions = false; ///< the target wants to be told of it, for `regions`
    bool awaits_rkeys = false;     ///< its keys have yet to be translated
    bool translated = false;       ///< `remote` is the device's, and was under `chosen_keys`
    uint64_t signal_amount;        ///< with kSignals
    uint32_t first_query;          ///< the first that it can have caused
    std::array<uint64_t, wire::kMaxSpans> chosen_keys;
    wire::Notification::Of regions;
    wire::Span
        staged; ///< unless it is whole, the provider's copy, if any, which stands in for `local`
};

} // namespace vcntr
