// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter.hpp"
#include "vcntr/protocol/wire.hpp"

#include <map>

namespace vcntr {

/// An endpoint's signals: numbered counts that peers add to by immediate data or by a message, so
/// that none takes a QP. The first are counters of the application's, and the rest are schedules'.
class SignalTable {
public:
    static constexpr uint32_t kMaxBound = 1U << FI_VCNTR_SIGNAL_BITS;

    class Sink {
    public:
        /// The index is from the start of its range.
        virtual void signalled(uint32_t index, uint64_t amount) = 0;

    protected:
        ~Sink() = default;
    };

    /// Has the sink get a range of signals, for as long as it lives.
    class Range {
    public:
        /// Throws FI_ENOSPC if there are not so many in a row.
        Range(SignalTable &table, Sink &sink, uint32_t count)
            : table_(table), first_(table.find_room(count))
        {
            table.ranges_.emplace(first_, Entry{first_ + count, &sink});
        }
        Range(const Range &) = delete;
        Range &operator=(const Range &) = delete;
        ~Range() { table_.ranges_.erase(first_); }

        uint32_t first() const { return first_; }

    private:
        SignalTable &table_;
        uint32_t first_;
    };

    /// All or none. The counters must outlive the table.
    void bind(uint32_t first, std::span<Counter *const> counters);
    [[gnu::noinline]] void raise(uint32_t signal, uint64_t amount);

private:
    struct Entry {
        uint32_t end;
        Sink *sink;
    };

    uint32_t find_room(uint32_t count);

    std::vector<Counter *> bound_;
    std::map<uint32_t, Entry> ranges_;
    uint32_t next_ = kMaxBound;
};

} // namespace vcntr
