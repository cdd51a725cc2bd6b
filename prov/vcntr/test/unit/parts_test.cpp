// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The classes that need no transport.
#include "bench.hpp"

#include "vcntr/transport/cm/session.hpp"

using namespace unit;

namespace {

/// Notes its name when it fires, and the negated name when it is cancelled.
struct Noting final : Trigger {
    Noting(uint64_t threshold, bool deferred, intptr_t name, std::vector<intptr_t> &in)
        : Trigger({threshold, deferred, reinterpret_cast<void *>(name)}, nullptr), notes(in)
    {}
    bool fire() noexcept override { return note(1); }
    bool cancel() noexcept override { return note(-1); }
    Counter *target() const override { return nullptr; }
    bool note(intptr_t sign)
    {
        notes.push_back(sign * reinterpret_cast<intptr_t>(terms.name));
        return true;
    }

    std::vector<intptr_t> &notes;
};

Handshake stamped(Session &by, Handshake::Type type)
{
    Handshake packet{.type = type};
    by.stamp(packet);
    return packet;
}

Request receive_of(uint64_t tag, uint64_t ignore)
{
    return {{}, nullptr, {}, nullptr, 0, 0, tag, ignore};
}

} // namespace

Test(reorder, numbers_wrap_round_in_32_bits)
{
    Reorder reorder;
    cr_assert(reorder.has_seen(reorder.widen(UINT32_MAX)));
    cr_assert(!reorder.has_seen(reorder.widen(INT32_MAX)));
}

Test(reorder, run_of_skipped_numbers_takes_the_memory_of_one)
{
    Reorder reorder;
    reorder.skip(1);
    const size_t one = reorder.bytes();
    for (uint64_t number = 1000; number > 1; --number)
        reorder.skip(number);
    cr_assert_eq(reorder.bytes(), one);
    reorder.skip(0);
    cr_assert(reorder.bytes() == 0 && reorder.is_next(1001));
}

Test(match_queues, oldest_receive_wins_whatever_its_mask_and_however_long_the_queue)
{
    Bench bench;
    std::list<RxRequest> receives;
    ReceiveQueue queue;
    for (uint64_t tag = 100; tag < 200; ++tag)
        queue.push(receives.emplace_back(receive_of(tag, 0)));
    RxRequest &masked = receives.emplace_back(receive_of(0, 7));
    RxRequest &exact = receives.emplace_back(receive_of(5, 0));
    queue.push(masked);
    queue.push(exact);
    cr_assert_eq(queue.find(bench.peer(), 5), &masked);
    queue.remove(masked);
    cr_assert(queue.find(bench.peer(), 5) == &exact && !queue.find(bench.peer(), 6));
}

Test(match_queues, oldest_message_wins_for_more_masks_than_are_indexed)
{
    Bench bench;
    MessageQueue queue;
    for (uint64_t tag = 1 << 16; tag-- > 0;)
        queue.push({{{.type = wire::Type::eager, .tag = tag}, {}}, refer_to(&bench.peer())});
    for (unsigned bits = 0; bits < 12; ++bits) {
        const uint64_t ignore = (uint64_t{1} << bits) - 1;
        cr_assert_eq((*queue.find({nullptr, 0, ignore}))->header.tag, ignore);
    }
    cr_assert(!queue.find({&bench.peer(1), 0, UINT64_MAX}));
}

Test(triggers, they_fire_by_threshold_and_then_by_arrival_and_errors_count_for_deferred_work)
{
    Bench bench;
    std::vector<intptr_t> fired;
    Counter counter(bench.domain.worker, bench.domain.monitor, FI_WAIT_NONE, false, nullptr);
    intptr_t name = 0;
    for (const auto &[threshold, deferred] :
         {std::pair{3, false}, {1, true}, {2, false}, {1, false}, {4, true}, {4, false}})
        bench.domain.triggers.schedule(
            counter, std::make_unique<Noting>(threshold, deferred, ++name, fired));
    counter.add(3);
    cr_assert(is(fired, {2, 4, 3, 1}));
    counter.add_errors(1);
    cr_assert(is(fired, {2, 4, 3, 1, 5}));
}

Test(triggers, cancel_takes_only_the_work_with_that_name_and_threshold)
{
    Bench bench;
    std::vector<intptr_t> fired;
    Counter counter(bench.domain.worker, bench.domain.monitor, FI_WAIT_NONE, false, nullptr);
    TriggerScheduler &triggers = bench.domain.triggers;
    const auto take = [&](uint64_t threshold, intptr_t name) {
        return triggers.take_work(counter, threshold, reinterpret_cast<void *>(name)) != nullptr;
    };
    triggers.schedule(counter, std::make_unique<Noting>(2, true, 1, fired));
    cr_assert(!take(1, 1) && !take(2, 2));
    triggers.schedule(counter, std::make_unique<Noting>(2, true, 2, fired));
    cr_assert(take(2, 2) && triggers.waiting() == 1);
    counter.add(2);
    cr_assert(is(fired, {1}));
}

Test(timers, each_fires_once_at_its_earliest_time_and_one_that_throws_fires_again)
{
    Bench bench;
    TimerHeap heap(bench.domain.lock(), bench.domain.worker.doorbell());
    std::vector<int> fired;
    const util::Time start = util::Clock::now();
    Timer late(heap, [&](util::Time) { fired.push_back(1); });
    Timer throwing(heap, [&](util::Time) {
        fired.push_back(2);
        if (fired.size() == 1)
            throw std::bad_alloc();
    });
    late.fire_by(start + 3ms);
    late.fire_by(start + 1h);
    throwing.fire_by(start + 1h);
    throwing.fire_by(start + 1ms);
    heap.run(start + 2ms);
    cr_assert(is(fired, {2}));
    heap.run(start + 2h);
    cr_assert(is(fired, {2, 1, 2}) && heap.next() == util::kNever);
}

Test(timers, one_that_arms_itself_waits_for_the_next_run)
{
    Bench bench;
    TimerHeap heap(bench.domain.lock(), bench.domain.worker.doorbell());
    int fired = 0;
    Timer timer(heap, [&](util::Time now) {
        ++fired;
        timer.fire_by(now);
    });
    timer.fire_now();
    heap.run(util::Clock::now());
    cr_assert_eq(fired, 1);
}

Test(session, handshakes_of_an_earlier_session_are_told_from_those_of_the_next)
{
    using enum Session::Verdict;
    Session a(1);
    Session b(5);
    cr_assert(b.judge(stamped(a, Handshake::Type::ping)) == current && !a.committed());
    const Handshake first = stamped(a, Handshake::Type::request);
    cr_assert(b.judge(first) == current && a.judge(stamped(b, Handshake::Type::accept)) == current);

    const Handshake disconnect = stamped(a, Handshake::Type::disconnect);
    b.restart(6);
    cr_assert(b.judge(disconnect) == for_earlier && b.judge(first) == stale);
    cr_assert(a.judge(stamped(b, Handshake::Type::restarted)) == restarted);
    a.restart(2);
    cr_assert(b.judge(stamped(a, Handshake::Type::request)) == current);
}

Test(object_pool, objects_are_destroyed_once_and_survive_a_shrink)
{
    const auto token = std::make_shared<int>();
    {
        util::ObjectPool<std::shared_ptr<int>> pool;
        std::vector<decltype(pool)::Owned> objects;
        objects.reserve(1000);
        for (int count = 0; count < 1000; ++count)
            objects.push_back(pool.make(token));
        const std::shared_ptr<int> *kept = objects[500].release();
        objects.clear();
        pool.shrink();
        cr_assert(pool.size() == 1 && *kept == token && token.use_count() == 2);
    }
    cr_assert_eq(token.use_count(), 1);
}

Test(poll_pace, it_asks_for_one_second_look_when_polls_get_fewer)
{
    util::PollPace pace;
    util::Time now;
    uint64_t polls = 0;
    const auto look = [&](util::Duration after, uint64_t more) {
        return pace.goes_on(polls += more, now += after);
    };
    pace.start(polls, now);
    cr_assert(look(1ms, 1000) && pace.has_slowed()); // since it knows no earlier rate
    cr_assert(look(50us, 1) && !pace.has_slowed());
    cr_assert(look(2ms, 1900) && !pace.has_slowed());
    cr_assert(look(1ms, 500) && pace.has_slowed());
    cr_assert(!look(50us, 0));
}
