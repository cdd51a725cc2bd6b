// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "vcntr/verbs/slab.hpp"

#include <atomic>
#include <mutex>

namespace vcntr {

/// Reads and writes words that the CPU cannot reach, by RDMA from the device to itself. It makes
/// its QP at the first use. A call waits for its request, and so must not hold a worker's lock.
class Loopback {
public:
    struct Word {
        uint64_t address;
        uint32_t rkey;
    };

    explicit Loopback(const Device &device) : device_(device) {}

    /// The words have their offsets in the dmabuf for addresses.
    Owned<ibv_mr> reach(int dmabuf, uint64_t offset, size_t length) const;

    // These throw if the request fails, which then has no later effect.
    void write(const Word &word, uint64_t value) { transfer(word, value); }
    /// Reads the word, after which its GPU has all that the device has written there before.
    void flush(const Word &word) { transfer(word, std::nullopt); }
    /// Whether a request has failed just now, so that the next would be likely to take as long.
    bool is_down() const { return util::Clock::now() < down_until_.load(); }

private:
    void connect();
    int post(const Word &word, bool writes);
    void transfer(const Word &word, std::optional<uint64_t> value);

    const Device &device_;
    std::mutex mutex_;
    std::optional<Slab> scratch_;
    Owned<ibv_cq> cq_;
    Owned<ibv_ah> ah_; ///< on SRD
    Owned<ibv_qp> qp_;
    uint32_t qkey_ = 0;
    std::atomic<util::Time> down_until_{};
};

} // namespace vcntr
