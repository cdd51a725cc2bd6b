// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Who may be connected, by which address handle, and when a silent peer is given up.
#include "bench.hpp"

#include "vcntr/transport/address_handles.hpp"
#include "vcntr/transport/cm/silence.hpp"
#include "vcntr/transport/connection_limit.hpp"

using namespace unit;
using Need = ConnectionLimit::Need;

namespace {

struct Guest final : ConnectionLimit::Tenant {
    explicit Guest(ConnectionLimit &limit) : Tenant(limit, Bench::address(0)) {}
    using Tenant::enter, Tenant::is_inside, Tenant::leave, Tenant::touch;

    void admitted() override {}
    bool can_leave() const override { return idle; }
    void asked_to_leave() override { asked = true; }

    bool idle = true;
    bool asked = false;
};

/// A limit of two, whose places are both taken.
struct FullHouse {
    FullHouse() { cr_assert(first->enter(Need::answer) && second->enter(Need::answer)); }
    FullHouse(const FullHouse &) = delete;
    FullHouse &operator=(const FullHouse &) = delete;
    ~FullHouse()
    {
        for (std::optional<Guest> *guest : {&first, &second, &third})
            guest->reset();
        bench.guard.reset(); // the limit takes the lock as it ends
    }

    Bench bench;
    ConnectionLimit limit{bench.device, bench.domain.worker, 2};
    std::optional<Guest> first{std::in_place, limit};
    std::optional<Guest> second{std::in_place, limit};
    std::optional<Guest> third{std::in_place, limit};
};

/// For how long the sign is borne if it is noted at that interval, or an hour at the most.
util::Duration borne(Sign sign, util::Duration interval = 100ms)
{
    Silence silence;
    util::Duration passed{};
    silence.next_look({}, 60s);
    do
        passed += interval;
    while (!silence.note(sign, util::Time{} + passed, 60s) && passed < 1h);
    return passed;
}

} // namespace

Test(connection_limit, the_default_shares_the_qps_of_a_connectx_among_128_ranks)
{
    cr_assert_eq(ConnectionLimit::peers_within(131072, 128), 255);
    cr_assert_eq(ConnectionLimit::peers_within(100, 128), 0);
}

Test(connection_limit, a_newcomer_gets_the_place_that_was_used_least_recently)
{
    FullHouse house;
    house.first->touch();
    cr_assert(!house.third->enter(Need::spare) && !house.third->enter(Need::call));
    house.bench.advance(250ms);
    cr_assert(house.second->asked && !house.first->asked && !house.third->is_inside());
    house.second->leave();
    house.bench.advance(250ms);
    cr_assert(house.third->is_inside() && !house.first->asked);
}

Test(connection_limit, busy_ones_are_not_asked_to_leave_and_keep_nobody_out_for_long)
{
    FullHouse house;
    house.first->idle = house.second->idle = false;
    cr_assert(!house.third->enter(Need::call));
    house.bench.advance(500ms);
    cr_assert(!house.third->is_inside());
    house.bench.advance(5s);
    cr_assert(house.third->is_inside() && !house.first->asked && !house.second->asked);
}

Test(address_handles, a_new_one_is_made_only_after_the_old_one_is_destroyed)
{
    Bench bench;
    static const Verbs real = bench.device.verbs();
    static std::atomic<int> existing, most;
    auto &verbs = const_cast<Verbs &>(bench.device.verbs());
    verbs.create_ah = [](ibv_pd *pd, ibv_ah_attr *attr) {
        most = std::max<int>(most, ++existing);
        return real.create_ah(pd, attr);
    };
    verbs.destroy_ah = [](ibv_ah *ah) {
        std::this_thread::sleep_for(100ms);
        --existing;
        return real.destroy_ah(ah);
    };
    AddressHandles handles(bench.device, bench.domain.worker, {}, nullptr);
    AddressHandle handle;
    const auto waiter = std::make_shared<AddressHandles::Waiter>(
        [&](const Job::Result &result) { handle = result.get<ibv_ah>(); });
    for (int round = 0; round < 3; ++round) {
        handles.request(bench.device.port().address(), waiter);
        for (int tries = 0; !handle && tries < 5000; ++tries) {
            bench.advance(250ms);
            const util::Pause pause(bench.domain.lock());
            std::this_thread::sleep_for(1ms);
        }
        cr_assert(handle != nullptr);
        handle.reset();
    }
    bench.guard.reset();
    cr_assert_eq(most.load(), 1);
}

Test(silence, each_sign_is_borne_for_its_own_time)
{
    cr_assert(borne(Sign::answers) == 1h);
    cr_assert(borne(Sign::nothing) == 60s);
    cr_assert(borne(Sign::cut_off) >= 60s && borne(Sign::cut_off) < 61s);
    cr_assert(borne(Sign::refuses) >= 3s && borne(Sign::refuses) < 4s);
    cr_assert(borne(Sign::gone) < 1s);
}

Test(silence, time_for_which_this_end_was_stopped_is_not_held_against_the_peer)
{
    cr_assert(borne(Sign::nothing, 10min) == 1h);
}
