// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The Dispatcher and the components of an RxContext, on the fake transport.
#include "bench.hpp"

using namespace unit;
using wire::Type;

namespace {

constexpr uint32_t kPerWindow = wire::kWindow / (wire::kEagerLimit + wire::kMessageCost);

void post_receives(Bench &bench, uintptr_t count)
{
    for (uintptr_t id = 1; id <= count; ++id)
        bench.post(OpKind::receive, id, 4096);
}

void inject_offer(Bench &bench, Type type, Bytes body)
{
    bench.inject({.type = type, .flags = wire::kTagged | wire::kAckOnMatch, .tag = 1}, body);
}

/// A pushed message of two parts, of which the second has one byte.
constexpr uint64_t kPushed = wire::kEagerLimit + 1;

void inject_part(Bench &bench, uint32_t sequence, size_t index)
{
    const std::vector data(index == 0 ? wire::kEagerLimit : 1, static_cast<std::byte>(index + 1));
    bench.inject({.type = Type::part, .sequence = sequence, .tag = index * wire::kEagerLimit},
                 data);
}

/// Completes the statuses, and returns the credit for data in the last.
wire::Credit last_credit(FakeConnection &connection)
{
    wire::Credit credit{};
    for (; !connection.posted.empty(); connection.complete())
        credit = wire::parse<wire::Status>(
                     connection.posted.front().bytes().subspan(sizeof(wire::Header)))
                     .credits[wire::kData];
    return credit;
}

/// Allocations of this size or more fail.
size_t too_much = SIZE_MAX;

} // namespace

void *operator new[](size_t size)
{
    return size < too_much ? operator new(size) : throw std::bad_alloc();
}

void operator delete[](void *memory) noexcept
{
    operator delete(memory);
}

void operator delete[](void *memory, size_t /*size*/) noexcept
{
    operator delete(memory);
}

Test(dispatcher, messages_are_matched_in_the_order_of_their_numbers_and_once)
{
    Bench bench;
    post_receives(bench, 4);
    bench.inject_message(2, 3);
    bench.inject_message(1, 2);
    bench.inject_message(2, 4);
    cr_assert(bench.completions().empty());
    bench.inject_message(0, 1);
    bench.inject_message(0, 4);
    cr_assert(is(bench.completions(), {1, 2, 3}));
}

Test(dispatcher, withdrawal_fills_a_gap)
{
    Bench bench;
    post_receives(bench, 2);
    bench.inject_message(1, 2);
    bench.inject({.type = Type::withdraw, .sequence = 0, .tag = 0});
    bench.inject_message(0, 1);
    cr_assert(is(bench.completions(), {2}));
}

Test(dispatcher, messages_behind_a_gap_are_delivered_when_their_sender_has_ended)
{
    Bench bench;
    post_receives(bench, 2);
    bench.inject_message(1, 2);
    bench.connection().lose();
    cr_assert(bench.completions().empty());
    bench.connection().end(FI_ECONNRESET, "");
    cr_assert(is(bench.completions(), {2}));
}

Test(receiver, match_is_acknowledged_at_the_match_and_delivery_at_arrival)
{
    Bench bench;
    FakeConnection &from = bench.connection();
    bench.inject_message(0, 1, 8, wire::kAckOnMatch);
    bench.inject_message(1, 2, 8, wire::kAckOnArrival);
    cr_assert(from.complete().sequence == 1 && from.posted.empty());
    post_receives(bench, 2);
    cr_assert(from.complete().sequence == 0 && from.posted.empty());
}

Test(receiver, withdrawn_message_is_not_matched)
{
    Bench bench;
    bench.inject_message(0, 1, 8, wire::kAckOnMatch);
    bench.inject({.type = Type::withdraw, .flags = wire::kAckOnMatch});
    cr_assert_eq(bench.connection().complete().data, FI_ECANCELED);
    post_receives(bench, 1);
    cr_assert(bench.completions().empty());
}

Test(rendezvous, data_is_read_in_pieces_and_then_acknowledged)
{
    Bench bench;
    FakeConnection &from = bench.connection();
    from.limit_rdma(2048);
    post_receives(bench, 1);
    inject_offer(bench, Type::rendezvous, bytes_of(wire::Span{0x1000, 3000, 9}));
    bench.run_chores();
    cr_assert_eq(from.posted.size(), 2);
    for (const uint32_t length : {2048, 952}) {
        const Work &read = *from.posted.front().work;
        cr_assert(read.opcode == Work::Opcode::read && read.rkey == 9 &&
                  read.sges[0].length == length);
        cr_assert(bench.completions().empty());
        from.complete();
    }
    cr_assert(is(from.complete_all(), {Type::ack}) && is(bench.completions(), {1}));
}

Test(rendezvous, contents_that_are_shorter_than_the_parked_message_fail_the_receive)
{
    Bench bench;
    post_receives(bench, 1);
    inject_offer(bench, Type::parked, bytes_of(uint64_t{16}));
    cr_assert(is(bench.connection().complete_all(), {Type::fetch}));
    bench.inject({.type = Type::contents}, bytes_of(uint64_t{}));
    cr_assert(is(bench.completions(), {-1}));
    cr_assert_eq(bench.connection().complete().data, FI_EREMOTEIO);
}

Test(assembler, receive_can_come_before_between_or_after_the_parts)
{
    for (int early = 0; early <= 3; ++early) {
        Bench bench;
        for (int step = 0; step <= 3; ++step) {
            if (step == early)
                bench.post(OpKind::receive, 1, kPushed);
            if (step == 0)
                inject_offer(bench, Type::pushed, bytes_of(kPushed));
            else if (step < 3)
                inject_part(bench, step, step - 1);
        }
        cr_assert(is(bench.completions(), {1}) &&
                  is(bench.connection().complete_all(), {Type::ack}));
        cr_assert(bench.memory[kPushed - 2] == std::byte{1} &&
                  bench.memory[kPushed - 1] == std::byte{2});
        cr_assert(bench.peer().quiet());
    }
}

Test(assembler, parts_stop_at_the_end_of_a_short_receive)
{
    Bench bench;
    bench.post(OpKind::receive, 1, 100);
    inject_offer(bench, Type::pushed, bytes_of(kPushed));
    inject_part(bench, 1, 0);
    inject_part(bench, 2, 1);
    cr_assert(is(bench.completions(), {-1}) && bench.last_error == FI_ETRUNC);
    cr_assert_eq(std::ranges::count(bench.memory, std::byte{}), bench.memory.size() - 100);
}

Test(assembler, message_whose_parts_are_missing_is_fetched)
{
    Bench bench;
    inject_offer(bench, Type::pushed, bytes_of(kPushed));
    inject_part(bench, 1, 0);
    bench.inject({.type = Type::pushed, .flags = wire::kAckOnMatch, .sequence = 2},
                 bytes_of(kPushed));
    bench.post(OpKind::receive, 1, kPushed);
    cr_assert(bench.completions().empty() && is(bench.connection().complete_all(), {Type::fetch}));
}

Test(assembler, message_whose_part_has_come_out_of_turn_is_fetched)
{
    for (const bool before_its_message : {false, true}) {
        Bench bench;
        bench.post(OpKind::receive, 1, kPushed);
        const auto inject_last_part = [&](uint32_t sequence, uint32_t of) {
            bench.inject(
                {.type = Type::part, .sequence = sequence, .data = of, .tag = wire::kEagerLimit},
                bytes_of(char{}));
        };
        if (before_its_message)
            inject_last_part(0, 1);
        bench.inject({.type = Type::pushed,
                      .flags = wire::kTagged | wire::kAckOnMatch,
                      .sequence = before_its_message,
                      .tag = 1},
                     bytes_of(kPushed));
        if (!before_its_message)
            inject_last_part(1, 0);
        cr_assert(bench.completions().empty() &&
                  is(bench.connection().complete_all(), {Type::fetch}));
    }
}

Test(assembler, receive_that_waits_for_parts_fails_with_its_peer)
{
    Bench bench;
    bench.post(OpKind::receive, 1, kPushed);
    inject_offer(bench, Type::pushed, bytes_of(kPushed));
    inject_part(bench, 1, 0);
    bench.connection().lose();
    cr_assert(is(bench.completions(), {-1}));
    inject_part(bench, 2, 1);
    cr_assert(bench.completions().empty() && bench.memory[kPushed - 1] == std::byte{});
}

Test(multi_recv, messages_for_which_there_is_no_memory_go_to_the_next_buffer)
{
    constexpr uint32_t kMessages = 200;
    Bench bench;
    for (uint32_t sequence = 0; sequence < kMessages; ++sequence)
        bench.inject({.type = Type::parked, .flags = wire::kAckOnMatch, .sequence = sequence},
                     bytes_of(uint64_t{16}));
    const iovec buffer{bench.memory.data(), bench.memory.size()};
    Request request{{&buffer, 1}, nullptr, {}, nullptr, 0, FI_MULTI_RECV, 0, buffer.iov_len};
    request.kind = OpKind::receive;
    const auto post = [&] {
        cr_assert_eq(bench.endpoint->rx().post(request), 0);
        return bench.peer().stats.unexpected_taken;
    };
    too_much = sizeof(RxRequest);
    cr_assert_lt(post(), kMessages);
    too_much = SIZE_MAX;
    cr_assert_eq(post(), kMessages);
}

Test(credit_grants, sender_gets_extra_credit_before_it_runs_short)
{
    Bench bench;
    for (uint32_t sequence = 0; sequence < kPerWindow; ++sequence)
        bench.inject_message(sequence, 1, wire::kEagerLimit);
    const wire::Credit credit = last_credit(bench.connection());
    cr_assert(credit.released >= wire::kWindow / 2 && credit.refused_at == 0);
}

Test(credit_grants, refused_sender_gets_what_another_gives_back)
{
    Bench bench({.unexpected_limit = wire::kWindow / 2});
    for (const uint32_t from : {0, 1})
        for (uint32_t sequence = 0; sequence < kPerWindow; ++sequence)
            bench.inject_message(sequence, from + 1, wire::kEagerLimit, 0, from);
    cr_assert_gt(last_credit(bench.connection(1)).refused_at, 0);
    for (uint32_t message = 0; message < kPerWindow; ++message)
        bench.post(OpKind::receive, 1, wire::kEagerLimit);
    bench.advance(TimerHeap::kTick);
    cr_assert_eq(last_credit(bench.connection(1)).released, wire::kWindow / 2);
}

Test(credit_grants, sender_that_goes_beyond_its_credit_is_ended)
{
    Bench bench({.unexpected_limit = 0});
    for (uint32_t sequence = 0; sequence <= kPerWindow; ++sequence) {
        cr_assert(!bench.peer().ended());
        bench.inject_message(sequence, 1, wire::kEagerLimit);
    }
    cr_assert(bench.peer().ended());
}
