// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/counter_binder.hpp"
#include "vcntr/endpoint/deliveries.hpp"
#include "vcntr/endpoint/dispatcher.hpp"
#include "vcntr/endpoint/endpoint_stats.hpp"
#include "vcntr/endpoint/heap_trimmer.hpp"
#include "vcntr/endpoint/kernel_queue.hpp"
#include "vcntr/endpoint/qp_watch.hpp"

namespace vcntr {

/// An FI_EP_RDM endpoint. It wires the components together, tells them what the transport reports,
/// and closes them in order. It does not know how any operation works. Unless noted, a call needs
/// the worker's lock.
class Endpoint final : Iface::Client, PeerTable::Client {
public:
    struct Options {
        bool is_target; ///< of writes
        bool is_readable;
        bool remote_events;
        bool direct;           ///< its untagged receives go to the device
        bool ordered;          ///< and their messages must come in order
        size_t transmit_depth; ///< for each peer
        uint32_t tclass = FI_TC_UNSPEC;
        uint64_t orders = 0;           ///< of what it transmits, as FI_ORDER_* flags
        std::optional<Address> head{}; ///< as in an Iface::Config, like the next
        bool is_member = false;
    };
    using OpenIface = std::function<std::unique_ptr<Iface>(Iface::Client &, const Iface::Config &)>;

    Endpoint(DomainCore &domain, const OpenIface &open_iface, const Options &options);
    ~Endpoint();

    const Address &address() const { return iface_->address(); }
    PeerTable &peers()
    {
        assert(domain_.lock().held());
        return peers_;
    }
    TxContext &tx() { return tx_; }
    RxContext &rx() { return rx_; }
    ScheduleTable &schedules() { return schedules_; }
    CounterBinder &binder() { return binder_; }
    CounterChoice &choice() { return services_.choice; }
    EndpointStats &stats() { return stats_; }
    Context &context_for(OpKind kind)
    {
        return kind == OpKind::receive ? static_cast<Context &>(rx_) : tx_;
    }

    ssize_t post(const Request &request)
    {
        return request.kind == OpKind::receive ? rx_.post(request) : tx_.post(request);
    }

    /// Has the request posted when the counter says so. Throws FI_ENOSPC if too many wait.
    ssize_t defer(const Request &request, Counter &counter, const Trigger::Terms &terms);
    /// Of those directions: FI_TRANSMIT, FI_RECV or both.
    void cancel(const void *context, uint64_t directions = FI_TRANSMIT | FI_RECV);
    /// Posts what kernels put into that queue, until the close. Throws if no GPU counter counts its
    /// writes.
    void serve_kernels(const KernelQueue::Options &options);
    /// Stops reporting, and waits until injects have got through or their peers are given up. Other
    /// operations get a moment. It takes the lock itself.
    void close();

    // For a member of a scalable endpoint
    /// The head is given the addresses of the members that have receive contexts.
    void set_receive_contexts(std::vector<Address> members)
    {
        receive_contexts_ = std::move(members);
    }
    /// Peers' RMA and atomics count only from this call, when the receive context has its counters.
    void open_receive_context();
    /// Ends the work and the binds of one direction, FI_TRANSMIT or FI_RECV, which can then start
    /// anew. It takes the lock itself.
    void close_context(uint64_t direction);

    // For the domain
    void tick(util::Time now);
    void recall();
    /// The process is exiting with no close. To be called until it returns true.
    bool may_exit();

private:
    Connection *connection_to(const Address &address, bool create) override;
    [[gnu::flatten]] void received(Connection &from, Bytes message) override;
    void written(Connection *from, uint32_t immediate, uint32_t length) override;
    void filled(Work &receive, const Iface::Arrival &arrival) override
    {
        rx_.direct.filled(static_cast<RxRequest &>(receive), arrival);
    }
    void given_back(Connection &to, util::Queue<Work> work) override
    {
        tx_.repost(Peer::of(to), work);
    }
    void keys_changed(Connection &connection) override { tx_.keys.forget(Peer::of(connection)); }
    void short_of_resources() override { peers_.check_all(); }
    std::optional<Address> receive_context(uint32_t index) const override
    {
        return index < receive_contexts_.size() ? std::optional(receive_contexts_[index])
                                                : std::nullopt;
    }
    void found_context(Connection &head, uint32_t index,
                       const std::optional<Address> &member) override;
    void found_head(Connection &member, const Address &head) override;
    bool has_work(const Connection &connection) const override
    {
        return Peer::of(connection).tx_queue.outstanding > 0;
    }
    void lost(Connection &connection) override;
    void resumed(Connection &connection) override;
    bool may_restart(const Connection &connection, MessageCounts counts) const override;
    void restarted(Connection &connection) override;

    void close_transmit_context();
    void close_receive_context();

    void tend(Peer &peer, util::Time now) override;
    void freeing(Peer &peer) override { stats_.keep(peer); }

    DomainCore &domain_;
    EndpointGroups groups_;
    std::unique_ptr<Iface> iface_;
    ChoreGroup chores_;
    GroupPool pool_;
    QpWatch qp_watch_; ///< all that has a timer comes after this, and so is gone before it pauses
    PeerTable peers_;
    Services services_;
    TxContext tx_;
    RxContext rx_;
    ScheduleTable schedules_;
    std::optional<KernelQueue> kernel_queue_;
    Dispatcher dispatcher_;
    CounterBinder binder_;
    EndpointStats stats_;
    HeapTrimmer trimmer_;
    std::vector<Address> receive_contexts_;
    std::optional<Deliveries> before_exit_;
    bool may_exit_ = false;
    util::Time next_roll_call_;
};

} // namespace vcntr
