// Past FI_VCNTR_CONNECTION_LIMIT, idle connections are closed, and come back on demand.
#include "support/fixture.hpp"

#include <deque>
#include <random>

using namespace test;

namespace {

Config automatic(uint64_t more_caps = 0)
{
    return {.caps = Config().caps | more_caps, .progress = FI_PROGRESS_AUTO, .selective = true};
}

void set_limit(int limit)
{
    setenv("FI_VCNTR_CONNECTION_LIMIT", std::to_string(limit).c_str(), 1);
}

// A node that can tell whether it has connections.
struct Rank : Node {
    explicit Rank(const Config &config = automatic()) : Node(config) {}

    // Its address handles on SRD, and otherwise the QPs that it has for peers.
    uint64_t held() const
    {
        const shmverbs_stats stats = device.stats();
        return on_srd() ? stats.address_handles : stats.qps - 1;
    }
};

// They have the limit that suits the device.
std::deque<Rank> roomy_ranks(size_t count)
{
    unsetenv("FI_VCNTR_CONNECTION_LIMIT");
    return std::deque<Rank>(count);
}

// Every rank posts a round's operations to all others before it waits for any.
void all_to_all(std::deque<Rank> &ranks, std::initializer_list<Case> round)
{
    std::vector<Transfer *> all;
    Counts each;
    for (Rank &rank : ranks)
        rank.reset();
    for (const auto [call, size] : round) {
        each[event_of(call)] += ranks.size() - 1;
        each[target_event_of(call)] += ranks.size() - 1;
        for (size_t from = 0; from < ranks.size(); from++)
            for (size_t step = 1; step < ranks.size(); step++) {
                Rank &to = ranks[(from + step) % ranks.size()];
                all.push_back(&transfer(ranks[from], to, call, size).post());
            }
    }
    for (const Rank &rank : ranks)
        rank.expect(each);
    for (Transfer *one : all) {
        CHECK(one->arrived());
        one->release();
    }
}

// What a message of the exchange below holds, over and over.
struct Label {
    uint32_t rank;
    uint32_t number;
    bool operator==(const Label &) const = default;
};

// Each rank sends that many messages to every other, short and long ones in turn. Receives name
// their peers, so the labels show the order.
void exchange_messages(std::deque<Rank> &ranks, uint32_t count)
{
    const auto labels = [](uint32_t number) { return number % 3 == 1 ? 1100 : 1; };
    std::deque<std::vector<Label>> sent;
    std::deque<std::pair<Label, std::vector<Label>>> received;
    for (Rank &rank : ranks)
        rank.reset();
    for (uint32_t number = 0; number < count; number++)
        for (uint32_t from = 0; from < ranks.size(); from++) {
            const auto &out = sent.emplace_back(labels(number), Label{from, number});
            const size_t size = out.size() * sizeof(Label);
            for (size_t step = 1; step < ranks.size(); step++) {
                Rank &to = ranks[(from + step) % ranks.size()];
                auto &in = received.emplace_back(out[0], std::vector<Label>(out.size())).second;
                OK(fi_recv(to.ep, in.data(), size, nullptr, to.address_of(ranks[from]), nullptr));
                POST(fi_send(ranks[from].ep, out.data(), size, nullptr, ranks[from].address_of(to),
                             nullptr));
            }
        }
    const uint64_t each = count * (ranks.size() - 1);
    for (const Rank &rank : ranks)
        rank.expect({.send = each, .recv = each});
    for (const auto &[label, buffer] : received)
        CHECK(buffer.front() == label && buffer.back() == label);
}

std::deque<Rank> directed_ranks(size_t count)
{
    std::deque<Rank> ranks;
    while (ranks.size() < count)
        ranks.emplace_back(automatic(FI_DIRECTED_RECV)).passive = true;
    return ranks;
}

} // namespace

// VCNTR_TEST_CONNECTIONS is the limit.
TEST(connection_limit, an_all_to_all_among_ten_times_the_limit_fits_a_small_device)
{
    const char *setting = std::getenv("VCNTR_TEST_CONNECTIONS");
    const int limit = setting != nullptr ? std::atoi(setting) : 2;
    if (!on_model())
        skip("it needs a device with few QPs");
    // For short and long messages, and for writes, reads and counted sends each way
    const int per_peer = on_srd() ? 1 : 10;
    const int room = 2 * limit * per_peer;
    setenv("SHMVERBS_LIMITS", ((on_srd() ? "ah=" : "qp=") + std::to_string(room)).c_str(), 1);
    set_limit(limit);
    std::deque<Rank> ranks = directed_ranks(10 * limit + 1);
    exchange_messages(ranks, 3);
    all_to_all(ranks, {{Call::write, 8}, {Call::read, 20000}});
    for (const Rank &rank : ranks)
        EVENTUALLY(rank.held() <= static_cast<uint64_t>(limit * per_peer));
}

TEST_ALL_MODES(connection_limit, rests_at_any_moment_lose_reorder_and_miscount_nothing)
{
    set_limit(2);
    std::deque<Rank> ranks = directed_ranks(5);
    for (int round = 0; round < 3; round++) {
        exchange_messages(ranks, 12);
        all_to_all(ranks, {{Call::inject_write, 8}, {Call::read, 8}, {Call::write, MiB}});
    }
}

TEST(connection_limit, lost_handshakes_only_delay_a_rest)
{
    need_rc(); // on SRD the model would lose messages as well
    set_limit(2);
    std::deque<Rank> ranks = directed_ranks(4);
    std::minstd_rand random;
    for (int round = 0; round < 12; round++) {
        for (const Rank &rank : ranks)
            rank.device.drop_handshakes(1 + random() % 2, random() % 12);
        exchange_messages(ranks, 2);
        all_to_all(ranks, {{Call::write, 8}});
    }
    for (const Rank &rank : ranks)
        CHECK(rank.device.stats().faults > 0);
}

TEST_ALL_MODES(connection_limit, the_least_recently_used_is_closed_at_both_ends)
{
    set_limit(3);
    Rank hub;
    std::deque<Rank> peers = roomy_ranks(5);
    const auto expect_connected = [&](std::array<bool, 5> wanted) {
        for (size_t i = 0; i < wanted.size(); i++) {
            note_case("peer " + std::to_string(i));
            EVENTUALLY((peers[i].held() > 0) == wanted[i]);
        }
        settle();
    };
    for (const int i : {0, 1, 2, 0})
        transfer(hub, peers[i], Call::send).run();
    expect_connected({true, true, true, false, false});
    transfer(hub, peers[3], Call::write).run();
    expect_connected({true, false, true, true, false});
    // A message that arrives is a use, and a peer that calls gets room too.
    transfer(peers[2], hub, Call::send).run();
    transfer(peers[4], hub, Call::read).run();
    expect_connected({false, false, true, true, true});
}

TEST(connection_limit, a_device_that_runs_short_has_idle_ones_closed_below_the_limit)
{
    if (!on_model())
        skip("it needs a device with few QPs");
    std::deque<Rank> peers = roomy_ranks(8);
    set_limit(100);
    setenv("SHMVERBS_LIMITS", "qp=4,ah=2", 1);
    Rank hub;
    for (Rank &peer : peers) {
        transfer(hub, peer, Call::write).run();
        transfer(peer, hub, Call::write).run();
    }
}

TEST(connection_limit, the_default_fits_the_device)
{
    if (!on_model())
        skip("it needs a device with few QPs");
    std::deque<Rank> peers = roomy_ranks(8);
    setenv("SHMVERBS_LIMITS", "qp=13,ah=3", 1);
    Rank hub;
    for (Rank &peer : peers)
        transfer(hub, peer, Call::write).run();
    EVENTUALLY(std::ranges::count(peers, 0, &Rank::held) == 5);
}

// The ranks of a host share their device's handles, and their peers are on other hosts.
TEST(connection_limit, ranks_that_share_the_handles_of_an_efa_each_get_their_part)
{
    if (!on_model() || !on_srd())
        skip("it needs an SRD device with few address handles");
    constexpr size_t handles = 12;
    std::deque<Rank> peers = roomy_ranks(handles);
    const char *switches = std::getenv("SHMVERBS_SRD");
    setenv("SHMVERBS_SRD", (std::string(switches ? switches : "") + ",shared_handles").c_str(), 1);
    setenv("SHMVERBS_LIMITS", ("ah=" + std::to_string(handles)).c_str(), 1);
    std::deque<Rank> ranks(3);

    // While nobody goes short, one has them all.
    for (Rank &peer : peers)
        transfer(ranks[0], peer, Call::write).run().release();
    for (Period period(1500); period.step();)
        CHECK_EQ(ranks[0].held(), handles);

    // It is idle from now on, and so is never refused itself.
    for (const int i : {1, 2})
        for (Rank &peer : peers)
            transfer(peer, ranks[i], Call::send).run().release();
    for (const Rank &rank : ranks)
        EVENTUALLY(rank.held() <= handles / ranks.size());
    for (Rank &rank : ranks)
        for (Rank &peer : peers)
            transfer(rank, peer, Call::write).run().release();
}

TEST_ALL_MODES(connection_limit, work_that_a_stopped_peer_holds_up_keeps_no_other_peer_out)
{
    set_limit(2);
    Rank hub;
    std::deque<Rank> peers = roomy_ranks(4);
    std::vector<Transfer *> stuck;
    for (const int i : {0, 1})
        transfer(hub, peers[i], Call::write).run();
    settle();
    for (const int i : {0, 1}) {
        peers[i].device.pause();
        stuck.push_back(&transfer(hub, peers[i], Call::write).post());
    }
    for (const int i : {2, 3})
        transfer(hub, peers[i], Call::write).run();
    for (const int i : {0, 1})
        peers[i].device.resume();
    hub.expect({.write = 6});
    for (const Transfer *one : stuck)
        CHECK(one->arrived());
    EVENTUALLY(std::ranges::count(peers, 0, &Rank::held) >= 2);
}

// The answer overtakes the completion of a probe, on the lane that the next operation needs.
TEST_ALL_MODES(connection_limit, a_stopped_peer_that_is_asked_to_rest_is_waited_for)
{
    if (!on_model()) // and a guest could miss the short timeout before it reaches the first hook
        skip("it needs the test hooks of shmverbs");
    for (const Call call : {Call::send, Call::write}) {
        set_limit(2);
        setenv("FI_VCNTR_TIMEOUT", "300", 1);
        Rank hub{Config()};
        unsetenv("FI_VCNTR_TIMEOUT");
        std::deque<Rank> peers = roomy_ranks(3);
        for (const int i : {0, 1})
            transfer(hub, peers[i], call).run();
        settle();
        peers[0].device.pause();
        transfer(hub, peers[2], call).run();
        Transfer &late = transfer(hub, peers[0], call).start();
        for (Period period(600, 1000); period.step();)
            CHECK_EQ(hub.errors(event_of(call)), 0);
        sleep_ms(20);
        peers[0].device.resume();
        sleep_ms(50);
        hub.expect(only(event_of(call), 4));
        EVENTUALLY(late.arrived());
    }
}

// On RC, no connection is left on which its device could answer.
TEST_ALL_MODES(connection_limit, a_peer_that_stops_while_it_rests_is_treated_as_a_first_contact)
{
    set_limit(2);
    setenv("FI_VCNTR_TIMEOUT", "1500", 1);
    Rank hub;
    unsetenv("FI_VCNTR_TIMEOUT");
    std::deque<Rank> peers = roomy_ranks(3);
    const auto rest_and_stop_the_first = [&] {
        for (Rank &peer : peers) {
            transfer(hub, peer, Call::send).run();
            settle();
        }
        EVENTUALLY(peers[0].held() == 0);
        peers[0].device.pause();
    };

    rest_and_stop_the_first();
    const Transfer &borne = transfer(hub, peers[0], Call::send).start();
    STAYS(hub.errors(FI_SEND) == 0);
    peers[0].device.resume();
    EVENTUALLY(borne.arrived());
    if (on_srd())
        return;

    rest_and_stop_the_first();
    const Transfer &failed = transfer(hub, peers[0], Call::write).post();
    expect_entry(hub.tx_cq, &failed, FI_EHOSTUNREACH);
    peers[0].device.resume();
    transfer(hub, peers[0], Call::write).run();
    CHECK(!failed.arrived());
}

TEST(connection_limit, peers_that_keep_calling_keep_no_call_behind_that_to_a_stopped_peer)
{
    set_limit(2);
    Rank hub;
    std::deque<Rank> peers = roomy_ranks(5);
    peers[0].device.pause();
    transfer(hub, peers[0], Call::write).post();
    const Transfer &behind = transfer(hub, peers[1], Call::write).post();
    for (Period period(patience_ms); !behind.arrived(); period.step_or_fail("the second write"))
        for (const int i : {2, 3, 4})
            transfer(peers[i], hub, Call::write).run().release();
    peers[0].device.resume();
    expect_count(hub.counter(FI_WRITE), 2);
}

TEST_ALL_MODES(connection_limit, peers_that_hold_all_qps_and_each_need_another_take_turns)
{
    need_rc();
    if (!on_model())
        skip("it needs a device with few QPs");
    std::deque<Rank> peers = roomy_ranks(3);
    set_limit(3);
    setenv("SHMVERBS_LIMITS", "qp=4", 1);
    Rank hub;
    for (const bool inwards : {false, true}) {
        for (Rank &peer : peers)
            transfer(hub, peer, Call::send).run();
        hub.reset();
        std::deque<Transfer *> writes;
        for (Rank &peer : peers)
            writes.push_back(inwards ? &transfer(peer, hub, Call::write)
                                     : &transfer(hub, peer, Call::write));
        // So that none is refused its QP before all have asked
        hub.device.inject(SHMVERBS_FAULT_STALL_CONTROL, UINT32_MAX);
        for (Transfer *write : writes)
            write->post();
        settle();
        hub.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
        hub.expect(only(inwards ? FI_REMOTE_WRITE : FI_WRITE, 3));
    }
}

TEST_ALL_MODES(connection_limit, unmatched_messages_and_late_binds_outlast_a_rest)
{
    set_limit(2);
    Rank hub;
    std::deque<Rank> peers = roomy_ranks(3);
    Transfer &short_one = transfer(hub, peers[0], Call::send).post();
    Transfer &long_one = transfer(hub, peers[0], Call::send, MiB).post();
    transfer(peers[0], hub, Call::write).run();
    const auto push_out = [&] {
        for (Period period(patience_ms); peers[0].held() > 0; period.step_or_fail("a rest"))
            for (const int i : {1, 2})
                transfer(hub, peers[i], Call::write).run();
    };
    push_out();
    short_one.post_receive();
    long_one.post_receive();
    expect_count(hub.counter(FI_SEND), 2);
    expect_count(peers[0].counter(FI_RECV), 2);
    CHECK(short_one.arrived() && long_one.arrived());

    push_out();
    fid_cntr *bytes = hub.add_counter(FI_REMOTE_WRITE, FI_WAIT_NONE, count_bytes);
    transfer(peers[0], hub, Call::write, 100).run();
    expect_count(bytes, 100);
}

TEST(connection_limit, a_peer_that_rests_hears_of_a_close)
{
    set_limit(2);
    Rank hub, first;
    std::deque<Rank> peers = roomy_ranks(2);
    transfer(hub, first, Call::send).run();
    for (Rank &peer : peers)
        transfer(hub, peer, Call::send).run();
    EVENTUALLY(first.held() == 0);
    const fi_addr_t address = first.address_of(hub);
    hub.shut();
    POST(fi_inject(first.ep, nullptr, 0, address));
    expect_entry(first.tx_cq, nullptr, FI_ECONNRESET);
}
