// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Scalable endpoints and shared transmit contexts.
#include "support/fixture.hpp"

#include "support/tagged.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_trigger.h>

#include <deque>
#include <sys/mman.h>

using namespace test;

namespace {

Config with_contexts(size_t count, uint64_t more_caps = 0)
{
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_NAMED_RX_CTX |
                    FI_DIRECTED_RECV | FI_SOURCE | more_caps,
            .threading = FI_THREAD_SAFE,
            .rx_ctx_bits = context_bits,
            .cq_format = FI_CQ_FORMAT_TAGGED,
            .cq_wait = FI_WAIT_UNSPEC,
            .adjust = [count](fi_info &hints) {
                hints.ep_attr->tx_ctx_cnt = count;
                hints.ep_attr->rx_ctx_cnt = count == FI_SHARED_CONTEXT ? 1 : count;
            }};
}

// A scalable endpoint in a domain of its own.
struct Scalable : Domain {
    // It opens the first `opened` pairs of contexts.
    explicit Scalable(const Config &wanted = with_contexts(3), size_t opened = SIZE_MAX)
        : Domain(wanted), config(wanted), av(open_av(FI_AV_TABLE, context_bits))
    {
        OK(fi_scalable_ep(domain, info, &sep, nullptr));
        adopt(&sep->fid);
        OK(fi_scalable_ep_bind(sep, &av->fid, 0));
        OK(fi_enable(sep));
        while (members.size() < std::min(opened, info->ep_attr->tx_ctx_cnt))
            open(static_cast<int>(members.size()));
    }

    Endpoint &open(int index) { return members.emplace_back(*this, config, sep, av, index); }
    Endpoint &operator[](size_t index) { return members.at(index); }

    Config config;
    fid_av *av;
    fid_ep *sep = nullptr;
    std::deque<Endpoint> members;
};

fid_stx *open_stx(Domain &owner)
{
    fid_stx *stx = nullptr;
    OK(fi_stx_context(owner.domain, nullptr, &stx, nullptr));
    owner.adopt(&stx->fid);
    return stx;
}

// A transmit context with that CQ, and with that counter for its writes.
fid_ep *open_writer(Scalable &owner, int index, fid_cq *cq, fid_cntr *written)
{
    fid_ep *tx = nullptr;
    OK(fi_tx_context(owner.sep, index, nullptr, &tx, nullptr));
    owner.adopt(&tx->fid);
    OK(fi_ep_bind(tx, &cq->fid, FI_TRANSMIT));
    OK(fi_ep_bind(tx, &written->fid, FI_WRITE));
    OK(fi_enable(tx));
    return tx;
}

// Contexts that share a CQ and a counter, and a word of a peer's that they write to.
struct Writers {
    explicit Writers(fi_wait_obj wait = FI_WAIT_UNSPEC)
        : cq(a.open_cq(FI_CQ_FORMAT_TAGGED, wait)), written(a.open_cntr(wait))
    {
        for (int index = 0; index < 3; index++)
            contexts.push_back(open_writer(a, index, cq, written));
        CHECK_EQ(fi_av_insert(a.av, b.name().bytes.data(), 1, &peer, 0, nullptr), 1);
    }

    static Config automatic(size_t count)
    {
        Config config = with_contexts(count);
        config.progress = FI_PROGRESS_AUTO;
        return config;
    }
    void write(size_t index, uint64_t with_key)
    {
        const bool by_address = b.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
        POST(fi_write(contexts[index], &value, sizeof value, nullptr, peer,
                      by_address ? remote_address(&word) : 0, with_key, contexts[index]));
    }
    void write(size_t index) { write(index, key); }

    uint64_t value = 1;
    uint64_t word = 0;
    Scalable a{automatic(3), 0};
    Node b{automatic(1)};
    uint64_t key = fi_mr_key(b.open_mr(&word, sizeof word));
    fid_cq *cq;
    fid_cntr *written;
    std::vector<fid_ep *> contexts;
    fi_addr_t peer = 0;
};

} // namespace

TEST_ALL_MODES(context, each_reaches_each_and_only_those_two_count)
{
    Scalable a, b;
    for (Endpoint &from : a.members)
        for (Endpoint &to : b.members)
            for (const auto [call, size] : cases(plain_calls, some_sizes))
                transfer(from, to, call, size).run();
    const uint64_t each = 3 * some_sizes.size();
    for (size_t index = 0; index < 3; index++) {
        a[index].expect({.send = each, .write = each, .read = each});
        b[index].expect({.recv = each, .remote_write = each, .remote_read = each});
        expect_device_count(a, a[index].counter(FI_WRITE), each);
    }
}

TEST(context, an_ordinary_endpoint_is_a_peer_in_both_directions)
{
    Scalable a;
    Node b(with_contexts(1));
    for (Endpoint &member : a.members)
        connect(member, b);
    connect(a[1], a[2]);
    transfer(a[2], a[2], Call::send).run();
}

TEST(context, a_message_comes_from_the_scalable_endpoint_as_a_whole)
{
    Scalable a;
    Node b(with_contexts(1)), other(with_contexts(1));
    const fi_addr_t stranger = b.address_of(other);
    const fi_addr_t whole = b.address_of(a[0]);
    Letter for_stranger;
    for_stranger.receive(b, 7, 0, 0, stranger);
    for (const size_t size : some_sizes) {
        for (const bool expected : {true, false}) {
            Letter sent(size, 3), received(size);
            if (!expected)
                await_arrival((sent.send(a[2], b, 7), a[2]), b);
            received.receive(b, 7, 0, 0, whole);
            if (expected)
                sent.send(a[1], b, 7);
            CHECK_EQ(expect_entry(b.rx_cq, &received).source, whole);
            CHECK(received.holds(3));
            expect_entry(a[expected ? 1 : 2].tx_cq, &sent);
        }
    }
}

TEST(context, descriptors_and_keys_work_in_all_whenever_they_were_made)
{
    Bytes early = pattern(100 * KiB, 1);
    Bytes sink(early.size());
    Node b(with_contexts(1));
    Domain a(with_contexts(2));
    fid_mr *before = a.open_mr(early.data(), early.size());
    fid_av *av = a.open_av(FI_AV_TABLE, context_bits);
    fid_ep *sep = nullptr;
    OK(fi_scalable_ep(a.domain, a.info, &sep, nullptr));
    a.adopt(&sep->fid);
    OK(fi_scalable_ep_bind(sep, &av->fid, 0));
    Endpoint second(a, with_contexts(2), sep, av, 1);

    const uint64_t key = fi_mr_key(b.open_mr(sink.data(), sink.size()));
    POST(fi_write(second.ep, early.data(), early.size(), fi_mr_desc(before), second.address_of(b),
                  remote_address(sink.data()), key, nullptr));
    b.expect({.remote_write = 1});
    CHECK(sink == early);

    const auto read_back = [&, key = fi_mr_key(before)] {
        std::ranges::fill(sink, 0);
        POST(fi_read(b.ep, sink.data(), sink.size(), nullptr, b.address_of(second),
                     remote_address(early.data()), key, &sink));
    };
    drain(b.tx_cq);
    read_back();
    expect_entry(b.tx_cq, &sink);
    CHECK(sink == early);
    second.expect({.write = 1, .remote_read = 1});
    a.close(&before->fid);
    read_back();
    expect_entry(b.tx_cq, &sink, FI_EACCES);
}

TEST_ALL_MODES(context, a_region_counts_writes_through_any)
{
    Scalable a;
    Node b(with_contexts(1));
    fid_cntr *arrived = a.open_cntr();
    for (Endpoint &member : a.members)
        transfer(b, member, Call::write).with_region_counter(arrived).run();
    expect_count(arrived, 3);
}

TEST(context, atomics_through_all_of_them_lose_no_update)
{
    constexpr uint64_t each = 300;
    uint64_t word = 0;
    Scalable a(Writers::automatic(3)), b(Writers::automatic(3));
    const uint64_t key = fi_mr_key(b.open_mr(&word, sizeof word));
    std::deque<Background> threads;
    for (size_t index = 0; index < 3; index++) {
        threads.emplace_back([&, index, peer = a[index].address_of(b[index])] {
            const uint64_t one = 1;
            for (uint64_t i = 0; i < each; i++)
                POST(fi_inject_atomic(a[index].ep, &one, 1, peer, remote_address(&word), key,
                                      FI_UINT64, FI_SUM));
            return fi_cntr_wait(b[index].counter(FI_REMOTE_WRITE), each, patience_ms);
        });
    }
    for (const Background &thread : threads)
        OK(thread.result());
    CHECK_EQ(word, 3 * each);
}

TEST_ALL_MODES(context, a_shared_counter_has_their_sum_and_a_shared_cq_all_entries)
{
    Writers w;
    for (size_t index = 0; index < 3; index++) {
        w.write(index);
        expect_entry(w.cq, w.contexts[index]);
    }
    expect_device_count(w.a, w.written, 3);
    OK(fi_cntr_add(w.written, 10));
    CHECK_EQ(fi_cntr_read(w.written), 13);
    OK(fi_cntr_set(w.written, 1));
    CHECK_EQ(fi_cntr_read(w.written), 1);

    w.write(2, w.key + 1);
    CHECK_EQ(fi_cntr_wait(w.written, 2, patience_ms), -FI_EAVAIL);
    expect_entry(w.cq, w.contexts[2], FI_EACCES);
    CHECK_EQ(fi_cntr_readerr(w.written), 1);
}

TEST_ALL_MODES(context, a_wait_for_what_they_share_is_woken_by_any)
{
    for (const fi_wait_obj kind : waitable_objects) {
        Writers w(kind);
        fi_cq_tagged_entry entry{};
        CHECK_EQ(fi_cntr_wait(w.written, 1, 5), -FI_ETIMEDOUT);
        CHECK_EQ(fi_cq_sread(w.cq, &entry, 1, nullptr, 5), -FI_EAGAIN);
        for (size_t index = 0; index < 3; index++) {
            const Background count([&] { return fi_cntr_wait(w.written, index + 1, -1); });
            const Background read([&] { return fi_cq_sread(w.cq, &entry, 1, nullptr, -1); });
            sleep_ms(10);
            CHECK(!count.done() && !read.done());
            w.write(index);
            OK(count.result());
            CHECK_EQ(read.result(), 1);
        }
        const Background read([&] { return fi_cq_sread(w.cq, &entry, 1, nullptr, -1); });
        OK(fi_cq_signal(w.cq));
        CHECK_EQ(read.result(), -FI_EAGAIN);
    }
}

TEST_ALL_MODES(context, what_they_share_has_one_descriptor)
{
    Writers w(FI_WAIT_FD);
    const int of_counter = wait_fd(&w.written->fid);
    const int of_cq = wait_fd(&w.cq->fid);
    for (size_t index = 0; index < 3; index++) {
        EVENTUALLY(w.a.trywait(&w.written->fid) == 0 && w.a.trywait(&w.cq->fid) == 0);
        CHECK(!readable(of_counter) && !readable(of_cq));
        w.write(index);
        CHECK(readable(of_counter, patience_ms) && readable(of_cq, patience_ms));
        expect_entry(w.cq, w.contexts[index]);
        expect_count(w.written, index + 1);
    }
}

TEST(context, a_set_on_the_domain_has_the_work_of_all)
{
    Writers w;
    fid_vcntr_set *set = nullptr;
    const fi_vcntr_set_kind *kind = nullptr;
    OK(w.a.ops().set_kind(0, &kind));
    OK(w.a.ops().set_open(w.a.domain, kind->name, nullptr, &set));
    w.a.adopt(&set->fid);
    OK(w.a.ops().set_attach(set, &w.a.domain->fid, FI_ADDR_UNSPEC));
    const auto figures_after = [&](size_t index) {
        std::vector<uint64_t> values(kind->count);
        OK(w.a.ops().set_clear(set));
        w.write(index);
        expect_entry(w.cq, w.contexts[index]);
        OK(w.a.ops().set_read(set, values.data(), values.size()));
        return values;
    };
    for (size_t index = 0; index < 3; index++)
        CHECK(std::ranges::count(figures_after(index), sizeof w.value) > 0);
}

TEST_ALL_MODES(context, one_that_closes_delivers_its_injects_and_can_be_opened_again)
{
    Scalable a(Writers::automatic(2)), b(Writers::automatic(2));
    Transfer &inject = transfer(a[1], b[1], Call::inject).start();
    Letter unmatched(MiB, 1), unfilled;
    unmatched.send(a[1], b[1], 9);
    unfilled.receive(a[1], 9);
    a[1].shut();
    a.close(&a[1].counter(FI_SEND)->fid);
    a.close(&a[1].counter(FI_REMOTE_WRITE)->fid);
    a.close(&a[1].tx_cq->fid);
    a.close(&a[1].rx_cq->fid);
    b[1].expect({.recv = 1});
    CHECK(inject.arrived());
    b[1].reset();

    connect(a[0], b[1]);
    Endpoint &again = a.open(1);
    connect(again, b[1]);
    Letter sent(8, 2), received;
    received.receive(again, 9);
    sent.send(b[0], again, 9);
    expect_entry(again.rx_cq, &received);
    CHECK(received.holds(2) && !unfilled.holds(2));
}

TEST(context, one_that_closes_with_work_for_a_slow_peer_reaches_it_again)
{
    setenv("FI_VCNTR_TIMEOUT", "2000", 1);
    Scalable a(Writers::automatic(2));
    Node b(Writers::automatic(1));
    connect(a[1], b);
    Letter unmatched(MiB, 1);
    await_arrival((unmatched.send(a[1], b, 9), a[1]), b);
    b.device.pause();
    a[1].shut();
    b.device.resume();
    Endpoint &again = a.open(1);
    Letter sent(8, 2), received;
    received.receive(b, 9);
    sent.send(again, b, 10);
    expect_entry(again.tx_cq, &sent);
    transfer(b, again, Call::write).run();
}

TEST_ALL_MODES(context, one_closes_although_a_write_is_posted_to_a_peer_that_stays_stopped)
{
    setenv("FI_VCNTR_TIMEOUT", "2000", 1);
    Scalable a(Writers::automatic(2));
    Node b(Writers::automatic(1));
    connect(a[1], b);
    b.device.pause();
    transfer(a[1], b, Call::write, MiB).post();
    a[1].shut();
    b.device.resume();
    Endpoint &again = a.open(1);
    Letter sent(8, 2), received;
    received.receive(b, 10);
    sent.send(again, b, 10);
    expect_entry(again.tx_cq, &sent);
    expect_entry(b.rx_cq, &received);
}

TEST_ALL_MODES(context, one_closes_although_a_direct_send_finds_no_receive)
{
    setenv("FI_VCNTR_TIMEOUT", "2000", 1);
    Scalable a(Writers::automatic(2));
    Node b({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT, .ep_flags = FI_VCNTR_DIRECT_RECV});
    Node stranger(Writers::automatic(1));
    transfer(a[1], b, Call::send).run();
    transfer(a[1], b, Call::send).post();
    a[1].shut();
    Endpoint &again = a.open(1);
    transfer(again, stranger, Call::send).run();
    transfer(stranger, again, Call::write).run();
}

TEST_ALL_MODES(context, rma_and_atomics_that_come_before_their_receive_context_are_counted)
{
    uint64_t word = 0, sum = 0;
    const uint64_t one = 1;
    Scalable a(Writers::automatic(2), 0);
    Node b(Writers::automatic(1));
    Name name;
    OK(fi_getname(&a.sep->fid, name.bytes.data(), &name.size));
    const fi_addr_t whole = b.insert(name);
    for (int index = 0; index < 2; index++) {
        fid_ep *tx = open_writer(a, index, a.open_cq(), a.open_cntr());
        const fi_addr_t to = fi_rx_addr(whole, index, context_bits);
        POST(fi_inject_atomic(b.ep, &one, 1, to, remote_address(&sum),
                              fi_mr_key(a.open_mr(&sum, sizeof sum)), FI_UINT64, FI_SUM));
        POST(fi_inject_write(b.ep, &one, sizeof one, to, remote_address(&word),
                             fi_mr_key(a.open_mr(&word, sizeof word))));
        settle();
        a.close(&tx->fid);
        a.open(index).expect({.remote_write = 2});
    }
    CHECK(word == 1 && sum == 2);
}

TEST(context, cq_data_is_kept_while_its_receive_context_is_closed)
{
    Scalable a(Writers::automatic(2));
    Node b(with_contexts(1));
    Transfer &write = transfer(b, a[1], Call::writedata);
    a[1].shut();
    write.post();
    expect_entry(b.tx_cq, &write);
    settle();
    CHECK_EQ(next_entry(a.open(1).rx_cq).data, write.id);
}

TEST(context, a_cancel_keeps_to_its_own_direction)
{
    Scalable a(with_contexts(1));
    Letter unfilled;
    unfilled.receive(a[0], 9);
    OK(fi_cancel(&a[0].ep->fid, &unfilled));
    CHECK(drain(a[0].rx_cq).empty());
    OK(fi_cancel(&a[0].rx_context->fid, &unfilled));
    expect_entry(a[0].rx_cq, &unfilled, FI_ECANCELED);
}

TEST(context, a_wait_for_a_sum_is_woken_by_a_part_that_wraps)
{
    Writers w;
    w.write(1);
    expect_count(w.written, 1);
    OK(fi_cntr_add(w.written, UINT64_MAX - 2));
    OK(fi_cntr_add(w.written, 2));
    const Background count([&] { return fi_cntr_wait(w.written, 5, -1); });
    sleep_ms(20);
    OK(fi_cntr_add(w.written, 5));
    for (const double end = now_ms() + patience_ms; !count.done() && now_ms() < end;)
        sleep_ms(1);
    CHECK(count.done());
}

TEST(context, a_region_whose_memory_has_gone_keeps_none_from_opening)
{
    Domain a(with_contexts(2));
    void *page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    a.open_mr(page, 1);
    OK(mprotect(page, 1, PROT_NONE));
    fid_ep *sep = nullptr;
    OK(fi_scalable_ep(a.domain, a.info, &sep, nullptr));
    OK(fi_close(&sep->fid));

    // No peer can reach the further lock now, so a region can have a mirror again.
    uint64_t mirror = 0, word = 0;
    fid_cntr *cntr =
        a.open_placed({0, FI_VCNTR_MIRROR_ALWAYS, 0, {&mirror, 0, 0, 0}, {}, 0}).front();
    fid_mr *region = a.open_mr(&word, sizeof word);
    OK(fi_mr_bind(region, &cntr->fid, FI_REMOTE_WRITE));
    a.close(&region->fid);
    a.close(&cntr->fid);
}

TEST(context, a_message_waits_for_a_receive_context_that_is_not_open_yet)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Scalable a(with_contexts(2), 1);
    Node b(with_contexts(1));
    const Letter sent(8, 4);
    const fi_addr_t second = fi_rx_addr(b.address_of(a[0]), 1, context_bits);
    POST(fi_tinject(b.ep, sent.bytes.data(), sent.bytes.size(), second, 1));
    sleep_ms(2000);
    Letter received;
    received.receive(a.open(1), 1);
    expect_entry(a[1].rx_cq, &received);
    CHECK(received.holds(4));
}

TEST(context, a_peer_that_has_closed_fails_work_for_any_of_its_contexts)
{
    Node b(with_contexts(1));
    Scalable a;
    connect(b, a[2]);
    Letter sent(MiB, 1);
    sent.send(b, a[2], 1);
    for (Endpoint &member : a.members)
        member.shut();
    a.close(&a.sep->fid);
    CHECK(next_entry(b.tx_cq).err != 0);
    b.expect({}, {.send = 1});
}

TEST(context, triggers_join_any_two_in_a_domain_that_has_them)
{
    Scalable a(with_contexts(3, FI_TRIGGER));
    Node b(with_contexts(1));
    Transfer &second =
        transfer(a[2], b, Call::writemsg).triggered_by(a[1].counter(FI_WRITE), 1).post();
    STAYS(second.untouched());
    transfer(a[1], b, Call::write).post();
    b.expect({.remote_write = 2});
    CHECK(second.arrived());
}

TEST(context, an_operation_can_name_its_counter)
{
    Scalable a;
    Node b(with_contexts(1));
    fid_cntr *named = a.open_cntr();
    for (Endpoint &member : a.members)
        transfer(member, b, Call::writemsg).counted_by(named).post();
    expect_count(named, 3);
    a[1].expect({});
}

TEST(context, misuse_is_refused_with_its_cause)
{
    Scalable a(with_contexts(2));
    Node b(with_contexts(1));
    fid_ep *ep = nullptr;
    REFUSED(fi_tx_context(a.sep, 2, nullptr, &ep, nullptr), -FI_EINVAL, "has 2 such contexts");
    REFUSED(fi_rx_context(a.sep, 1, nullptr, &ep, nullptr), -FI_EBUSY, "open already");
    REFUSED(fi_endpoint(a.domain, a.info, &ep, nullptr), -FI_EINVAL, "fi_scalable_ep");
    REFUSED(fi_close(&a.sep->fid), -FI_EBUSY, "open contexts");
    REFUSED(fi_inject(a.sep, nullptr, 0, 0), -FI_EOPNOTSUPP, "through its contexts");
    REFUSED(fi_inject(a[1].rx_context, nullptr, 0, 0), -FI_EOPNOTSUPP, "FI_SEND");
    REFUSED(fi_scalable_ep_bind(a.sep, &a[0].tx_cq->fid, 0), -FI_EINVAL, "to its contexts");

    const fi_addr_t beyond = fi_rx_addr(b.address_of(a[0]), 2, context_bits);
    clear_log();
    EVENTUALLY(fi_inject(b.ep, nullptr, 0, beyond) == -FI_EINVAL);
    CHECK(logged("has no receive context 2"));

    fi_op_cntr add{a.open_cntr(), 1};
    fi_deferred_work work{};
    work.triggering_cntr = a[1].counter(FI_WRITE);
    work.op_type = FI_OP_CNTR_ADD;
    work.op.cntr = &add;
    REFUSED(fi_control(&a.domain->fid, FI_QUEUE_WORK, &work), -FI_EOPNOTSUPP, "FI_TRIGGER");
}

TEST_ALL_MODES(context, endpoints_on_shared_transmit_contexts_keep_their_own_counts)
{
    Config config = with_contexts(FI_SHARED_CONTEXT);
    Domain a(config);
    Node b(with_contexts(1));
    std::deque<Endpoint> endpoints;
    for (int context = 0; context < 2; context++) {
        config.stx = open_stx(a);
        endpoints.emplace_back(a, config);
        endpoints.emplace_back(a, config);
    }
    for (Endpoint &endpoint : endpoints)
        connect(endpoint, b);
    transfer(endpoints[2], b, Call::write).run();
    endpoints[2].expect({.write = 1});
    endpoints[3].expect({});
    // As OpenSHMEM does.
    a.close(&config.stx->fid);
    transfer(endpoints[3], b, Call::write).run();

    config.stx = nullptr;
    config.enable = false;
    const Endpoint unbound(a, config);
    REFUSED(fi_enable(unbound.ep), -FI_EOPBADSTATE, "no shared transmit context");
}

TEST(context, an_idle_shared_transmit_context_can_be_closed_after_its_domain_as_mpich_does)
{
    Config config = with_contexts(FI_SHARED_CONTEXT);
    std::array<fid_stx *, 2> contexts{};
    {
        const Domain closed(config);
        for (fid_stx *&stx : contexts)
            OK(fi_stx_context(closed.domain, nullptr, &stx, nullptr));
    }
    Domain a(config);
    config.enable = false;
    const Endpoint endpoint(a, config);
    for (fid_stx *stx : contexts) {
        REFUSED(fi_ep_bind(endpoint.ep, &stx->fid, 0), -FI_EDOMAIN, "another domain");
        OK(fi_close(&stx->fid));
    }
}
