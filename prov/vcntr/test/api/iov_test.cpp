// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Gathering and scattering, with gaps between the pieces.
#include "support/fixture.hpp"

using namespace test;

namespace {

// A buffer of which only some pieces belong to the transfer.
struct Scattered {
    static constexpr size_t gap = 24;

    // The pieces lie in memory in reverse order. Each weight is a piece's share of the size.
    Scattered(size_t size, const std::vector<size_t> &weights)
        : memory(size + gap * (weights.size() + 1))
    {
        size_t total = 0;
        for (const size_t weight : weights)
            total += weight;
        CHECK(total > 0);
        uint8_t *end = memory.data() + memory.size();
        size_t before = 0;
        for (const size_t weight : weights) {
            const size_t length = size * (before + weight) / total - size * before / total;
            before += weight;
            end -= gap + length;
            iov.push_back({end, length});
        }
    }

    void fill(const Bytes &bytes)
    {
        const uint8_t *next = bytes.data();
        for (const iovec &piece : iov) {
            std::memcpy(piece.iov_base, next, piece.iov_len);
            next += piece.iov_len;
        }
    }

    // Each piece is a region of its own.
    std::vector<fi_rma_iov> expose(Domain &owner) const
    {
        std::vector<fi_rma_iov> result;
        for (const iovec &piece : iov) {
            fid_mr *mr = owner.open_mr(piece.iov_base, piece.iov_len + 1);
            result.push_back({remote_address(piece.iov_base), piece.iov_len, fi_mr_key(mr)});
        }
        return result;
    }

    Bytes memory;
    std::vector<iovec> iov;
};

// Moves a pattern between every two shapes, and checks each byte of the destination.
template <typename Move>
void move_every_shape(const Move &move)
{
    const std::vector<std::vector<size_t>> splits{{1}, {1, 9}, {3, 0, 2}, {5, 1, 7, 2}, {1, 1, 0}};
    uint32_t seed = 0;
    for (const size_t size : {16, 120, 4000, 20000, 300000}) {
        for (const auto &from : splits) {
            for (const auto &to : splits) {
                note_case(std::to_string(size) + " bytes from " + std::to_string(from.size()) +
                          " pieces to " + std::to_string(to.size()));
                const Bytes bytes = pattern(size, ++seed);
                Scattered source(size, from), sink(size, to), expected(size, to);
                source.fill(bytes);
                expected.fill(bytes);
                move(source, sink);
                CHECK(sink.memory == expected.memory);
            }
        }
    }
}

} // namespace

TEST_ALL_MODES(iov, message_is_gathered_and_scattered_and_counted_once)
{
    Node a, b;
    uint64_t sent = 0;
    move_every_shape([&](const Scattered &source, const Scattered &sink) {
        const fi_msg msg{sink.iov.data(), nullptr, sink.iov.size(), FI_ADDR_UNSPEC, nullptr, 0};
        OK(sent % 2 == 0 ? fi_recvmsg(b.ep, &msg, 0)
                         : fi_recvv(b.ep, msg.msg_iov, nullptr, msg.iov_count, msg.addr, nullptr));
        POST(fi_sendv(a.ep, source.iov.data(), nullptr, source.iov.size(), a.address_of(b), &a));
        b.expect({.recv = ++sent});
        a.expect({.send = sent});
    });
}

TEST_ALL_MODES(iov, write_to_several_regions_is_counted_once)
{
    Node a, b;
    uint64_t written = 0;
    move_every_shape([&](const Scattered &source, const Scattered &sink) {
        const std::vector<fi_rma_iov> remote = sink.expose(b);
        const fi_msg_rma msg{source.iov.data(), nullptr,       source.iov.size(), a.address_of(b),
                             remote.data(),     remote.size(), nullptr,           0};
        POST(fi_writemsg(a.ep, &msg, 0));
        a.expect({.write = ++written});
        b.expect({.remote_write = written});
    });
    CHECK_EQ(drain(a.tx_cq).size(), written);
}

TEST_ALL_MODES(iov, read_from_several_regions_is_counted_once)
{
    Node a, b;
    uint64_t read = 0;
    move_every_shape([&](const Scattered &source, const Scattered &sink) {
        const std::vector<fi_rma_iov> remote = source.expose(b);
        const fi_msg_rma msg{sink.iov.data(), nullptr,       sink.iov.size(), a.address_of(b),
                             remote.data(),   remote.size(), nullptr,         0};
        POST(fi_readmsg(a.ep, &msg, 0));
        a.expect({.read = ++read});
        b.expect({.remote_read = read});
    });
    CHECK_EQ(drain(a.tx_cq).size(), read);
}

TEST_ALL_MODES(iov, bad_key_in_any_piece_is_one_error_and_no_count_at_the_target)
{
    Bytes local(4000), memory(4000);
    Node a, b;
    const uint64_t key = fi_mr_key(b.open_mr(memory.data(), memory.size()));
    const iovec iov{local.data(), local.size()};
    for (uint64_t bad = 0; bad < 4; bad++) {
        std::array<fi_rma_iov, 4> remote{};
        for (size_t i = 0; i < remote.size(); i++)
            remote.at(i) = {remote_address(&memory[i * 1000]), 1000, key};
        remote.at(bad).key ^= 0x5a5a5a5aU;
        const fi_msg_rma msg{&iov, nullptr, 1, a.address_of(b), remote.data(), 4, &local, 0};
        POST(fi_writemsg(a.ep, &msg, 0));
        expect_entry(a.tx_cq, &local, FI_EACCES);
        POST(fi_readmsg(a.ep, &msg, 0));
        expect_entry(a.tx_cq, &local, FI_EACCES);
        a.expect({}, {.write = bad + 1, .read = bad + 1});
    }
    settle();
    b.expect({});
    CHECK(drain(a.tx_cq).empty());
}
