// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/biased_lock.hpp"
#include "util/call_list.hpp"
#include "util/handle_table.hpp"
#include "vcntr/verbs/device.hpp"

#include <array>
#include <span>

namespace vcntr {

/// Device completion queues that cannot overrun, and the routing of their entries.
///
/// Whoever posts reserves room for every request first, since a flush completes even unsignalled
/// ones. Another queue is added when the room runs out.
class CqPool {
public:
    /// Takes the entries of a reservation's requests. The cookie is what was given to wr_id().
    class Sink {
    public:
        virtual void completed(const ibv_wc &wc, uint32_t cookie) = 0;

    protected:
        ~Sink() = default;
    };

    /// Room in a queue, from queue_with_room(). Entries that arrive after its end are dropped.
    class Reservation {
    public:
        Reservation(CqPool &owner, Sink &sink, uint32_t entries);
        /// For a further sink, whose entries take the room of the other reservation.
        Reservation(const Reservation &beside, Sink &sink);
        Reservation(const Reservation &) = delete;
        Reservation &operator=(const Reservation &) = delete;
        ~Reservation();

        ibv_cq *cq() const { return owner_.queues_[queue_].cq.get(); }
        uint64_t wr_id(uint32_t cookie) const { return first_id_ | cookie; }

    private:
        CqPool &owner_;
        size_t queue_;
        uint32_t entries_;
        uint64_t first_id_; ///< the sink's handle, in the upper half
    };

    CqPool(const Device &device, util::BiasedLock &lock, uint32_t first_size);

    bool has_room(uint32_t entries) const { return find_room(entries) < queues_.size(); }
    /// If it has to make one, it pauses the lock.
    size_t queue_with_room(uint32_t entries);

    /// Hands what has completed to the sinks, which must not call this in turn.
    void poll();
    /// What has been put off until the end of a poll: the present one, or else the next. None of
    /// it may poll.
    util::CallList &follow_ups() { return follow_ups_; }
    /// Does that now.
    void follow_up();
    /// How many polls have ended.
    uint64_t polls() const { return polls_; }

    /// Asks for fd() to become readable at the next entry. EFA cannot limit that to solicited ones.
    void arm(bool solicited_only);
    /// Negative if the device has no events, so that only polling finds an entry.
    int fd() const { return channel_ ? channel_->fd : -1; }
    /// Makes the descriptor quiet again. This call alone needs no lock.
    void take_events() const;

    /// How many entries there have been.
    uint64_t taken() const { return taken_; }

private:
    using Batch = std::array<ibv_wc, 32>;
    struct Queue {
        Owned<ibv_cq> cq;
        uint32_t room;
    };

    int fetch(ibv_cq *cq) { return ibv_poll_cq(cq, std::tuple_size_v<Batch>, batch_.data()); }
    [[gnu::noinline, gnu::flatten]] void drain(ibv_cq *cq, int count);
    [[gnu::noinline]] void run_follow_ups() noexcept;
    void hand_on(const ibv_wc &wc) noexcept;
    size_t find_room(uint32_t entries) const;

    const Device &device_;
    util::BiasedLock &lock_;
    Owned<ibv_comp_channel> channel_;
    std::vector<Queue> queues_;
    uint32_t next_size_;
    uint64_t taken_ = 0;
    uint64_t polls_ = 0;
    util::CallList follow_ups_;
    util::HandleTable<Sink, 32> sinks_;
    Batch batch_{};
    bool polling_ = false;
};

} // namespace vcntr
