// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Peers that have gone cost nothing: those that close, those that die, and those that are removed.
// VCNTR_TEST_PEERS says how many come and go in each way.
#include "support/fixture.hpp"
#include "support/raw_peer.hpp"

#include <algorithm>
#include <list>
#include <random>
#include <sys/wait.h>
#include <unistd.h>

using namespace test;

namespace {

// So many are there at once.
constexpr int batch = 25;

int batches()
{
    const char *setting = std::getenv("VCNTR_TEST_PEERS");
    return (setting != nullptr ? std::atoi(setting) : 300) / batch;
}

// Opens a lane for messages and one for RMA.
void visit(Endpoint &client, const Name &server)
{
    const fi_addr_t to = client.insert(server);
    const Name own = client.name();
    POST(fi_inject_write(client.ep, nullptr, 0, to, 0, 0));
    POST(fi_inject(client.ep, &own, sizeof own, to));
    expect_count(client.counter(FI_SEND), 1);
    expect_count(client.counter(FI_WRITE), 1);
}

// Has each batch of clients visit, and close when the server says so.
void run_clients(const Channel &parent)
{
    const auto server = parent.get<Name>();
    while (parent.get<bool>()) {
        std::list<Node> clients(batch);
        for (Node &client : clients)
            visit(client, server);
        parent.await();
    }
}

void run_clients_that_die(const Channel &parent)
{
    const auto server = parent.get<Name>();
    // libfabric takes long to start, and so does that once for all of them.
    OK(Query().ask());
    while (parent.get<bool>()) {
        for (int i = 0; i < batch; i++) {
            const pid_t pid = fork();
            if (pid == 0) {
                Node client;
                visit(client, server);
                _exit(EXIT_SUCCESS);
            }
            int status = -1;
            CHECK(waitpid(pid, &status, 0) == pid && status == 0);
        }
        parent.await();
    }
}

struct Cost {
    size_t heap;
    double idle_cpu_ms;
};

// Tells how many peers its endpoint keeps.
class Watched : public Node {
public:
    explicit Watched(const Config &config = {}) : Node(config)
    {
        OK(ops().set_open(domain, "provider", nullptr, &set_));
        adopt(&set_->fid);
        OK(ops().set_attach(set_, &ep->fid, FI_ADDR_UNSPEC));
    }

    uint64_t peers() const
    {
        std::array<uint64_t, 11> figures{};
        OK(ops().set_read(set_, figures.data(), figures.size()));
        return figures.back();
    }

    // Returns once it has freed all peers, with their QPs.
    void await_release() const
    {
        // Once an error has stopped the QP of its address, that receives and another one sends.
        const uint64_t most = idle_qps_ + (srd_has("fatal_errors") ? 1 : 0);
        EVENTUALLY((sleep_ms(10), peers() == 0 && device.stats().qps <= most));
    }

private:
    fid_vcntr_set *set_ = nullptr;
    uint64_t idle_qps_ = device.stats().qps;
};

class Server : public Watched {
public:
    // A domain's CQs grow in steps to the most that it has needed at once, which would depend on
    // timing. So these take room for three batches, and serve() lets no more be there.
    Server() : Watched({.progress = FI_PROGRESS_AUTO, .selective = true})
    {
        std::array<fid_ep *, 16> fillers{};
        for (fid_ep *&filler : fillers)
            filler = open_ep();
        for (fid_ep *filler : fillers)
            close(&filler->fid);
    }

    // Takes a message from each client of a batch. With `removes`, it also answers each, removes it
    // and waits until all are freed, while they still live.
    void serve(const Child &clients, bool removes)
    {
        EVENTUALLY(peers() <= 2 * uint64_t{batch});
        clients.put(true);
        std::vector<fi_addr_t> addresses;
        for (int i = 0; i < batch; i++) {
            Name name;
            OK(fi_recv(ep, &name, sizeof name, nullptr, FI_ADDR_UNSPEC, nullptr));
            OK(fi_cntr_wait(counter(FI_RECV), ++served_, patience_ms));
            if (!removes)
                continue;
            addresses.push_back(insert(name));
            POST(fi_inject_write(ep, nullptr, 0, addresses.back(), 0, 0));
            // The last is removed with its write under way. The others stay for it, so that each
            // batch needs as much room in the CQs as the first.
            if (i + 1 < batch)
                OK(fi_cntr_wait(counter(FI_WRITE), served_, patience_ms));
        }
        if (removes) {
            OK(fi_av_remove(av, addresses.data(), addresses.size(), 0));
            await_release();
        }
        clients.signal();
    }

    Cost cost()
    {
        await_release();
        sleep_ms(300);
        clear_log();
        const double before = process_cpu_ms();
        sleep_ms(1000);
        return {heap_in_use(), process_cpu_ms() - before};
    }

private:
    uint64_t served_ = 0;
};

void check_churn(void (*body)(const Channel &), bool removes)
{
    const Child clients(body);
    Server server;
    clients.put(server.name());
    // The first ones fill the pools, and the handle tables, which rest 1,024 entries between uses.
    const int first = std::max(batches() / 3, std::min(8, batches() - 4));
    Cost before{};
    for (int number = 0; number < batches(); number++) {
        if (number == first)
            before = server.cost();
        server.serve(clients, removes);
        clear_log();
    }
    clients.put(false);
    const Cost after = server.cost();
    const int peers = (batches() - first) * batch;
    note_case(std::to_string(peers) + " peers");
    // A Peer alone takes a KiB.
    CHECK_LE(after.heap, before.heap + std::min<size_t>(peers * size_t{512}, 256 * KiB));
    CHECK_LE(after.idle_cpu_ms, 2 * before.idle_cpu_ms + 5);
    CHECK_EQ(server.errors(FI_WRITE), 0);
}

void remove(Endpoint &from, const Endpoint &peer)
{
    fi_addr_t address = from.address_of(peer);
    OK(fi_av_remove(from.av, &address, 1, 0));
}

// The address gets the index that it had.
void insert_again(Endpoint &into, const Endpoint &peer)
{
    CHECK_EQ(into.insert(peer.name()), into.address_of(peer));
}

} // namespace

TEST_ALL_MODES(churn, removed_peer_that_lives_gives_up_its_qps_too_and_can_be_met_again)
{
    Watched a;
    Node b;
    const uint64_t qps = b.device.stats().qps;
    for (const bool a_is_first : {true, false}) {
        connect(a, b);
        remove(a, b);
        a.await_release();
        EVENTUALLY(b.device.stats().qps == qps);
        if (!a_is_first)
            transfer(b, a, Call::send).run();
        insert_again(a, b);
    }
    connect(a, b);
    for (const auto [call, size] : cases(plain_calls, some_sizes)) {
        transfer(a, b, call, size).run();
        transfer(b, a, call, size).run();
    }
    for (const Endpoint *end : std::array<Endpoint *, 2>{&a, &b})
        end->expect({4, 4, 4, 4, 4, 4});
}

TEST(churn, removed_peer_is_kept_until_the_messages_of_both_ends_are_matched)
{
    Watched a;
    Node b;
    Transfer &out = transfer(a, b, Call::inject).post();
    Transfer &in = transfer(b, a, Call::send, MiB).post();
    remove(a, b);
    for (Transfer *message : {&in, &out}) {
        for (Period period(1500); period.step();)
            CHECK_EQ(a.peers(), 1);
        message->post_receive();
        EVENTUALLY(message->arrived());
    }
    a.await_release();
    a.expect({.send = 1, .recv = 1});
    b.expect({.send = 1, .recv = 1});
}

TEST(churn, send_that_meets_a_disconnect_arrives_whichever_handshake_is_lost_or_late)
{
    Watched a;
    Node b;
    for (const Device *troubled : {&a.device, &b.device}) {
        for (const bool paused : {false, true}) {
            connect(a, b);
            if (paused)
                b.device.pause();
            else
                troubled->drop_handshakes(UINT32_MAX);
            remove(a, b);
            sleep_ms(600);
            insert_again(a, b);
            if (!paused)
                troubled->drop_handshakes(0);
            const Transfer &out = transfer(a, b, Call::send).start();
            const Transfer &in = transfer(b, a, Call::send).start();
            b.device.resume();
            a.expect({.send = 1, .recv = 1});
            b.expect({.send = 1, .recv = 1});
            CHECK(out.arrived() && in.arrived());
        }
    }
}

TEST(churn, peer_that_is_removed_after_a_failed_first_contact_can_be_met_again)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Watched a;
    Node b;
    Transfer &write = transfer(a, b, Call::write);
    b.device.drop_handshakes(UINT32_MAX);
    write.post();
    a.expect({}, {.write = 1});
    remove(a, b);
    b.device.drop_handshakes(0);
    // The two get in touch again when b checks on a.
    a.await_release();
    insert_again(a, b);
    write.run();
}

TEST(churn, late_request_of_a_forgotten_session_does_not_shut_the_next_one_out)
{
    Watched a;
    RawPeer raw;
    raw.face(a);
    for (const uint32_t session : {1, 2}) {
        Handshake request = raw.handshake(Handshake::Type::request);
        request.session = session;
        const auto is_accept = [&](const Handshake &answer) {
            return answer.type == Handshake::Type::accept && answer.your_session == session;
        };
        EVENTUALLY((raw.tell(packet(request)), sleep_ms(10), raw.run(),
                    std::ranges::any_of(raw.handshakes, is_accept)));
    }
}

TEST(churn, idle_client_that_was_given_up_during_an_outage_loses_no_write_after_it)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node server, client;
    Transfer &write = transfer(client, server, Call::write).run();
    const auto lose = [&](uint32_t count) {
        for (const shmverbs_fault_kind kind :
             {SHMVERBS_FAULT_LOSE_REQUEST, SHMVERBS_FAULT_DROP_DATAGRAM})
            server.device.inject(kind, count);
    };
    lose(UINT32_MAX);
    EVENTUALLY(logged("giving up on"));
    settle();
    lose(0);
    write.run();
}

TEST_ALL_MODES(churn, removals_at_both_ends_amid_traffic_lose_and_reorder_nothing)
{
    constexpr size_t pairs = 12;
    struct End : Endpoint {
        using Endpoint::Endpoint;
        End *other = nullptr;
        uint64_t sent = 0;
        uint64_t received = 0;
    };
    Domain first, second;
    std::list<End> ends;
    for (size_t i = 0; i < pairs; i++) {
        End &one = ends.emplace_back(first, Config{.selective = true});
        one.other = &ends.emplace_back(second, Config{.selective = true});
        one.other->other = &one;
    }
    // An end sends about once in a tick, so that many a send falls into a disconnect.
    std::mt19937 random(1);
    for (Period period(4000); period.step(); sleep_ms(2)) {
        for (End &end : ends) {
            if (random() % 100 != 0)
                continue;
            fi_addr_t address = end.insert(end.other->name());
            POST(fi_inject(end.ep, &end.sent, sizeof end.sent, address));
            POST(fi_inject_write(end.ep, nullptr, 0, address, 0, 0));
            OK(fi_av_remove(end.av, &address, 1, 0));
            uint64_t number = UINT64_MAX;
            OK(fi_recv(end.other->ep, &number, sizeof number, nullptr, FI_ADDR_UNSPEC, nullptr));
            expect_count(end.other->counter(FI_RECV), ++end.other->received);
            CHECK_EQ(number, end.sent++);
        }
    }
    for (const End &end : ends)
        end.expect({.send = end.sent,
                    .recv = end.received,
                    .write = end.sent,
                    .remote_write = end.received});
}

TEST(churn, peers_that_close_leave_memory_and_idle_cpu_flat)
{
    check_churn(run_clients, false);
}

TEST(churn, peers_that_die_leave_memory_and_idle_cpu_flat)
{
    check_churn(run_clients_that_die, false);
}

TEST(churn, peers_that_are_removed_leave_memory_and_idle_cpu_flat)
{
    check_churn(run_clients, true);
}
