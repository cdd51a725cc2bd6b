// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/driver.hpp"

#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace vcntr::gpu {

/// Running totals in host memory that streams raise. A stream can only store a constant, so it has
/// a total to itself for as long as it has stores pending.
class Totals {
public:
    /// The words hold 0, and `address` is the GPU's for the first.
    Totals(std::span<const uint64_t> words, CUdeviceptr address)
        : words_(words), address_(address), owners_(words.size()), promised_(words.size())
    {}

    /// What each word will hold when the streams have run. Read them atomically.
    std::span<const uint64_t> promised() const { return promised_; }
    bool pending();

    /// Calls `first`, which can enqueue something, and then has the stream raise a total. If too
    /// many streams have stores pending, it does neither and returns false.
    bool raise_after(CUstream stream, uint64_t amount, const std::function<void()> &first);

private:
    /// The handles of default streams stand for another stream in each context and thread.
    struct Owner {
        CUstream stream;
        CUcontext context;
        std::thread::id thread;

        bool operator==(const Owner &) const = default;
    };

    bool is_pending(size_t index) const;
    /// Returns the index of the stream's word, unless all are taken.
    std::optional<size_t> promise(CUstream stream, uint64_t amount);

    std::span<const uint64_t> words_;
    CUdeviceptr address_;
    std::mutex mutex_;
    std::vector<Owner> owners_;
    std::vector<uint64_t> promised_;
};

} // namespace vcntr::gpu
