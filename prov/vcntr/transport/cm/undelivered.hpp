// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/timer.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <vector>

namespace vcntr {

class CmConnection;

/// Receives whose messages could not be stored for lack of memory. Their senders count them as
/// sent, so each keeps its buffer until another try works. When no buffer is left, the device holds
/// the senders back.
class Undelivered {
public:
    struct Receive {
        CmConnection *from;
        ibv_wc wc;
        uint32_t buffer;
    };

    /// Its owner calls retry() when the timer fires.
    Undelivered(Timer &timer, size_t buffers) : timer_(timer) { receives_.reserve(buffers); }

    bool empty() const { return receives_.empty(); }

    /// It allocates nothing.
    [[gnu::noinline]] void add(const Receive &receive)
    {
        receives_.push_back(receive);
        timer_.fire_by(util::Clock::now() + kPause);
    }

    bool holds(uint32_t buffer) const
    {
        return std::ranges::find(receives_, buffer, &Receive::buffer) != receives_.end();
    }

    /// Offers them again, oldest first, until `deliver` returns false. `repost` gets the buffers.
    void retry(util::Time now, const auto &deliver, const auto &repost)
    {
        while (!receives_.empty() && deliver(receives_.front())) {
            const uint32_t buffer = receives_.front().buffer;
            receives_.erase(receives_.begin());
            repost(buffer);
        }
        if (!receives_.empty())
            timer_.fire_by(now + kPause);
    }

private:
    static constexpr std::chrono::milliseconds kPause{20};

    Timer &timer_;
    std::vector<Receive> receives_;
};

} // namespace vcntr
