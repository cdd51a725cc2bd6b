// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// When a peer is freed, on the fake transport. Only peers 0 and 1 are in the address vector.
#include "bench.hpp"

using namespace unit;

Test(peer_table, ended_peer_is_freed_unless_it_is_in_the_address_vector)
{
    Bench bench;
    for (const uint32_t number : {1, 2})
        bench.connection(number).end(FI_ECONNRESET, "");
    bench.advance(1s);
    cr_assert(bench.knows(1) && !bench.knows(2));
    bench.remove_from_av(1);
    bench.advance(1s);
    cr_assert(!bench.knows(1));
}

Test(peer_table, ended_peer_stays_until_its_last_message_is_matched)
{
    Bench bench;
    bench.inject_message(0, 1, 8, 0, 2);
    bench.connection(2).end(FI_ECONNRESET, "");
    bench.advance(1s);
    cr_assert(bench.knows(2));
    bench.post(OpKind::receive, 1);
    bench.advance(1s);
    cr_assert(!bench.knows(2) && is(bench.completions(), {1}));
}

Test(peer_table, peer_that_ends_with_a_gap_in_its_sequence_is_freed)
{
    Bench bench;
    bench.post(OpKind::receive, 1);
    bench.inject_message(1, 1, 8, 0, 2);
    bench.connection(2).end(FI_ECONNRESET, "");
    bench.advance(1s);
    cr_assert(!bench.knows(2) && is(bench.completions(), {1}));
}

Test(peer_table, only_a_peer_outside_the_address_vector_is_checked_and_ever_more_seldom)
{
    Bench bench;
    const FakeConnection &listed = bench.connection(1);
    const FakeConnection &stranger = bench.connection(2);
    bench.advance(2s);
    cr_assert_geq(stranger.checks, 1);
    bench.advance(1h);
    cr_assert(stranger.checks > 60 && stranger.checks < 100);
    cr_assert_eq(listed.checks, 0);
}

Test(peer_table, shortage_has_every_peer_checked)
{
    Bench bench;
    const FakeConnection &listed = bench.connection(1);
    bench.client->short_of_resources();
    bench.client->short_of_resources();
    bench.advance(500ms);
    cr_assert_eq(listed.checks, 1);
}

Test(peer_table, removed_peer_is_freed_once_its_work_is_done_and_it_has_agreed)
{
    Bench bench;
    FakeConnection &to = bench.connection();
    bench.post(OpKind::send, 1);
    bench.remove_from_av(0);
    bench.advance(2s);
    cr_assert(!to.asked_to_disconnect);
    to.complete();
    bench.advance(2s);
    cr_assert(to.asked_to_disconnect && to.asked_to_disconnect->sent == 1);
    to.answer_disconnect(false);
    bench.advance(2s);
    to.answer_disconnect(true);
    bench.advance(1s);
    cr_assert(!bench.knows(0));
}

Test(peer_table, send_during_a_disconnect_is_numbered_by_the_answer)
{
    for (const bool agrees : {false, true}) {
        Bench bench;
        FakeConnection &to = bench.connection();
        bench.post(OpKind::send, 1);
        to.complete();
        bench.remove_from_av(0);
        bench.advance(1s);
        bench.post(OpKind::send, 2);
        cr_assert(to.posted.empty());
        to.answer_disconnect(agrees);
        cr_assert_eq(to.complete().sequence, agrees ? 0 : 1);
    }
}

Test(peer_table, peer_may_disconnect_only_if_no_message_is_missing_or_unmatched)
{
    Bench bench;
    const FakeConnection &from = bench.connection();
    bench.inject_message(0, 1);
    cr_assert(!bench.client->may_restart(from, {1, 0}));
    bench.post(OpKind::receive, 1);
    cr_assert(!bench.client->may_restart(from, {2, 0}) && !bench.client->may_restart(from, {1, 1}));
    cr_assert(bench.client->may_restart(from, {1, 0}));
}

Test(peer_table, silent_peers_are_remembered_up_to_a_limit)
{
    Bench bench;
    bench.connection(2).lose();
    bench.advance(1s);
    for (uint32_t number = 3; number < 2 + PeerTable::kMaxSilent; ++number)
        bench.connection(number).lose();
    bench.advance(1s);
    cr_assert_eq(bench.endpoint->peers().size(), PeerTable::kMaxSilent);
    bench.connection(2 + PeerTable::kMaxSilent).lose();
    bench.advance(1s);
    cr_assert(bench.endpoint->peers().size() == PeerTable::kMaxSilent && !bench.knows(2));
}
