// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/peer_table.hpp"
#include "vcntr/endpoint/tx_context.hpp"
#include "vcntr/rma/signal_table.hpp"

namespace vcntr {

/// Posts the writes that kernels put into an endpoint's queue. It checks a copy of each, since a
/// kernel can write anything there at any time.
class KernelQueue final : CounterMonitor::Agent {
public:
    /// What stands for a descriptor in a command.
    struct Descriptor {
        uint64_t region;
        uint64_t rkey;
    };

    struct Options {
        fi_vcntr_xpu_queue *memory;
        uint64_t forced_flags; ///< that each write gets
        size_t max_length;
    };

    KernelQueue(DomainCore &domain, PeerTable &peers, TxContext &tx, const Options &options);
    KernelQueue(const KernelQueue &) = delete;
    KernelQueue &operator=(const KernelQueue &) = delete;
    ~KernelQueue() { domain_.monitor.remove(*this); }

private:
    bool run() noexcept override;
    bool urgent() const override { return util::Clock::now() < last_work_ + kUrgentFor; }
    bool post(const fi_vcntr_xpu_command &command);
    int check(const fi_vcntr_xpu_command &command, Request &request, void *&descriptor);

    DomainCore &domain_;
    PeerTable &peers_;
    TxContext &tx_;
    const Options options_;
    uint64_t taken_ = 0;
    util::Time last_work_;
};

} // namespace vcntr
