// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/log.hpp"
#include "vcntr/transport/link.hpp"

#include <map>

#include <arpa/inet.h>

namespace vcntr {

/// The device counters that a port attaches to its QPs. Null where the host counts.
struct DeviceCounters {
    ibv_comp_cntr *send;
    ibv_comp_cntr *write;
    ibv_comp_cntr *read;
    ibv_comp_cntr *remote_write;
    ibv_comp_cntr *remote_read;
};

/// An endpoint's end of the transport: its address, its receive buffers and its links.
class Port {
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
        /// A write with immediate data has landed. The link is null if it is not known.
        virtual void written(Link *link, uint32_t immediate, uint32_t length) = 0;
        /// The link has an error. Work that is on its lanes still completes.
        virtual void lost(Link &link) = 0;
        /// Some peer has begun to want notices.
        virtual void notices_wanted() = 0;

    protected:
        ~Client() = default;
    };

    /// A port of the transport that the device has.
    static std::unique_ptr<Port> open(Network &network, Client &client,
                                      const DeviceCounters &counters);
    Port(const Port &) = delete;
    Port &operator=(const Port &) = delete;
    virtual ~Port() = default;

    const Address &address() const { return address_; }
    Network &network() const { return network_; }
    Client &client() const { return client_; }
    bool counts_own_work() const { return counters_.send; }
    /// Whether the port's device counters count a lane of that kind.
    bool counts(LaneKind kind) const { return counts_own_work() && counted_at_initiator(kind); }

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

    /// Runs the timers.
    virtual void tick(util::Time now);

    /// How many of the requests that its device counters count are known to have succeeded.
    uint64_t reaped = 0;

    // For its links
    virtual std::unique_ptr<Lane> make_lane(Link &link, LaneKind kind) = 0;
    void send(Link &link, Handshake &packet);
    /// Makes ready for a lane of the peer's, unless it is already. Returns the QP at which that is
    /// to end, or nothing if the request is to go unanswered.
    virtual std::optional<uint32_t> accept(Link &link, const Handshake &request) = 0;
    /// Takes in all that has arrived before the handshake that is being handled.
    virtual void take_earlier_messages() {}
    /// Ends the peer's access, as far as the transport can.
    virtual void shut_out(Link & /*link*/) {}
    /// Frees what accept() has made. Not for use while completions are being handled.
    virtual void forget(Link & /*link*/) {}

protected:
    Port(Network &network, Client &client, const DeviceCounters &counters);

    /// These two can lose the packet.
    virtual void transmit(Link &link, const Handshake &packet) = 0;
    void handle(std::span<const std::byte> bytes) noexcept;
    /// Polls, and returns whether the last handshake has gone.
    virtual bool poll_transmitted() = 0;

    /// Hands a receive that has succeeded to the client. `from` is null if that is not known.
    [[gnu::always_inline]] void deliver(Link *from, const ibv_wc &wc,
                                        const std::byte *buffer) noexcept
    try {
        if (wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
            client_.written(from, ntohl(wc.imm_data), wc.byte_len);
        else if (from && wc.byte_len > 0) // an empty send is a marker
            client_.received(*from, {buffer, wc.byte_len});
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_DATA);
    }

    /// Attaches the counters of a QP's own sends, of its own RMA, or of the RMA that arrives at it.
    void count_sends(ibv_qp *qp) const;
    void count_rma(ibv_qp *qp) const;
    void count_remote_rma(ibv_qp *qp) const;
    bool counts_remote(LaneKind kind) const
    {
        return counters_.remote_write && counted_at_target(kind);
    }

    Address address_; ///< its `qpn` is for the transport to fill in

private:
    Network &network_;
    Client &client_;
    DeviceCounters counters_;
    bool enabled_ = false;
    bool wants_notices_ = false;
    std::map<Address, std::unique_ptr<Link>> links_;
};

} // namespace vcntr
