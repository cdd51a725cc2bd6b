// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How a connection comes to rest. The test plays the peers of an iface that has no QPs.
#include "bench.hpp"

#include "vcntr/transport/rc/iface.hpp"

using namespace unit;
using Kind = Handshake::Type;

namespace {

struct IdleLane final : CmLane {
    IdleLane(CmConnection &connection, const Path &path) : CmLane(connection, path, 0) {}

    void post(Work &work) override { enqueue(work); }
    void probe() override {}
    bool has_posted() const override { return false; }
    bool prepare(Handshake & /*request*/) override { return true; }
    void connect(const Handshake & /*accept*/) override { connected(); }
    void pump() override {}
    void wind_down() override { state_ = State::closed; }
    void drop_posted() override {}
};

struct Directory final : Iface::Client {
    std::optional<Address> receive_context(uint32_t /*index*/) const override { return {}; }
    void found_context(Connection & /*head*/, uint32_t /*index*/,
                       const std::optional<Address> & /*member*/) override
    {}
    void found_head(Connection & /*member*/, const Address & /*head*/) override {}
    Connection *connection_to(const Address &address, bool /*create*/) override
    {
        return connections.at(address.qpn).get();
    }
    void received(Connection & /*from*/, Bytes /*message*/) override {}
    void written(Connection * /*from*/, uint32_t /*immediate*/, uint32_t /*length*/) override {}
    void filled(Work & /*receive*/, const Iface::Arrival & /*arrival*/) override {}
    void given_back(Connection & /*to*/, util::Queue<Work> /*work*/) override {}
    void keys_changed(Connection & /*connection*/) override {}
    void short_of_resources() override {}
    bool has_work(const Connection & /*connection*/) const override { return false; }
    void lost(Connection & /*connection*/) override {}
    void resumed(Connection & /*connection*/) override {}
    bool may_restart(const Connection & /*to*/, MessageCounts /*counts*/) const override
    {
        return false;
    }
    void restarted(Connection & /*connection*/) override {}

    std::vector<std::unique_ptr<Connection>> connections;
};

struct Postbox final : CmIface {
    Postbox(DeviceContext &context, Client &client) : CmIface(context, client, {}) {}
    using CmIface::handle;

    std::vector<uint32_t> qp_numbers() const override { return {}; }
    std::unique_ptr<CmLane> make_lane(CmConnection &of, const Path &path,
                                      uint32_t /*slot*/) override
    {
        return std::make_unique<IdleLane>(of, path);
    }
    bool accept(CmConnection & /*of*/, const Handshake & /*request*/,
                Handshake & /*answer*/) override
    {
        return true;
    }
    Sign diagnose(CmConnection & /*of*/, bool /*probe*/) override { return Sign::answers; }
    bool release(CmConnection & /*of*/) override { return true; }
    void make_direct_queue() override {}
    void counter_removed(uint32_t /*id*/) override {}
    void transmit(CmConnection &to, const Handshake &packet) override
    {
        last[to.address().qpn] = packet;
    }
    bool poll_transmitted() override { return true; }
    void tick(util::Time /*now*/) override {}

    std::map<uint32_t, Handshake> last; ///< for each peer
};

/// Three peers, and places for two.
struct Theatre {
    Theatre()
    {
        bench.settings.connection_limit = 2;
        bench.guard.reset();
        const Owned<ibv_cq> cq = bench.device.create_cq(1, nullptr);
        context.emplace(bench.device, RcIface::sizes_on(bench.device, cq.get()),
                        bench.domain.worker, bench.settings, FI_TC_UNSPEC);
        bench.run_chores();
        iface.emplace(*context, directory);
        iface->enable();
        for (Address address = Address::of(bench.device); address.qpn < 3; ++address.qpn)
            directory.connections.push_back(iface->connect(address, nullptr));
    }
    Theatre(const Theatre &) = delete;
    Theatre &operator=(const Theatre &) = delete;
    ~Theatre()
    {
        iface->close();
        directory.connections.clear();
        iface.reset();
        bench.guard.reset();
    }

    Connection &peer(uint32_t number) { return *directory.connections[number]; }

    /// Runs the timers and the background's chores until the peer has been sent that.
    Handshake await(uint32_t number, Kind kind)
    {
        for (int tries = 0; tries < 10000; ++tries) {
            if (const auto sent = iface->last.extract(number); sent && sent.mapped().type == kind)
                return sent.mapped();
            bench.guard.reset();
            std::this_thread::sleep_for(1ms);
            bench.run_chores();
            bench.domain.worker.timers().run(util::Clock::now());
        }
        cr_assert_fail("peer %u gets no handshake of type %d", number, static_cast<int>(kind));
        return {};
    }
    void hear(uint32_t number, Kind kind, uint32_t epoch)
    {
        iface->handle(bytes_of(
            Handshake{.from = peer(number).address(), .type = kind, .epoch = epoch, .session = 1}));
    }
    void admit(uint32_t number, uint32_t epoch)
    {
        hear(number, Kind::request, epoch);
        await(number, Kind::accept);
    }

    Bench bench;
    std::optional<DeviceContext> context;
    Directory directory;
    std::optional<Postbox> iface;
};

} // namespace

Test(seat, newcomer_is_accepted_only_when_a_peer_has_agreed_to_rest)
{
    Theatre theatre;
    theatre.admit(0, 1);
    theatre.admit(1, 1);
    theatre.hear(2, Kind::request, 1);
    theatre.await(2, Kind::busy);

    theatre.hear(0, Kind::refuse, theatre.await(0, Kind::rest).epoch);
    const uint32_t epoch = theatre.await(1, Kind::rest).epoch;
    theatre.hear(1, Kind::rested, epoch + 1); // which answers another question
    theatre.await(1, Kind::rest);
    cr_assert(!theatre.iface->last.contains(2));
    theatre.hear(1, Kind::rested, epoch);
    theatre.await(2, Kind::accept);
}

Test(seat, repeated_rest_gets_the_same_answer_and_closes_no_later_lane)
{
    Theatre theatre;
    theatre.admit(0, 1);
    theatre.hear(0, Kind::rest, 2);
    cr_assert_eq(theatre.await(0, Kind::rested).epoch, 2);

    theatre.peer(0).lane(LaneKind::control).open();
    theatre.hear(0, Kind::accept, theatre.await(0, Kind::request).epoch);
    theatre.hear(0, Kind::rest, 2);
    cr_assert_eq(theatre.await(0, Kind::rested).epoch, 2);
    theatre.bench.advance(250ms);
    cr_assert_eq(theatre.peer(0).open_lanes(), 1);
}

Test(seat, rest_is_refused_if_a_later_request_has_passed_it_or_a_lane_is_connecting)
{
    Theatre theatre;
    theatre.admit(0, 3);
    theatre.hear(0, Kind::rest, 2);
    cr_assert_eq(theatre.await(0, Kind::refuse).epoch, 2);

    theatre.peer(0).lane(LaneKind::control).open();
    theatre.hear(0, Kind::rest, 4);
    cr_assert_eq(theatre.await(0, Kind::refuse).epoch, 4);
}
