// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Two real processes.
#include "support/fixture.hpp"

#include <algorithm>
#include <csignal>
#include <sys/wait.h>

using namespace test;

namespace {

constexpr size_t window_size = 2 * MiB;
constexpr uint64_t writes = 5000;

// A base class, so that the memory outlives the node.
struct Window {
    Bytes memory = Bytes(window_size);
};

// A node that has swapped its name and a window of memory with the other process.
class Process : private Window, public Node {
public:
    explicit Process(const Channel &other, const Config &config = {}) : Node(config)
    {
        other.put(
            Card{name(), remote_address(window()), fi_mr_key(open_mr(window(), window_size))});
        card_ = other.get<Card>();
        peer = insert(card_.name);
    }

    uint8_t *window() { return memory.data(); }

    void write(const void *source, size_t size)
    {
        POST(fi_write(ep, source, size, nullptr, peer, card_.address, card_.key, nullptr));
    }

    void read(void *sink, size_t size)
    {
        POST(fi_read(ep, sink, size, nullptr, peer, card_.address, card_.key, nullptr));
    }

    void send(const void *source, size_t size)
    {
        POST(fi_send(ep, source, size, nullptr, peer, nullptr));
    }

    void receive(size_t size)
    {
        POST(fi_recv(ep, window(), size, nullptr, FI_ADDR_UNSPEC, nullptr));
    }

    void wait(uint64_t event, uint64_t threshold, Where where = {}) const
    {
        check_eq(fi_cntr_wait(counter(event), threshold, patience_ms), 0, event_name(event), where);
    }

    fi_addr_t peer;

private:
    struct Card {
        Name name;
        uint64_t address;
        uint64_t key;
    };

    Card card_{};
};

// Neither process closes its endpoint while the other may need it.
void part(const Channel &other)
{
    other.signal();
    EVENTUALLY(other.has_news());
    other.await();
}

void play_ping_pong(const Channel &other, bool serves)
{
    constexpr uint64_t rounds = 500;
    Process self(other, {.selective = true});
    for (uint64_t round = 1; round <= rounds; round++) {
        if (serves)
            self.write(&round, sizeof round);
        self.wait(FI_REMOTE_WRITE, round);
        CHECK(std::memcmp(self.window(), &round, sizeof round) == 0);
        if (!serves)
            self.write(&round, sizeof round);
        self.wait(FI_WRITE, round);
    }
    self.expect({.write = rounds, .remote_write = rounds});
    part(other);
}

void idle_until_killed(const Channel &parent)
{
    const Process self(parent, {.progress = FI_PROGRESS_AUTO});
    parent.await();
}

} // namespace

TEST_ALL_MODES(process, write_ping_pong_runs_on_counter_waits_alone)
{
    const Child child([](const Channel &parent) { play_ping_pong(parent, false); });
    play_ping_pong(child, true);
}

TEST_ALL_MODES(process, every_size_crosses_as_a_message_a_read_and_a_write)
{
    const Child child([](const Channel &parent) {
        Process self(parent);
        uint64_t round = 0;
        for (const size_t size : all_sizes) {
            self.receive(size);
            self.wait(FI_RECV, ++round);
            CHECK(has_pattern(self.window(), size, round));
            parent.signal();
            self.wait(FI_REMOTE_WRITE, round);
            CHECK(has_pattern(self.window(), size, round + 100));
        }
        self.expect({.recv = round, .remote_write = round, .remote_read = round});
        part(parent);
    });
    Process self(child);
    uint64_t round = 0;
    for (const size_t size : all_sizes) {
        const Bytes message = pattern(size, ++round);
        self.send(message.data(), size);
        self.wait(FI_SEND, round);
        child.await();
        self.read(self.window(), size);
        self.wait(FI_READ, round);
        CHECK(has_pattern(self.window(), size, round));
        const Bytes update = pattern(size, round + 100);
        self.write(update.data(), size);
        self.wait(FI_WRITE, round);
    }
    part(child);
}

TEST_ALL_MODES(process, target_that_makes_no_calls_is_served_and_counted)
{
    const Child child([](const Channel &parent) {
        Process self(parent);
        parent.await();
        CHECK(has_pattern(self.window(), 64, 1));
        self.passive = true;
        if (current_mode() == Mode::device && on_model()) {
            if (srd_has("entry_first")) // the device shows its counts late
                EVENTUALLY(self.device.count(device_remote_reads) > 0 &&
                           self.device.count(device_remote_writes) >= writes);
            CHECK_EQ(self.device.count(device_remote_writes), writes);
            CHECK_EQ(self.device.count(device_remote_reads), 1);
        }
        if (current_mode() == Mode::device)
            CHECK_EQ(self.count(FI_REMOTE_WRITE), writes);
        self.passive = false;
        self.expect({.remote_write = writes, .remote_read = 1});
        part(parent);
    });
    const Bytes source = pattern(64, 1);
    Process self(child, {.selective = true});
    for (uint64_t i = 0; i < writes; i++)
        self.write(source.data(), source.size());
    self.wait(FI_WRITE, writes);
    self.read(self.window(), 64);
    self.wait(FI_READ, 1);
    CHECK(has_pattern(self.window(), 64, 1));
    child.signal();
    part(child);
}

TEST_ALL_MODES(process, exit_with_no_close_leaves_nothing_uncounted)
{
    constexpr uint64_t burst = 100;
    const Child child([](const Channel &parent) {
        Process self(parent, {.selective = true});
        for (uint64_t i = 0; i < burst; i++)
            self.write(self.window(), 8);
        self.read(self.window(), 8);
        self.wait(FI_WRITE, burst);
        self.wait(FI_READ, 1);
        std::exit(EXIT_SUCCESS);
    });
    const Process self(child);
    self.expect({.remote_write = burst, .remote_read = 1});
}

TEST_ALL_MODES(process, exit_with_no_close_loses_no_inject)
{
    constexpr uint64_t burst = 500;
    const Child child([](const Channel &parent) {
        Process self(parent);
        for (uint64_t i = 0; i < burst; i++)
            POST(fi_inject(self.ep, &i, sizeof i, self.peer));
        std::exit(EXIT_SUCCESS);
    });
    Process self(child);
    for (uint64_t i = 0; i < burst; i++) {
        self.receive(sizeof i);
        self.wait(FI_RECV, i + 1);
        CHECK(std::memcmp(self.window(), &i, sizeof i) == 0);
    }
}

TEST_ALL_MODES(process, lone_write_is_counted_while_its_initiator_is_stopped)
{
    need_rc();
    const Child child([](const Channel &parent) {
        Process self(parent);
        self.write(self.window(), 8);
        self.wait(FI_WRITE, 1);
        self.receive(8);
        self.wait(FI_RECV, 1);
        self.write(self.window(), 8);
        OK(raise(SIGSTOP));
        part(parent);
    });
    Process self(child);
    self.wait(FI_REMOTE_WRITE, 1);
    settle();
    self.send(self.window(), 8);
    self.wait(FI_REMOTE_WRITE, 2);
    siginfo_t stopped{};
    OK(waitid(P_ALL, 0, &stopped, WSTOPPED));
    OK(kill(stopped.si_pid, SIGCONT));
    part(child);
}

// More than it has receives, which only its process can post again.
TEST_ALL_MODES(process, nic_takes_lone_writes_for_a_target_that_is_stopped)
{
    if (on_model())
        skip("shmverbs stops with its process");
    constexpr uint64_t lone_writes = 4500;
    setenv("FI_VCNTR_SHARED_MEMORY", "no", 1);
    const Child child([](const Channel &parent) {
        Process self(parent);
        self.wait(FI_REMOTE_WRITE, 1);
        parent.await();
        OK(raise(SIGSTOP));
        self.expect({.remote_write = lone_writes});
        part(parent);
    });
    Process self(child, {.selective = true});
    siginfo_t stopped{};
    for (uint64_t count = 1; count <= lone_writes; count++) {
        self.write(&count, sizeof count);
        self.wait(FI_WRITE, count);
        if (count == 1) {
            child.signal();
            OK(waitid(P_ALL, 0, &stopped, WSTOPPED));
        }
    }
    OK(kill(stopped.si_pid, SIGCONT));
    part(child);
}

TEST_ALL_MODES(process, write_wakes_a_process_asleep_on_the_wait_fd)
{
    const Child child([](const Channel &parent) {
        Process self(parent, {.cntr_wait = FI_WAIT_FD});
        fid *cntr = &self.counter(FI_REMOTE_WRITE)->fid;
        for (uint64_t round = 1; round <= 3; round++) {
            OK(self.trywait(cntr));
            parent.signal();
            CHECK(readable(wait_fd(cntr), patience_ms));
            CHECK_EQ(self.count(FI_REMOTE_WRITE), round);
        }
        part(parent);
    });
    Process self(child);
    for (uint64_t round = 1; round <= 3; round++) {
        child.await();
        STAYS(!child.has_news());
        self.write(self.window(), 8);
        self.wait(FI_WRITE, round);
    }
    part(child);
}

TEST_ALL_MODES(process, killed_peer_fails_every_operation_and_stays_lost)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Child child(idle_until_killed);
    Process self(child);
    self.write(self.window(), 8);
    self.wait(FI_WRITE, 1);
    self.reset();
    child.kill();
    for (uint64_t round = 1; round <= 2; round++) {
        for (const size_t size : some_sizes) {
            self.send(self.window(), size);
            self.write(self.window(), size);
            self.read(self.window(), size);
        }
        self.expect({}, {.send = 4 * round, .write = 4 * round, .read = 4 * round});
    }
    const std::vector<Entry> entries = drain(self.tx_cq);
    CHECK_EQ(std::count_if(entries.begin(), entries.end(), [](auto &e) { return e.err != 0; }), 24);
    Node other;
    connect(self, other);
}

TEST_ALL_MODES(process, killed_peer_ends_the_wait_for_an_unmatched_send)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Child child(idle_until_killed);
    Process self(child);
    self.send(self.window(), MiB);
    self.send(self.window(), 8);
    self.wait(FI_SEND, 1);
    child.kill();
    CHECK_EQ(fi_cntr_wait(self.counter(FI_SEND), 2, patience_ms), -FI_EAVAIL);
    self.expect({.send = 1}, {.send = 1});
}

TEST(process, peer_killed_amid_traffic_leaves_no_operation_unaccounted)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Child child(idle_until_killed);
    Process self(child, {.selective = true});
    for (uint64_t i = 0; i < writes; i++) {
        self.write(self.window(), i % 100 == 0 ? MiB : 4000);
        if (i == writes / 2)
            child.kill();
    }
    EVENTUALLY(self.count(FI_WRITE) + self.errors(FI_WRITE) >= writes);
    CHECK_EQ(self.count(FI_WRITE) + self.errors(FI_WRITE), writes);
    CHECK_LE(writes / 2 - 1, self.errors(FI_WRITE));
    CHECK_EQ(drain(self.tx_cq).size(), self.errors(FI_WRITE));
}

TEST(process, message_behind_a_gap_is_delivered_once_its_sender_has_died)
{
    if (!on_model() || on_srd() || !device_has_counters())
        skip("it needs a device that counts, and whose handshakes can be dropped");
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Child child([](const Channel &parent) {
        setenv("FI_VCNTR_TIMEOUT", "60000", 1);
        Process self(parent, {.mode = Mode::device});
        self.send(self.window(), 8);
        self.wait(FI_SEND, 1);
        // A long message takes another lane, which now never connects.
        self.device.inject(SHMVERBS_FAULT_DROP_DATAGRAM, UINT32_MAX);
        self.send(self.window(), MiB);
        self.send(self.window(), 8);
        self.wait(FI_SEND, 2);
        parent.signal();
        parent.await();
    });
    Process self(child);
    self.receive(8);
    self.receive(8);
    child.await();
    child.kill();
    self.expect({.recv = 2});
}
