// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Peers that are killed, stopped or exit at any point, and a fork amid traffic.
#include "support/fixture.hpp"

#include <csignal>
#include <list>
#include <random>
#include <sys/wait.h>
#include <unistd.h>

using namespace test;

namespace {

struct Contact {
    pid_t pid;
    Name name;
    uint64_t address;
    uint64_t key;
};

Contact expose(Node &node, uint64_t &word)
{
    return {getpid(), node.name(), remote_address(&word), fi_mr_key(node.open_mr(&word, 8))};
}

// Serves writes to one word until the parent signals, and then exits with nothing closed.
void serve(const Channel &parent)
{
    static uint64_t word;
    Node node({.progress = FI_PROGRESS_AUTO});
    parent.put(expose(node, word));
    parent.await();
    _exit(EXIT_SUCCESS);
}

// Calls exit() with nothing closed, and stays until the parent signals. Streams are flushed last,
// so the provider's threads then run on after every destructor.
void serve_while_exiting(const Channel &parent)
{
    static uint64_t word;
    Node node({.progress = FI_PROGRESS_AUTO});
    parent.put(expose(node, word));
    cookie_io_functions_t functions{};
    functions.write = [](void *cookie, const char *, size_t size) {
        static_cast<Channel *>(cookie)->signal();
        static_cast<Channel *>(cookie)->await();
        return static_cast<ssize_t>(size);
    };
    Channel channel = parent;
    FILE *last = fopencookie(&channel, "w", functions);
    CHECK(last && fputc('!', last) != EOF);
    parent.await();
    std::exit(EXIT_SUCCESS);
}

// Writes in bursts until the parent signals, and then says how many there were.
void write_in_bursts(const Channel &parent)
{
    Node node({.selective = true});
    parent.put(getpid());
    const auto target = parent.get<Contact>();
    const fi_addr_t to = node.insert(target.name);
    std::mt19937 dice(1);
    uint64_t accepted = 0;
    do {
        for (int i = 0; i < 20; i++, accepted++)
            POST(fi_inject_write(node.ep, &accepted, 8, to, target.address, target.key));
        expect_count(node.counter(FI_WRITE), accepted);
        usleep(dice() % 2 * 4000); // long enough to be taken for idle
    } while (!parent.has_news());
    parent.await();
    parent.put(accepted);
    parent.await();
}

constexpr uint64_t writes_per_round = 21;

// Until it is killed. The word at the target has the number of the last round that has begun there.
void write_and_read_in_rounds(const Channel &parent)
{
    static uint64_t word;
    Node node({.selective = true});
    parent.put(expose(node, word));
    const auto rounds = parent.get<Contact>();
    const auto bulk = parent.get<Contact>();
    const fi_addr_t to = node.insert(rounds.name);
    Bytes data(MiB);
    void *desc = fi_mr_desc(node.open_mr(data.data(), MiB));
    parent.signal();
    for (uint64_t round = 1;; round++) {
        for (uint64_t i = 1; i < writes_per_round; i++)
            POST(fi_inject_write(node.ep, &round, 8, to, rounds.address, rounds.key));
        expect_count(node.counter(FI_WRITE), round * writes_per_round - 1);
        POST(fi_write(node.ep, data.data(), MiB, desc, to, bulk.address, bulk.key, nullptr));
        expect_count(node.counter(FI_WRITE), round * writes_per_round);
        POST(fi_read(node.ep, data.data(), MiB, desc, to, bulk.address, bulk.key, nullptr));
        expect_count(node.counter(FI_READ), round);
    }
}

// Transfers to a child, on a counter of their own.
class Flow {
public:
    Flow(Node &from, const Child &child)
        : peer(child.get<Contact>()), from_(from), to_(from.insert(peer.name)),
          cntr_(from.open_cntr())
    {
        OK(from.ops().addr_bind(from.ep, to_, cntr_, FI_SEND | FI_WRITE));
    }

    void write() { count(fi_inject_write(from_.ep, &accepted_, 8, to_, peer.address, peer.key)); }

    void write_for(uint64_t microseconds)
    {
        for (const double end = now_ms() + static_cast<double>(microseconds) / 1e3; now_ms() < end;)
            write();
    }

    // Leaves a long message with the peer, which has no receive for it.
    void send_unmatched()
    {
        static const Bytes message(MiB);
        for (const size_t size : {MiB, size_t{8}})
            POST(fi_send(from_.ep, message.data(), size, nullptr, to_, nullptr));
        accepted_ += 2;
        expect_count(cntr_, accepted_ - 1);
        settle();
    }

    // The provider sends a message again, so its error takes longer than a write's.
    void send() { count(fi_inject(from_.ep, &accepted_, 8, to_)); }

    // Waits until each has an outcome.
    uint64_t failures() const
    {
        EVENTUALLY(fi_cntr_read(cntr_) + fi_cntr_readerr(cntr_) >= accepted_);
        CHECK_EQ(fi_cntr_read(cntr_) + fi_cntr_readerr(cntr_), accepted_);
        return fi_cntr_readerr(cntr_);
    }

    const Contact peer;
    double died_ms = 0;

private:
    void count(ssize_t result)
    {
        CHECK(result == 0 || result == -FI_EAGAIN);
        accepted_ += result == 0 ? 1 : 0;
    }

    Node &from_;
    fi_addr_t to_;
    fid_cntr *cntr_;
    uint64_t accepted_ = 0;
};

void stop(pid_t pid)
{
    OK(kill(pid, SIGSTOP));
    CHECK_EQ(waitpid(pid, nullptr, WUNTRACED), pid);
}

// For a child of fork(), which then has held all that it inherited, and has run the destructors.
[[noreturn]] void stop_and_exit()
{
    raise(SIGSTOP);
    if (under_asan())
        _exit(EXIT_SUCCESS); // another thread can have held the sanitizer's locks
    std::exit(EXIT_SUCCESS);
}

} // namespace

TEST_ALL_MODES(survival, a_peer_that_dies_at_any_point_fails_its_own_operations_alone_within_5_s)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_POOL_LIMIT", "16", 1); // two device counters for each flow
    Child awaited(serve);
    std::list<Child> children;
    for (int i = 0; i < 6; i++)
        children.emplace_back(serve);
    Node a({.selective = true}), healthy;
    Transfer &other = transfer(a, healthy, Call::writemsg).counted_by(a.open_cntr());
    uint64_t others = 0;

    std::list<Flow> flows;
    std::mt19937 dice(1);
    for (Child &child : children) {
        // The first dies before the handshake, and the next ones further and further into it.
        Flow &flow = flows.emplace_back(a, child);
        flow.write_for(dice() % (1U << (2 * flows.size())));
        if (flows.size() == children.size()) {
            siginfo_t exited{};
            child.signal();
            OK(waitid(P_PID, flow.peer.pid, &exited, WEXITED | WNOWAIT));
        } else {
            child.kill();
        }
        flow.died_ms = now_ms();
        flow.write();
        flow.send();
        other.post();
        expect_count(other.cntr, ++others);
    }
    // Nothing is posted to the last after its death.
    flows.emplace_back(a, awaited).send_unmatched();
    awaited.kill();
    flows.back().died_ms = now_ms();

    for (const Flow &flow : flows) {
        CHECK(flow.failures() > 0);
        CHECK_LE(now_ms() - flow.died_ms, 5000);
    }
    other.post();
    expect_count(other.cntr, ++others);
    expect_errors(other.cntr, 0);
}

TEST_ALL_MODES(survival, an_initiator_that_dies_at_any_point_leaves_its_target_working_and_counting)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_POOL_LIMIT", "16", 1);
    std::list<Child> children;
    for (int i = 0; i < 7; i++)
        children.emplace_back(write_and_read_in_rounds);
    std::list<uint64_t> rounds;
    Bytes memory(MiB);
    Node a({.selective = true}), healthy;
    const Contact bulk{getpid(), a.name(), remote_address(memory.data()),
                       fi_mr_key(a.open_mr(memory.data(), MiB))};

    std::list<Flow> flows;
    std::mt19937 dice(1);
    for (Child &child : children) {
        // The first ones die in the handshake, and the last three most likely in a long copy.
        const uint64_t before = a.count(FI_REMOTE_WRITE);
        Flow &flow = flows.emplace_back(a, child);
        child.put(expose(a, rounds.emplace_back()));
        child.put(bulk);
        child.await();
        if (flows.size() + 3 > children.size())
            EVENTUALLY(a.count(FI_REMOTE_WRITE) > before + 2 * writes_per_round);
        const auto microseconds =
            static_cast<double>(dice() % (8U << (2 * std::min(flows.size(), size_t{4}))));
        for (const double end = now_ms() + microseconds / 1e3; now_ms() < end;)
            a.count(FI_REMOTE_WRITE);
        child.kill();
        flow.died_ms = now_ms();
        flow.send();
        transfer(healthy, a, Call::send).run();
    }
    for (const Flow &flow : flows) {
        CHECK_EQ(flow.failures(), 1);
        CHECK_LE(now_ms() - flow.died_ms, 5000);
    }

    uint64_t begun = 0, finished = 0;
    for (const uint64_t round : rounds) {
        begun += round;
        finished += round > 0 ? round - 1 : 0;
    }
    const uint64_t counted = a.count(FI_REMOTE_WRITE);
    CHECK(finished > 0);
    CHECK_LE(counted, begun * writes_per_round);
    // The host hears of writes from their initiator.
    if (current_mode() == Mode::device)
        CHECK_LE(finished * writes_per_round, counted);
    transfer(healthy, a, Call::write, MiB).run();
    expect_count(a.counter(FI_REMOTE_WRITE), counted + 1);
    expect_count(a.counter(FI_RECV), children.size());
}

TEST_ALL_MODES(survival, a_stopped_peer_holds_up_no_other_and_loses_nothing_once_it_goes_on)
{
    setenv("FI_VCNTR_TIMEOUT", "20000", 1);
    setenv("FI_VCNTR_POOL_LIMIT", "16", 1);
    std::list<Child> children;
    for (int i = 0; i < 5; i++)
        children.emplace_back(serve);
    Node a({.selective = true}), healthy;
    Transfer &other = transfer(a, healthy, Call::writemsg).counted_by(a.open_cntr());
    uint64_t others = 0;

    std::list<Flow> flows;
    std::mt19937 dice(1);
    for (const Child &child : children) {
        // The first stops before the handshake, and the next ones further and further into it.
        Flow &flow = flows.emplace_back(a, child);
        for (int round = 0; round < 2; round++) {
            if (round > 0 || flows.size() > 1)
                flow.write_for(dice() % (1U << (2 * flows.size())));
            stop(flow.peer.pid);
            for (int i = 0; i < 2000; i++)
                flow.write();
            other.post();
            expect_count(other.cntr, ++others);
            OK(kill(flow.peer.pid, SIGCONT));
        }
        CHECK_EQ(flow.failures(), 0);
    }
    // To close after the peers have gone could take the whole timeout.
    a.shut();
    for (const Child &child : children)
        child.signal();
}

TEST_ALL_MODES(survival, a_stopped_initiator_holds_up_no_other_and_each_of_its_writes_counts_once)
{
    constexpr uint64_t stops = 20;
    setenv("FI_VCNTR_TIMEOUT", "20000", 1);
    Child child(write_in_bursts);
    uint64_t word = 0;
    Node a, healthy;
    const auto pid = child.get<pid_t>();
    child.put(expose(a, word));
    std::mt19937 dice(1);
    for (uint64_t round = 0; round < stops; round++) {
        const double until = now_ms() + static_cast<double>(dice() % (1U << (round % 14))) / 1e3;
        while (now_ms() < until)
            a.count(FI_REMOTE_WRITE);
        stop(pid);
        transfer(healthy, a, Call::send).run();
        OK(kill(pid, SIGCONT));
    }
    child.signal();
    EVENTUALLY(child.has_news());
    a.expect({.recv = stops, .remote_write = child.get<uint64_t>()});
    child.signal();
}

TEST_ALL_MODES(survival, a_process_that_calls_exit_with_everything_open_serves_to_its_end)
{
    Child child(serve_while_exiting);
    Node a({.selective = true});
    Flow flow(a, child);
    flow.write_for(1000);
    child.signal();
    child.await();
    flow.write_for(1000);
    flow.send();
    CHECK_EQ(flow.failures(), 0);
    a.shut();
    child.signal();
}

TEST_ALL_MODES(survival, a_fork_amid_traffic_changes_nothing)
{
    Node a, b;
    Counts here, there;
    for (const auto [call, size] : cases(plain_calls, some_sizes)) {
        const Transfer &one = transfer(a, b, call, size).start();
        const pid_t child = fork();
        if (child == 0)
            stop_and_exit();
        here[event_of(call)]++;
        there[target_event_of(call)]++;
        a.expect(here);
        b.expect(there);
        CHECK(one.arrived());

        int status = -1;
        CHECK_EQ(waitpid(child, nullptr, WUNTRACED), child);
        OK(kill(child, SIGCONT));
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}
