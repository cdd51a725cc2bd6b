// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/base/log.hpp"
#include "vcntr/counter/counter_group.hpp"
#include "vcntr/transport/cm/connection.hpp"
#include "vcntr/transport/cm/direct_recv_queue.hpp"
#include "vcntr/transport/iface_memory.hpp"

#include <map>

#include <arpa/inet.h>

namespace vcntr {

/// The groups whose device counters a port attaches to its QPs. Of the first three, either all have
/// one or none has. The last has one only if the one before it has.
struct IfaceGroups {
    const CounterGroup &send;
    const CounterGroup &write;
    const CounterGroup &read;
    const CounterGroup &receive;
    const CounterGroup &remote_write;
    const CounterGroup &remote_read;
};

/// An endpoint's end of the transport: its address, its receive buffers and its links.
class CmIface {
public:
    /// The layer above. It may submit work from within any of these calls.
    class Client {
    public:
        virtual std::unique_ptr<CmConnection> make_link(const Address &address) = 0;

        virtual void completed(Work &work, Outcome outcome) = 0;
        /// In place of that, for what did not ask to be signalled and has succeeded.
        virtual void succeeded_silently(CmConnection &link, util::Queue<Work> work,
                                        size_t count) = 0;
        /// A pooled lane cannot be made. This is what it was given, and has not posted.
        virtual void given_back(CmConnection &link, util::Queue<Work> work) = 0;
        /// The link has been heard for the first time, or has a new generation.
        virtual void routes_changed(CmConnection &link) = 0;
        /// These two throw only if they have changed nothing, and are then called again later.
        virtual void received(CmConnection &link, std::span<const std::byte> message) = 0;
        /// A write with immediate data has landed. The link is null if it is not known.
        virtual void written(CmConnection *link, uint32_t immediate, uint32_t length) = 0;
        /// A receive of the inbox has ended. The link is null if it is not known.
        virtual void filled(Work &receive, CmConnection *link, const ibv_wc &wc) = 0;
        /// The link has an error, or a further one. Work that is on its lanes still completes.
        virtual void lost(CmConnection &link) = 0;
        /// Its peer has answered again, and it has no error any more.
        virtual void regained(CmConnection &link) = 0;
        /// Work has been posted whose target waits to hear of its success.
        virtual void notice_due() = 0;

    protected:
        ~Client() = default;
    };

    /// A port of the transport that the device has. `flags` are those of an Address for the inbox.
    static std::unique_ptr<CmIface> open(DeviceContext &network, const IfaceMemory &memory,
                                         Client &client, const IfaceGroups &groups, uint8_t flags);
    CmIface(const CmIface &) = delete;
    CmIface &operator=(const CmIface &) = delete;
    virtual ~CmIface() = default;

    const Address &address() const { return address_; }
    DeviceContext &network() const { return network_; }
    Client &client() const { return client_; }
    bool counts_own_work() const { return groups_.send.on_device(); }
    /// Whether the port's device counters count a lane of that kind.
    bool counts(LaneKind kind) const { return counts_own_work() && counted_at_initiator(kind); }
    /// Whether a lane's successes go into `reaped`.
    bool reaps(const Path &path) const;

    /// Peers get no answer before this, and the groups keep their device counters after it.
    void enable();
    /// Null unless it is a direct-receive endpoint's, and enabled.
    DirectRecvQueue *inbox() { return inbox_ ? &*inbox_ : nullptr; }

    /// Lets lanes start at a group that has a device counter, or with a number, end at it.
    void add_meter(const CounterGroup &group, uint32_t number);
    /// Takes that back. Not for use while completions are being handled, or any such lane is busy.
    void remove_meter(const CounterGroup &group, uint32_t number);

    CmConnection &link(const Address &address);

    template <class Visit>
    void for_each_link(Visit visit)
    {
        for (auto &[address, link] : links_)
            visit(*link);
    }

    /// Asks peers for notices of their RMA. The event is FI_REMOTE_WRITE or FI_REMOTE_READ.
    void want_notices(uint64_t event);
    /// Has peers ask anew who counts each key that they write to.
    void change_routes();
    /// Whether any peer has yet to take note of those.
    bool announcing();
    uint32_t generation() const { return generation_; }

    /// Tells the peers that the port is closing.
    void say_goodbye();

    virtual std::vector<uint32_t> qp_numbers() = 0;

    /// Runs the timers.
    virtual void tick(util::Time now);

    /// How many requests are known to have succeeded, of those that exclusive groups count.
    uint64_t reaped = 0;

    // For its links
    virtual std::unique_ptr<CmLane> make_lane(CmConnection &link, const Path &path,
                                              uint32_t slot) = 0;
    void send(CmConnection &link, Handshake &packet);
    /// Makes ready for a lane of the peer's, unless it is already. Returns the QP at which that is
    /// to end, or nothing if the request is to go unanswered.
    virtual std::optional<uint32_t> accept(CmConnection &link, const Handshake &request) = 0;
    /// Adds to an accept what else the transport has to tell.
    virtual void complete(Handshake & /*accept*/) const {}
    /// What the connections tell of a peer that has not answered a handshake. With `probe`, it
    /// also tests them, for the next time.
    virtual Sign sound(CmConnection &link, bool probe) = 0;
    /// The same for the connections that the peer has made. A test of those can break them, so this
    /// is only the last resort. Returns nothing while a test is under way.
    virtual std::optional<Sign> sound_inlets(CmConnection & /*link*/) { return Sign::nothing; }
    /// Takes in all that has arrived before the handshake that is being handled.
    virtual void take_earlier_messages() {}
    /// Ends the peer's access, as far as the transport can.
    virtual void shut_out(CmConnection & /*link*/) {}
    /// Frees what accept() has made. Not for use while completions are being handled.
    virtual void forget(CmConnection & /*link*/) {}

protected:
    CmIface(DeviceContext &network, Client &client, const IfaceGroups &groups, uint8_t flags);

    /// Makes the QPs that need the groups' device counters, and the inbox.
    virtual void start() = 0;
    virtual void meter_added(const CounterGroup & /*group*/, bool /*at_target*/) {}
    virtual void meter_removed(const CounterGroup &group) = 0;
    /// The group at which a request's lane is to end, if any. Throws if there is no such end.
    const CounterGroup *target_of(const Handshake &request) const;

    /// These two can lose the packet.
    virtual void transmit(CmConnection &link, const Handshake &packet) = 0;
    void handle(std::span<const std::byte> bytes) noexcept;
    /// Polls, and returns whether the last handshake has gone.
    virtual bool poll_transmitted() = 0;

    /// Hands a receive that has succeeded to the client. `from` is null if that is not known.
    /// Returns false if there is no memory for it now.
    bool deliver(CmConnection *from, const ibv_wc &wc, const std::byte *buffer) noexcept
    try {
        if (wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
            client_.written(from, ntohl(wc.imm_data), wc.byte_len);
        else if (from && wc.byte_len > 0)
            client_.received(*from, {buffer, wc.byte_len});
        else if (from) // a marker, by which the peer shows that it is there
            from->retry();
        else if (wc.byte_len > 0)
            warn(FI_LOG_EP_DATA, "dropping a message: its sender has opened no lane");
        return true;
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_DATA);
        return false;
    }

    /// Attaches the counters, if any, of a QP's own sends, of its own RMA, of the RMA that arrives
    /// at it, or of its receives. They are the endpoint's unless a group is given.
    void count_sends(ibv_qp *qp, const CounterGroup *group = nullptr) const;
    void count_rma(ibv_qp *qp, const CounterGroup *group = nullptr) const;
    void count_remote_rma(ibv_qp *qp, const CounterGroup *group = nullptr) const;
    void count_receives(ibv_qp *qp) const;
    bool counts_remote(LaneKind kind) const
    {
        return groups_.remote_write.on_device() && counted_at_target(kind);
    }
    /// Hands a receive of the inbox to the client.
    void deliver(CmConnection *from, const ibv_wc &wc, Work &receive);

    Address address_; ///< its `qpn` is for the transport to fill in
    std::optional<DirectRecvQueue> inbox_;

private:
    void announce(uint8_t flag);
    void attach(ibv_qp *qp, const CounterGroup &group, uint32_t operations) const;

    DeviceContext &network_;
    Client &client_;
    IfaceGroups groups_;
    std::map<uint32_t, const CounterGroup *> targets_; ///< by number
    bool enabled_ = false;
    uint8_t flags_ = 0; ///< of its handshakes
    uint32_t generation_ = 0;
    std::map<Address, std::unique_ptr<CmConnection>> links_;
};

} // namespace vcntr
