// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Long sends on a device with memory windows, where a buffer that is used again needs no
// registration.
#include "support/fixture.hpp"

#include <sys/mman.h>

using namespace test;

namespace {

constexpr size_t size = 300000;
constexpr uint64_t local_access = FI_SEND | FI_RECV;

struct Pair {
    Pair()
    {
        if (on_srd() && a.nearby.context == nullptr)
            skip("EFA has no memory windows");
        connect(a, b);
    }

    const Device &way() const { return a.nearby.context != nullptr ? a.nearby : a.device; }

    // Returns how many registrations that has taken at the sender.
    uint64_t send(const uint8_t *source, void *descriptor = nullptr)
    {
        const uint64_t before = a.device.stats().registrations;
        std::ranges::fill(sink, 0);
        POST(fi_recv(b.ep, sink.data(), size, nullptr, FI_ADDR_UNSPEC, &sink));
        POST(fi_send(a.ep, source, size, descriptor, a.address_of(b), this));
        expect_entry(a.tx_cq, this);
        expect_entry(b.rx_cq, &sink);
        CHECK(std::equal(sink.begin(), sink.end(), source));
        return a.device.stats().registrations - before;
    }

    Bytes sink = Bytes(size);
    Node a, b;
};

uint8_t *map_pattern(uint32_t seed, void *at = nullptr)
{
    void *pages = mmap(at, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
    CHECK(pages != MAP_FAILED);
    std::ranges::copy(pattern(size, seed), static_cast<uint8_t *>(pages));
    return static_cast<uint8_t *>(pages);
}

} // namespace

TEST(window, a_send_with_a_descriptor_takes_no_registration)
{
    for (const char *shared_memory : {"no", "yes"}) {
        setenv("FI_VCNTR_SHARED_MEMORY", shared_memory, 1);
        if (on_srd() && shared_memory[0] == 'n')
            continue;
        const Bytes memory = pattern(size + 1000, 1);
        Pair pair;
        void *descriptor = fi_mr_desc(pair.a.open_mr(memory.data(), memory.size(), local_access));
        // More than the tags of a key.
        for (size_t offset = 0; offset < 300; offset++)
            CHECK_EQ(pair.send(&memory[offset], descriptor), 0);
        CHECK_EQ(pair.way().stats().window_binds, 300);
    }
}

TEST(window, a_buffer_with_no_descriptor_is_registered_once_for_each_set_of_pages)
{
    Pair pair;
    uint8_t *memory = nullptr;
    for (uint32_t seed = 1; seed <= 3; seed++) {
        memory = map_pattern(seed, memory);
        CHECK_EQ(pair.send(memory), 1);
        if (logged("userfaultfd"))
            skip("nothing can be cached without userfaultfd");
        EVENTUALLY(pair.send(memory) == 0);
    }
    munmap(memory, size);
}

TEST(window, a_buffer_that_is_read_only_is_sent_all_the_same)
{
    Pair pair;
    uint8_t *memory = map_pattern(1);
    OK(mprotect(memory, size, PROT_READ));
    fid_mr *region = pair.a.open_mr(memory, size, FI_SEND);
    for (void *descriptor : {static_cast<void *>(nullptr), fi_mr_desc(region)})
        CHECK_EQ(pair.send(memory, descriptor), 1);
    CHECK_EQ(pair.way().stats().window_binds, 0);
    pair.a.close(&region->fid);
    munmap(memory, size);
}

TEST(window, the_key_of_a_region_ends_at_its_close_although_a_send_from_it_waits)
{
    Pair pair;
    Transfer &write = transfer(pair.b, pair.a, Call::write, size);
    POST(fi_send(pair.a.ep, write.sink.data(), size, fi_mr_desc(write.region),
                 pair.a.address_of(pair.b), nullptr));
    pair.a.close(&std::exchange(write.region, nullptr)->fid);
    expect_entry(pair.b.tx_cq, &write.post(), FI_EACCES);
    CHECK(write.untouched());
}

TEST(window, a_device_with_no_qp_for_binds_has_sends_registered_until_it_has_one)
{
    const Bytes memory = pattern(size, 1);
    Pair pair;
    void *descriptor = fi_mr_desc(pair.a.open_mr(memory.data(), size, local_access));
    pair.way().inject(SHMVERBS_FAULT_CREATE_QP);
    CHECK_EQ(pair.send(memory.data(), descriptor), 1);
    CHECK_EQ(pair.way().stats().faults, 1);
    EVENTUALLY(pair.send(memory.data(), descriptor) == 0);
}
