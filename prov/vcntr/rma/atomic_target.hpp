// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/key_table.hpp"
#include "vcntr/rma/target.hpp"

namespace vcntr {

/// Carries out peers' atomics on the CPU, counts them and acknowledges them.
class AtomicTarget {
public:
    AtomicTarget(const KeyTable &keys, EndpointGroups &groups, RmaTarget &target,
                 ControlSender &control)
        : keys_(keys), groups_(groups), target_(target), control_(control)
    {}

    void serve(Peer &peer, const wire::Header &header, Bytes body);
    /// Between these two it counts nothing for the endpoint, and then all that it has served.
    void keep_counts() { kept_.emplace(); }
    void release_counts();

private:
    struct Refusal {
        int error;
        const char *why;
    };

    std::optional<Refusal> check(const Atomic &atomic, Spans &targets, size_t operand_bytes);
    void note_counters(const std::vector<Counter *> &counters);

    const KeyTable &keys_;
    EndpointGroups &groups_;
    RmaTarget &target_;
    ControlSender &control_;
    std::optional<std::array<wire::Tally, 2>> kept_; ///< of those that do not fetch, and that do
    // Of the atomic that is being served
    std::vector<std::byte> fetched_ = std::vector<std::byte>(wire::kEagerLimit);
    std::vector<Counter *> region_counters_;
    uint64_t length_ = 0;
};

} // namespace vcntr
