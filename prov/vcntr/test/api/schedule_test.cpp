// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Schedules in host memory, and how they end.
#include "support/fixture.hpp"
#include "support/schedule.hpp"

#include <deque>

using namespace test;

namespace {

enum : uint32_t { credit = 1, arrived, made };

// One rank sends a buffer to the other in each round, once it has made it and the other has begun.
struct Pipe {
    explicit Pipe(size_t size = 8, const Config &config = {})
        : a(config), b(config), source(size), sink(size)
    {}

    std::vector<Step> senders_steps(void *descriptor = nullptr)
    {
        const bool by_address = b.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
        return {step_of(FI_VCNTR_STEP_TASK, {}, {}, made),
                put_step(a.address_of(b), arrived, {source.data(), source.size()}, descriptor,
                         {by_address ? remote_address(sink.data()) : 0, 0, key}, once(made),
                         once(credit))};
    }
    void open_sender(uint64_t id = 1, void *descriptor = nullptr)
    {
        sender.emplace(a, std::vector{a.address_of(b)}, senders_steps(descriptor), id);
    }
    void open_receiver(uint64_t id = 1)
    {
        receiver.emplace(b, std::vector{b.address_of(a)},
                         std::vector{put_step(b.address_of(a), credit), await_step(once(arrived))},
                         id);
    }
    void open(uint64_t id = 1)
    {
        open_sender(id);
        open_receiver(id);
    }
    void make(uint32_t seed)
    {
        OK(sender->start());
        OK(sender->wait(0));
        std::ranges::copy(pattern(source.size(), seed), source.begin());
        OK(sender->ops.schedule_done(sender->fid, 0));
    }
    void run(uint32_t seed)
    {
        make(seed);
        OK(receiver->start());
        OK(receiver->wait());
        CHECK(has_pattern(sink.data(), sink.size(), seed));
        OK(sender->wait());
    }
    // Begins a round whose put waits, since the receiver's device is paused.
    void hold_put_up(uint32_t seed)
    {
        OK(receiver->start());
        settle();
        b.device.pause();
        make(seed);
        CHECK(sender->is_waiting());
    }
    // After that, the receiver is given up until it answers.
    void close_and_greet()
    {
        sender.reset();
        receiver.reset();
        Transfer &greeting = transfer(a, b, Call::write);
        EVENTUALLY((greeting.post(), next_entry(a.tx_cq).err == 0));
    }

    Node a, b;
    Bytes source, sink;
    uint64_t key = fi_mr_key(b.open_mr(sink.data(), sink.size()));
    std::optional<Schedule> sender, receiver;
};

// Ranks in a row, each of which names only its neighbours, and waits for a signal from the next.
struct Row {
    explicit Row(size_t size) : nodes(size)
    {
        for (size_t rank = 0; rank < size; rank++) {
            Node &node = nodes[rank];
            std::vector<fi_addr_t> peers;
            std::vector<Step> steps;
            if (rank + 1 < size) {
                peers.push_back(node.address_of(nodes[rank + 1]));
                steps.push_back(await_step(once(arrived)));
            }
            if (rank > 0) {
                peers.push_back(node.address_of(nodes[rank - 1]));
                steps.push_back(put_step(peers.back(), arrived, {}, nullptr, {},
                                         steps.empty() ? fi_vcntr_wait{} : once(arrived)));
            }
            schedules.emplace_back(node, peers, steps);
        }
    }

    std::deque<Node> nodes;
    std::deque<Schedule> schedules;
};

template <typename T>
void expect_reduction(fi_datatype datatype, fi_op op, size_t count, T (*right)(T, T))
{
    const Node a;
    std::vector<T> from(count), to(count);
    for (size_t index = 0; index < count; index++) {
        from[index] = static_cast<T>(index % 7);
        to[index] = static_cast<T>(index % 5);
    }
    Step step = step_of(FI_VCNTR_STEP_REDUCE);
    step.buf = from.data();
    step.result = to.data();
    step.len = (count - 1) * sizeof(T);
    step.datatype = datatype;
    step.op = op;
    const Schedule schedule(a, {}, {step});
    OK(schedule.start());
    OK(schedule.wait());
    for (size_t index = 0; index < count; index++) {
        const auto old = static_cast<T>(index % 5);
        CHECK(to[index] == (index + 1 < count ? right(old, from[index]) : old));
    }
}

} // namespace

TEST_ALL_MODES(schedule, a_put_of_any_size_goes_once_in_each_round_and_moves_no_counter_of_its_own)
{
    for (const size_t size : some_sizes) {
        for (const bool described : {false, true}) {
            Pipe pipe(size);
            pipe.open_sender(1, described ? fi_mr_desc(pipe.a.open_mr(pipe.source.data(), size))
                                          : nullptr);
            pipe.open_receiver();
            for (uint32_t round = 1; round <= 20; round++)
                pipe.run(round);
            CHECK(pipe.sender->info().rounds == 20 && pipe.sender->info().error == 0);
            pipe.a.expect({});
            pipe.b.expect({.remote_write = 20});
            CHECK(drain(pipe.a.tx_cq).empty() && drain(pipe.b.rx_cq).empty());
        }
    }
}

TEST(schedule, a_put_that_is_split_signals_after_all_of_it)
{
    setenv("SHMVERBS_LIMITS", "message=65536", 1);
    Pipe pipe(MiB);
    pipe.open();
    for (uint32_t round = 1; round <= 3; round++)
        pipe.run(round);
}

TEST(schedule, keys_can_be_chosen_and_addresses_be_offsets)
{
    Pipe pipe(100, {.adjust = [](fi_info &hints) { hints.domain_attr->mr_mode = 0; }});
    pipe.open();
    pipe.run(1);
}

TEST(schedule, a_step_waits_for_both_of_its_counts_in_either_order)
{
    Pipe pipe;
    pipe.open();
    pipe.make(1);
    STAYS(pipe.sink == Bytes(8));
    OK(pipe.receiver->start());
    OK(pipe.receiver->wait());
    OK(pipe.sender->wait());

    OK(pipe.receiver->start());
    OK(pipe.sender->start());
    STAYS(pipe.receiver->is_waiting());
    OK(pipe.sender->wait(0));
    OK(pipe.sender->ops.schedule_done(pipe.sender->fid, 0));
    OK(pipe.receiver->wait());
}

TEST(schedule, a_threshold_of_0_is_credit_for_the_first_round)
{
    Node a, b;
    const Schedule ahead(a, {a.address_of(b)}, {await_step({credit, 0, 2})});
    const Schedule behind(b, {b.address_of(a)}, {put_step(b.address_of(a), credit)});
    OK(ahead.start());
    OK(ahead.wait());
    OK(ahead.start());
    for (int signal = 0; signal < 2; signal++) {
        STAYS(ahead.is_waiting());
        OK(behind.start());
        OK(behind.wait());
    }
    OK(ahead.wait());
}

TEST(schedule, a_round_goes_on_with_no_call_and_waits_for_a_peer_to_open)
{
    Pipe pipe;
    pipe.a.passive = pipe.b.passive = true;
    pipe.open_sender();
    pipe.sender->start();
    STAYS(pipe.sender->is_waiting(0));
    pipe.open_receiver();
    OK(pipe.sender->wait(0));
    pipe.source[0] = 1;
    OK(pipe.sender->ops.schedule_done(pipe.sender->fid, 0));
    OK(pipe.receiver->start());
    EVENTUALLY(__atomic_load_n(pipe.sink.data(), __ATOMIC_ACQUIRE) == 1);
}

TEST(schedule, more_puts_than_the_queue_takes_all_go)
{
    constexpr uint32_t count = 3000;
    Pipe pipe(8, {.tx_size = 16});
    const fi_addr_t to = pipe.a.address_of(pipe.b);
    std::vector<Step> steps;
    for (uint32_t index = 0; index < count; index++)
        steps.push_back(put_step(to, arrived, {pipe.source.data(), index % 2}, nullptr,
                                 {remote_address(pipe.sink.data()), 0, pipe.key}));
    const Schedule sender(pipe.a, {to}, steps);
    const Schedule receiver(pipe.b, {pipe.b.address_of(pipe.a)},
                            {await_step({arrived, count, count})});
    for (int round = 0; round < 2; round++) {
        OK(receiver.start());
        OK(sender.start());
        OK(sender.wait());
        OK(receiver.wait());
    }
}

TEST(schedule, a_reduction_of_any_length_has_the_result_of_the_atomic)
{
    expect_reduction<uint64_t>(FI_UINT64, FI_SUM, 100003, [](auto l, auto r) { return l + r; });
    expect_reduction<float>(FI_FLOAT, FI_MAX, 77, [](auto l, auto r) { return std::max(l, r); });
    expect_reduction<int8_t>(FI_INT8, FI_MIN, 300, [](auto l, auto r) { return std::min(l, r); });
    expect_reduction<int32_t>(FI_INT32, FI_BXOR, 50, [](auto l, auto r) { return l ^ r; });
    expect_reduction<double>(FI_DOUBLE, FI_PROD, 2, [](auto l, auto r) { return l * r; });
}

TEST(schedule, a_rank_that_has_finished_can_close_everything_before_the_others_have)
{
    Row row(3);
    for (size_t rank = 3; rank-- > 0;) {
        OK(row.schedules[rank].start());
        OK(row.schedules[rank].wait());
        CHECK_EQ(row.schedules[rank].info().error, 0);
        row.schedules[rank].close();
        row.nodes[rank].shut();
        settle();
    }
}

TEST(schedule, a_close_fails_the_next_round_at_every_rank)
{
    Row row(4);
    for (size_t rank = 0; rank < 3; rank++)
        OK(row.schedules[rank].start());
    STAYS(row.schedules[0].is_waiting());
    row.schedules[3].close();
    CHECK_EQ(row.schedules[2].wait(), -FI_ECONNRESET);
    CHECK_EQ(row.schedules[2].info().peer, row.nodes[2].address_of(row.nodes[3]));
    CHECK_EQ(row.schedules[0].wait(), -FI_EREMOTEIO);
    CHECK_EQ(row.schedules[0].start(), -FI_EREMOTEIO);
    CHECK_EQ(row.schedules[0].info().rounds, 0);
}

TEST_ALL_MODES(schedule, an_abort_touches_nothing_else_and_its_id_can_be_used_again)
{
    Pipe pipe;
    const Schedule one(pipe.a, {pipe.a.address_of(pipe.b)},
                       {put_step(pipe.a.address_of(pipe.b), arrived)}, 2);
    const Schedule other(pipe.b, {pipe.b.address_of(pipe.a)}, {await_step(once(arrived))}, 2);
    for (uint32_t life = 1; life <= 20; life++) {
        pipe.open();
        pipe.run(life);
        OK(pipe.receiver->start());
        OK(pipe.sender->ops.schedule_abort(pipe.sender->fid));
        CHECK_EQ(pipe.receiver->wait(), -FI_EREMOTEIO);
        CHECK(pipe.receiver->info().rounds == 1 && pipe.sender->info().error == FI_ECANCELED);
        (life % 2 == 0 ? pipe.sender : pipe.receiver).reset();
        pipe.sender.reset();
        pipe.receiver.reset();
    }
    OK(one.start());
    OK(other.start());
    OK(other.wait());
    transfer(pipe.a, pipe.b, Call::send).run();
    pipe.a.expect({.send = 1});
}

TEST(schedule, one_that_has_ended_before_its_peer_opens_fails_that)
{
    Pipe pipe;
    pipe.open_sender();
    pipe.sender.reset();
    pipe.open_receiver();
    pipe.receiver->start();
    CHECK_EQ(pipe.receiver->wait(), -FI_ECONNRESET);
    pipe.receiver.reset();
    pipe.open();
    pipe.run(1);

    // Even if the two have forgotten each other since.
    pipe.sender.reset();
    pipe.receiver.reset();
    pipe.open_sender(2);
    pipe.sender.reset();
    fi_addr_t address = pipe.a.address_of(pipe.b);
    OK(fi_av_remove(pipe.a.av, &address, 1, 0));
    sleep_ms(1000);
    pipe.open_receiver(2);
    pipe.receiver->start();
    CHECK_EQ(pipe.receiver->wait(), -FI_ECONNRESET);
}

TEST(schedule, a_put_that_fails_fails_it_at_both_ranks)
{
    Pipe pipe;
    pipe.key++;
    pipe.open();
    pipe.make(1);
    OK(pipe.receiver->start());
    CHECK_EQ(pipe.sender->wait(), -FI_EACCES);
    CHECK_EQ(pipe.receiver->wait(), -FI_EREMOTEIO);
    pipe.a.expect({});
    CHECK(drain(pipe.a.tx_cq).empty());
}

TEST(schedule, no_wait_ends_by_a_failure_while_a_put_can_read_its_buffer)
{
    Pipe pipe(MiB);
    pipe.open();
    pipe.run(1);
    pipe.hold_put_up(2);
    OK(pipe.sender->ops.schedule_abort(pipe.sender->fid));
    STAYS(pipe.sender->is_waiting());
    pipe.b.device.resume();
    CHECK_EQ(pipe.sender->wait(), -FI_ECANCELED);
    CHECK(has_pattern(pipe.sink.data(), MiB, 2));
}

TEST(schedule, an_abort_ends_a_wait_although_a_put_is_for_a_peer_that_stays_stopped)
{
    for (const bool is_posted : {false, true}) {
        Pipe pipe(MiB);
        pipe.open();
        if (is_posted)
            pipe.run(1);
        pipe.hold_put_up(2);
        OK(pipe.sender->ops.schedule_abort(pipe.sender->fid));
        CHECK_EQ(pipe.sender->wait(), -FI_ECANCELED);
        std::ranges::fill(pipe.source, 0);
        pipe.b.device.resume();
        CHECK(pipe.receiver->wait() != 0 || has_pattern(pipe.sink.data(), MiB, 2));
    }
}

TEST(schedule, taking_a_put_back_from_a_stopped_peer_spares_a_stranger_and_can_be_done_again)
{
    // With no counters, all of an endpoint's work shares one QP on EFA.
    Pipe pipe(MiB, {.counters = false});
    Node stranger;
    expect_entry(pipe.a.tx_cq, &transfer(pipe.a, stranger, Call::write).post());
    for (const uint64_t id : {1, 2}) {
        pipe.open(id);
        pipe.run(1);
        pipe.hold_put_up(2);
        stranger.device.pause();
        Transfer &write = transfer(pipe.a, stranger, Call::write, MiB).post();
        OK(pipe.sender->ops.schedule_abort(pipe.sender->fid));
        CHECK_EQ(pipe.sender->wait(), -FI_ECANCELED);
        std::ranges::fill(pipe.source, 0);

        stranger.device.resume();
        expect_entry(pipe.a.tx_cq, &write);
        CHECK(write.arrived());
        pipe.b.device.resume();
        CHECK(pipe.receiver->wait() != 0 || has_pattern(pipe.sink.data(), MiB, 2));
        pipe.close_and_greet();
    }
}

TEST(schedule, ranks_build_a_new_one_although_direct_sends_to_one_and_a_stranger_find_no_receive)
{
    const Config config{
        .caps = FI_MSG | FI_RMA, .counters = false, .ep_flags = FI_VCNTR_DIRECT_RECV};
    Pipe pipe(MiB, config);
    Node stranger(config);
    pipe.open();
    pipe.run(1);
    const Transfer &unreceived = transfer(pipe.a, pipe.b, Call::send).post();
    Transfer &strangers = transfer(pipe.a, stranger, Call::send).post();
    EVENTUALLY(pipe.b.device.stats().rnr_naks > 1 && stranger.device.stats().rnr_naks > 1);
    pipe.hold_put_up(2);
    OK(pipe.sender->ops.schedule_abort(pipe.sender->fid));
    CHECK_EQ(pipe.sender->wait(), -FI_ECANCELED);
    expect_entry(pipe.a.tx_cq, &unreceived, FI_ECANCELED);

    pipe.b.device.resume();
    pipe.close_and_greet();
    pipe.open(2);
    pipe.run(3);
    strangers.post_receive();
    expect_entry(pipe.a.tx_cq, &strangers);
    CHECK(strangers.arrived());
}

TEST(schedule, an_abort_ends_a_wait_although_efa_finds_no_receive_for_a_puts_signal)
{
    if (!on_srd())
        skip("the device is no EFA");
    Pipe pipe(MiB, {.counters = false});
    Node stranger;
    Transfer &write = transfer(pipe.a, stranger, Call::write, MiB);
    expect_entry(pipe.a.tx_cq, &write.post());
    pipe.open();
    pipe.run(1);
    OK(pipe.receiver->start());
    settle();
    pipe.b.device.inject(SHMVERBS_FAULT_NO_RECEIVE, UINT32_MAX);
    stranger.device.pause();
    write.post();
    pipe.make(2);
    CHECK(pipe.sender->is_waiting());
    OK(pipe.sender->ops.schedule_abort(pipe.sender->fid));
    CHECK_EQ(pipe.sender->wait(), -FI_ECANCELED);
    std::ranges::fill(pipe.source, 0);

    pipe.b.device.inject(SHMVERBS_FAULT_NO_RECEIVE, 0);
    CHECK(pipe.receiver->wait() != 0 || has_pattern(pipe.sink.data(), MiB, 2));
    pipe.close_and_greet();
    pipe.open(2);
    pipe.run(3);
    stranger.device.resume();
    expect_entry(pipe.a.tx_cq, &write);
}

TEST(schedule, a_close_is_refused_while_a_stopped_peer_holds_a_put_up)
{
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Pipe pipe(MiB);
    pipe.open();
    pipe.run(1);
    pipe.hold_put_up(2);
    REFUSED(fi_close(&pipe.sender->fid->fid), -FI_EBUSY, "has yet to take a put");
    pipe.b.device.resume();
}

TEST(schedule, a_members_death_fails_it_even_before_they_meet_and_a_strangers_does_not)
{
    const auto live = [](const Channel &parent) {
        Node peer({.progress = FI_PROGRESS_AUTO});
        parent.put(peer.name());
        parent.await();
    };
    Child stranger(live), member(live);
    Pipe pipe;
    pipe.open();
    const fi_addr_t strangers = pipe.a.insert(stranger.get<Name>());
    POST(fi_send(pipe.a.ep, nullptr, 0, nullptr, strangers, &stranger));
    expect_entry(pipe.a.tx_cq, &stranger);
    const Schedule doomed(pipe.a, {pipe.a.insert(member.get<Name>())}, {}, 2);
    OK(doomed.start());
    stranger.kill();
    for (Period period(1500); period.step();)
        CHECK(doomed.is_waiting());
    member.kill();
    CHECK_EQ(doomed.wait(), -FI_EHOSTUNREACH);
    pipe.run(1);
}

TEST(schedule, what_only_shows_later_fails_it_with_its_cause)
{
    Pipe pipe;
    fid_mr *region = pipe.a.open_mr(pipe.source.data(), 8);
    pipe.open_sender(1, fi_mr_desc(region));
    pipe.open_receiver();
    pipe.a.close(&region->fid);
    pipe.make(1);
    OK(pipe.receiver->start());
    CHECK_EQ(pipe.sender->wait(), -FI_EINVAL);
    CHECK(std::strstr(pipe.sender->info().reason, "descriptor has been closed") != nullptr);

    const Schedule one(pipe.a, {0}, {put_step(0, 9)}, 2), other(pipe.b, {0}, {}, 2);
    EVENTUALLY(one.info().error == FI_EINVAL && other.info().error == FI_EREMOTEIO);
    CHECK(std::strstr(one.info().reason, "no step of its peer's names") != nullptr);
}

TEST(schedule, misuse_is_refused_with_its_cause)
{
    Pipe pipe(64);
    const fi_vcntr_ops &ops = pipe.a.ops();
    const fi_addr_t to = pipe.a.address_of(pipe.b), self = pipe.a.address_of(pipe.a);
    const auto open = [&](Step step, std::vector<fi_addr_t> peers = {0}, uint64_t id = 2) {
        fid_vcntr_schedule *none = nullptr;
        const fi_vcntr_schedule_attr attr{sizeof attr, 0, id, peers.data(), peers.size(), &step, 1};
        return ops.schedule_open(pipe.a.ep, &attr, &none, nullptr, nullptr);
    };
    const iovec all{pipe.source.data(), 64};
    REFUSED(open(put_step(self, 1)), -FI_EINVAL, "not among the peers");
    REFUSED(open({}, {to, to}), -FI_EINVAL, "twice");
    REFUSED(open({}, {77}), -FI_EINVAL, "names address 77");
    REFUSED(open(put_step(to, 65536)), -FI_EINVAL, "signals count 65536");
    REFUSED(open(await_step(once(65536))), -FI_EINVAL, "names count 65536");
    REFUSED(open(await_step(once(0))), -FI_EINVAL, "stands for none");
    REFUSED(open(step_of(FI_VCNTR_STEP_AWAIT, once(1), {1, 1, 2})), -FI_EINVAL, "per_round");
    REFUSED(open(put_step(to, 1, {nullptr, 1})), -FI_EINVAL, "is NULL");
    REFUSED(open(put_step(to, 1, all, fi_mr_desc(pipe.a.open_mr(all.iov_base, 8)))), -FI_EACCES,
            "outside the region");
    Step reduction = put_step(to, 0, all);
    reduction.kind = FI_VCNTR_STEP_REDUCE;
    reduction.result = &pipe.source[8];
    REFUSED(open(reduction), -FI_EINVAL, "apart from buf");
    reduction.op = FI_CSWAP;
    REFUSED(open(reduction), -FI_EOPNOTSUPP, "fi_atomic lacks");

    pipe.open();
    fid_vcntr_schedule *sender = pipe.sender->fid;
    REFUSED(open({}, {to}, 1), -FI_EADDRINUSE, "has the id 1");
    REFUSED(fi_close(&pipe.a.ep->fid), -FI_EBUSY, "depend on it");
    REFUSED(ops.schedule_wait(sender, 1, 0), -FI_EINVAL, "is no task");
    REFUSED(ops.schedule_done(sender, 0), -FI_EOPBADSTATE, "is not due");
    REFUSED(ops.schedule_done(sender, FI_VCNTR_ROUND), -FI_EINVAL, "only a task is done");
    REFUSED(ops.stream_schedule_start(sender, nullptr), -FI_EINVAL, "FI_VCNTR_SCHEDULE_GPU");
    REFUSED(ops.schedule_start(nullptr), -FI_EINVAL, "is not a schedule");
    pipe.run(1);
    OK(pipe.sender->start());
    REFUSED(pipe.sender->start(), -FI_EBUSY, "has not finished");
}

TEST(schedule, cq_data_that_looks_like_a_signal_is_still_cq_data)
{
    Pipe pipe;
    pipe.open();
    for (const uint64_t data : {0xd1c00000U, 0xd1c10002U, 0xd1cfffffU}) {
        POST(fi_inject_writedata(pipe.a.ep, pipe.source.data(), 8, data, pipe.a.address_of(pipe.b),
                                 remote_address(pipe.sink.data()), pipe.key));
        CHECK_EQ(next_entry(pipe.b.rx_cq).data, data);
    }
}
