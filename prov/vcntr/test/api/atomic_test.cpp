// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Atomics.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>

#include <complex>

#include <sys/resource.h>

using namespace test;

namespace {

Config atomic_config()
{
    return {.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT};
}

// Memory at one endpoint, as another sees it.
struct AtomicTarget {
    AtomicTarget(Endpoint &initiator, Endpoint &owner, size_t size, uint64_t access = any_access)
        : from(initiator), to(initiator.address_of(owner)), domain(owner.owner), memory(size),
          region(domain.open_mr(memory.data(), size, access)), key(fi_mr_key(region))
    {}
    // An atomic that has failed at its initiator can still be on its way to this memory.
    ~AtomicTarget() { close(); }
    AtomicTarget(const AtomicTarget &) = delete;
    AtomicTarget &operator=(const AtomicTarget &) = delete;

    void close()
    {
        if (region != nullptr)
            domain.close(&std::exchange(region, nullptr)->fid);
    }

    uint64_t at(size_t offset = 0) const { return remote_address(&memory[offset]); }
    uint64_t &word(size_t index = 0) { return reinterpret_cast<uint64_t *>(memory.data())[index]; }

    ssize_t base(fi_op op, const uint64_t &operand, size_t count = 1)
    {
        return fi_atomic(from.ep, &operand, count, nullptr, to, at(), key, FI_UINT64, op, this);
    }
    ssize_t fetch(fi_op op, const uint64_t &operand, uint64_t &result)
    {
        return fi_fetch_atomic(from.ep, &operand, 1, nullptr, &result, nullptr, to, at(), key,
                               FI_UINT64, op, this);
    }

    Endpoint &from;
    fi_addr_t to;
    Domain &domain;
    Bytes memory;
    fid_mr *region;
    uint64_t key;
};

enum Needs { nothing, order, bits };

// With the target at 6.
struct Sample {
    fi_op op;
    int operand;
    int compare;
    int outcome;
    Needs needs = nothing;
};

constexpr std::array<Sample, 34> samples{{
    {FI_MIN, 3, 0, 3, order},
    {FI_MIN, 9, 0, 6, order},
    {FI_MAX, 3, 0, 6, order},
    {FI_MAX, 9, 0, 9, order},
    {FI_SUM, 3, 0, 9},
    {FI_PROD, 3, 0, 18},
    {FI_LOR, 0, 0, 1},
    {FI_LAND, 3, 0, 1},
    {FI_LAND, 0, 0, 0},
    {FI_BOR, 3, 0, 7, bits},
    {FI_BAND, 3, 0, 2, bits},
    {FI_LXOR, 3, 0, 0},
    {FI_LXOR, 0, 0, 1},
    {FI_BXOR, 3, 0, 5, bits},
    {FI_ATOMIC_READ, 3, 0, 6},
    {FI_ATOMIC_WRITE, 3, 0, 3},
    {FI_CSWAP, 3, 6, 3},
    {FI_CSWAP, 3, 5, 6},
    {FI_CSWAP_NE, 3, 6, 6},
    {FI_CSWAP_NE, 3, 5, 3},
    {FI_CSWAP_LE, 3, 5, 3, order},
    {FI_CSWAP_LE, 3, 6, 3, order},
    {FI_CSWAP_LE, 3, 7, 6, order},
    {FI_CSWAP_LT, 3, 5, 3, order},
    {FI_CSWAP_LT, 3, 6, 6, order},
    {FI_CSWAP_LT, 3, 7, 6, order},
    {FI_CSWAP_GE, 3, 5, 6, order},
    {FI_CSWAP_GE, 3, 6, 3, order},
    {FI_CSWAP_GE, 3, 7, 3, order},
    {FI_CSWAP_GT, 3, 5, 6, order},
    {FI_CSWAP_GT, 3, 6, 6, order},
    {FI_CSWAP_GT, 3, 7, 3, order},
    {FI_MSWAP, 9, 3, 5, bits},
    {FI_MSWAP, 9, 12, 10, bits},
}};

template <typename T>
void try_samples(Node &a, AtomicTarget &target, fi_datatype type, Needs has)
{
    using Pair = std::array<T, 2>;
    const auto pair_of = [](int value) { return Pair{T(value), T(value)}; };
    for (const Sample &sample : samples) {
        const bool compares = sample.op >= FI_CSWAP;
        // Once with a result and unaligned, and once without and aligned.
        for (const bool fetches : {true, false}) {
            note_case("type " + std::to_string(type) + ", op " + std::to_string(sample.op));
            const size_t offset = fetches && !compares ? 1 : 0;
            const Pair before = pair_of(6), operand = pair_of(sample.operand);
            const Pair compare = pair_of(sample.compare);
            Pair result{}, after{};
            std::memcpy(&target.memory[offset], &before, sizeof before);
            const uint64_t at = target.at(offset);

            fi_atomic_attr attr{};
            size_t count = 0;
            const uint64_t family = !fetches ? 0 : compares ? FI_COMPARE_ATOMIC : FI_FETCH_ATOMIC;
            const bool exists =
                sample.needs <= has && (fetches || (!compares && sample.op != FI_ATOMIC_READ));
            const int code = exists ? 0 : -FI_EOPNOTSUPP;
            CHECK_EQ(fi_query_atomic(a.domain, type, sample.op, &attr, family), code);
            CHECK_EQ((!fetches   ? fi_atomicvalid
                      : compares ? fi_compare_atomicvalid
                                 : fi_fetch_atomicvalid)(a.ep, type, sample.op, &count),
                     code);
            CHECK_EQ(!fetches ? fi_atomic(a.ep, &operand, 2, nullptr, target.to, at, target.key,
                                          type, sample.op, &target)
                     : compares
                         ? fi_compare_atomic(a.ep, &operand, 2, nullptr, &compare, nullptr, &result,
                                             nullptr, target.to, at, target.key, type, sample.op,
                                             &target)
                         : fi_fetch_atomic(a.ep, &operand, 2, nullptr, &result, nullptr, target.to,
                                           at, target.key, type, sample.op, &target),
                     code);
            if (!exists)
                continue;
            CHECK(attr.size == sizeof(T) && attr.count == count);
            CHECK_EQ(count * sizeof(T), compares ? 4 * KiB : 8 * KiB);
            CHECK_EQ(expect_entry(a.tx_cq, &target).flags,
                     FI_ATOMIC | (fetches ? FI_READ : FI_WRITE));
            std::memcpy(static_cast<void *>(&after), &target.memory[offset], sizeof after);
            CHECK(after == pair_of(sample.outcome) && (!fetches || result == before));
        }
    }
}

} // namespace

TEST(atomic, every_operation_on_every_datatype_gives_its_result_or_is_refused)
{
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 128);
    try_samples<int8_t>(a, target, FI_INT8, bits);
    try_samples<uint8_t>(a, target, FI_UINT8, bits);
    try_samples<int16_t>(a, target, FI_INT16, bits);
    try_samples<uint16_t>(a, target, FI_UINT16, bits);
    try_samples<int32_t>(a, target, FI_INT32, bits);
    try_samples<uint32_t>(a, target, FI_UINT32, bits);
    try_samples<int64_t>(a, target, FI_INT64, bits);
    try_samples<uint64_t>(a, target, FI_UINT64, bits);
    try_samples<__int128_t>(a, target, FI_INT128, bits);
    try_samples<__uint128_t>(a, target, FI_UINT128, bits);
    try_samples<float>(a, target, FI_FLOAT, order);
    try_samples<double>(a, target, FI_DOUBLE, order);
    try_samples<long double>(a, target, FI_LONG_DOUBLE, order);
    try_samples<std::complex<float>>(a, target, FI_FLOAT_COMPLEX, nothing);
    try_samples<std::complex<double>>(a, target, FI_DOUBLE_COMPLEX, nothing);
    try_samples<std::complex<long double>>(a, target, FI_LONG_DOUBLE_COMPLEX, nothing);
}

TEST(atomic, signs_count_in_a_comparison_and_sums_wrap)
{
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 8);
    for (const auto &[type, op, operand, outcome] : {std::tuple{FI_INT8, FI_MIN, 0xff, 0xff},
                                                     {FI_UINT8, FI_MIN, 0xff, 0x7f},
                                                     {FI_INT8, FI_SUM, 1, 0x80},
                                                     {FI_UINT8, FI_PROD, 4, 0xfc}}) {
        target.word() = 0x7f;
        OK(fi_atomic(a.ep, &operand, 1, nullptr, target.to, target.at(), target.key, type, op, &a));
        expect_entry(a.tx_cq, &a);
        CHECK_EQ(target.word(), outcome);
    }
}

TEST_ALL_MODES(atomic, base_counts_as_a_write_and_fetch_as_a_read_at_both_ends_and_never_early)
{
    Config config = atomic_config();
    config.selective = true;
    Node a(config), b(config);
    fid_cntr *bytes = b.add_counter(FI_REMOTE_WRITE | FI_REMOTE_READ, FI_WAIT_NONE, count_bytes);
    b.passive = true;
    AtomicTarget target(a, b, 8);
    const uint64_t one = 1;
    uint64_t old = 0;
    POST(target.base(FI_SUM, one));
    POST(fi_inject_atomic(a.ep, &one, 1, target.to, target.at(), target.key, FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(a.counter(FI_WRITE), 2, patience_ms));
    CHECK_EQ(target.word(), 2);
    POST(target.fetch(FI_SUM, one, old));
    OK(fi_cntr_wait(a.counter(FI_READ), 1, patience_ms));
    CHECK_EQ(old, 2);
    const uint64_t three = 3;
    POST(fi_compare_atomic(a.ep, &one, 1, nullptr, &three, nullptr, &old, nullptr, target.to,
                           target.at(), target.key, FI_UINT64, FI_CSWAP, nullptr));
    a.expect({.write = 2, .read = 2});
    CHECK(old == 3 && target.word() == 1);
    b.expect({.remote_write = 2, .remote_read = 2});
    CHECK_EQ(fi_cntr_read(bytes), 32);
    CHECK(drain(a.tx_cq).empty() && drain(b.rx_cq).empty());
}

TEST(atomic, the_first_read_after_its_answer_counts_it_though_the_thread_has_spun_on_the_counter)
{
    if (!on_model() || on_srd())
        skip("only on shmverbs' RC has an answer arrived once it is sent");
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 8);
    fid_cntr *const written = a.counter(FI_WRITE);
    const uint64_t one = 1;
    for (uint64_t round = 1; round <= 5; round++) {
        for (int read = 0; read < 200000; read++)
            fi_cntr_read(written);
        POST(target.base(FI_SUM, one));
        expect_count(b.counter(FI_REMOTE_WRITE), round);
        CHECK(drain(b.rx_cq).empty());
        // The first opens the lanes.
        if (round > 1)
            CHECK_EQ(fi_cntr_read(written), round);
        expect_count(written, round);
    }
}

TEST(atomic, a_target_that_polls_a_little_between_them_is_spared_a_wakeup_for_each)
{
    if (!on_model() || on_srd())
        skip("the pace is set for shmverbs' RC");
    using namespace std::chrono;
    constexpr long rounds = 200;
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 8);
    const auto wakeups = [] {
        rusage usage{};
        OK(getrusage(RUSAGE_SELF, &usage));
        return usage.ru_nvcsw;
    };
    int noisy = 0;
    for (uint64_t trial = 1; trial <= 9; trial++) {
        const long before = wakeups();
        const auto start = steady_clock::now();
        for (long round = 0; round < rounds; round++) {
            const uint64_t one = 1;
            POST(fi_inject_atomic(a.ep, &one, 1, target.to, target.at(), target.key, FI_UINT64,
                                  FI_SUM));
            for (int poll = 0; poll < 8; poll++)
                fi_cq_read(b.rx_cq, nullptr, 0);
            for (const auto end = steady_clock::now() + 50us; steady_clock::now() < end;)
                fi_cq_read(a.tx_cq, nullptr, 0);
            std::this_thread::yield();
        }
        // The threads take over whenever a busy machine keeps this one from polling.
        noisy += wakeups() - before > rounds / 2 + (steady_clock::now() - start) / 100us;
        expect_count(a.counter(FI_WRITE), trial * rounds);
    }
    CHECK(noisy <= 4);
}

TEST_ALL_MODES(atomic, they_take_effect_once_and_in_order_despite_losses)
{
    constexpr uint64_t rounds = 300;
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 8);
    std::vector<uint64_t> seen(rounds);
    const uint64_t one = 1;
    for (uint64_t round = 0; round < rounds; round++) {
        if (on_model() && round % 50 == 25) {
            (round % 100 < 50 ? a : b).device.inject(SHMVERBS_FAULT_LOSE_ACK);
            (round % 100 < 50 ? b : a).device.inject(SHMVERBS_FAULT_LOSE_REQUEST);
            progress();
        }
        POST(target.base(FI_SUM, one));
        POST(target.fetch(FI_SUM, one, seen[round]));
    }
    a.expect({.write = rounds, .read = rounds});
    b.expect({.remote_write = rounds, .remote_read = rounds});
    for (uint64_t round = 0; round < rounds; round++)
        CHECK_EQ(seen[round], 2 * round + 1);
    CHECK(!on_model() || a.device.stats().faults + b.device.stats().faults > 0);
}

TEST(atomic, two_domains_and_the_cpu_lose_no_update_of_one_word)
{
    constexpr uint64_t rounds = 5000;
    Config config = atomic_config();
    config.progress = FI_PROGRESS_AUTO;
    Node a(config), b(config), c(config);
    b.passive = c.passive = true;
    AtomicTarget target(a, b, 8);
    const uint64_t other_key = fi_mr_key(c.open_mr(target.memory.data(), 8));
    const uint64_t one = 1;
    for (uint64_t round = 0; round < rounds; round++) {
        POST(target.base(FI_SUM, one));
        POST(fi_inject_atomic(a.ep, &one, 1, a.address_of(c), target.at(), other_key, FI_UINT64,
                              FI_SUM));
        std::atomic_ref(target.word())++;
    }
    a.expect({.write = 2 * rounds});
    CHECK_EQ(target.word(), 3 * rounds);
}

TEST(atomic, lists_are_gathered_and_scattered_and_cq_data_arrives)
{
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 64);
    for (size_t i = 0; i < 8; i++)
        target.word(i) = 10 * i;
    std::array<uint64_t, 3> operands{1, 2, 3}, compares{50, 0, 10}, results{};
    const std::array<fi_ioc, 2> operand_list{{{operands.data(), 1}, {&operands[1], 2}}};
    const std::array<fi_ioc, 2> compare_list{{{compares.data(), 2}, {&compares[2], 1}}};
    std::array<fi_ioc, 2> result_list{{{&results[1], 2}, {results.data(), 1}}};
    const std::array<fi_rma_ioc, 2> places{
        {{target.at(40), 2, target.key}, {target.at(8), 1, target.key}}};
    const fi_msg_atomic message{operand_list.data(), nullptr,  2,  target.to, places.data(), 2,
                                FI_UINT64,           FI_CSWAP, &a, 77};
    POST(fi_compare_atomicmsg(a.ep, &message, compare_list.data(), nullptr, 2, result_list.data(),
                              nullptr, 2, FI_REMOTE_CQ_DATA));
    expect_entry(a.tx_cq, &a);
    CHECK((results == std::array<uint64_t, 3>{10, 50, 60}));
    CHECK(target.word(5) == 1 && target.word(6) == 60 && target.word(1) == 3);
    const Entry entry = next_entry(b.rx_cq);
    CHECK(entry.flags == (FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_CQ_DATA) && entry.data == 77);
}

TEST(atomic, largest_goes_and_one_element_more_is_refused)
{
    constexpr size_t most = 8 * KiB / 8;
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, 8 * KiB + 8);
    std::vector<uint64_t> ones(most + 1, 1), results(most + 1, 9);
    for (const size_t count : {most + 1, SIZE_MAX / 8 + 2})
        REFUSED(target.base(FI_SUM, ones[0], count), -FI_EMSGSIZE, "takes at most 1024 elements");
    POST(target.base(FI_SUM, ones[0], most));
    POST(fi_fetch_atomic(a.ep, nullptr, most, nullptr, results.data(), nullptr, target.to,
                         target.at(), target.key, FI_UINT64, FI_ATOMIC_READ, nullptr));
    a.expect({.write = 1, .read = 1});
    CHECK(results[0] == 1 && results[most - 1] == 1 && results[most] == 9 &&
          target.word(most) == 0);
}

TEST_ALL_MODES(atomic, bad_key_bounds_or_access_fails_that_one_alone_and_changes_nothing)
{
    Node a(atomic_config()), b(atomic_config());
    const std::array<uint64_t, 2> ones{1, 1};
    uint64_t result = 5;
    AtomicTarget good(a, b, 8), closed(a, b, 8), wide(a, b, 8);
    AtomicTarget readable(a, b, 8, FI_REMOTE_READ), writable(a, b, 8, FI_REMOTE_WRITE);
    closed.close();
    wide.key += uint64_t{1} << 32U;
    for (AtomicTarget *target : {&closed, &wide, &readable}) {
        POST(target->base(FI_SUM, ones[0]));
        CHECK_EQ(expect_entry(a.tx_cq, target, FI_EACCES).flags, FI_ATOMIC | FI_WRITE);
        CHECK_EQ(target->word(), 0);
    }
    POST(good.base(FI_SUM, ones[0], 2));
    POST(writable.fetch(FI_SUM, ones[0], result));
    a.expect({}, {.write = 4, .read = 1});
    CHECK(result == 5 && good.word() == 0 && writable.word() == 0);
    POST(readable.fetch(FI_ATOMIC_READ, ones[0], result));
    POST(writable.base(FI_SUM, ones[0]));
    a.expect({.write = 1, .read = 1}, {.write = 4, .read = 1});
    b.expect({.remote_write = 1, .remote_read = 1});
}

TEST(atomic, bad_arguments_are_refused)
{
    Node a(atomic_config());
    AtomicTarget target(a, a, 16);
    std::array<uint64_t, 2> words{};
    fi_ioc two{words.data(), 2}, one{words.data(), 1};
    const fi_rma_ioc place{target.at(), 1, target.key};
    const fi_msg_atomic message{&two, nullptr, 1, target.to, &place, 1, FI_UINT64, FI_SUM, &a, 0};
    REFUSED(fi_atomicmsg(a.ep, &message, 0), -FI_EINVAL, "1 elements too short");
    for (const uint64_t flag : {FI_PEEK, FI_TAGGED})
        REFUSED(fi_atomicmsg(a.ep, &message, flag), -FI_EBADFLAGS, "not supported");
    REFUSED(fi_atomicmsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
    REFUSED(fi_fetch_atomicv(a.ep, &two, nullptr, 1, &one, nullptr, 1, target.to, target.at(),
                             target.key, FI_UINT64, FI_SUM, nullptr),
            -FI_EINVAL, "resultv does not have the 2");
    REFUSED(fi_atomic(a.ep, nullptr, 1, nullptr, target.to, 0, 0, FI_UINT64, FI_SUM, &a),
            -FI_EINVAL, "a buffer of 8 bytes is NULL");
    REFUSED(fi_atomic(a.ep, &words, 1, nullptr, 99, 0, 0, FI_UINT64, FI_SUM, &a), -FI_EINVAL,
            "is not in the address vector");
    REFUSED(fi_atomic(a.ep, &words, 1, nullptr, target.to, 0, 0, FI_VOID, FI_SUM, &a),
            -FI_EOPNOTSUPP, "no operation 2 on datatype");
    REFUSED(
        fi_query_atomic(a.domain, FI_UINT64, FI_SUM, nullptr, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC),
        -FI_EBADFLAGS, "fetches or compares");
    CHECK_EQ(fi_query_atomic(a.domain, FI_UINT64, FI_SUM, nullptr, FI_TAGGED), -FI_EOPNOTSUPP);
    a.expect({});
}

TEST_ALL_MODES(atomic, fenced_one_comes_after_an_earlier_write)
{
    Node a(atomic_config()), b(atomic_config());
    AtomicTarget target(a, b, MiB);
    for (uint64_t round = 1; round <= 5; round++) {
        std::vector<uint64_t> values(MiB / 8, 10 * round);
        POST(fi_write(a.ep, values.data(), MiB, nullptr, target.to, target.at(), target.key,
                      nullptr));
        const fi_ioc operand{&round, 1};
        const fi_rma_ioc last{target.at(MiB - 8), 1, target.key};
        const fi_msg_atomic message{&operand, nullptr,   1,      target.to, &last,
                                    1,        FI_UINT64, FI_SUM, &a,        0};
        POST(fi_atomicmsg(a.ep, &message, FI_FENCE));
        a.expect({.write = 2 * round});
        CHECK_EQ(target.word(MiB / 8 - 1), 11 * round);
    }
}

TEST_ALL_MODES(atomic,
               each_has_an_outcome_when_the_target_closes_and_none_fails_for_lack_of_buffers)
{
    constexpr uint64_t rounds = 100;
    for (const bool closes : {true, false}) {
        Node a(atomic_config()), b(atomic_config());
        AtomicTarget target(a, b, 8 * KiB);
        std::vector<uint64_t> results(KiB);
        POST(target.base(FI_SUM, results[0]));
        a.expect({.write = 1});
        if (!closes)
            b.device.inject(SHMVERBS_FAULT_REG_MR, UINT32_MAX);
        for (uint64_t round = 0; round < rounds; round++) {
            POST(fi_fetch_atomic(a.ep, nullptr, KiB, nullptr, results.data(), nullptr, target.to,
                                 target.at(), target.key, FI_UINT64, FI_ATOMIC_READ, nullptr));
            if (closes && round == rounds / 2)
                b.shut();
        }
        EVENTUALLY(a.count(FI_READ) + a.errors(FI_READ) == rounds);
        CHECK_EQ(a.errors(FI_READ) > 0, closes);
    }
}
