// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/direct_recv_queue.hpp"
#include "vcntr/transport/cm/receive_pool.hpp"
#include "vcntr/transport/cm/undelivered.hpp"
#include "vcntr/verbs/slab.hpp"

#include <deque>
#include <functional>

namespace vcntr {

/// An SRD QP, which many senders share for many peers. Every request gets a completion entry.
///
/// EFA does not say which errors leave a QP working. One that has stopped is flushed, and replaced
/// by a new one with the same Q_Key. Its number can go to any process of the host, so a QP that an
/// address names is reset instead. libefa cannot send on a QP after that, and a new one does.
/// If the device flushes no receives, all that can be done is to try for the same number.
class SrdQp final : CqPool::Sink {
public:
    class Sender {
    public:
        /// `tag` is what it gave to post().
        virtual void completed(Work &work, const ibv_wc &wc, uint32_t tag) = 0;
        /// The room that it has waited for is there.
        virtual void got_room() {}

    protected:
        ~Sender() = default;
    };

    struct Destination {
        ibv_ah *ah;
        uint32_t qpn;
        uint32_t qkey;
        /// For an empty read or write, whose own key and address need not be valid.
        uint32_t empty_key = 0;
        uint64_t empty_address = 0;
    };

    /// Returns false if it has to be called again later.
    using Receiver = std::function<bool(const ibv_wc &wc, const std::byte *buffer)>;

    /// An address names its QP, so that one has to keep its number.
    struct Name {
        uint32_t qkey;
        bool keeps_number;
    };

    /// Its owner calls tick() when the timer fires. With a queue of direct receives, that posts all
    /// of the QP's receives, and the receiver is never called.
    SrdQp(DeviceContext &context, Timer &timer, Name name, const ReceivePool::Memory &memory,
          Receiver receiver, QpParts parts, DirectRecvQueue *direct = nullptr);

    static ibv_qp_cap capacity(const Sizes &sizes, uint32_t sends, uint32_t receives)
    {
        return {sends, receives, sizes.two_sge_sends ? 2U : 1U, 1, sizes.inline_send};
    }

    uint32_t qpn() const { return qpn_; }
    /// The number by which peers know its sends.
    uint32_t sender_qpn() const { return sender_qpn_; }
    /// It changes whenever that number can have.
    uint16_t starts() const { return starts_; }
    uint32_t qkey() const { return name_.qkey; }
    bool working() const { return state_ == State::working; }
    /// Until a check has found that it has, handshakes still go out. Other work waits for the
    /// check.
    bool stopped() const { return state_ > State::checking; }

    /// It is stopped, and a try to replace it has failed.
    bool failing() const { return failing_; }
    /// Only while it is stopped.
    util::Time stopped_since() const { return stopped_since_; }
    ReceivePool &buffers() { return buffers_; }
    bool has_undelivered() const { return !undelivered_.empty(); }
    /// How many of their first few requests senders may post. That leaves room for handshakes.
    size_t room() const { return room_above(context_.sizes.handshakes); }
    bool has_room() const { return room() > 0; }
    /// The same for any more. That leaves room for many others, should these never complete.
    size_t spare_room() const { return room_above(kept_free_); }
    /// Has the sender resumed, once, when there is room. Senders take turns.
    void await_room(Sender &sender) { starved_.push_back(&sender); }
    void forget(Sender &sender) { std::erase(starved_, &sender); }

    /// Posts `count` requests, which follow each other in a queue, with one doorbell. Returns false
    /// if the device refuses them. That is no fault of theirs if the QP is then not working.
    bool post(Sender &sender, Work &first, const Destination &to, uint32_t tag = 0,
              size_t count = 1);

    /// Returns false if the QP is not working, or the device refuses it.
    bool post_receive(ibv_recv_wr &wr);
    /// Completes the requests of that sender, or all, without the device, which has lost them.
    void drop_requests(const Sender *of = nullptr);
    /// Makes sure that that sender's requests end soon, since their peer has been given up.
    void cut_off(const Sender &of);

    /// Finds out whether an error has stopped it. It is not working meanwhile.
    [[gnu::noinline]] void check_state();

    /// Repeats what the receiver could not take. Restarts a QP that has stopped, when that is due,
    /// and throws if it cannot.
    void tick(util::Time now);

private:
    enum class State { working, checking, flushing, restarting, receiving };

    struct Slot {
        Sender *sender = nullptr;
        Work *work = nullptr;
        uint32_t tag = 0;
    };

    /// Slots come first in a cookie's index, and then receives. Above that is the number of starts,
    /// which tells an entry that has come too late for a restart.
    static constexpr uint32_t kIndexBits = 16;
    uint64_t wr_id(uint32_t index) const
    {
        return reservation_.wr_id(uint32_t{starts_} << kIndexBits | index);
    }

    size_t room_above(size_t kept) const
    {
        return working() && free_count_ > kept ? free_count_ - kept : 0;
    }
    void describe(const Work &work, const Destination &to, uint32_t slot);
    ibv_qp *receiving_qp() const { return named_ ? named_.get() : qp_.get(); }
    Job::Slow maker();
    Job::Slow resetter();
    void start(SharedQp qp);
    void check();
    void restart(const Job::Result &result);
    void take(const Job::Result &result);
    void resume();
    void post_receives();
    [[gnu::noinline]] bool may_have_stopped();
    [[gnu::flatten]] void completed(const ibv_wc &wc, uint32_t cookie) override;
    [[gnu::noinline]] void received(const ibv_wc &wc, uint32_t buffer);
    void finish(uint32_t slot, const ibv_wc &wc);
    void post_receive(uint32_t index);
    bool flushed() const
    {
        return free_count_ == slots_.size() && receives_posted_ == 0 &&
               !(direct_ && direct_->has_posted());
    }
    [[gnu::noinline]] void resume_senders();

    DeviceContext &context_;
    Timer &timer_;
    Name name_;
    Receiver receiver_;
    QpParts parts_;
    DirectRecvQueue *direct_;
    std::vector<Slot> slots_;
    std::vector<uint32_t> free_; ///< the first `free_count_` are free slots
    size_t free_count_;
    const size_t kept_free_;
    std::deque<Sender *> starved_;
    uint32_t receives_posted_ = 0;
    uint16_t starts_ = 0;
    std::vector<uint32_t> unposted_; ///< receives that have come back while it was not working
    State state_ = State::working;
    bool suspect_ = false; ///< there has been an error since the last check began
    bool refused_ = false; ///< the device has refused the last request, which a check followed
    bool failing_ = false;
    util::Time stopped_since_;
    std::exception_ptr failure_;
    ReceivePool buffers_;
    Undelivered undelivered_;
    CqPool::Reservation reservation_;
    SharedQp qp_;
    SharedQp named_; ///< the one that keeps its number, once that only receives
    Job job_;
    ibv_qp_ex *poster_ = nullptr;
    uint32_t qpn_ = 0;
    uint32_t sender_qpn_ = 0;
};

} // namespace vcntr
