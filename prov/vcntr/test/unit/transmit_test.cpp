// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The components of a TxContext, on the fake transport.
#include "bench.hpp"

using namespace unit;
using wire::Type;

namespace {

constexpr size_t kLong = wire::kEagerLimit + 1;

void acknowledge(Bench &bench, uint32_t sequence, uint32_t error = 0)
{
    bench.inject({.type = Type::ack, .sequence = sequence, .data = error});
}

void tell_key(Bench &bench, uint32_t sequence, uint64_t key, wire::KeyInfo info)
{
    bench.inject({.type = Type::key_info, .sequence = sequence, .tag = key}, bytes_of(info));
}

/// Sends until the peer's window is used up, and returns how many sends that took.
size_t use_up_credit(Bench &bench)
{
    size_t sends = 0;
    for (; bench.post(OpKind::send, 1, wire::kEagerLimit) == 0; ++sends)
        bench.connection().complete_all();
    bench.completions();
    return sends;
}

} // namespace

Test(ordering, fence_waits_for_earlier_writes_and_holds_what_follows_it)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    bench.post(OpKind::write, 1);
    bench.post(OpKind::write, 2, 8, FI_FENCE);
    bench.post(OpKind::write, 3);
    cr_assert_eq(to.posted.size(), 1);
    cr_assert_gt(to.flushes, 0);
    to.complete();
    cr_assert_eq(to.posted.size(), 2);
    to.complete_all();
    cr_assert(is(bench.completions(), {1, 2, 3}));
}

Test(ordering, fence_behind_a_message_waits_for_the_answer_to_a_barrier)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    bench.post(OpKind::send, 1);
    bench.post(OpKind::read, 2, 8, FI_FENCE);
    cr_assert(is(to.complete_all(), {Type::eager, Type::barrier}));
    cr_assert(is(bench.completions(), {1}));
    acknowledge(bench, 1);
    to.complete_all();
    cr_assert(is(bench.completions(), {2}));
}

Test(ordering, send_does_not_pass_one_that_waits_for_its_registration)
{
    Bench bench;
    bench.post(OpKind::send, 1, kLong);
    bench.post(OpKind::send, 2);
    cr_assert(bench.connection().posted.empty());
    bench.run_chores();
    cr_assert(is(bench.connection().complete_all(), {Type::rendezvous, Type::eager}));
}

Test(ordering, cancel_of_a_held_operation_lets_the_next_one_go)
{
    Bench bench;
    bench.connection().learn_counters(false);
    bench.post(OpKind::read, 1);
    bench.post(OpKind::read, 2, 8, FI_FENCE);
    bench.post(OpKind::read, 3);
    bench.endpoint->cancel(reinterpret_cast<void *>(2));
    cr_assert_eq(bench.connection().posted.size(), 2);
    cr_assert(is(bench.completions(), {-2}));
    cr_assert_eq(bench.last_error, FI_ECANCELED);
}

Test(ordering, operation_to_a_lost_peer_waits_until_that_is_back)
{
    Bench bench;
    bench.connection().lose();
    bench.post(OpKind::send, 1);
    cr_assert(bench.connection().posted.empty() && bench.completions().empty());
    bench.connection().regain();
    cr_assert(is(bench.connection().complete_all(), {Type::eager}));
}

Test(order_rules, only_the_pairs_that_are_asked_for_wait_and_not_on_one_ordered_lane)
{
    Bench bench({.orders = FI_ORDER_RMA_WAW | FI_ORDER_SAW});
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    bench.post(OpKind::send, 1);
    bench.post(OpKind::write, 2);
    bench.post(OpKind::write, 3);
    bench.post(OpKind::read, 4);
    bench.post(OpKind::send, 5);
    cr_assert(to.posted.size() == 4 && to.flushes > 0);
    to.complete();
    to.complete();
    cr_assert_eq(to.posted.size(), 2);
    to.complete();
    cr_assert_eq(to.posted.size(), 2); // the read, and now the send
}

Test(order_rules, write_does_not_pass_one_that_waits_for_the_answer_about_its_key)
{
    Bench bench({.orders = FI_ORDER_WAW, .translated = true});
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    bench.post(OpKind::write, 1, 8, 0, 7);
    to.complete();
    tell_key(bench, 0, 7, {0, wire::KeyInfo::kIsOpen, 0});
    to.complete();

    bench.post(OpKind::write, 2, 8, 0, 8);
    bench.post(OpKind::write, 3, 8, 0, 7);
    cr_assert(is(to.complete_all(), {Type::key_query}));
    tell_key(bench, 1, 8, {0, wire::KeyInfo::kIsOpen, 0});
    to.complete_all();
    cr_assert(is(bench.completions(), {1, 2, 3}));
}

Test(remote_keys, answer_that_no_region_has_a_key_fails_only_what_was_posted_before_the_query)
{
    Bench bench({.translated = true});
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    bench.post(OpKind::write, 1, 8, 0, 7);
    bench.post(OpKind::read, 2, 8, 0, 7);
    tell_key(bench, 0, 7, {.group = 0, .flags = 0, .generation = 0, .query = to.complete().data});
    cr_assert(is(bench.completions(), {-1}) && bench.last_error == FI_EACCES);

    tell_key(bench, 1, 7, {0, wire::KeyInfo::kIsOpen, 0, 0, to.complete().data, 99, 0x20000});
    const Work &read = *to.posted.front().work;
    cr_assert(read.rkey == 99 && read.remote_address == 0x21000);
}

Test(tx_queue, peer_takes_its_depth_and_then_no_more_until_one_completes)
{
    Bench bench;
    bench.connection().learn_counters(false);
    size_t taken = 0;
    while (bench.post(OpKind::write, 1) == 0)
        ++taken;
    cr_assert_eq(taken, 1024 + 2 * Lane::kSignalEvery);
    bench.connection().complete();
    cr_assert_eq(bench.post(OpKind::write, 1), 0);
}

Test(sequencer, send_completes_only_after_both_its_lane_and_its_acknowledgement)
{
    Bench bench;
    bench.post(OpKind::send, 1, 8, FI_DELIVERY_COMPLETE);
    bench.post(OpKind::send, 2, 8, FI_DELIVERY_COMPLETE);
    bench.connection().complete();
    acknowledge(bench, 1);
    cr_assert(bench.completions().empty());
    bench.connection().complete();
    acknowledge(bench, 0);
    cr_assert(is(bench.completions(), {2, 1}));
}

Test(sequencer, message_that_fails_with_a_silent_peer_is_withdrawn_when_that_is_back)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    bench.post(OpKind::send, 1);
    to.lose();
    to.complete({to.error()});
    cr_assert(is(bench.completions(), {-1}) && to.posted.empty());
    to.regain();
    const wire::Header withdrawal = to.complete();
    cr_assert(withdrawal.type == Type::withdraw && withdrawal.tag == 0);
    cr_assert_eq(withdrawal.data, wire::kMessageCost + 8);
    bench.post(OpKind::send, 2);
    cr_assert_eq(to.complete().sequence, 1);
}

Test(sequencer, peer_that_owes_an_acknowledgement_is_probed_at_each_tick_until_it_answers)
{
    Bench bench;
    bench.post(OpKind::send, 1, 8, FI_MATCH_COMPLETE);
    bench.connection().complete();
    bench.advance(1s);
    cr_assert_eq(bench.connection().probes, 4);
    acknowledge(bench, 0);
    bench.advance(1s);
    cr_assert_eq(bench.connection().probes, 4);
}

Test(sender, send_without_credit_waits_for_it_and_is_parked_only_once_it_is_refused)
{
    Bench bench;
    cr_assert_eq(use_up_credit(bench), wire::kWindow / (wire::kEagerLimit + wire::kMessageCost));
    bench.inject({.type = Type::status}, bytes_of(wire::Status{{{{0, 1}}}, {}, {}, 0}));
    cr_assert_eq(bench.post(OpKind::send, 2, wire::kEagerLimit), 0);
    const wire::Header parked = bench.connection().complete();
    cr_assert(parked.type == Type::parked);

    bench.inject({.type = Type::fetch, .sequence = parked.sequence});
    cr_assert_eq(bench.connection().posted.front().bytes().size(),
                 sizeof(wire::Header) + wire::kEagerLimit);
    cr_assert(bench.connection().complete().type == Type::contents && bench.completions().empty());
    acknowledge(bench, parked.sequence);
    cr_assert(is(bench.completions(), {2}));
}

Test(sender, long_send_completes_only_after_its_key_is_revoked)
{
    Bench bench;
    bench.post(OpKind::send, 1, kLong);
    bench.run_chores();
    bench.connection().complete();
    acknowledge(bench, 0);
    cr_assert(bench.completions().empty());
    bench.run_chores();
    cr_assert(is(bench.completions(), {1}));
}

Test(rma, only_the_last_piece_takes_a_counted_lane)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    to.limit_rdma(1000);
    bench.post(OpKind::write, 1, 10500);
    bench.run_chores();
    // At most eight go together.
    uint64_t offset = 0;
    for (const size_t together : {8, 2, 1}) {
        cr_assert_eq(to.posted.size(), together);
        for (size_t left = together; left > 0; --left, offset += 1000) {
            cr_assert_eq(to.posted.size(), left);
            cr_assert_eq(to.posted.front().work->remote_address, 0x1000 + offset);
            cr_assert(to.posted.front().path.kind ==
                      (offset == 10000 ? LaneKind::bounced : LaneKind::bulk));
            to.complete();
        }
    }
    cr_assert(is(bench.completions(), {1}));
}

Test(rma, piece_that_fails_ends_the_operation_once_the_others_have_ended)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    to.limit_rdma(1000);
    bench.post(OpKind::write, 1, 2500);
    to.complete({FI_EACCES});
    cr_assert(bench.completions().empty());
    to.complete();
    cr_assert(is(bench.completions(), {-1}) && bench.last_error == FI_EACCES && to.posted.empty());
}

Test(remote_keys, key_is_asked_about_once_in_each_generation)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    bench.post(OpKind::write, 1, 8, 0, 7);
    cr_assert(to.posted.empty());
    to.learn_counters(true);
    bench.post(OpKind::write, 2, 8, 0, 7);
    cr_assert(is(to.complete_all(), {Type::key_query}));

    tell_key(bench, 0, 7, {3, wire::KeyInfo::kHasLane, 0});
    bench.post(OpKind::write, 3, 8, 0, 7);
    cr_assert(to.posted.size() == 3 && to.posted.back().path.to == 3);
    cr_assert(to.complete_all().empty());

    to.learn_generation(1);
    bench.post(OpKind::write, 4, 8, 0, 7);
    cr_assert(is(to.complete_all(), {Type::key_query}));
    tell_key(bench, 1, 7, {0, 0, 1});
    cr_assert_eq(to.posted.front().path.to, 0);
}

Test(remote_keys, write_that_finds_no_lane_to_its_regions_counter_is_told_of)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.has_pooled_lanes = false;
    to.learn_counters(true);
    bench.post(OpKind::write, 1, 8, 0, 7);
    to.complete();
    tell_key(bench, 0, 7, {3, wire::KeyInfo::kHasLane, 0});
    to.complete();
    const auto told = wire::parse<wire::Notification>(
        to.posted.front().bytes().subspan(sizeof(wire::Header) + sizeof(wire::Status)));
    cr_assert(told.of.groups[0] == 3 && told.of.on_lane == 0 && told.operations == 1 &&
              told.bytes == 8);
}

Test(status_sender, writes_that_succeed_while_a_status_is_on_its_way_share_the_next)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    to.wants_notifications = true;
    for (int write = 0; write < 5; ++write)
        bench.post(OpKind::write, 1);
    for (int write = 0; write < 5; ++write)
        to.complete();
    for (const uint64_t total : {1, 5}) {
        cr_assert_eq(to.posted.size(), 1);
        cr_assert_eq(
            wire::parse<wire::Status>(to.posted.front().bytes().subspan(sizeof(wire::Header)))
                .writes.operations,
            total);
        to.complete();
    }
    cr_assert(to.posted.empty());
}

Test(announcer, writes_announce_themselves_only_as_far_as_the_target_has_granted)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    to.learn_counters(false);
    to.wants_notifications = true;
    const auto announces = [&] {
        bench.post(OpKind::write, 1);
        return to.posted.back().work->has_immediate;
    };
    cr_assert(!announces() && is(to.complete_all(), {Type::status}));

    bench.inject({.type = Type::status}, bytes_of(wire::Status{{}, {}, {}, 2}));
    cr_assert(announces() && to.complete_all().empty());
    // One that fails has taken no receive.
    cr_assert(announces());
    to.complete({FI_EACCES});
    cr_assert(announces() && to.complete_all().empty());
    cr_assert(!announces() && is(to.complete_all(), {Type::status}));

    bench.inject({.type = Type::status, .sequence = 1}, bytes_of(wire::Status{{}, {}, {}, 100}));
    size_t of_burst = 0;
    for (int write = 0; write < 10; ++write)
        of_burst += announces() ? 1 : 0;
    cr_assert_eq(of_burst, 4);
    to.complete_all();
}
