// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/cq.hpp"
#include "vcntr/api/station.hpp"
#include "vcntr/api/stx.hpp"
#include "vcntr/api/xpu.hpp"

namespace vcntr::api {

/// What an endpoint or a context shares with its aliases: a Station, and the objects bound to it.
class EpCore {
public:
    /// An endpoint.
    EpCore(Domain &owner, const fi_info &info, uint64_t flags);
    /// A context of a scalable endpoint, whose direction is FI_TRANSMIT or FI_RECV.
    EpCore(Domain &owner, Station &member, uint64_t direction, uint64_t own_caps);
    ~EpCore();

    /// An endpoint that still waits for its shared transmit context gets one in the main shard.
    Station &station();

    void bind(Av &vector, uint64_t flags);
    void bind(Cq &queue, uint64_t flags);
    void bind(Cntr &counter, uint64_t flags);
    void bind(Eq &queue, uint64_t flags);
    void bind(Stx &context, uint64_t flags);
    void bind(XpuCtx &context, uint64_t flags);
    void bind(fi_addr_t address, Cntr &counter, uint64_t flags);
    void enable();
    /// FI_TRANSMIT, FI_RECV, or for an endpoint both.
    uint64_t directions() const { return directions_; }
    /// Throws unless it is an enabled endpoint that can write. `what` needs that.
    void require_writer(const char *what) const;
    /// Has it post what kernels put into the queue that this returns.
    fid_vcntr_xpu_ep export_to_kernels();

    // For transfers. Those that are of the station are there once it is enabled.
    Use<Domain> domain;
    Worker *worker = nullptr;
    Endpoint *endpoint = nullptr;
    Station *current = nullptr;
    size_t shard_index = 0;
    uint64_t caps = 0;
    size_t max_size;
    bool has_hmem;       ///< a descriptor can be of GPU memory
    uint64_t usable = 0; ///< the directions among the caps, once it is enabled
    /// FI_COMPLETION where completion is not selective.
    uint64_t forced_transmit_flags = 0;
    uint64_t forced_receive_flags = 0;

private:
    struct BoundCounter {
        Use<Cntr> counter;
        uint64_t flags;
    };

    void require_bindable(const Domain &other, const char *what) const;
    void open_station(Shard &shard);
    void take_up(Station &station);

    std::mutex mutex_; ///< of the calls that set it up
    const uint64_t directions_ = FI_TRANSMIT | FI_RECV;
    const bool is_context_ = false; ///< of a scalable endpoint
    std::optional<Station::Plan> plan_;
    bool needs_stx_ = false;
    bool enabled_ = false;
    Use<Av> early_av_; ///< until it has a station
    Use<Cq> transmit_cq_;
    Use<Cq> receive_cq_;
    Use<Eq> eq_;
    Shards::Lease stx_; ///< that of its shared transmit context
    Use<XpuCtx> xpu_;
    gpu::Block::Owned kernel_queue_;
    std::vector<BoundCounter> counters_;
    std::unique_ptr<Station> own_station_;
};

} // namespace vcntr::api
