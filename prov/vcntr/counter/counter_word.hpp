// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/chores.hpp"
#include "vcntr/verbs/loopback.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <atomic>

namespace vcntr {

/// Eight bytes of the application's in which a count shows, or none.
class CounterWord {
public:
    CounterWord() = default;

    /// For a dmabuf that the CPU cannot map.
    struct Means {
        const Loopback &loopback;
        Chores &chores;
    };

    /// Checks `count` words that are `stride` bytes apart, and returns the first. It changes none.
    /// `name` is for the Error that it throws.
    static CounterWord check(const fi_vcntr_word &given, size_t count, size_t stride,
                             const char *name, const Means &means);

    explicit operator bool() const { return place_.address || is_far(); }
    /// Whether only the device reaches it, and so store() must not be called.
    bool is_far() const { return rkey_.has_value(); }
    Loopback::Word far() const { return {place_.offset, *rkey_}; }
    /// The word that many bytes on.
    CounterWord operator+(size_t bytes) const;
    /// Whether any is in both of the arrays that begin with these.
    bool overlaps(const CounterWord &other, size_t count, size_t stride) const;

    /// Its descriptor is valid only in the call that gave it.
    const WordAddress &place() const { return place_; }
    void store(uint64_t value) const
    {
        std::atomic_ref(*place_.address).store(value, std::memory_order_release);
        // Stores to a device's memory can wait in the CPU, and pass each other there.
        if (mapping_)
            std::atomic_thread_fence(std::memory_order_seq_cst);
    }

private:
    void map(size_t length, const char *name, const Means &means);

    WordAddress place_{nullptr, -1, 0};
    std::shared_ptr<void> mapping_; ///< of a dmabuf, or its region, for all words of an array
    std::optional<uint32_t> rkey_;
};

} // namespace vcntr
