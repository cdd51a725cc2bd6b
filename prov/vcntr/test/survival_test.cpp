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
            _exit(EXIT_SUCCESS);
        here[event_of(call)]++;
        there[target_event_of(call)]++;
        a.expect(here);
        b.expect(there);
        CHECK(one.arrived());
        CHECK_EQ(waitpid(child, nullptr, 0), child);
    }
}
