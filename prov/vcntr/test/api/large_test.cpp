// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Transfers beyond 1 GiB, and both ways in which shmverbs copies large ones.
#include "support/fixture.hpp"

using namespace test;

TEST(large, message_write_and_read_beyond_1_gib_each_count_once)
{
    constexpr size_t size = 1024 * MiB + 4099;
    const Bytes source = pattern(size, 1);
    Bytes sink(size);
    Node a, b;
    fid_cntr *bytes = a.add_counter(FI_SEND | FI_WRITE | FI_READ, FI_WAIT_NONE, count_bytes);
    const fi_addr_t peer = a.address_of(b);
    const auto check_and_spoil = [&] {
        CHECK(has_pattern(sink.data(), size, 1));
        for (size_t offset = 0; offset < size; offset += 1000)
            sink[offset] = 0;
        sink.back() = 0;
    };

    OK(fi_recv(b.ep, sink.data(), size, nullptr, FI_ADDR_UNSPEC, &sink));
    POST(fi_send(a.ep, source.data(), size, nullptr, peer, nullptr));
    CHECK_EQ(expect_entry(b.rx_cq, &sink).len, size);
    check_and_spoil();

    uint64_t key = fi_mr_key(b.open_mr(sink.data(), size, FI_REMOTE_WRITE));
    POST(fi_write(a.ep, source.data(), size, nullptr, peer, remote_address(sink.data()), key, &a));
    b.expect({.recv = 1, .remote_write = 1});
    check_and_spoil();

    key = fi_mr_key(b.open_mr(source.data(), size, FI_REMOTE_READ));
    POST(fi_read(a.ep, sink.data(), size, nullptr, peer, remote_address(source.data()), key, &a));
    a.expect({.send = 1, .write = 1, .read = 1});
    check_and_spoil();
    b.expect({.recv = 1, .remote_write = 1, .remote_read = 1});
    expect_count(bytes, 3 * size);
}

TEST(large, transfers_work_with_direct_copy_turned_off)
{
    setenv("SHMVERBS_DIRECT_COPY", "0", 1);
    Node a, b;
    for (const Call call : plain_calls)
        transfer(a, b, call, 9 * MiB + 1).run();
    CHECK_EQ(a.device.stats().direct_copies + b.device.stats().direct_copies, 0);
}

TEST(large, transfers_work_when_direct_copy_is_refused)
{
    if (has_quirk("pinning"))
        skip("pinned pages are never copied directly");
    Node a, b;
    a.device.inject(SHMVERBS_FAULT_DIRECT_COPY, UINT32_MAX);
    b.device.inject(SHMVERBS_FAULT_DIRECT_COPY, UINT32_MAX);
    for (const Call call : plain_calls)
        transfer(a, b, call, 9 * MiB + 1).run();
    CHECK(a.device.stats().faults + b.device.stats().faults > 0);
}
