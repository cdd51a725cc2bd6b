// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/worker.hpp"

#include <deque>
#include <memory>
#include <string>
#include <vector>

namespace vcntr {

/// The entries of an fi_cq. It grows rather than overrun.
class CompletionQueue final : public WaitObject {
public:
    struct Failure {
        fi_cq_tagged_entry entry;
        fi_addr_t source;
        size_t overflow;
        int error;
        int status; ///< the device's, or 0
        uint32_t vendor_err;
        std::string peer;  ///< its names, if there is one
        const char *cause; ///< why that is lost, or null
    };

    CompletionQueue(Worker &worker, fi_wait_obj kind, size_t entry_size)
        : WaitObject(worker, kind), worker_(worker), entry_size_(entry_size)
    {}

    void push(const fi_cq_tagged_entry &entry, fi_addr_t source)
    {
        assert(worker_.lock().held());
        make_room();
        ring_[head_++ & mask_] = {entry, source};
        wake_all();
    }
    /// After this, the next push of a success cannot fail.
    void make_room()
    {
        if (head_ - tail_ > mask_)
            grow();
    }
    size_t size() const { return head_ - tail_; }
    /// Returns the queue's copy, which lives until it is read.
    std::shared_ptr<const Failure> push(Failure failure);

    /// These return what fi_cq_readfrom(), fi_cq_sreadfrom() and fi_trywait() do. The first makes
    /// no progress, and the second takes the lock itself. `sources` can be null.
    ssize_t read(void *entries, size_t count, fi_addr_t *sources)
    {
        if (!failures_.empty())
            return -FI_EAVAIL;
        return head_ == tail_ ? -FI_EAGAIN : take(entries, count, sources);
    }
    ssize_t wait(void *entries, size_t count, fi_addr_t *sources, int timeout);
    int try_wait(bool clears_fd = true);

    std::optional<Failure> read_failure();

    /// Ends the waits that are under way, or else the next one.
    void signal();
    /// For a wait to note as it begins. It needs no lock.
    uint64_t signals_heard() const { return signals_heard_; }
    /// Whether a wait that began with that note is to end.
    bool hear_signal(uint64_t heard_before)
    {
        signals_heard_.store(signals_, std::memory_order_relaxed);
        return signals_ != heard_before;
    }

    /// Hands all its entries to another queue under the same lock.
    void move_to(CompletionQueue &other);

private:
    struct Success {
        fi_cq_tagged_entry entry;
        fi_addr_t source;
    };

    ssize_t take(void *entries, size_t count, fi_addr_t *sources);
    [[gnu::noinline]] void grow();

    Worker &worker_;
    size_t head_ = 0;
    size_t tail_ = 0;
    size_t mask_ = 255;
    std::vector<Success> ring_ = std::vector<Success>(mask_ + 1);
    size_t entry_size_; ///< every format is a prefix of the tagged one
    std::deque<std::shared_ptr<Failure>> failures_;
    uint64_t signals_ = 0;
    std::atomic<uint64_t> signals_heard_ = 0;
};

} // namespace vcntr
