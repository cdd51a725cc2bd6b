// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface.hpp"
#include "vcntr/transport/srd/letters.hpp"

#include <unordered_map>

namespace vcntr {

/// The SRD transport of EFA, where QPs are scarce and any of them reaches any peer.
///
/// An iface has a plain QP, which is its address and takes all messages and handshakes. Once
/// it has device counters, it has a second QP with all of them. A lane is counted at its initiator
/// if it starts at that one, and at its target if it ends there. Direct receives have a further QP,
/// and so has each pooled counter.
class SrdIface final : public CmIface {
public:
    SrdIface(DeviceContext &context, IfaceMemory &memory, Client &client, const Config &config);

    /// It tries out QPs on that CQ.
    static Sizes sizes_on(const Device &device, ibv_cq *cq);

private:
    std::vector<uint32_t> qp_numbers() const override;
    void remove(Connection &connection) override;
    void tick(util::Time now) override;
    void make_direct_queue() override;
    void make_counted_qp() override;
    void counter_added(uint32_t id, bool at_target) override;
    void counter_removed(uint32_t id) override;
    std::unique_ptr<CmLane> make_lane(CmConnection &connection, const Path &path,
                                      uint32_t slot) override;
    bool accept(CmConnection &connection, const Handshake &request, Handshake &answer) override;
    Sign diagnose(CmConnection &connection, bool probe) override;
    const char *why_silent(const CmConnection &connection) const override;
    bool release(CmConnection &connection) override;
    void transmit(CmConnection &connection, const Handshake &packet) override;
    bool poll_transmitted() override;

    void give_up_users_of(const SrdQp &qp);
    bool received(const ibv_wc &wc, const std::byte *buffer);
    CmConnection *sender_of(const ibv_wc &wc) const;
    std::unique_ptr<SrdQp> make_qp(QpParts parts, DirectRecvQueue *direct = nullptr);
    template <class Self, class Visit>
    static void for_each_qp(Self &self, Visit visit);

    /// By the number of an address handle, and that of a QP there.
    std::unordered_map<uint64_t, CmConnection *> senders_;
    std::unordered_multimap<CmConnection *, uint64_t> sender_keys_;
    Letters letters_;
    const IfaceMemory &memory_;
    SrdQp plain_;
    std::unique_ptr<SrdQp> counted_;
    std::unique_ptr<SrdQp> direct_qp_;
    std::map<uint32_t, std::unique_ptr<SrdQp>> pooled_qps_; ///< by the id of their counter
};

} // namespace vcntr
