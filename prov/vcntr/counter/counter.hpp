// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/source.hpp"
#include "vcntr/counter/waitable.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <vector>

namespace vcntr {

class Event;

/// The value and error count of an fi_cntr.
///
/// Device counters belong to the lanes, so a counter subscribes to them. Its value is their sum
/// plus an addend, which takes up the baselines, set, add, and whatever the host counts.
class Counter final : public Waitable {
public:
    /// A counter's tie to one kind of event on one endpoint.
    struct Binding {
        const Event *event;
        uint64_t flag;           ///< FI_WRITE and so on
        Source *source;          ///< null if the host counts
        const char *host_reason; ///< why there is no source
    };

    Counter(Driver &driver, fi_wait_obj kind, bool counts_bytes)
        : Waitable(driver, kind), counts_bytes_(counts_bytes)
    {}

    bool counts_bytes() const { return counts_bytes_; }
    void bind(const Binding &binding);
    void unbind(const Event &event);

    /// The application's read, which makes progress by that call.
    template <class Progress>
    uint64_t read(Progress progress)
    {
        if ((++reads_ & progress_mask_) == 0)
            progress();
        if (const uint64_t counted = sample(); counted != shown_) [[unlikely]]
            show(counted);
        return seen_value_ = shown_ + addend_;
    }
    uint64_t read_errors();

    void add(uint64_t amount);
    void set(uint64_t value);
    void add_errors(uint64_t amount) { change_errors(errors_ + amount); }
    void set_errors(uint64_t errors);

    /// These two return what fi_cntr_wait() and fi_trywait() do.
    int wait(uint64_t threshold, int timeout);
    int try_wait();

    void count_on_host(uint64_t amount)
    {
        by_host_ += amount;
        addend_ += amount;
        if (watched()) [[unlikely]]
            look();
    }
    /// `entry` lives until the application has read the CQ's error entry.
    void count_failure(const std::shared_ptr<const void> &entry);

    fi_vcntr_cntr_info describe();
    bool look() override;

private:
    uint64_t sample()
    {
        if (only_source_) [[likely]]
            return only_source_->sample();
        return sample_all();
    }
    uint64_t sample_all();
    void show(uint64_t counted);
    void change_errors(uint64_t errors);
    void rebase(uint64_t amount);

    std::vector<Source *> sources_;
    Source *only_source_ = nullptr; ///< set if there is just one
    /// A value that only the device moves needs no progress, so only one read in a few makes any.
    unsigned progress_mask_ = 0;
    unsigned reads_ = 0;
    uint64_t shown_ = 0; ///< their sum at the last read
    uint64_t addend_ = 0;
    uint64_t errors_ = 0;

    // What the application last learned, and what the armed descriptor stands for.
    uint64_t seen_value_ = 0;
    uint64_t seen_errors_ = 0;
    uint64_t fd_value_ = 0;

    uint64_t wake_at_ = UINT64_MAX; ///< the lowest threshold awaited
    std::atomic<uint64_t> error_changes_ = 0;
    /// The last failure's error entry, until the application has heard of it one way or another.
    std::weak_ptr<const void> unheard_failure_;

    uint64_t by_host_ = 0;
    uint64_t device_addend_ = 0; ///< the part of the addend that stands for subscriptions
    bool counts_bytes_;
    std::vector<Binding> bindings_;
};

} // namespace vcntr
