// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter_word.hpp"

namespace vcntr {

/// A counter's words, where it takes the device to write one or to make it safe to show. The Adder
/// has them written with no lock held.
class FarWords {
public:
    struct Contents {
        bool operator==(const Contents &) const = default;

        uint64_t value = 0;
        uint64_t errors = 0;
    };

    /// What is known of the GPU that watches them.
    struct Gpu {
        /// It sees the data that was counted only after a flush of this.
        std::optional<Loopback::Word> flush{};
        /// Has it store the value itself, for when the device has failed. It calls its second
        /// argument while it waits. It can be empty.
        std::function<void(uint64_t, const std::function<void()> &)> store{};
    };

    /// Zeroes them.
    FarWords(Loopback &loopback, CounterWord value, CounterWord errors, Gpu gpu);

    /// Writes those that differ. Returns false if that has to be tried again.
    bool write(const Contents &contents) noexcept;

private:
    void store(const CounterWord &word, uint64_t contents);
    void store_value(uint64_t value);
    void store_by_device(uint64_t value);

    Loopback &loopback_;
    CounterWord value_;
    CounterWord errors_;
    Gpu gpu_;
    Contents written_;
};

} // namespace vcntr
