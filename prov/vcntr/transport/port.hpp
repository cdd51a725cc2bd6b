// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/link.hpp"

#include <map>
#include <unordered_map>

namespace vcntr {

/// The device counters that a port attaches to its QPs. Null where the host counts.
struct DeviceCounters {
    ibv_comp_cntr *send;
    ibv_comp_cntr *write;
    ibv_comp_cntr *read;
    ibv_comp_cntr *remote_write;
    ibv_comp_cntr *remote_read;
};

/// An endpoint's end of the RC transport: its address, its receive buffers and its links.
class Port final : Completions::Sink {
public:
    /// The layer above. It may submit work from within any of these calls.
    class Client {
    public:
        virtual std::unique_ptr<Link> make_link(const Address &address) = 0;

        virtual void completed(Work &work, Outcome outcome) = 0;
        /// In place of that, for what did not ask to be signalled and has succeeded. `count` is of
        /// the list and of word writes.
        virtual void succeeded_silently(Link &link, util::Queue<Work> work, size_t count) = 0;
        virtual Work &make_work(Link &link, const WordWrite &write) = 0;
        virtual void received(Link &link, std::span<const std::byte> message) = 0;
        /// A write with immediate data has landed.
        virtual void written(Link &link, uint32_t immediate, uint32_t length) = 0;
        /// The link has an error. Work that is on its lanes still completes.
        virtual void lost(Link &link) = 0;
        /// Some peer has begun to want notices.
        virtual void notices_wanted() = 0;

    protected:
        ~Client() = default;
    };

    Port(Network &network, Client &client, const DeviceCounters &counters);

    const Address &address() const { return address_; }
    Network &network() const { return network_; }
    Client &client() const { return client_; }
    bool counts_own_work() const { return counters_.send; }

    /// Peers get no answer before this.
    void enable() { enabled_ = true; }

    Link &link(const Address &address);

    template <class Visit>
    void for_each_link(Visit visit)
    {
        for (auto &[address, link] : links_)
            visit(*link);
    }

    /// Asks peers for notices of their RMA. Each has taken note once its link is not announcing.
    void want_notices();

    /// Tells the peers that the port is closing.
    void say_goodbye();

    // For its links and lanes
    void send(ibv_ah *ah, const Address &to, Handshake &packet);
    Owned<ibv_qp> create_lane_qp(LaneKind kind, ibv_cq *cq) const;
    Owned<ibv_qp> open_inlet(Link &link, const Handshake &request);
    void close_inlet(Owned<ibv_qp> qp);

private:
    static constexpr uint32_t kReceives = 256;

    void handle(const Handshake &packet);
    void completed(const ibv_wc &wc, uint32_t cookie) override;
    void post_receive(uint32_t index);
    Link *link_at(uint32_t qpn);

    Network &network_;
    Client &client_;
    DeviceCounters counters_;
    bool enabled_ = false;
    bool wants_notices_ = false;

    Slab buffers_;
    Completions::Ticket ticket_;
    Owned<ibv_srq> srq_;
    std::unordered_map<uint32_t, Link *> inlets_; ///< by QP number
    std::pair<uint32_t, Link *> last_inlet_{};
    std::map<Address, std::unique_ptr<Link>> links_;
    HandshakeQp handshakes_;
    Address address_;
};

} // namespace vcntr
