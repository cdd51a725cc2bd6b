// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The lock, the policy for yields, and the table of handles that the device is built on.
#include "shmverbs/core/yield_policy.hpp"
#include "util/biased_lock.hpp"
#include "util/handle_table.hpp"

#include <criterion/criterion.h>

#include <set>
#include <thread>

namespace {

/// Notices two threads inside at once.
struct Room {
    void visit(bool linger)
    {
        const util::Guard guard(lock);
        const uint64_t before = visits;
        if (linger)
            sched_yield();
        std::atomic_signal_fence(std::memory_order_seq_cst);
        visits = before + 1;
    }

    util::BiasedLock lock;
    uint64_t visits = 0;
};

/// Each thread visits in runs that are long enough to win the favour, and is cut in on.
void loses_no_visit(unsigned thread_count, unsigned visits_each)
{
    Room room;
    std::vector<std::thread> threads(thread_count);
    for (std::thread &thread : threads)
        thread = std::thread([&] {
            for (unsigned visit = 1; visit <= visits_each; ++visit) {
                room.visit(visit % 1009 == 0);
                if (visit % 701 == 0)
                    std::this_thread::sleep_for(std::chrono::microseconds(1));
            }
        });
    for (std::thread &thread : threads)
        thread.join();
    cr_assert_eq(room.visits, uint64_t{thread_count} * visits_each);
}

using SmallTable = util::HandleTable<int, 12>;

} // namespace

TestSuite(biased_lock, .timeout = 60);

Test(biased_lock, it_excludes_as_the_favour_moves_between_threads)
{
    loses_no_visit(3, 100000);
}

Test(biased_lock, it_excludes_with_more_threads_than_seats)
{
    loses_no_visit(24, 10000);
}

Test(biased_lock, another_thread_waits_for_the_favourite_to_leave)
{
    Room room;
    for (int visit = 0; visit < 1000; ++visit)
        room.visit(false);
    std::thread other;
    {
        const util::Guard guard(room.lock);
        other = std::thread([&] { room.visit(false); });
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
        cr_expect_eq(room.visits, 1000);
    }
    other.join();
    cr_assert_eq(room.visits, 1001);
}

Test(yield_policy, a_slow_yield_that_nobody_took_is_no_sign_of_a_crowd)
{
    shmverbs::YieldPolicy policy;
    unsigned most_polls = 0;
    for (int yield = 0; yield < 1000; ++yield) {
        policy.yielded(std::chrono::microseconds(5));
        unsigned polls = 0;
        while (policy.can_wait())
            ++polls;
        most_polls = std::max(most_polls, polls);
    }
    cr_assert_geq(most_polls, 1000);
}

Test(yield_policy, threads_that_take_turns_in_vain_yield_ever_more_seldom)
{
    shmverbs::YieldPolicy policy;
    const auto yield = [&] { policy.yielded(std::chrono::milliseconds(1)); };
    for (int turn = 0; turn < 10; ++turn) {
        yield();
        std::thread(yield).join();
    }
    unsigned polls = 0;
    while (policy.can_wait())
        ++polls;
    cr_assert_eq(polls, 2048);
}

TestSuite(handle_table, .timeout = 60);

Test(handle_table, a_handle_finds_its_object_until_it_is_erased)
{
    SmallTable table;
    int one = 0;
    int other = 0;
    const uint32_t first = table.insert(&one);
    const uint32_t second = table.insert(&other);
    cr_assert(table.find(first) == &one && table.size() == 2);
    table.erase(first);
    cr_assert(!table.find(first) && table.find(second) == &other && table.size() == 1);
}

Test(handle_table, numbers_that_were_never_given_out_find_nothing)
{
    SmallTable table;
    int object = 0;
    const uint32_t handle = table.insert(&object);
    for (const uint32_t number : {0U, handle + 1, handle - 1, handle << 1, UINT32_MAX})
        cr_assert_null(table.find(number));
}

Test(handle_table, a_reused_slot_has_a_new_handle)
{
    util::HandleTable<int, 24> table;
    std::set<uint32_t> seen{0};
    int object = 0;
    for (int round = 0; round < 20000; ++round) {
        const uint32_t handle = table.insert(&object);
        cr_assert(handle < 1U << 24 && seen.insert(handle).second);
        table.erase(handle);
    }
}

Test(handle_table, a_full_table_refuses_until_a_handle_is_erased)
{
    SmallTable table;
    int object = 0;
    uint32_t last = 0;
    for (uint32_t count = 0; count < SmallTable::kCapacity; ++count)
        last = table.insert(&object);
    cr_assert_lt(last, 1U << 12);
    cr_assert_throw(table.insert(&object), std::bad_alloc);
    table.erase(last);
    cr_assert(table.find(table.insert(&object)) && !table.find(last));
}
