// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A flag that a write has set, and its target has cleared, does not come back.
#include "support/fixture.hpp"

#include <limits>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace test;

namespace {

// Of each case. A second store shows only to a thread that runs between the two.
constexpr double race_ms = 250;

// Takes a flag as a lock or a mailbox does, and counts the values that it has seen twice running.
template <class Flag>
int64_t count_returns(Flag *flag, const std::atomic<bool> &over)
{
    int64_t returns = 0;
    for (Flag last = 0; !over;) {
        if (const Flag value = __atomic_exchange_n(flag, 0, __ATOMIC_SEQ_CST))
            returns += std::exchange(last, value) == value;
    }
    return returns;
}

// Writes `size` bytes that hold a flag at `place`, each time with a new value.
template <class Flag>
void race(size_t size, size_t place = 0)
{
    if (!on_model())
        skip("a real device makes its own stores");
    note_case(std::to_string(sizeof(Flag)) + " bytes at " + std::to_string(place) + " of " +
              std::to_string(size));
    Node a({.selective = true}), b;
    std::vector<Flag> source(size / sizeof(Flag) + 1), target(source.size());
    const uint64_t key = fi_mr_key(b.open_mr(target.data(), size));
    void *descriptor = fi_mr_desc(a.open_mr(source.data(), size));
    const fi_addr_t peer = a.address_of(b);
    const uint64_t address = remote_address(target.data());
    const bool injects = size <= a.info->tx_attr->inject_size;
    connect(a, b);

    std::atomic<bool> over = false;
    const Background taker([&] { return count_returns(&target[place / sizeof(Flag)], over); });
    // The values never wrap, so a repeat can only be a second store.
    const uint64_t most = std::numeric_limits<Flag>::max();
    uint64_t sent = 0;
    for (const double end = now_ms() + race_ms; sent < most && now_ms() < end;) {
        source[place / sizeof(Flag)] = ++sent;
        if (injects)
            POST(fi_inject_write(a.ep, source.data(), size, peer, address, key));
        else
            POST(fi_write(a.ep, source.data(), size, descriptor, peer, address, key, nullptr));
        if (!injects || sent % 64 == 0)
            expect_count(a.counter(FI_WRITE), sent);
    }
    expect_count(a.counter(FI_WRITE), sent);
    over = true;
    CHECK_EQ(taker.result(), 0);
}

// Counts the stores to one byte, by this thread and by those that it starts later.
class Watchpoint {
public:
    explicit Watchpoint(const void *byte)
    {
        perf_event_attr attr{};
        attr.type = PERF_TYPE_BREAKPOINT;
        attr.size = sizeof(attr);
        attr.bp_type = HW_BREAKPOINT_W;
        attr.bp_addr = reinterpret_cast<uintptr_t>(byte);
        attr.bp_len = HW_BREAKPOINT_LEN_1;
        attr.inherit = attr.exclude_kernel = attr.exclude_hv = 1;
        fd_ = static_cast<int>(syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0));
        if (fd_ < 0)
            skip("this process may not set a watchpoint");
    }
    ~Watchpoint() { close(fd_); }
    Watchpoint(const Watchpoint &) = delete;
    Watchpoint &operator=(const Watchpoint &) = delete;

    uint64_t stores() const
    {
        uint64_t count = 0;
        CHECK_EQ(read(fd_, &count, sizeof(count)), sizeof(count));
        return count;
    }

private:
    int fd_;
};

} // namespace

// It needs no second CPU, and slides each write over the byte.
TEST(store, every_byte_of_a_write_is_stored_once)
{
#ifndef __x86_64__
    skip("a watchpoint counts exactly only on x86");
#endif
    if (has_quirk("pinning"))
        skip("a watchpoint does not see the stores to a pinned page");
    if (!on_model())
        skip("a real device makes its own stores");
    constexpr size_t longest = 20000;
    std::vector<char> source(longest), target(2 * longest);
    char *byte = &target[longest];
    const Watchpoint watchpoint(byte);
    Node a({.selective = true}), b;
    const uint64_t key = fi_mr_key(b.open_mr(target.data(), target.size()));
    void *descriptor = fi_mr_desc(a.open_mr(source.data(), source.size()));
    uint64_t sent = 0;
    for (const size_t size : {1, 2, 3, 4, 6, 8, 12, 16, 24, 40, 100, 1000, int{longest}}) {
        for (size_t place = 0; place < size; place += 1 + size / 50) {
            note_case("byte " + std::to_string(place) + " of " + std::to_string(size));
            const uint64_t address = remote_address(byte - place);
            // A burst, since a write that follows another takes a shorter path.
            for (int i = 0; i < 4; i++, sent++) {
                if (size <= a.info->tx_attr->inject_size)
                    POST(fi_inject_write(a.ep, source.data(), size, a.address_of(b), address, key));
                else
                    POST(fi_write(a.ep, source.data(), size, descriptor, a.address_of(b), address,
                                  key, nullptr));
            }
            expect_count(a.counter(FI_WRITE), sent);
            expect_count(b.counter(FI_REMOTE_WRITE), sent);
            CHECK_EQ(watchpoint.stores(), sent);
        }
    }
}

TEST(store, an_aligned_write_of_up_to_8_bytes_lands_once)
{
    race<uint16_t>(2);
    race<uint32_t>(4);
    race<uint64_t>(8);
}

// Each flag is where a copy by two overlapping halves or vectors stores twice.
TEST(store, a_flag_in_a_longer_write_lands_once)
{
    race<uint16_t>(6, 2);
    race<uint32_t>(12, 4);
    race<uint64_t>(24, 8);
    race<uint64_t>(72, 40);
    race<uint64_t>(1000, 880);
    race<uint64_t>(8 * KiB, 24);
    race<uint64_t>(256 * KiB + 8, 128 * KiB);
}
