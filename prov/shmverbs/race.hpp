// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Whether long requests should travel by direct copy or through the rings.
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

namespace shmverbs {

enum class Way : uint8_t { direct, ring };

/// The rings are the faster way while both ends poll on CPUs that share a cache, and the direct
/// copy is at most other times. So a responder times what it serves, in *heats*, and advises the
/// way that leads. Now and then it gives the other a trial.
template <class Clock = util::Clock>
class Race {
public:
    /// For a shorter request, two copies cost less than a system call that pins its pages.
    static constexpr uint32_t kShortest = 128 * 1024;
    static constexpr uint32_t kLongestHeat = 1024 * 1024;
    /// How many heats the leader runs for each of the other's.
    static constexpr unsigned kFewestBetween = 4;
    static constexpr unsigned kMostBetween = 64;

    Way advice() const { return until_trial_ > 0 ? leader_ : other(leader_); }

    /// Before each attempt at a piece, with what remains of its request.
    void begin(Way way, uint32_t remaining)
    {
        // A short part of a request takes the rings whatever the advice, and counts against that.
        if (way == Way::direct && way_ == Way::ring)
            abandon();
        if (left_ > 0 || remaining < kShortest)
            return;
        way_ = way;
        left_ = length_ = std::min(remaining, kLongestHeat);
        start_ = Clock::now();
    }

    /// After that piece has been served. Returns whether it has ended a heat.
    bool served(uint32_t piece)
    {
        if (left_ == 0)
            return false;
        left_ -= std::min(piece, left_);
        if (left_ == 0)
            judge(static_cast<float>((Clock::now() - start_).count()) /
                  static_cast<float>(length_));
        return left_ == 0;
    }

    void abandon() { left_ = 0; }

private:
    static constexpr float kUnknown = std::numeric_limits<float>::infinity();
    /// Of one heat in the leader's mean.
    static constexpr float kWeight = 0.125;

    static Way other(Way way) { return way == Way::ring ? Way::direct : Way::ring; }

    void judge(float cost)
    {
        if (way_ == leader_) {
            leading_ = leading_ == kUnknown ? cost : leading_ + kWeight * (cost - leading_);
            until_trial_ -= until_trial_ > 0 ? 1 : 0;
        } else {
            // A trial lasts for as many heats as the requester has sent by its end.
            trailing_ = cost;
            if (until_trial_ == 0)
                between_ = std::min(2 * between_, kMostBetween);
            until_trial_ += between_;
        }
        if (trailing_ < leading_) {
            std::swap(leading_, trailing_);
            leader_ = other(leader_);
            until_trial_ = between_ = kFewestBetween;
        }
    }

    // The heat that is under way, if any bytes are left
    uint32_t left_ = 0;
    uint32_t length_ = 0;
    Way way_ = Way::ring;
    typename Clock::time_point start_;

    Way leader_ = Way::direct;
    float leading_ = kUnknown; ///< time for a byte
    float trailing_ = kUnknown;
    unsigned between_ = kFewestBetween;
    uint64_t until_trial_ = kFewestBetween;
};

} // namespace shmverbs
