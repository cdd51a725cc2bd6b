// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Completion queues and their event channels.
#pragma once

#include "util/expect.hpp"
#include "util/fd.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

namespace shmverbs {

class Cq;

struct CompChannel : ibv_comp_channel {
    explicit CompChannel(ibv_context *owner);

    util::Fd semaphore; ///< counts the events
    std::deque<Cq *> events;
};

class Cq : public ibv_cq {
public:
    struct Entry {
        ibv_wc wc;
        /// As on a NIC, send queue slots come free only when a later completion is polled.
        uint32_t *send_queue_tail;
        uint32_t new_tail;
    };

    Cq(ibv_context *owner, int size, void *user_context, CompChannel *events);
    Cq(const Cq &) = delete;
    Cq &operator=(const Cq &) = delete;
    ~Cq();

    void push(const Entry &entry, bool solicited)
    {
        add() = entry;
        announce(solicited || entry.wc.status != IBV_WC_SUCCESS);
    }
    /// The same in two steps, for a receive's entry that is filled in where it is.
    ibv_wc &add_receive()
    {
        if (asked_ != asked_end_ && quiet()) [[likely]]
            return *asked_++;
        Entry &entry = add();
        entry.send_queue_tail = nullptr;
        return entry.wc;
    }
    void announce(bool urgent)
    {
        if (util::seldom(armed_ != Armed::no) && (urgent || armed_ == Armed::any))
            notify();
    }

    bool quiet() const { return util::usually(head_ == tail_) && util::usually(!overrun_); }

    /// Returns the number of entries, or -EOVERFLOW once an overrun queue is empty.
    int poll(int count, ibv_wc *out) { return quiet() ? 0 : take(count, out); }
    /// The same after `progress`, whose receives go straight to the caller.
    template <class Progress>
    int poll(int count, ibv_wc *out, Progress progress)
    {
        asked_ = out;
        asked_end_ = out + std::clamp(count, 0, cqe);
        progress();
        const auto given = static_cast<int>(std::exchange(asked_, asked_end_) - out);
        if (quiet())
            return given;
        return given > 0 ? given + std::max(take(count - given, out + given), 0) : take(count, out);
    }

    void arm(bool solicited_only);

    /// Drops the entries of a QP that is destroyed or reset.
    void purge(uint32_t qpn);

    unsigned users = 0;
    unsigned unacknowledged_events = 0;

private:
    enum class Armed { no, solicited, any };

    bool full() const { return overrun_ || head_ - tail_ == static_cast<uint32_t>(cqe); }
    Entry &add()
    {
        overrun_ = full();
        return overrun_ ? lost_ : at(head_++);
    }
    void notify();
    int take(int count, ibv_wc *out);
    Entry &at(uint32_t index) { return entries_[index & mask_]; }

    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t mask_;
    bool overrun_ = false;
    Armed armed_ = Armed::no;
    std::unique_ptr<Entry[]> entries_;
    ibv_wc *asked_ = nullptr; ///< what is left of the array of a poll that is under way
    ibv_wc *asked_end_ = nullptr;
    Entry lost_{};
};

} // namespace shmverbs
