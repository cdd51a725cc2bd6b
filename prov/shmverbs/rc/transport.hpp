// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/transport.hpp"
#include "shmverbs/rc/ack_policy.hpp"
#include "shmverbs/rc/requester.hpp"
#include "shmverbs/rc/responder.hpp"

#include <list>

namespace shmverbs::rc {

/// The transport of the `rc` and `plain` profiles, which have RC and UD QPs.
class Transport final : public shmverbs::Transport, Qp::Owner {
public:
    Transport(Port &port, Network &network) : shmverbs::Transport(network), port_(port) {}

    /// Updates `init.cap` to what the QP gets.
    Qp *create_qp(Pd &pd, ibv_qp_init_attr &init);
    /// As ibv_post_send().
    int post_send(Qp &qp, ibv_send_wr *list, ibv_send_wr **bad);

    void modify_qp(ibv_qp *qp, const ibv_qp_attr &change, unsigned mask) override;
    void query_qp(ibv_qp *qp, ibv_qp_attr &attr, unsigned mask, ibv_qp_init_attr &init) override;
    QpCounters &counters_of(ibv_qp *qp) override { return static_cast<Qp *>(qp)->counters; }
    void destroy_qp(ibv_qp *qp) override;
    size_t qp_count() const override { return qps_.size(); }
    ibv_ah *create_ah(Pd &pd, const ibv_ah_attr &attr) override;
    void destroy_ah(ibv_ah *ah) override { delete static_cast<Ah *>(ah); }
    bool is_gone(ibv_ah *ah, uint32_t qpn, uint32_t qkey) override;
    bool try_withdraw_region(const Mr &region) override;
    /// Whether a peer is in the middle of its half of a direct copy, for a request with that key.
    bool is_copying_with(uint32_t rkey);
    void set_paused(bool paused) override;

    bool progress(Acks acks) override;
    void accept(Channel channel) override;
    void hang_up(int fd) override;
    void reconnect() override;
    void on_alarm() override;

private:
    void stopped(Qp &qp) noexcept override;
    void forget_qkey(const ibv_qp &qp);
    bool progress_requesters();
    void transmit(Qp &qp);
    void transmit_unconnected(Qp &qp);
    void transmit_datagrams(Qp &qp);
    void await_channel(Qp &qp) noexcept;
    void orphan(Qp &qp);
    void await_copies_into(const ibv_qp &qp);
    void remove_if_hung_up(Responder &responder);

    Port &port_;
    QpTable qps_;
    AckPolicy acks_;
    OrphanQps orphans_{qps_};
    std::vector<uint32_t> awaiting_channel_; ///< QP numbers
    /// With the quirk late_flush: the QPs that have yet to give up their shared receives, and when.
    std::list<std::pair<uint32_t, util::Time>> stopping_;
};

} // namespace shmverbs::rc
