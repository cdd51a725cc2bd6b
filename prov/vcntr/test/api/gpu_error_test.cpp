// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What an error on a GPU counter releases and cancels, and when.
#include "support/fixture.hpp"
#include "support/gpu.hpp"
#include "support/raw_peer.hpp"

#include <algorithm>
#include <set>
#include <unistd.h>

using namespace test;

namespace {

// Queues it as deferred work, with `done` for its completion counter.
Transfer &defer_write(Node &from, Node &to, fid_cntr *gate, uint64_t threshold,
                      fid_cntr *done = nullptr)
{
    Transfer &write = transfer(from, to, Call::write);
    const iovec iov{write.source.data(), write.size};
    const fi_rma_iov remote{write.remote_address, write.size, write.key};
    fi_op_rma operation{from.ep, {&iov, nullptr, 1, write.address, &remote, 1, &write, 0}, 0};
    fi_deferred_work work{{}, threshold, gate, done, FI_OP_WRITE, {}};
    work.op.rma = &operation;
    OK(fi_control(&from.domain->fid, FI_QUEUE_WORK, &work));
    return write;
}

void defer_add(const Node &at, fid_cntr *gate, uint64_t threshold, fid_cntr *target)
{
    fi_op_cntr operation{target, 1};
    fi_deferred_work work{{}, threshold, gate, nullptr, FI_OP_CNTR_ADD, {}};
    work.op.cntr = &operation;
    OK(fi_control(&at.domain->fid, FI_QUEUE_WORK, &work));
}

// Checks that the CQ reports just these, in any order, and that none has reached its target.
void expect_cancelled(const Node &at, const std::set<const Transfer *> &transfers)
{
    for (std::set left = transfers; !left.empty();) {
        const Entry entry = next_entry(at.tx_cq);
        CHECK_EQ(entry.err, FI_ECANCELED);
        CHECK_EQ(left.erase(static_cast<const Transfer *>(entry.op_context)), 1);
    }
    STAYS(std::ranges::all_of(transfers, &Transfer::untouched));
    CHECK(drain(at.tx_cq).empty());
}

// A stream that waits for a counter, and then overwrites the source of a transfer.
struct Reuse {
    static constexpr size_t size = 256 * KiB;
    static constexpr uint64_t scribble = 0;

    explicit Reuse(const Config &peer = {}, bool mapped = false)
        : b(peer), source(a, size, any_access, mapped)
    {
        source.put(original);
        OK(a.ops().stream_wait(got.cntr, 1, stream));
        for (const size_t offset : {size_t{0}, size - 8})
            OK(gpu().cuStreamWriteValue64(stream, source.address + offset, scribble, 0));
    }

    void write(void *context)
    {
        POST(fi_write(a.ep, source.data(), size, source.descriptor(), a.address_of(b),
                      remote_address(sink.data()), key, context));
    }
    void send(void *context)
    {
        POST(fi_send(a.ep, source.data(), size, source.descriptor(), a.address_of(b), context));
    }
    // The host sees an error at once, and the GPU does not.
    void fail_and_expect_no_release(Where where = {}) const
    {
        OK(fi_cntr_adderr(got.cntr, 1));
        check_eq(static_cast<int64_t>(fi_cntr_readerr(got.cntr)), 1, "the errors", where);
        STAYS(!stream.done());
    }

    const bool is_possible = (need_gpu_memory(), true);
    GpuNode a;
    Node b;
    const Bytes original = pattern(size, 1);
    Bytes sink = Bytes(size);
    const uint64_t key = fi_mr_key(b.open_mr(sink.data(), size));
    const GpuBuffer source;
    const GpuNode::Counter got = a.open_gpu_cntr();
    const Stream stream;
};

} // namespace

TEST_ALL_MODES(gpu_error, a_failure_releases_streams_and_kernels_until_the_errors_are_cleared)
{
    GpuNode a;
    Node b;
    const GpuBuffer notes(a, 32);
    const GpuNode::Counter sent = a.open_gpu_cntr(), other = a.open_gpu_cntr();
    const Stream waiting, spinning;
    transfer(a, b, Call::writemsg).counted_by(sent.cntr).post();
    expect_count(sent.cntr, 1);
    drain(a.tx_cq);
    OK(a.ops().stream_wait(sent.cntr, 5, waiting));
    OK(a.ops().stream_add(sent.cntr, 50, waiting));
    spinning.relay(sent.handle, 5, notes, notes, other.handle);
    STAYS(!waiting.done() && !spinning.done());

    const Transfer &bad =
        transfer(a, b, Call::writemsg).counted_by(sent.cntr).with_bad_key().post();
    waiting.finish();
    spinning.finish();
    CHECK(notes.word(0) == 0 && notes.word(1) == 1 && notes.word(2) == 1);
    CHECK(fi_cntr_read(sent.cntr) == 1 && fi_cntr_readerr(sent.cntr) == 1);
    expect_entry(a.tx_cq, &bad, FI_EACCES);

    OK(fi_cntr_seterr(sent.cntr, 0));
    OK(a.ops().stream_wait(sent.cntr, 2, waiting));
    OK(a.ops().stream_add(sent.cntr, 7, waiting));
    STAYS(!waiting.done());
    transfer(a, b, Call::writemsg).counted_by(sent.cntr).post();
    waiting.finish();
    expect_count(sent.cntr, 9);
}

TEST_ALL_MODES(gpu_error, errors_that_come_and_go_change_no_value_and_fire_nothing)
{
    GpuNode a;
    Node b;
    fid_cntr *cntr = a.open_gpu_cntr().cntr;
    const Transfer &write = transfer(a, b, Call::writemsg).triggered_by(cntr, 4).post();
    for (uint64_t round = 1; round <= 3; round++) {
        OK(fi_cntr_adderr(cntr, 1));
        CHECK_EQ(fi_cntr_read(cntr), round - 1);
        OK(fi_cntr_add(cntr, 1));
        CHECK_EQ(fi_cntr_read(cntr), round);
        OK(fi_cntr_seterr(cntr, 0));
        CHECK_EQ(fi_cntr_read(cntr), round);
    }
    expect_cancelled(a, {&write});
    transfer(a, b, Call::writemsg).triggered_by(cntr, 4).post();
    STAYS(b.count(FI_REMOTE_WRITE) == 0);
    OK(fi_cntr_add(cntr, 1));
    b.expect({.remote_write = 1});
    STAYS(write.untouched());
}

TEST_ALL_MODES(gpu_error, after_a_failed_wait_no_add_of_a_stream_or_kernel_fires_anything)
{
    GpuNode a;
    Node b;
    const GpuBuffer notes(a, 32);
    const GpuNode::Counter got = a.open_gpu_cntr(), ready = a.open_gpu_cntr();
    const Stream waiting, spinning;
    const Transfer &triggered = transfer(a, b, Call::writemsg).triggered_by(ready.cntr, 1).post();
    const Transfer &deferred = defer_write(a, b, ready.cntr, 2);
    const Transfer &on_the_failed = defer_write(a, b, got.cntr, 1);
    OK(a.ops().stream_wait(got.cntr, 1, waiting));
    OK(a.ops().stream_add(ready.cntr, 1, waiting));
    spinning.relay(got.handle, 1, notes, notes, ready.handle);

    const Transfer &bad = transfer(a, b, Call::readmsg).counted_by(got.cntr).with_bad_key().post();
    waiting.finish();
    spinning.finish();
    expect_entry(a.tx_cq, &bad, FI_EACCES);
    expect_cancelled(a, {&triggered, &deferred, &on_the_failed});
    CHECK_EQ(fi_cntr_read(ready.cntr), 0);
    b.expect({});

    OK(fi_cntr_seterr(got.cntr, 0));
    const Transfer &next = transfer(a, b, Call::writemsg).triggered_by(ready.cntr, 2).post();
    OK(a.ops().stream_add(ready.cntr, 1, waiting));
    expect_count(ready.cntr, 1);
    STAYS(next.untouched());
    OK(a.ops().stream_add(ready.cntr, 1, waiting));
    b.expect({.remote_write = 1});
    CHECK(next.arrived());
}

TEST_ALL_MODES(gpu_error, work_is_cancelled_until_the_last_error_of_the_domain_is_cleared)
{
    GpuNode a, b;
    fid_cntr *first = a.open_gpu_cntr().cntr, *second = a.open_gpu_cntr().cntr;
    OK(fi_cntr_adderr(first, 1));
    OK(fi_cntr_seterr(second, 5));
    fid_cntr *opened_later = a.open_gpu_cntr().cntr;
    for (const bool both : {true, false}) {
        for (const uint64_t threshold : {0, 1, 9})
            expect_cancelled(
                a, {&transfer(a, b, Call::writemsg).triggered_by(opened_later, threshold).post(),
                    &defer_write(a, b, first, threshold)});
        if (both)
            OK(fi_cntr_seterr(first, 0));
    }
    // Neither the host's counters nor another domain's have a part in it.
    transfer(a, b, Call::writemsg).triggered_by(a.open_cntr(), 0).run();
    transfer(b, a, Call::writemsg).triggered_by(b.open_gpu_cntr().cntr, 0).run();
    a.close(&second->fid);
    transfer(a, b, Call::writemsg).triggered_by(opened_later, 0).run();
}

TEST_ALL_MODES(gpu_error, cancelled_work_cancels_the_chain_behind_it)
{
    GpuNode a;
    Node b;
    fid_cntr *ready = a.open_gpu_cntr().cntr, *finished = a.open_gpu_cntr().cntr;
    fid_cntr *added = a.open_cntr(), *written = a.open_cntr();
    defer_add(a, ready, 1, added);
    const Transfer &first = defer_write(a, b, added, 1, written);
    const Transfer &second = defer_write(a, b, written, 1);
    const Transfer &third = transfer(a, b, Call::writemsg).triggered_by(written, 1).post();
    defer_add(a, written, 1, finished);
    const Stream stream;
    OK(a.ops().stream_wait(finished, 1, stream));

    OK(fi_cntr_adderr(ready, 1));
    stream.finish();
    expect_cancelled(a, {&first, &second, &third});
    CHECK_EQ(fi_cntr_wait(added, 1, patience_ms), -FI_EAVAIL);
    for (fid_cntr *cntr : {added, written, finished})
        CHECK(fi_cntr_read(cntr) == 0 && fi_cntr_readerr(cntr) == 1);
    // The failure can come while a chain is still being queued.
    expect_cancelled(a, {&defer_write(a, b, written, 1)});

    for (fid_cntr *cntr : {ready, added, written, finished})
        OK(fi_cntr_seterr(cntr, 0));
    defer_add(a, ready, 1, added);
    defer_write(a, b, added, 1, written);
    defer_add(a, written, 1, finished);
    OK(a.ops().stream_add(ready, 1, stream));
    expect_count(finished, 1);
    b.expect({.remote_write = 1});
}

TEST_ALL_MODES(gpu_error, an_error_in_a_chain_of_the_hosts_reaches_it_as_an_error)
{
    GpuNode a;
    Node b;
    fid_cntr *got = a.open_cntr(), *between = a.open_cntr(), *ready = a.open_gpu_cntr().cntr;
    for (const bool direct : {true, false}) {
        if (!direct)
            defer_add(a, got, 1, between);
        defer_add(a, direct ? got : between, 1, ready);
        const Transfer &write = defer_write(a, b, ready, 1);
        const Transfer &bad = transfer(a, b, Call::readmsg).counted_by(got).with_bad_key().post();
        expect_entry(a.tx_cq, &bad, FI_EACCES);
        expect_cancelled(a, {&write});
        CHECK(fi_cntr_read(ready) == 0 && fi_cntr_readerr(ready) == 1);
        for (fid_cntr *cntr : {got, between, ready})
            OK(fi_cntr_seterr(cntr, 0));
    }
    defer_add(a, between, 1, ready);
    expect_count(ready, 1);
}

TEST_ALL_MODES(gpu_error, work_that_a_full_queue_has_held_up_is_cancelled_too)
{
    GpuNode a;
    Node b;
    connect(a, b);
    fid_cntr *ready = a.open_gpu_cntr().cntr;
    b.device.pause();
    const size_t accepted = transfer(a, b, Call::write).post_until_full();
    const Transfer &held = transfer(a, b, Call::writemsg).triggered_by(ready, 0).post();
    OK(fi_cntr_adderr(ready, 1));
    OK(fi_cntr_seterr(ready, 0));
    b.device.resume();
    a.expect({.write = accepted}, {.write = 1});
    STAYS(held.untouched());
}

TEST_ALL_MODES(gpu_error, an_error_releases_no_stream_while_a_write_reads_gpu_memory)
{
    Reuse it;
    const GpuBuffer notes(it.a, 32);
    const Stream spinning;
    spinning.relay(it.got.handle, 1, notes, notes, it.a.open_gpu_cntr().handle);
    it.write(&it);
    expect_entry(it.a.tx_cq, &it);
    it.sink.assign(Reuse::size, 0);

    it.b.device.pause();
    it.write(&it);
    it.fail_and_expect_no_release();
    CHECK(!spinning.done());
    it.b.device.resume();
    it.stream.finish();
    spinning.finish();
    expect_entry(it.a.tx_cq, &it);
    CHECK(it.sink == it.original && it.source.word(0) == Reuse::scribble);
    CHECK(notes.word(0) == 0 && notes.word(2) == 1);
}

TEST_ALL_MODES(gpu_error, nor_while_one_reads_host_memory_that_is_registered_as_the_gpus)
{
    Reuse it({}, true);
    it.b.device.pause();
    it.write(&it);
    it.fail_and_expect_no_release();
    it.b.device.resume();
    it.stream.finish();
    expect_entry(it.a.tx_cq, &it);
    CHECK(it.sink == it.original && it.source.word(0) == Reuse::scribble);
}

TEST_ALL_MODES(gpu_error, nor_while_one_reads_host_memory_that_a_trigger_or_a_gpu_counter_guards)
{
    for (const bool triggered : {true, false}) {
        Reuse it;
        it.b.device.pause();
        Transfer &write = transfer(it.a, it.b, Call::writemsg, Reuse::size);
        fid_cntr *cntr = it.a.open_gpu_cntr().cntr;
        (triggered ? write.triggered_by(cntr, 0) : write.counted_by(cntr)).post();
        it.fail_and_expect_no_release();
        it.b.device.resume();
        it.stream.finish();
        CHECK(write.arrived());
    }
}

TEST_ALL_MODES(gpu_error, an_error_withdraws_an_unmatched_send_before_it_releases_a_stream)
{
    for (const bool named : {true, false}) {
        Reuse it;
        void *const context = named ? &it : nullptr;
        connect(it.a, it.b);
        it.send(context);
        settle();
        it.b.device.pause();
        it.fail_and_expect_no_release();
        it.b.device.resume();
        it.stream.finish();
        expect_entry(it.a.tx_cq, context, FI_ECANCELED);
        OK(fi_recv(it.b.ep, it.sink.data(), Reuse::size, nullptr, FI_ADDR_UNSPEC, &it));
        STAYS(drain(it.b.rx_cq).empty());
        OK(fi_cancel(&it.b.ep->fid, &it));
    }
}

TEST_ALL_MODES(gpu_error, a_send_that_finds_its_receive_brings_the_original_bytes)
{
    for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_VCNTR_DIRECT_RECV}}) {
        Reuse it({.ep_flags = flags});
        const size_t size = flags != 0 ? inject_size : Reuse::size;
        OK(fi_recv(it.b.ep, it.sink.data(), size, nullptr, FI_ADDR_UNSPEC, &it));
        it.b.device.pause();
        POST(fi_send(it.a.ep, it.source.data(), size, it.source.descriptor(), it.a.address_of(it.b),
                     &it));
        it.fail_and_expect_no_release();
        it.b.device.resume();
        it.stream.finish();
        // On SRD the withdrawal can overtake the message.
        if (const Entry entry = next_entry(it.a.tx_cq); entry.err != 0) {
            CHECK(entry.err == FI_ECANCELED && flags == 0);
            STAYS(drain(it.b.rx_cq).empty());
            OK(fi_cancel(&it.b.ep->fid, &it));
            continue;
        }
        expect_entry(it.b.rx_cq, &it);
        CHECK(std::memcmp(it.sink.data(), it.original.data(), size) == 0);
    }
}

TEST_ALL_MODES(gpu_error, no_signal_follows_a_transfer_that_an_error_has_cancelled)
{
    Reuse it;
    fid_cntr *ready = it.a.open_gpu_cntr().cntr, *sent = it.a.open_cntr();
    Transfer &data = transfer(it.a, it.b, Call::sendmsg, Reuse::size);
    data.as_work = true;
    data.counted_by(sent).triggered_by(ready, 0).post();
    const Transfer &fenced = transfer(it.a, it.b, Call::writemsg, 8, FI_FENCE).post();
    const Transfer &held =
        transfer(it.a, it.b, Call::writemsg, Reuse::size).triggered_by(ready, 0).post();
    const Transfer &chained = defer_write(it.a, it.b, sent, 1);
    OK(fi_cntr_adderr(it.got.cntr, 1));
    it.stream.finish();
    expect_cancelled(it.a, {&data, &fenced, &held, &chained});
}

TEST_ALL_MODES(gpu_error, only_the_transfers_at_risk_when_the_error_comes_hold_up_a_stream)
{
    Reuse it;
    Node stuck;
    stuck.device.pause();
    const Transfer &unrelated = transfer(it.a, stuck, Call::write, Reuse::size).post();
    it.b.device.pause();
    it.write(&it);
    it.fail_and_expect_no_release();
    const Transfer &late =
        transfer(it.a, stuck, Call::writemsg, Reuse::size).counted_by(it.got.cntr).post();
    OK(fi_cntr_adderr(it.a.open_gpu_cntr().cntr, 1));
    it.b.device.resume();
    it.stream.finish();
    stuck.device.resume();
    EVENTUALLY(unrelated.arrived() && late.arrived());
}

TEST_ALL_MODES(gpu_error, an_error_that_is_cleared_before_the_gpu_sees_it_releases_nothing)
{
    Reuse it;
    it.b.device.pause();
    it.write(&it);
    for (int round = 0; round < 2; round++) {
        it.fail_and_expect_no_release();
        OK(fi_cntr_seterr(it.got.cntr, 0));
    }
    it.b.device.resume();
    expect_entry(it.a.tx_cq, &it);
    STAYS(!it.stream.done());
    CHECK(it.sink == it.original);
    OK(fi_cntr_adderr(it.got.cntr, 1));
    it.stream.finish();
}

TEST_ALL_MODES(gpu_error, closing_the_endpoint_of_a_transfer_at_risk_releases_the_stream)
{
    Reuse it;
    it.b.device.pause();
    it.write(&it);
    it.fail_and_expect_no_release();
    it.a.close(&it.a.ep->fid);
    it.stream.finish();
    it.b.device.resume();
}

TEST(gpu_error, but_only_once_its_qp_is_destroyed)
{
    Reuse it;
    connect(it.a, it.b);
    it.b.device.pause();
    it.write(&it);
    it.fail_and_expect_no_release();
    it.a.passive = true;
    it.a.device.inject(SHMVERBS_FAULT_STALL_CONTROL);
    const Background closer([&] { return it.a.close(&it.a.ep->fid), 0; });
    EVENTUALLY(it.a.device.stats().faults == 1);
    STAYS(!it.stream.done());
    it.a.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
    closer.result();
    it.stream.finish();
    it.b.device.resume();
}

TEST_ALL_MODES(gpu_error, the_death_of_its_peer_releases_the_stream_too)
{
    Child doomed([](const Channel &parent) {
        Node peer({.progress = FI_PROGRESS_AUTO});
        peer.device.pause();
        parent.put(peer.name());
        parent.await();
    });
    Reuse it;
    POST(fi_send(it.a.ep, it.source.data(), Reuse::size, it.source.descriptor(),
                 it.a.insert(doomed.get<Name>()), &it));
    it.fail_and_expect_no_release();
    doomed.kill();
    it.stream.finish();
    expect_entry(it.a.tx_cq, &it, FI_EHOSTUNREACH);
}

TEST(gpu_error, a_peer_that_gives_this_end_up_is_an_error_and_one_that_closes_is_none)
{
    for (const bool gives_up : {false, true}) {
        GpuNode a;
        const auto got = a.open_gpu_cntr();
        RawPeer peer;
        peer.face(a);
        peer.send({});
        peer.flags = gives_up ? Handshake::kGivesUp : 0;
        peer.tell(packet(peer.handshake(Handshake::Type::goodbye)));
        if (gives_up)
            expect_entry(a.rx_cq, nullptr, FI_ECONNRESET);
        STAYS(fi_cntr_readerr(got.cntr) == (gives_up ? 1 : 0));
    }
}

TEST_ALL_MODES(gpu_error, a_wait_for_an_add_that_is_dropped_fails_too)
{
    GpuNode a;
    fid_cntr *got = a.open_gpu_cntr().cntr, *handed_on = a.open_gpu_cntr().cntr;
    const Stream first, second;
    OK(a.ops().stream_wait(got, 1, first));
    OK(a.ops().stream_add(handed_on, 1, first));
    OK(a.ops().stream_wait(handed_on, 1, second));
    OK(fi_cntr_adderr(got, 1));
    second.finish();
    CHECK_EQ(fi_cntr_wait(handed_on, 1, patience_ms), -FI_EAVAIL);
    CHECK(fi_cntr_read(handed_on) == 0 && fi_cntr_readerr(handed_on) == 1);

    OK(fi_cntr_seterr(got, 0));
    CHECK_EQ(fi_cntr_readerr(handed_on), 0);
    OK(a.ops().stream_wait(handed_on, 1, second));
    STAYS(!second.done());
    OK(fi_cntr_add(handed_on, 1));
}

TEST_ALL_MODES(gpu_error, an_add_from_before_the_errors_were_cleared_never_counts)
{
    GpuNode a;
    Node b;
    fid_cntr *got = a.open_gpu_cntr().cntr, *slow = a.open_gpu_cntr().cntr;
    fid_cntr *ready = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_wait(got, 1, stream));
    OK(a.ops().stream_wait(slow, 1, stream));
    OK(a.ops().stream_add(ready, 5, stream));
    OK(fi_cntr_adderr(got, 1));
    settle();
    OK(fi_cntr_seterr(got, 0));

    const Transfer &next = transfer(a, b, Call::writemsg).triggered_by(ready, 2).post();
    OK(a.ops().stream_add(ready, 1, stream));
    OK(fi_cntr_add(got, 1));
    OK(fi_cntr_add(slow, 1));
    stream.finish();
    CHECK_EQ(fi_cntr_read(ready), 1);
    STAYS(next.untouched());
    OK(a.ops().stream_add(ready, 1, stream));
    b.expect({.remote_write = 1});
}

TEST_ALL_MODES(gpu_error, the_death_of_a_bystander_releases_no_work)
{
    setenv("FI_VCNTR_TIMEOUT", "1500", 1);
    Child doomed([](const Channel &parent) {
        Node peer({.progress = FI_PROGRESS_AUTO});
        POST(fi_inject(peer.ep, nullptr, 0, peer.insert(parent.get<Name>())));
        parent.await();
    });
    GpuNode a;
    Node b;
    doomed.put(a.name());
    OK(fi_recv(a.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &doomed));
    expect_entry(a.rx_cq, &doomed);
    const Transfer &write = defer_write(a, b, a.open_gpu_cntr().cntr, 1);
    doomed.kill();
    expect_cancelled(a, {&write});
    b.expect({});
}
