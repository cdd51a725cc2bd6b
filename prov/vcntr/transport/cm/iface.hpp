// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"
#include "vcntr/transport/cm/direct_recv_queue.hpp"
#include "vcntr/transport/cm/iface_memory.hpp"

#include <map>

namespace vcntr {

/// The part of an iface that is the same on every transport that connects by handshakes. A
/// transport derives from this and from CmLane.
class CmIface : public Iface {
public:
    const Address &address() const final { return address_; }
    const Caps &caps() const final { return context_.sizes; }
    void start_direct_receives(const DeviceCounters &counter) final;
    void attach(const Counters &counters) final;
    void enable() final { answers_ = enabled_ = true; }
    void hold_rma(bool holds) final { holds_rma_ = holds; }
    /// Whether a peer can open such a lane now.
    bool takes(LaneKind kind) const { return enabled_ && !(holds_rma_ && counted_at_target(kind)); }
    bool say_goodbye() final;
    std::weak_ptr<const void> close() final;
    std::unique_ptr<Connection> connect(const Address &address, void *context) final;
    void remove(Connection &connection) override;
    void add_counter(uint32_t id, const DeviceCounters &counter, bool at_target) final;
    bool drain_counter(uint32_t id) final;
    void remove_counter(uint32_t id) final;
    void want_notifications(uint64_t event, bool only_nearby) final;
    void change_keys(uint64_t event) final;
    void want_counted_lanes() final;
    bool announcing() const override;
    bool has_room_for_receive() const final { return direct_->has_room(); }
    void post_receive(Work &receive) final { direct_->post(receive); }

    // For its connections and lanes
    DeviceContext &context() const { return context_; }
    Client &client() const { return client_; }
    Service service() const { return service_; }
    uint32_t generation() const { return generation_; }
    bool is_nearby() const { return context_.device.nic(); }
    /// A peer has asked for a lane whose RMA this end may count.
    void note_rma_lane() { has_uncounted_lanes_ |= !attached_; }
    uint32_t next_session() { return ++sessions_ != 0 ? sessions_ : ++sessions_; }
    void send(CmConnection &to, Handshake &packet);
    /// Logs the exception that is being handled, and tells the client if it is for a shortage.
    void report_failure() const;

    virtual std::unique_ptr<CmLane> make_lane(CmConnection &connection, const Path &path,
                                              uint32_t slot) = 0;
    /// Makes ready for a lane of the peer's, unless it is already, and fills in where that ends.
    /// Returns false if the request is to go unanswered. If it has to make a QP, it hands the
    /// request to the connection again when that is there.
    virtual bool accept(CmConnection &connection, const Handshake &request, Handshake &answer) = 0;
    /// What the device knows of a peer that has not answered a handshake. With `probe`, it also
    /// tests the lanes, for the next time.
    virtual Sign diagnose(CmConnection &connection, bool probe) = 0;
    /// The same for the QPs at which the peer's lanes end. A test can break those, so this is the
    /// last resort. Returns nothing while a test is under way.
    virtual std::optional<Sign> diagnose_targets(CmConnection & /*connection*/)
    {
        return Sign::nothing;
    }
    /// The cause to give for a peer that has shown no sign for the timeout.
    virtual const char *why_silent(const CmConnection & /*connection*/) const
    {
        return "it has not answered within FI_VCNTR_TIMEOUT";
    }
    /// As that of a Connection.
    virtual std::shared_ptr<const void> reserve_receives() { return nullptr; }
    /// Takes in all that has arrived before the handshake that is being handled.
    virtual void take_earlier_messages() {}
    /// Sets about ending the peer's access, as far as the transport can.
    virtual void shut_out(CmConnection & /*connection*/) {}
    /// Whether it has QPs for that peer alone, at which the peer's lanes end.
    virtual bool has_targets(const CmConnection & /*connection*/) const { return false; }
    /// Whether the usual lane of that kind takes no further QP, where another lane would.
    virtual bool has_qp_for(CmConnection & /*connection*/, LaneKind /*kind*/) { return false; }
    /// Sets about freeing them. Returns whether they are gone, and otherwise fires the connection's
    /// timer when they are.
    virtual bool close_targets(CmConnection & /*connection*/) { return true; }
    /// Forgets how to tell the peer's messages. Returns false if some have yet to be delivered. Not
    /// for use while completions are being handled.
    virtual bool release(CmConnection &connection) = 0;

protected:
    /// A device counter of add_counter()'s.
    struct PooledCounter {
        DeviceCounters handles;
        bool at_target;
    };

    // Sets of operations that a QP's counters count
    static constexpr uint32_t kSends = IBV_QP_ATTACH_COMP_CNTR_OP_SEND;
    static constexpr uint32_t kReceives = IBV_QP_ATTACH_COMP_CNTR_OP_RECV;
    static constexpr uint32_t kRma =
        IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE | IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ;
    static constexpr uint32_t kRemoteRma =
        IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE | IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ;

    /// One on a nearby device has the address of the endpoint's iface on the NIC.
    CmIface(DeviceContext &context, Client &client, const Config &config,
            const CmIface *nic = nullptr);

    virtual void make_direct_queue() = 0;
    /// For a transport whose lanes share QPs.
    virtual void make_counted_qp() {}
    virtual void counter_added(uint32_t /*id*/, bool /*at_target*/) {}
    virtual void counter_removed(uint32_t id) = 0;
    /// It can lose the packet.
    virtual void transmit(CmConnection &to, const Handshake &packet) = 0;
    /// Polls, and returns whether all handshakes have gone.
    virtual bool poll_transmitted() = 0;
    /// Called when `timer_` fires.
    virtual void tick(util::Time now) = 0;

    template <class Visit>
    void for_each_connection(Visit visit) const
    {
        for (CmConnection *connection = connections_.first(); connection;
             connection = connection->after)
            visit(*connection);
    }

    /// Throws unless the counter at which the request's lane is to end exists.
    void check_target(const Handshake &request) const;
    void handle(std::span<const std::byte> bytes) noexcept;
    /// Hands a receive that has succeeded to the client. `from` is null if the sender is not known.
    /// Returns false if there is no memory for it now.
    bool deliver(CmConnection *from, const ibv_wc &wc, const std::byte *buffer) noexcept;
    /// The same for a direct receive, which may have failed.
    void deliver(CmConnection *from, const ibv_wc &wc, Work &receive);

    /// For a QP that counts those operations, on the endpoint's own counters if the id is 0.
    QpParts parts(uint32_t operations, uint32_t id = 0) const;

    /// Each QP and shared receive queue has a copy.
    const std::shared_ptr<const void> in_use_;
    Address address_; ///< its `qpn` is for the transport to fill in
    Timer timer_;
    std::optional<DirectRecvQueue> direct_;

private:
    void announce(uint8_t flag);

    DeviceContext &context_;
    Client &client_;
    const std::optional<Address> head_;
    Service service_;
    Counters counters_{};
    DeviceCounters receive_counter_;
    std::map<uint32_t, PooledCounter> pooled_;
    bool attached_ = false;
    bool has_uncounted_lanes_ = false;
    bool answers_ = false;
    bool enabled_ = false;
    bool holds_rma_ = false;
    uint8_t flags_ = 0; ///< of its handshakes
    uint32_t generation_ = 0;
    uint32_t sessions_ = 0;
    util::List<CmConnection> connections_;
    size_t connection_count_ = 0;
    util::Time goodbyes_due_; ///< those that have not gone by then are not waited for
    /// After close(), the handles that posted requests may use until the QPs are destroyed.
    std::vector<AddressHandle> last_handles_;
};

} // namespace vcntr
