// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/transport.hpp"
#include "shmverbs/srd/requester.hpp"
#include "shmverbs/srd/responder.hpp"

namespace shmverbs::srd {

/// The transport of the `srd` profile, which is a model of AWS EFA.
class Transport final : public shmverbs::Transport {
public:
    Transport(shmverbs::Port &port, Network &network) : shmverbs::Transport(network), port_(port) {}

    Qp *create_qp(ibv_qp_init_attr_ex &init, uint16_t efa_flags);
    /// Starts the requests in the QP's batch.
    void post(Qp &qp);
    /// As shmverbs_flush_request().
    void flush_request(const Qp &qp, uint64_t wr_id);
    /// As ibv_poll_cq().
    int poll(Cq &cq, int count, ibv_wc *out);

    void modify_qp(ibv_qp *qp, const ibv_qp_attr &change, unsigned mask) override;
    void query_qp(ibv_qp *qp, ibv_qp_attr &attr, unsigned mask, ibv_qp_init_attr &init) override
    {
        Qp::of(qp).query(attr, mask, init);
    }
    QpCounters &counters_of(ibv_qp *qp) override { return Qp::of(qp).counters; }
    void destroy_qp(ibv_qp *qp) override;
    size_t qp_count() const override;
    size_t handle_count() const override { return port_.addresses.size(); }
    ibv_ah *create_ah(Pd &pd, const ibv_ah_attr &attr) override
    {
        const Settings &settings = port_.common.settings;
        return port_.addresses.add(pd, attr, settings.limits.address_handles,
                                   settings.srd.shared_handles);
    }
    void destroy_ah(ibv_ah *ah) override { port_.addresses.remove(static_cast<Ah *>(ah)); }
    bool is_gone(ibv_ah *ah, uint32_t qpn, uint32_t qkey) override;

    bool progress(Acks acks) override;
    bool has_local_work() const override
    {
        return !port_.outcomes.empty() || port_.reporter.lagging();
    }
    void accept(Channel channel) override;
    void hang_up(int fd) override;
    void reconnect() override;

private:
    /// Whether a context of this device could be at the end of that route.
    bool is_local(const Route &route) const
    {
        return route.subnet == port_.subnet && kSrdLids.contains(route.context);
    }
    uint32_t take_number(Qp &qp);
    void start(const Request &request);
    void send_to(Requester *requester, const Request &request);
    void report(const Outcome &outcome);
    void fail(Qp &qp);
    std::vector<Outcome> abandon(const Qp &qp);
    void flush_awaiting(const std::function<bool(const Request &)> &which);

    Port port_;
    std::map<uint16_t, std::vector<Request>> awaiting_channel_; ///< by the peer's LID
    std::array<uint16_t, Port::kQpNumbers> generations_{};      ///< for the next QP of each number
    uint32_t last_number_ = 0;
};

} // namespace shmverbs::srd
