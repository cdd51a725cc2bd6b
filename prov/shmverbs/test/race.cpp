// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The choice between direct copy and the rings, on a clock that the tests turn.
#include "shmverbs/race.hpp"

#include <criterion/criterion.h>

namespace {

using shmverbs::Way;

struct HandClock {
    using time_point = util::Time;
    static time_point now() { return time; }
    static inline time_point time;
};

using Race = shmverbs::Race<HandClock>;
constexpr uint32_t kPiece = 16 * 1024;

/// A requester that does as it is advised, and what a byte costs it either way, in ns.
struct Track {
    /// Returns how many heats have ended.
    unsigned serve(Way way, uint32_t length)
    {
        unsigned heats = 0;
        for (uint32_t remaining = length; remaining > 0;) {
            const uint32_t piece = std::min(remaining, kPiece);
            race.begin(way, remaining);
            HandClock::time += std::chrono::nanoseconds(way == Way::ring ? ring : direct) * piece;
            heats += race.served(piece) ? 1 : 0;
            remaining -= piece;
        }
        return heats;
    }

    /// Returns how many of that many requests have taken the rings.
    unsigned by_ring(unsigned requests)
    {
        unsigned count = 0;
        for (unsigned request = 0; request < requests; ++request) {
            count += race.advice() == Way::ring ? 1 : 0;
            serve(race.advice(), Race::kShortest);
        }
        return count;
    }

    unsigned direct = 0;
    unsigned ring = 0;
    Race race{};
};

constexpr unsigned kSettled = 200;
constexpr unsigned kLap = Race::kMostBetween + 1;

} // namespace

Test(race, the_slower_way_is_left_with_its_trials)
{
    Track track{.direct = 10, .ring = 11};
    track.by_ring(kSettled);
    cr_expect_eq(track.by_ring(10 * kLap), 10);

    track = {.direct = 11, .ring = 10};
    track.by_ring(kSettled);
    cr_expect_eq(track.by_ring(10 * kLap), 10 * kLap - 10);
}

Test(race, a_way_that_has_become_faster_wins_its_next_trial)
{
    Track track{.direct = 10, .ring = 20};
    track.by_ring(kSettled);
    track.ring = 5;
    track.by_ring(kLap);
    cr_expect_geq(track.by_ring(20), 18);
}

Test(race, a_leader_that_has_become_slower_loses_without_a_trial)
{
    Track track{.direct = 20, .ring = 10};
    track.by_ring(kSettled);
    while (track.by_ring(1) == 1) {
    }
    track.ring = 1000;
    cr_expect_eq(track.by_ring(Race::kFewestBetween), 1);
}

Test(race, one_somewhat_slow_heat_does_not_unseat_the_leader)
{
    Track track{.direct = 10, .ring = 20};
    track.by_ring(kSettled);
    while (track.by_ring(1) == 0) {
    }
    track.direct = 50;
    track.by_ring(1);
    cr_expect(track.race.advice() == Way::direct);
}

Test(race, a_trial_of_a_whole_window_is_followed_by_as_long_a_pause_for_each_heat)
{
    constexpr unsigned kWindow = 8;
    Track track{.direct = 10, .ring = 20};
    track.by_ring(kSettled);
    while (track.race.advice() != Way::ring)
        track.by_ring(1);
    for (unsigned request = 0; request < kWindow; ++request)
        track.serve(Way::ring, Race::kShortest);
    cr_expect_eq(track.by_ring(kWindow * Race::kMostBetween), 0);
    cr_expect_eq(track.by_ring(1), 1);
}

Test(race, a_short_request_is_no_heat_and_a_long_one_is_several)
{
    Track track{.direct = 10, .ring = 10};
    cr_expect_eq(track.serve(Way::ring, Race::kShortest - 1), 0);
    cr_expect_eq(track.serve(Way::ring, Race::kShortest), 1);
    cr_expect_eq(track.serve(Way::ring, 3 * Race::kLongestHeat + 1), 3);
}

Test(race, a_heat_that_is_abandoned_or_leaves_the_rings_is_not_judged)
{
    Race race;
    race.begin(Way::ring, Race::kShortest);
    race.abandon();
    cr_expect_not(race.served(Race::kShortest));

    race.begin(Way::ring, Race::kShortest);
    race.served(kPiece);
    race.begin(Way::direct, Race::kShortest - kPiece);
    cr_expect_not(race.served(Race::kShortest - kPiece));
}

Test(race, a_direct_heat_takes_in_a_short_part_that_takes_the_rings)
{
    Race race;
    race.begin(Way::direct, Race::kShortest);
    race.served(Race::kShortest - kPiece);
    race.begin(Way::ring, kPiece);
    cr_expect(race.served(kPiece));
}
