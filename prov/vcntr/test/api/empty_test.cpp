// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Transfers of no bytes, and regions of none.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>

using namespace test;

TEST_ALL_MODES(empty, transfer_counts_at_both_ends_whatever_its_buffer_key_and_address)
{
    const Config config{.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT};
    Node a(config), b(config);
    const fi_addr_t to = a.address_of(b);
    uint64_t word = 0;
    struct Place {
        uint64_t address;
        uint64_t key;
    };
    const std::array places{Place{0, 0}, Place{0, fi_mr_key(b.open_mr(nullptr, 0))},
                            Place{remote_address(&word), fi_mr_key(b.open_mr(&word, 0))},
                            Place{remote_address(&word + 1), fi_mr_key(b.open_mr(&word, 8))}};
    uint64_t rounds = 0;
    for (void *descriptor : {static_cast<void *>(nullptr), fi_mr_desc(a.open_mr(nullptr, 0))}) {
        for (const Place &place : places) {
            const uint64_t address = place.address, key = place.key;
            note_case("round " + std::to_string(++rounds));
            POST(fi_write(a.ep, nullptr, 0, descriptor, to, address, key, nullptr));
            POST(fi_inject_write(a.ep, nullptr, 0, to, address, key));
            POST(fi_writedata(a.ep, nullptr, 0, descriptor, rounds, to, address, key, nullptr));
            CHECK_EQ(expect_entry(b.rx_cq, nullptr).data, rounds);
            POST(fi_read(a.ep, nullptr, 0, descriptor, to, address, key, nullptr));
            POST(fi_writev(a.ep, nullptr, nullptr, 0, to, address, key, nullptr));
            POST(fi_readv(a.ep, nullptr, nullptr, 0, to, address, key, nullptr));
            POST(fi_atomic(a.ep, nullptr, 0, descriptor, to, address, key, FI_UINT64, FI_SUM,
                           nullptr));
            POST(fi_recv(b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &b));
            POST(fi_send(a.ep, nullptr, 0, descriptor, to, nullptr));
            CHECK_EQ(expect_entry(b.rx_cq, &b).len, 0);
            a.expect({.send = rounds, .write = 5 * rounds, .read = 2 * rounds});
            b.expect({.recv = rounds, .remote_write = 5 * rounds, .remote_read = 2 * rounds});
        }
    }
    CHECK_EQ(word, 0);
}

TEST_ALL_MODES(empty, region_counts_its_empty_writes_and_allows_no_byte)
{
    need_errors_to_spare_others();
    Node a, b;
    uint64_t word = 7;
    fid_mr *region = b.open_mr(&word, 0);
    fid_cntr *writes = b.open_cntr();
    OK(fi_mr_bind(region, &writes->fid, FI_REMOTE_WRITE));
    const fi_addr_t to = a.address_of(b);
    POST(fi_inject_write(a.ep, nullptr, 0, to, remote_address(&word), fi_mr_key(region)));
    expect_count(writes, 1);
    POST(fi_inject_write(a.ep, "x", 1, to, remote_address(&word), fi_mr_key(region)));
    a.expect({.write = 1}, {.write = 1});
    CHECK_EQ(word, 7);
}

TEST_ALL_MODES(empty, buffers_among_those_of_a_long_message_are_passed_over)
{
    Node a, b;
    Bytes out = pattern(20000, 1), in(20000);
    const auto with_empty_ones = [](Bytes &bytes) {
        return std::array{iovec{nullptr, 0}, iovec{bytes.data(), bytes.size()}, iovec{nullptr, 0}};
    };
    POST(fi_recvv(b.ep, with_empty_ones(in).data(), nullptr, 3, FI_ADDR_UNSPEC, &in));
    POST(fi_sendv(a.ep, with_empty_ones(out).data(), nullptr, 3, a.address_of(b), nullptr));
    expect_entry(b.rx_cq, &in);
    a.expect({.send = 1});
    CHECK(in == out);
}
