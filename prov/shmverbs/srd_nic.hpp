// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/srd_requester.hpp"
#include "shmverbs/srd_responder.hpp"

namespace shmverbs::srd {

/// The `srd` profile's part of an engine, which runs it and holds its lock for every call.
class Nic {
public:
    /// Opens a channel to the context with that number. If it cannot just now, it sees to a call of
    /// redial().
    using Dial = std::function<Reached<std::optional<Channel>>(uint16_t)>;

    Nic(shmverbs::Port &port, Board &board, Dial dial)
        : port_(port), dial_(std::move(dial)), roster_(board)
    {}

    Addresses &addresses() { return port_.addresses; }
    Roster<Requester, Responder> &roster() { return roster_; }

    /// Whether a context of this device could be at the end of that route.
    bool is_local(const Route &route) const
    {
        return route.subnet == port_.subnet && kSrdNumbers.contains(route.context);
    }

    Qp *create_qp(ibv_qp_init_attr_ex &init, uint16_t efa_flags);
    void modify_qp(Qp &qp, const ibv_qp_attr &change, unsigned mask);
    void destroy_qp(Qp *qp);
    size_t qps() const;

    /// Starts the QP's batch.
    void post(Qp &qp);
    /// As ibv_poll_cq().
    int poll(Cq &cq, int count, ibv_wc *out);

    /// Returns whether anything moved, or is about to.
    bool progress(bool paused);
    /// Whether there is work that no peer will ring for.
    bool busy() const { return !port_.outcomes.empty() || port_.reports.lagging(); }

    void accept(Channel channel);
    void hang_up(int fd, bool paused);
    /// Tries again for the requests that wait for a channel.
    void redial();
    /// Returns true if no peer is copying to or from that region, or will.
    bool try_withdraw(uint32_t lkey);

private:
    void start(const Request &request);
    Reached<Requester *> reach(uint16_t context);
    void send_to(Requester *requester, const Request &request);
    void report(const Outcome &outcome);
    void fail(Qp &qp);
    std::vector<Outcome> abandon(const Qp &qp);

    Port port_;
    Dial dial_;
    Roster<Requester, Responder> roster_;
    std::map<uint16_t, std::vector<Request>> unreached_; ///< waiting for a channel, by context
    std::array<uint16_t, Port::kMaxQps> generations_{};  ///< the next of each QP number
};

} // namespace shmverbs::srd
