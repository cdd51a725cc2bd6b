// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The deferred work queue.
#include "support/fixture.hpp"

#include <list>

using namespace test;

namespace {

Config deferred_config()
{
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_TRIGGER};
}

struct Work : fi_deferred_work {
    Work(const Domain &at, fid_cntr *gate, uint64_t level, fid_cntr *done = nullptr)
        : fi_deferred_work{{}, level, gate, done, {}, {}}, domain(at.domain)
    {}

    int control(int command) { return fi_control(&domain->fid, command, this); }

    template <typename Op>
    int queue(fi_op_type type, const Op &operation)
    {
        op_type = type;
        op.msg = static_cast<fi_op_msg *>(std::memcpy(&storage, &operation, sizeof operation));
        return control(FI_QUEUE_WORK);
    }

    int add(fid_cntr *cntr, uint64_t value)
    {
        return queue(FI_OP_CNTR_ADD, fi_op_cntr{cntr, value});
    }

    int write(Transfer &one, uint64_t flags = 0)
    {
        const iovec iov{one.source.data(), one.size};
        const fi_rma_iov remote{one.remote_address, one.size, one.key};
        return queue(
            FI_OP_WRITE,
            fi_op_rma{one.ep, {&iov, nullptr, 1, one.address, &remote, 1, &one, 0}, flags});
    }

    fid_domain *domain;
    fi_op_compare_atomic storage{}; // the largest
};

} // namespace

TEST_ALL_MODES(deferred, every_type_runs_in_a_chain_and_moves_no_counter_of_its_endpoint)
{
    Node a(deferred_config()), b(deferred_config());
    fid_cntr *chain = a.open_cntr(), *received = b.open_cntr(), *last = a.open_cntr();
    std::list<Work> works;
    // Each starts when the one before has completed.
    const auto next = [&]() -> Work & {
        return works.emplace_back(a, chain, works.size() + 1, chain);
    };
    uint64_t three = 3, nine = 9, target = 0, plain = 0, tagged = 0, read = 0, fetched = 0;
    uint64_t swapped = 0;
    const fi_addr_t to = a.address_of(b);
    const uint64_t key = fi_mr_key(b.open_mr(&target, 8));

    const iovec out{&three, 8}, read_to{&read, 8}, plain_in{&plain, 8}, tagged_in{&tagged, 8};
    const fi_rma_iov remote{remote_address(&target), 8, key};
    OK(next().queue(FI_OP_SEND, fi_op_msg{a.ep, {&out, nullptr, 1, to, nullptr, 0}, 0}));
    OK(next().queue(FI_OP_TSEND, fi_op_tagged{a.ep, {&out, nullptr, 1, to, 4, 0, nullptr, 0}, 0}));
    OK(next().queue(FI_OP_WRITE,
                    fi_op_rma{a.ep, {&out, nullptr, 1, to, &remote, 1, nullptr, 0}, 0}));
    OK(next().queue(FI_OP_READ,
                    fi_op_rma{a.ep, {&read_to, nullptr, 1, to, &remote, 1, nullptr, 0}, 0}));

    const fi_ioc operand{&three, 1}, comparand{&nine, 1};
    fi_ioc fetch_to{&fetched, 1}, swap_to{&swapped, 1};
    const fi_rma_ioc element{remote.addr, 1, key};
    fi_msg_atomic atomic{&operand, nullptr, 1, to, &element, 1, FI_UINT64, FI_SUM, nullptr, 0};
    OK(next().queue(FI_OP_ATOMIC, fi_op_atomic{a.ep, atomic, 0}));
    OK(next().queue(FI_OP_FETCH_ATOMIC,
                    fi_op_fetch_atomic{a.ep, atomic, {&fetch_to, nullptr, 1}, 0}));
    atomic.op = FI_CSWAP;
    OK(next().queue(
        FI_OP_COMPARE_ATOMIC,
        fi_op_compare_atomic{a.ep, atomic, {&swap_to, nullptr, 1}, {&comparand, nullptr, 1}, 0}));
    Work set(a, chain, 8), add(a, last, 40);
    OK(set.queue(FI_OP_CNTR_SET, fi_op_cntr{last, 40}));
    OK(add.add(last, 2));

    Work receive(b, b.counter(FI_REMOTE_WRITE), 1, received),
        tagged_receive(b, received, 1, received);
    OK(receive.queue(FI_OP_RECV,
                     fi_op_msg{b.ep, {&plain_in, nullptr, 1, FI_ADDR_UNSPEC, nullptr, 0}, 0}));
    OK(tagged_receive.queue(
        FI_OP_TRECV,
        fi_op_tagged{b.ep, {&tagged_in, nullptr, 1, FI_ADDR_UNSPEC, 4, 0, nullptr, 0}, 0}));
    settle();
    b.expect({});

    OK(fi_cntr_add(chain, 1));
    expect_count(last, 42);
    expect_count(chain, 8);
    expect_count(received, 2);
    CHECK(plain == 3 && tagged == 3 && read == 3 && fetched == 6 && swapped == 9 && target == 3);
    a.expect({});
    b.expect({.remote_write = 2, .remote_read = 3});
    CHECK(drain(a.tx_cq).empty() && drain(b.rx_cq).empty());
}

TEST_ALL_MODES(deferred, the_device_counts_its_completion_and_a_chain_needs_no_calls)
{
    constexpr uint64_t length = 200;
    Node a(deferred_config()), b;
    a.passive = true;
    fid_cntr *chain = a.open_cntr();
    Transfer &write = transfer(a, b, Call::write);
    std::list<Work> works;
    for (uint64_t link = length; link-- > 0;)
        OK(works.emplace_back(a, chain, link, chain).write(write));
    b.expect({.remote_write = length});
    expect_device_count(a, chain, length);
    a.expect({});
}

TEST_ALL_MODES(deferred, with_fi_completion_it_has_an_entry_and_moves_the_endpoints_counter_too)
{
    Node a(deferred_config()), b;
    fid_cntr *done = a.open_cntr();
    Transfer &write = transfer(a, b, Call::write);
    Work both(a, done, 0, done), uncounted(a, done, 1),
        counted_once(a, done, 1, a.counter(FI_WRITE));
    OK(both.write(write, FI_COMPLETION));
    expect_entry(a.tx_cq, &write);
    OK(uncounted.write(write));
    OK(counted_once.write(write, FI_COMPLETION));
    b.expect({.remote_write = 3});
    a.expect({.write = 2});
    expect_count(done, 1);
}

TEST_ALL_MODES(deferred, the_endpoints_count_survives_a_completion_counter_that_closes_at_once)
{
    constexpr uint64_t rounds = 40;
    Node a(deferred_config()), b;
    Transfer &write = transfer(a, b, Call::write);
    for (uint64_t round = 0; round < rounds; round++) {
        fid_cntr *done = a.open_cntr();
        OK(Work(a, done, 0, done).write(write, FI_COMPLETION));
        expect_entry(a.tx_cq, &write);
        a.close(&done->fid);
    }
    a.expect({.write = rounds});
}

TEST_ALL_MODES(deferred, a_failure_is_reported_and_counts_towards_the_next_threshold)
{
    Node a(deferred_config()), b;
    fid_cntr *chain = a.open_cntr();
    Transfer &bad = transfer(a, b, Call::write).with_bad_key();
    Transfer &good = transfer(a, b, Call::write);
    Work first(a, chain, 0, chain), second(a, chain, 1, chain);
    OK(second.write(good));
    OK(first.write(bad));
    expect_count(chain, 1);
    expect_errors(chain, 1);
    expect_entry(a.tx_cq, &bad, FI_EACCES);
    CHECK(good.arrived());
    a.expect({});
}

TEST(deferred, a_long_chain_of_counter_updates_runs_in_order_and_without_recursion)
{
    constexpr uint64_t length = 100000;
    Domain owner(deferred_config());
    fid_cntr *cntr = owner.open_cntr(), *last = owner.open_cntr();
    Work work(owner, cntr, 0);
    for (work.threshold = 1; work.threshold <= length; work.threshold++)
        OK(work.add(cntr, 1));
    for (const uint64_t value : {7, 5})
        OK(work.queue(FI_OP_CNTR_SET, fi_op_cntr{last, value}));
    OK(fi_cntr_add(cntr, 1));
    CHECK_EQ(fi_cntr_read(cntr), length + 1);
    CHECK_EQ(fi_cntr_read(last), 5);
}

TEST(deferred, cancel_takes_one_and_flush_those_of_a_counter_or_all)
{
    Node a(deferred_config()), b;
    fid_cntr *one = a.open_cntr(), *two = a.open_cntr(), *sum = a.open_cntr();
    Work kept(a, one, 1), cancelled(a, one, 1), flushed(a, one, 2), other(a, two, 1);
    Work last(a, two, 2);
    Transfer &triggered = transfer(a, b, Call::writemsg).triggered_by(one, 2).post();
    uint64_t bit = 1;
    for (Work *work : {&kept, &cancelled, &flushed, &other, &last})
        OK(work->add(sum, std::exchange(bit, 2 * bit)));

    OK(cancelled.control(FI_CANCEL_WORK));
    CHECK_EQ(cancelled.control(FI_CANCEL_WORK), -FI_ENOENT);
    OK(fi_cntr_add(one, 1));
    CHECK_EQ(kept.control(FI_CANCEL_WORK), -FI_ENOENT);
    OK(flushed.control(FI_FLUSH_WORK));
    OK(fi_cntr_add(one, 1));
    OK(fi_cntr_add(two, 1));
    REFUSED(fi_close(&two->fid), -FI_EBUSY, "queued work refers to it");
    REFUSED(fi_close(&sum->fid), -FI_EBUSY, "queued work refers to it");
    OK(fi_control(&a.domain->fid, FI_FLUSH_WORK, nullptr));
    OK(fi_cntr_add(two, 1));
    expect_count(sum, 1 + 8);
    expect_entry(a.tx_cq, &triggered);

    last.threshold = 9;
    OK(last.add(sum, 1));
    OK(fi_control(&a.domain->fid, FI_FLUSH_WORK, two));
    a.close(&two->fid);
    a.close(&sum->fid);
}

TEST(deferred, bad_work_is_refused_at_the_call_and_holds_no_counter)
{
    Node a(deferred_config()), b;
    fid_cntr *gate = a.open_cntr(), *done = a.open_cntr(), *foreign = b.counter(FI_SEND);
    Transfer &write = transfer(a, b, Call::write);
    REFUSED(fi_control(&a.domain->fid, FI_QUEUE_WORK, nullptr), -FI_EINVAL, "the work is NULL");
    REFUSED(Work(a, gate, 1).control(FI_QUEUE_WORK), -FI_EINVAL, "the work's op is NULL");
    REFUSED(Work(a, nullptr, 1, done).write(write), -FI_EINVAL, "is not a counter of vcntr's");
    REFUSED(Work(a, foreign, 1, done).write(write), -FI_EDOMAIN, "belongs to another domain");
    REFUSED(Work(a, gate, 1, foreign).write(write), -FI_EDOMAIN, "belongs to another domain");
    REFUSED(Work(a, gate, 1, done).write(transfer(b, a, Call::write)), -FI_EDOMAIN,
            "belongs to another domain");
    REFUSED(Work(a, gate, 1, done).write(write, FI_TRIGGER), -FI_EBADFLAGS,
            "names its counters in fi_deferred_work");
    REFUSED(Work(a, gate, 1, done).write(transfer(a, b, Call::write, MiB), FI_INJECT), -FI_EMSGSIZE,
            "longer than inject_size");
    REFUSED(Work(a, gate, 1, done).queue(FI_OP_WRITE, fi_op_rma{}), -FI_EINVAL,
            "is not an endpoint of vcntr's");
    REFUSED(Work(a, gate, 1, done).add(gate, 1), -FI_EINVAL, "must have no completion_cntr");
    REFUSED(Work(a, gate, 1).add(foreign, 1), -FI_EDOMAIN, "belongs to another domain");
    REFUSED(Work(a, gate, 1).queue(static_cast<fi_op_type>(FI_OP_CNTR_ADD + 1), fi_op_cntr{}),
            -FI_ENOSYS, "there is no op_type 11");
    a.close(&gate->fid);
    a.close(&done->fid);
}

// A search through what waits would take minutes.
TEST(deferred, a_quarter_of_a_million_are_cancelled_from_the_back_whether_they_wait_or_are_due)
{
    const size_t count = on_model() ? 250000 : 5000;
    Node a(deferred_config()), b;
    connect(a, b);
    fid_cntr *gate = a.open_cntr(), *sum = a.open_cntr();
    std::vector<Work> works(count, Work(a, gate, 1));
    for (const bool due : {false, true}) {
        if (due) {
            // A write that meets a full queue holds up the work behind it.
            b.device.pause();
            Transfer &write = transfer(a, b, Call::write);
            write.post_until_full();
            OK(Work(a, gate, 1).write(write, FI_COMPLETION));
        }
        for (Work &work : works)
            OK(work.add(sum, 1));
        OK(fi_cntr_add(gate, due ? 1 : 0));
        for (size_t index = count; index-- > 1;)
            OK(works[index].control(FI_CANCEL_WORK));
    }
    b.device.resume();
    expect_count(sum, 2);
}
