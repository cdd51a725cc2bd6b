// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Keys that the application chooses, offsets in place of addresses, and raw keys.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>
#include <sys/mman.h>

using namespace test;

namespace {

constexpr int basic_modes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr uint64_t wide_key = 0xfedcba9876543210;

Config with_modes(int modes = 0)
{
    return {.caps = Config().caps | FI_ATOMIC,
            .adjust = [modes](fi_info &hints) { hints.domain_attr->mr_mode = modes; }};
}

// Registered words of the target's.
struct Words {
    Words(Node &of, uint64_t key)
        : owner(of), mr(of.open_mr(values.data(), sizeof values, any_access, key))
    {}
    void close() const { owner.close(&mr->fid); }

    std::array<uint64_t, 8> values{};
    Node &owner;
    fid_mr *mr;
};

// Returns the error of a write of one word, or 0.
int put(Node &from, Node &to, uint64_t value, uint64_t address, uint64_t key)
{
    POST(fi_write(from.ep, &value, sizeof value, nullptr, from.address_of(to), address, key,
                  nullptr));
    return next_entry(from.tx_cq).err;
}

} // namespace

TEST_ALL_MODES(key, every_call_and_size_works_under_each_set_of_modes)
{
    for (const int modes : {0, int{FI_MR_VIRT_ADDR}, FI_MR_PROV_KEY | FI_MR_ALLOCATED}) {
        Node a(with_modes(modes)), b(with_modes(modes));
        CHECK_EQ(a.info->domain_attr->mr_mode, modes);
        for (const auto [call, size] : cases(rma_calls, std::array<size_t, 4>{0, 8, 4000, 300000}))
            transfer(a, b, call, size).run().release();
    }
}

TEST(key, the_targets_modes_decide)
{
    Node a, b(with_modes());
    transfer(a, b, Call::write).run();
    transfer(b, a, Call::read).run();
}

TEST(key, one_that_is_in_use_is_refused_unless_the_region_is_only_local)
{
    Node a(with_modes());
    const Words words(a, wide_key);
    CHECK_EQ(fi_mr_key(words.mr), wide_key);
    CHECK_EQ(a.info->domain_attr->mr_key_size, 8);
    uint64_t word = 0;
    fid_mr *mr = nullptr;
    REFUSED(fi_mr_reg(a.domain, &word, 8, FI_REMOTE_READ, 0, wide_key, 0, &mr, nullptr), -FI_ENOKEY,
            "another region of the domain has the key");
    REFUSED(fi_mr_reg(a.domain, &word, 8, FI_REMOTE_READ, 0, FI_KEY_NOTAVAIL, 0, &mr, nullptr),
            -FI_EKEYREJECTED, "FI_KEY_NOTAVAIL");
    a.close(&a.open_mr(&word, 8, FI_SEND, wide_key)->fid);
    OK(put(a, a, 7, 8, wide_key));
    CHECK(words.values[1] == 7 && word == 0);
}

TEST_ALL_MODES(key, after_its_first_use_it_takes_one_request_and_nothing_of_the_target)
{
    Node a(with_modes()), b({.caps = FI_RMA, .adjust = with_modes().adjust});
    const Words words(b, wide_key), other(b, 1);
    OK(put(a, b, 1, 0, wide_key));
    OK(put(a, b, 1, 0, 1));
    other.close(); // which leaves the first as it is
    const Words third(b, 2);
    settle();
    const uint64_t before = a.device.stats().send_requests,
                   targets = b.device.stats().send_requests;
    for (uint64_t index = 0; index < words.values.size(); index++)
        OK(put(a, b, index + 10, 8 * index, wide_key));
    CHECK_EQ(a.device.stats().send_requests - before, words.values.size());
    CHECK_EQ(b.device.stats().send_requests, targets);
    CHECK(words.values.front() == 10 && words.values.back() == 17);
    expect_device_count(a, a.counter(FI_WRITE), 2 + words.values.size());
}

TEST_ALL_MODES(key, one_that_is_registered_again_reaches_the_new_memory)
{
    Node a(with_modes()), b(with_modes());
    for (uint64_t round = 1; round <= 20; round++) {
        // The two change places, and so can each get the rkey that the other has had.
        const Words first(b, round % 2), second(b, 1 - round % 2);
        OK(put(a, b, round, 0, round % 2));
        OK(put(a, b, 100 + round, 0, 1 - round % 2));
        CHECK(first.values[0] == round && second.values[0] == 100 + round);
        second.close();
        first.close();
    }
    b.expect({.remote_write = 40});
}

TEST_ALL_MODES(key, one_that_no_region_has_fails_until_one_does)
{
    need_errors_to_spare_others();
    Node a(with_modes()), b(with_modes());
    CHECK_EQ(put(a, b, 1, 0, 5), FI_EACCES);
    const Words words(b, 5);
    OK(put(a, b, 2, 0, 5));
    CHECK_EQ(put(a, b, 3, sizeof words.values, 5), FI_EACCES);
    CHECK_EQ(put(a, b, 3, -8, 5), FI_EACCES);
    words.close();
    CHECK_EQ(put(a, b, 4, 0, 5), FI_EACCES);
    CHECK_EQ(words.values[0], 2);
    a.expect({.write = 1}, {.write = 4});
}

TEST_ALL_MODES(key, atomics_and_region_counters_go_by_it)
{
    Node a(with_modes()), b(with_modes());
    const Words data(b, 0), heap(b, wide_key);
    fid_cntr *writes = b.open_cntr(), *reads = b.open_cntr();
    for (const Words *words : {&data, &heap})
        OK(fi_mr_bind(words->mr, &writes->fid, FI_REMOTE_WRITE));
    OK(fi_mr_bind(heap.mr, &reads->fid, FI_REMOTE_READ));
    const fi_addr_t to = a.address_of(b);

    OK(put(a, b, 40, 16, wide_key));
    OK(put(a, b, 1, 16, 0));
    expect_device_count(b, writes, 2);
    const uint64_t two = 2;
    uint64_t found = 0;
    POST(fi_fetch_atomic(a.ep, &two, 1, nullptr, &found, nullptr, to, 16, wide_key, FI_UINT64,
                         FI_SUM, nullptr));
    expect_entry(a.tx_cq, nullptr);
    CHECK(found == 40 && heap.values[2] == 42);
    for (const uint64_t key : {uint64_t{0}, wide_key}) {
        POST(fi_read(a.ep, &found, 8, nullptr, to, 16, key, nullptr));
        expect_entry(a.tx_cq, nullptr);
        CHECK_EQ(found, key == 0 ? 1 : 42);
    }
    expect_count(reads, 2);
    expect_count(writes, 3);
}

TEST_ALL_MODES(key, counter_of_a_regions_reads_counts_each_once_from_its_bind_on)
{
    Node a, b;
    fid_cntr *reads = b.open_cntr();
    uint64_t count = 0;
    for (const auto [call, size] : cases(std::array{Call::read, Call::readmsg}, some_sizes)) {
        transfer(a, b, call, size).run();
        Transfer &counted = transfer(a, b, call, size);
        for (fid_cntr *counter : {reads, b.counter(FI_REMOTE_READ)})
            OK(fi_mr_bind(counted.region, &counter->fid, FI_REMOTE_READ));
        counted.run();
        expect_count(reads, ++count);
    }
    b.expect({.remote_read = 2 * count});
    CHECK_EQ(b.who_counts(reads).host_events, FI_REMOTE_READ);
}

TEST(key, memory_that_is_not_mapped_yet_needs_on_demand_paging)
{
    Node a(with_modes()), b(with_modes());
    constexpr size_t size = 64 * KiB;
    const auto map = [](void *at, int protection) {
        return static_cast<uint64_t *>(
            mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0));
    };
    uint64_t *words = map(nullptr, PROT_NONE);
    fid_mr *mr = nullptr;
    const int result = fi_mr_reg(b.domain, words, size, FI_REMOTE_WRITE, 0, 3, 0, &mr, nullptr);
    if (on_srd() || (!on_model() && result != 0)) {
        CHECK(result == -FI_EFAULT && logged("the device has no on-demand paging"));
        return;
    }
    OK(result);
    b.adopt(&mr->fid);
    for (uint64_t round = 1; round <= 2; round++) {
        CHECK(map(words, PROT_READ | PROT_WRITE) == words);
        OK(put(a, b, round, 8, 3));
        CHECK_EQ(words[1], round);
    }
}

TEST(key, raw_one_maps_to_the_key_and_comes_with_the_base_address)
{
    for (const int modes : {0, basic_modes}) {
        Node a(with_modes(modes)), b(with_modes(modes));
        const Words words(b, wide_key);
        std::array<uint8_t, 16> raw{};
        uint64_t base = 1, key = 0;
        size_t size = 0;
        CHECK_EQ(fi_mr_raw_attr(words.mr, &base, nullptr, &size, 0), -FI_ETOOSMALL);
        CHECK_EQ(size, b.info->domain_attr->mr_key_size);
        OK(fi_mr_raw_attr(words.mr, &base, raw.data(), &size, 0));
        OK(fi_mr_map_raw(a.domain, base, raw.data(), size, &key, 0));
        OK(put(a, b, 9, base + 8, key));
        CHECK_EQ(words.values[1], 9);
        OK(fi_mr_unmap_key(a.domain, key));
        REFUSED(fi_mr_map_raw(a.domain, base, raw.data(), raw.size(), &key, 0), -FI_EINVAL,
                "up to 8 bytes");
    }
}

TEST(key, endpoint_cannot_have_fewer_modes_than_its_domain)
{
    const Domain owner;
    Query query(with_modes());
    OK(query.ask());
    fid_ep *ep = nullptr;
    REFUSED(fi_endpoint(owner.domain, query.info, &ep, nullptr), -FI_EINVAL, "its mr_mode lacks");
}

TEST(key, region_within_another_is_refused)
{
    if (FI_VERSION_LT(fi_version(), FI_VERSION(2, 0)))
        skip("base_mr came with libfabric 2.0");
    Node a({.version = FI_VERSION(2, 0)});
    Words words(a, 0);
    const iovec part{words.values.data(), 8};
    struct {
        fi_mr_attr attr;
        std::array<void *, 4> tail; // hmem_data, page_size, base_mr and sub_mr_cnt
    } newer{};
    newer.attr.mr_iov = &part;
    newer.attr.iov_count = 1;
    std::memcpy(reinterpret_cast<char *>(&newer) + offsetof(fi_mr_attr, device) + 24, &words.mr,
                sizeof(void *));
    fid_mr *mr = nullptr;
    REFUSED(fi_mr_regattr(a.domain, &newer.attr, 0, &mr), -FI_EOPNOTSUPP, "base_mr must be NULL");
}
