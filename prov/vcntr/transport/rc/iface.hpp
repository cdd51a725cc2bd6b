// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface.hpp"
#include "vcntr/transport/cm/receive_pool.hpp"
#include "vcntr/transport/cm/undelivered.hpp"
#include "vcntr/transport/rc/empty_receives.hpp"
#include "vcntr/transport/rc/handshake_qp.hpp"
#include "vcntr/transport/rc/target_table.hpp"

namespace vcntr {

/// The RC transport. A lane is a pair of QPs, which can serve the opposite lane too. All that
/// arrives goes to one shared receive queue. Direct receives have another, and so has RMA where
/// receives are reserved for that.
class RcIface final : public CmIface, CqPool::Sink {
public:
    RcIface(DeviceContext &context, IfaceMemory &memory, Client &client, const Config &config,
            const CmIface *nic = nullptr);

    /// It tries out QPs on that CQ.
    static Sizes sizes_on(const Device &device, ibv_cq *cq);
    Job::Slow lane_qp_maker(const Path &path, ibv_cq *cq) const;
    /// As TargetTable::lend().
    TargetQp *two_way_qp(CmConnection &connection, LaneKind kind);

private:
    /// Used receives are posted again in this many batches.
    static constexpr size_t kBatches = 16;

    /// The cookie of one of the EmptyReceives.
    static constexpr uint32_t kEmpty = UINT32_MAX;

    struct Receive {
        ibv_recv_wr wr;
        ibv_sge sge;
    };

    std::vector<uint32_t> qp_numbers() const override;
    void tick(util::Time now) override;
    void make_direct_queue() override;
    bool announcing() const override { return CmIface::announcing() || targets_.closing(); }
    void counter_removed(uint32_t id) override { targets_.close(id); }
    std::unique_ptr<CmLane> make_lane(CmConnection &connection, const Path &path,
                                      uint32_t slot) override;
    bool accept(CmConnection &connection, const Handshake &request, Handshake &answer) override;
    Sign diagnose(CmConnection &connection, bool probe) override;
    std::optional<Sign> diagnose_targets(CmConnection &connection) override
    {
        return targets_.diagnose(connection);
    }
    std::shared_ptr<const void> reserve_receives() override
    {
        return empty_receives_ ? empty_receives_->reserve() : nullptr;
    }
    void take_earlier_messages() override { context().queues.data.poll(); }
    void shut_out(CmConnection &connection) override;
    bool has_targets(const CmConnection &connection) const override
    {
        return targets_.has(connection);
    }
    bool has_qp_for(CmConnection &connection, LaneKind kind) override;
    bool close_targets(CmConnection &connection) override;
    bool release(CmConnection & /*connection*/) override { return undelivered_.empty(); }
    void transmit(CmConnection &to, const Handshake &packet) override;
    bool poll_transmitted() override;

    bool is_two_way(const CmConnection &connection, const Path &path, uint32_t slot) const;
    std::unique_ptr<TargetQp> make_target(TargetQp::Owner &owner, CmConnection &connection,
                                          const Path &path, uint32_t slot,
                                          const std::optional<Handshake> &request);
    std::shared_ptr<ibv_srq> make_srq(uint32_t depth) const;
    bool deliver_from(CmConnection *from, const ibv_wc &wc, uint32_t cookie);
    [[gnu::flatten]] void completed(const ibv_wc &wc, uint32_t cookie) override;
    void free_receive(uint32_t index);
    [[gnu::noinline]] void post_receives();

    ReceivePool buffers_;
    std::unique_ptr<Receive[]> receives_; ///< one for each buffer
    ibv_recv_wr *unposted_ = nullptr;
    size_t unposted_count_ = 0;
    size_t batch_;
    uint32_t empty_depth_;
    Undelivered undelivered_;
    CqPool::Reservation reservation_;
    std::shared_ptr<ibv_srq> srq_;
    std::shared_ptr<ibv_srq> direct_srq_;
    std::optional<EmptyReceives> empty_receives_;
    TargetTable targets_;
    HandshakeQp handshakes_;
};

} // namespace vcntr
