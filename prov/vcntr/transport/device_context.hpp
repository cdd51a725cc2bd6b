// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/address_handles.hpp"
#include "vcntr/transport/connection_limit.hpp"
#include "vcntr/transport/iface.hpp"

#include <random>

namespace vcntr {

/// What the device grants of what its transport would like.
struct Sizes : Caps {
    static constexpr uint32_t kWantedReceives = 256;
    static constexpr uint32_t kMostReceives = 2048;

    uint32_t send_depth;    ///< of a QP
    uint32_t receives;      ///< that an iface keeps posted
    uint32_t most_receives; ///< to which its ReceivePool can grow
    uint32_t handshakes;    ///< that an iface can have on their way
    // Of an IfaceMemory
    uint32_t scratch_size;
    uint32_t scratch_count;
    bool checks_empty_rdma; ///< an empty read or write needs a valid key and address
};

/// The greatest power of two up to `wanted` and `limit`, such that two queues of that depth fit in
/// one CQ.
uint32_t depth_within(const Device &device, uint32_t wanted, int limit);
/// Verbs has no query for some limits: a device refuses a QP that asks for too much. Returns the
/// first of `size`, half of that, and so on, for which `create` works, or else 0.
uint32_t largest_granted(uint32_t size, const char *unit,
                         const std::function<void(uint32_t)> &create);

/// What a QP uses, and keeps until it is destroyed.
struct QpParts {
    struct Attachment {
        CounterHandle counter;
        uint32_t operations;
    };

    std::shared_ptr<const void> iface; ///< for Iface::close()
    Service service;
    std::vector<Attachment> counters{};
    std::shared_ptr<ibv_srq> srq{};
    std::shared_ptr<DeviceEvents::OfQp> events{};
};

/// Stands in for the entry of a request that the device has lost.
inline constexpr ibv_wc kFlushed = [] {
    ibv_wc wc{};
    wc.status = IBV_WC_WR_FLUSH_ERR;
    return wc;
}();

/// It can be dropped under the lock.
using SharedQp = std::shared_ptr<ibv_qp>;

/// What the ifaces of one domain share.
class DeviceContext {
public:
    /// The most requests that go to the device with one doorbell.
    static constexpr uint32_t kLongestChain = 32;

    DeviceContext(const Device &of, const Sizes &granted, Worker &under, const Settings &settings,
                  uint32_t tclass);

    /// Attaches the counters to a QP in the INIT state. Not for use under the lock.
    SharedQp assemble(Owned<ibv_qp> qp, const QpParts &parts) const;

    bool has_cq_room(uint32_t entries) const { return queues.has_room(entries, worker.chores()); }

    /// It is never 0. Those with the top bit set are for privileged users.
    uint32_t make_qkey() { return 1 + random() % INT32_MAX; }

    const Device &device;
    Worker &worker;
    DeviceQueues &queues = worker.queues_of(device);
    const Sizes sizes;
    const util::Duration timeout;
    const bool host_may_count;
    const Service service; ///< of handshakes on RC, and of ifaces that ask for no other
    std::mt19937 random{(*std::make_unique<std::random_device>())()};
    const std::shared_ptr<HandleShare> handle_share; ///< only on SRD
    AddressHandles address_handles{device, worker, service, handle_share.get()};
    ConnectionLimit connection_limit;
    /// For whichever lane is posting. A caller's stack can be too small for it.
    std::array<ibv_send_wr, kLongestChain> chain{};
};

} // namespace vcntr
