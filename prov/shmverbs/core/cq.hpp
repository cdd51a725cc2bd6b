// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Completion queues and their event channels.
#pragma once

#include "shmverbs/core/async_events.hpp"
#include "util/fd.hpp"

#include <infiniband/verbs.h>

#include <deque>
#include <memory>

namespace shmverbs {

class Cq;

struct CompChannel : ibv_comp_channel {
    explicit CompChannel(ibv_context *owner);

    util::Fd semaphore; ///< an eventfd that counts `events`
    std::deque<Cq *> events;
};

class Cq : public ibv_cq {
public:
    struct Entry {
        ibv_wc wc;
        /// As on a NIC, send queue slots are freed only when a completion is polled. Polling this
        /// entry stores `new_tail` here, unless the pointer is null.
        uint32_t *send_queue_tail;
        uint32_t new_tail;
    };

    Cq(ibv_context *owner, int size, void *user_context, CompChannel *events, AsyncEvents &errors);
    Cq(const Cq &) = delete;
    Cq &operator=(const Cq &) = delete;
    ~Cq();

    /// Adds an entry. If the queue is full, this and all later entries are lost.
    void push(const Entry &entry, bool solicited)
    {
        if (overrun_ || head_ - tail_ == static_cast<uint32_t>(cqe))
            overrun();
        else
            at(head_++) = entry;
        if (armed_ == Armed::any ||
            (armed_ == Armed::solicited && (solicited || entry.wc.status != IBV_WC_SUCCESS)))
            notify();
    }

    /// Whether a poll would find neither an entry nor an overrun.
    bool empty() const { return head_ == tail_ && !overrun_; }
    /// Returns the number of entries, or -EOVERFLOW once an overrun queue has no more.
    int poll(int count, ibv_wc *out) { return empty() ? 0 : take(count, out); }

    /// As ibv_req_notify_cq().
    void arm(bool solicited_only);

    /// Drops the entries of a QP that is destroyed or reset.
    void purge(uint32_t qpn);

    unsigned users = 0;
    unsigned unacknowledged_events = 0;

private:
    enum class Armed { no, solicited, any };

    void overrun();
    void notify();
    int take(int count, ibv_wc *out);
    Entry &at(uint32_t index) { return entries_[index & mask_]; }

    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t mask_;
    bool overrun_ = false;
    Armed armed_ = Armed::no;
    std::unique_ptr<Entry[]> entries_;
    AsyncEvents &errors_;
};

} // namespace shmverbs
