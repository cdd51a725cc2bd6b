// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/completion_writer.hpp"
#include "vcntr/protocol/group_pool.hpp"
#include "vcntr/protocol/heap_trimmer.hpp"
#include "vcntr/protocol/peer.hpp"
#include "vcntr/protocol/worker.hpp"

#include <set>

namespace vcntr {

/// A data transfer call of any kind.
struct Call {
    Op::Kind kind;
    Peer *peer; ///< null for a receive from any source
    AtomicRequest request;
    uint64_t ignore = 0;
};

/// The protocol of an FI_EP_RDM endpoint. Its parts are in the files that are named below. Unless
/// noted, a call needs the worker's lock.
class Endpoint final : CmIface::Client, public Worker::Client {
public:
    struct Options {
        bool is_target; ///< of RMA
        bool is_readable;
        bool remote_events;
        bool direct;           ///< its untagged receives go to the device
        bool ordered;          ///< and their messages must come in order
        size_t transmit_depth; ///< per peer
    };
    /// Receives cost only memory, and a program that cannot post one is likely to hang.
    static constexpr size_t kMaxReceives = size_t{1} << 18;

    Endpoint(Worker &worker, const IfaceMemory &memory, const Options &options);
    Endpoint(const Endpoint &) = delete;
    Endpoint &operator=(const Endpoint &) = delete;
    ~Endpoint();

    const Address &address() const { return port_->address(); }
    CompletionWriter &reporter() { return reporter_; }
    void enable();
    Peer &peer(const Address &address) { return static_cast<Peer &>(port_->link(address)); }

    /// These return 0 or -FI_EAGAIN. Buffers are registered once the lock is released, and an
    /// operation whose buffers cannot be fails like any other.
    ssize_t send(Peer &peer, const Request &request);
    ssize_t write(Peer &peer, const Request &request);
    ssize_t read(Peer &peer, const Request &request);
    ssize_t atomic(Peer &peer, const AtomicRequest &request);
    ssize_t receive(const Request &request, const Selector &selector);
    ssize_t post(const Call &call);
    /// Has the call made when the counter says so. Throws FI_ENOSPC if too many wait.
    ssize_t defer(const Call &call, Counter &counter, const Trigger::Terms &terms);
    /// Reports a call that will not be made as an operation that has failed.
    void reject(const Call &call, int error);
    void cancel(const void *context);

    size_t min_multi_receive = 64; ///< FI_OPT_MIN_MULTI_RECV
    const AddressLookup *directory = nullptr;
    struct {
        uint64_t waiting = 0;
        uint64_t fired = 0;
    } triggers;

    /// Counts the events that the bind flags name from now on. Takes the lock itself, and may wait
    /// for peers.
    void bind(Counter &counter, uint64_t flags);
    /// Throws if that must not be.
    void require_bindable(const Counter &counter, uint64_t flags);
    /// Counts those of the operations that start from now on and go to that peer.
    void bind(Peer &peer, Counter &counter, uint64_t flags);

    /// Stops reporting, and waits until injects have got through, or their peers are given up.
    /// Other
    /// operations get a moment. Takes the lock itself.
    void flush();

private:
    /// What follows a registration. The operation's `verdict` says whether that has worked.
    using Sequel = void (Endpoint::*)(Op &op);

    // transmit.cpp
    bool has_room(Peer &peer);
    OpPool::Draft draft(Op::Kind kind, Peer &peer, const Request &request);
    void accept(OpPool::Draft op);
    void hold_back(Op &op);
    void unhold(Op &op);
    void start(Op &op);
    void abandon(Op &op, int error);
    void finish(Op &op, Outcome outcome);
    void retire(Peer &peer, size_t count);
    bool passes_fence(Peer &peer);
    void release_held(Peer &peer);
    void register_buffers(Op &op, int access, Sequel then);
    void registered(Op &op);
    bool cancel_transmit(const void *context);

    // recall.cpp
    void borrow_source(Op &op);
    void recall() override;
    void recall(Peer &peer);

    // endpoint.cpp
    void await_deliveries();
    void await_buffer(Op &op);
    void hand_out_buffers();
    void give_memory_back();
    template <class Visit>
    void for_each_peer(Visit visit)
    {
        port_->for_each_link([&](CmConnection &link) { visit(static_cast<Peer &>(link)); });
    }

    std::unique_ptr<CmConnection> make_link(const Address &address) override;
    void completed(Work &work, Outcome outcome) override;
    void succeeded_silently(CmConnection &link, util::Queue<Work> work, size_t count) override;
    void lost(CmConnection &link) override;
    void regained(CmConnection &link) override;
    void notice_due() override { worker_.automate(); }
    void run_timers(util::Time now, bool tick) override;
    void catch_up(Lag lag) override;

    // figures.cpp
    stats::Figures figures(Peer *peer) override;
    std::vector<Peer *> peers() override;
    void describe(stats::Record &record) override;
    std::string name_of(const Peer &peer) const override;
    bool moves(const Counter &counter) override;
    void settle() override;

    // counting.cpp
    CounterGroup &bound_meter(Op::Kind kind, const Peer &peer)
    {
        CounterGroup *of_address = peer.groups[static_cast<size_t>(kind)];
        return of_address ? *of_address : reporter_.group(kind);
    }
    void choose_meter(Op &op, const Request &request);
    void plan(Op &op, bool countable);
    void plan_pooled(Op &op, bool countable);
    void count_on_host(Op &op);

    // routing.cpp
    void dispatch(Op &op);
    std::optional<uint32_t> route(Op &op);
    CmLane &lane_for(Op &op, uint32_t to);
    void dispatch_unrouted(Peer &peer);
    void given_back(CmConnection &link, util::Queue<Work> work) override;
    void routes_changed(CmConnection &link) override;
    void take_route(Peer &peer, uint64_t key, const wire::KeyInfo &route);
    void send_route(Peer &peer, uint64_t key);
    void reroute(const Region &region) override;
    bool settle_routes() override;

    // direct.cpp
    ssize_t send_direct(Peer &peer, const Request &request);
    void start_direct(Op &op);
    void release_direct(Peer &peer);
    void sent_direct(Op &op, Outcome outcome);
    int check_direct(const Request &request, const Selector &selector) const;
    ssize_t receive_direct(const Request &request, const Selector &selector);
    void direct_receive_registered(Op &op);
    void fail_direct_receive(Op &op, int error);
    void feed_inbox();
    void filled(Work &receive, CmConnection *link, const ibv_wc &wc) override;
    bool cancel_direct(const void *context);

    // deferred.cpp
    bool cancel_triggered(const void *context);

    // send.cpp
    std::optional<wire::Type> choose_type(Peer &peer, const Request &request);
    bool has_credit(Peer &peer, wire::Cost cost);
    bool may_ask(Peer &peer);
    void start_send(Op &op);
    template <class Fill>
    void send_own(Peer &peer, Op::Kind kind, wire::Header header, size_t size, Fill fill);
    void send_own(Peer &peer, Op::Kind kind, wire::Header header,
                  std::span<const std::byte> body = {});
    void submit_own(Op &op);
    void sent(Op &op, Outcome outcome);
    void sent_own(Op &op);
    void acknowledge(Peer &peer, Op::Kind kind, uint32_t sequence, int error);
    void acknowledged(Peer &peer, uint32_t sequence, int error,
                      std::span<const std::byte> fetched = {});

    void conclude(Op &op, Outcome outcome);
    void settle_accounts(const Op &op);

    // offer.cpp
    void offer(Op &op, const wire::Header &header, const Request &request);
    void serve_fetch(Peer &peer, uint32_t sequence);
    void send_spans(Op &op);
    void withdraw(const Op &op, bool wants_answer);
    void send_cancellations(Peer &peer);

    // arrival.cpp
    void received(CmConnection &link, std::span<const std::byte> message) override;
    void written(CmConnection *link, uint32_t immediate, uint32_t length) override;
    void make_room();
    void put_in_order(Peer &peer, const wire::Header &header, std::span<const std::byte> body);
    void deliver_early(Peer &peer, bool despite_gaps) noexcept;
    void deliver(Peer &peer, const wire::Header &header, std::span<const std::byte> body,
                 Op *receive);
    void take_withdrawal(Peer &peer, const wire::Header &header);

    // receive.cpp
    Matching &matching(bool tagged) { return matching_[tagged ? 1 : 0]; }
    Op &new_receive(void *context, uint64_t flags);
    Op &new_receive(const Request &request);
    bool cancel_receive(const void *context);
    Op *find_receive(Peer &peer, const wire::Header &header, std::span<const std::byte> body);
    void take_message(Peer &peer, const wire::Header &arrived, std::span<const std::byte> body,
                      Op *op);
    Message take_unexpected(MessageQueue::Messages::iterator message);
    void match(Op &op, const Message &message);
    void match(Op &op, Peer &peer, const wire::Header &header, std::span<const std::byte> body);
    void finish_receive(Op &op, Outcome outcome);
    void drop_receive(Op &op)
    {
        ops_.recycle(op);
        --receives_;
    }
    ssize_t peek(const Request &request, const Selector &selector);
    ssize_t take_claimed(const Request &request);
    void report_look(const Request &request, uint64_t tag, const Message *found);
    void discard(const Message &message);
    void decline_offers(Peer &peer);
    void post_multi(Op &buffer);
    Op &carve(Op &buffer, uint64_t length);
    void finish_part(Op &part, Outcome outcome);
    void release_if_done(Op &buffer);

    // pull.cpp
    void pull(Op &receive);
    void pull_waiting(Peer &peer);
    void take_contents(Peer &peer, const wire::Header &header, std::span<const std::byte> body);
    void start_read(Op &op);
    void read_registered(Op &op);
    void pulled(Op &op, Outcome outcome);
    void land(Op &receive, std::span<const std::byte> body, bool answers);
    void end_landing(Op &receive, Outcome outcome);
    void landed(Op &receive, Outcome outcome);

    // atomic.cpp
    void serve_atomic(Peer &peer, const wire::Header &header, std::span<const std::byte> body);

    // rma.cpp
    void aim(Op &op, const Request &request, bool staged);
    void start_rma(Op &op);
    void submit_piece(Op &op);
    void submit_counted(Op &op);
    void transferred(Op &op, Outcome outcome);

    // status.cpp
    void release_credit(Peer &peer, wire::Cost cost);
    void lend(Peer &peer);
    void notify_target(const Op &op);
    void notify_regions(const Op &op);
    void owe_status(Peer &peer);
    void send_status(Peer &peer);
    void status_sent(Peer &peer);
    void take_status(Peer &peer, std::span<const std::byte> body);

    Worker &worker_;
    DeviceContext &network_;
    size_t transmit_depth_;
    size_t transmit_limit_;
    size_t reap_at_; ///< outstanding operations from which a post first looks for completions
    size_t receives_ = 0;
    int64_t unreapable_ = 0; ///< device counts for which no completion entry will ever come
    bool enabled_ = false;
    bool closing_ = false;
    bool is_target_;
    bool is_readable_;
    bool is_direct_;
    CompletionWriter reporter_;
    GroupPool pool_;
    OpPool ops_;
    util::Queue<Op> unbuffered_; ///< own messages and landings that wait for a registered buffer
    std::array<Matching, 2> matching_;
    std::unordered_map<const void *, Message> claimed_; ///< by context
    ReceiveQueue direct_receives_;                      ///< for which the inbox has no room yet
    /// By context, the operations that are held or wait for a match.
    std::set<std::pair<const void *, Op *>> cancellable_;
    // Of the atomic that is being served
    std::vector<std::byte> fetched_values_ = std::vector<std::byte>(wire::kEagerLimit);
    std::vector<Counter *> served_counters_;

    std::array<CreditPool, wire::kCreditKinds> credit_;
    size_t exposed_ = 0;          ///< sends that go by rendezvous
    size_t parked_bytes_ = 0;     ///< what parked injects take now
    uint64_t unparked_bytes_ = 0; ///< what parked sends and their receives have taken, in all
    bool warned_of_limit_ = false;
    HeapTrimmer trimmer_;
    util::Time next_roll_call_;

    std::unique_ptr<CmIface>
        port_; ///< last, so that the device stops before anything that it uses goes
};

inline bool Endpoint::has_room(Peer &peer)
{
    // Credit limits the sends that wait for a receive. Others must be able to pass any number.
    if (peer.outstanding - peer.unmatched < reap_at_)
        return true;
    worker_.progress();
    const size_t taken = peer.outstanding - peer.unmatched;
    return taken < transmit_limit_ || taken < transmit_depth_ + peer.silent();
}

inline OpPool::Draft Endpoint::draft(Op::Kind kind, Peer &peer, const Request &request)
{
    OpPool::Draft op = ops_.take(kind);
    op->peer = &peer;
    op->context = request.context;
    op->length = request.length;
    op->flags = request.flags;
    op->immediate = static_cast<uint32_t>(request.data);
    op->group = &reporter_.group(kind);
    if ((request.flags & kChoiceFlags) || peer.groups[static_cast<size_t>(kind)])
        choose_meter(*op, request);
    return op;
}

/// Decides who counts it, and whether the host must see it succeed. The device cannot unless
/// `countable`.
inline void Endpoint::plan(Op &op, bool countable)
{
    if (op.group->pool())
        plan_pooled(op, countable);
    op.device_counted = countable && op.group->on_device();
    op.watched = op.group->needs_host(op.device_counted);
    if (op.watched || op.reported())
        op.send_flags |= IBV_SEND_SIGNALED;
}

inline Op &Endpoint::new_receive(void *context, uint64_t flags)
{
    Op &op = ops_.take_for_good(Op::Kind::receive);
    ++receives_;
    op.peer = nullptr;
    op.context = context;
    op.flags = flags;
    op.group = &reporter_.group(Op::Kind::receive);
    op.watched = true;
    op.parent = nullptr;
    return op;
}

inline void Endpoint::release_credit(Peer &peer, wire::Cost cost)
{
    if (peer.accounts[cost.kind].release(cost.amount, credit_[cost.kind]))
        owe_status(peer);
}

/// Sends a message of the protocol's own, whose body `fill` writes. It waits while the peer is
/// suspended.
template <class Fill>
void Endpoint::send_own(Peer &peer, Op::Kind kind, wire::Header header, size_t size, Fill fill)
try {
    if (peer.ended())
        return;
    OpPool::Draft op = ops_.take(kind);
    op->peer = &peer;
    op->send_flags = IBV_SEND_SIGNALED;
    // The receiver's application has no reason to poll for most, so they call on its thread.
    if (header.type != wire::Type::ack && header.type != wire::Type::written)
        op->send_flags |= IBV_SEND_SOLICITED;
    if (wire::is_numbered(header.type))
        header.sequence = peer.next_sequence++;
    fill(ops_.stage_own(*op, header, size));
    peer.answers += kind == Op::Kind::notice || kind == Op::Kind::reply ? 1 : 0;
    peer.replies += kind == Op::Kind::reply ? 1 : 0;
    submit_own(*op.release());
} catch (const std::exception &) {
    // The peer would wait for it for ever.
    report_exception(FI_LOG_EP_DATA);
    peer.end(FI_ENOMEM, "there is no memory for a message to it");
}

inline void Endpoint::accept(OpPool::Draft op)
{
    Peer &peer = *op->peer;
    ++peer.outstanding;
    peer.discardable += !op->injected();
    PeerStats &tally = peer.tally;
    tally.add(op->kind == Op::Kind::read ? tally.in : tally.out, op->length);
    tally.device_counted += op->device_counted;
    tally.host_counted += op->watched;
    if (op->fenced() || op->registering || peer.first_held() || peer.lost())
        hold_back(*op.release());
    else
        start(*op.release());
}

inline void Endpoint::start(Op &op)
{
    if (op.direct)
        start_direct(op);
    else if (op.opcode == IBV_WR_SEND)
        start_send(op);
    else
        start_rma(op);
}

inline void Endpoint::finish(Op &op, Outcome outcome)
{
    Peer &peer = *op.peer;
    peer.discardable -= !op.injected();
    if (outcome.error != 0)
        peer.dropped_injects += closing_ && op.injected();
    reporter_.report(op, outcome);
    ops_.recycle(op);
    retire(peer, 1);
}

inline void Endpoint::retire(Peer &peer, size_t count)
{
    peer.outstanding -= count;
    if (peer.first_held() && peer.nothing_started())
        release_held(peer);
}

} // namespace vcntr
