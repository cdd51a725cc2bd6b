// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Random operations, sizes, flags, counters, triggers, bad keys and faults, against a model of the
// counter contract.
// VCNTR_TEST_SEED=N runs that seed alone, and VCNTR_TEST_SEED=N-M a range.
#include "support/fixture.hpp"

#include <deque>
#include <random>

using namespace test;

namespace {

constexpr int rounds_per_seed = 12;
constexpr uint64_t operations_per_round = 60;
constexpr uint64_t initiator_events = FI_SEND | FI_WRITE | FI_READ;

class Dice {
public:
    explicit Dice(uint64_t seed) : engine_(seed) {}

    // The standard's distributions differ between libraries, and a seed must not.
    uint64_t below(uint64_t limit) { return engine_() % limit; }
    bool one_in(uint64_t odds) { return below(odds) == 0; }

    template <typename Choices>
    auto pick(const Choices &choices)
    {
        return choices.at(below(choices.size()));
    }

private:
    std::mt19937_64 engine_;
};

// What was asked for, and what the CQs have said of it.
struct Operation {
    Transfer *transfer;
    bool bad_key;
    bool to_counted_region;
    bool failed = false;
    int completions = 0;
    int target_entries = 0;

    bool truncated() const { return transfer->receive_size < transfer->size; }
    // Whether it moves the counters of its endpoint and address.
    bool usual() const
    {
        if (transfer->as_work)
            return (transfer->flags & FI_COMPLETION) != 0;
        return (transfer->flags & (FI_VCNTR_CNTR | FI_VCNTR_NO_CNTR)) == 0;
    }
};

// A counter that is not one of the endpoint's, and what the model expects of it.
struct Extra {
    void open(Domain &owner, Dice &dice)
    {
        const auto placement =
            dice.pick(std::array{FI_VCNTR_ON_DEVICE, FI_VCNTR_IN_MEMORY, FI_VCNTR_MIRROR_ALWAYS});
        placed = placement != FI_VCNTR_ON_DEVICE;
        const auto at = [this](uint64_t &to) {
            return fi_vcntr_word{placed ? &to : nullptr, 0, 0, 0};
        };
        cntr = owner.open_placed({0, placement, 0, at(word), at(error_word), 0}).front();
    }

    uint64_t outcomes() const { return fi_cntr_read(cntr) + fi_cntr_readerr(cntr); }

    void expect()
    {
        expect_count(cntr, successes);
        expect_errors(cntr, failures);
        CHECK(!placed || (word == successes && error_word == failures));
    }

    fid_cntr *cntr = nullptr;
    bool placed = false;
    uint64_t word = 0;
    uint64_t error_word = 0;
    uint64_t successes = 0;
    uint64_t failures = 0;
};

// Apart, so that their words outlive the node.
struct Extras {
    std::array<Extra, 2> named;
    Extra of_address; // it has no counter on some sides
    Extra of_regions;
};

// A node, and what the model expects of it.
struct Side : Extras, Node {
    explicit Side(const Config &config, bool with_bytes)
        : Node(config), selective(config.selective),
          bytes_counter(with_bytes
                            ? add_counter(initiator_events | FI_RECV, FI_WAIT_NONE, count_bytes)
                            : nullptr)
    {}

    bool selective;
    fid_cntr *bytes_counter;
    fid_cntr *gate = open_cntr(); // triggered operations wait for it until the round ends
    Counts successes;
    Counts failures;
    uint64_t bytes = 0;
    // In the current round.
    std::vector<Operation> initiated;
    std::deque<Transfer *> to_receive;
    std::deque<Transfer *> to_receive_last; // triggered
};

class Model {
public:
    // A send to a direct receive cannot be repeated, so those seeds have no faults.
    explicit Model(uint64_t seed)
        : dice_(seed), direct_(seed % 4 == 0 && errors_spare_others()),
          scarce_(seed % 3 == 0 && current_mode() == Mode::device), a_(make_side()), b_(make_side())
    {
        for (Side *side : {&a_, &b_}) {
            for (Extra *extra : {&side->named.front(), &side->named.back(), &side->of_regions})
                extra->open(*side, dice_);
            if (dice_.one_in(2))
                continue;
            side->of_address.open(*side, dice_);
            OK(side->ops().addr_bind(side->ep, side->address_of(peer_of(*side)),
                                     side->of_address.cntr, initiator_events));
        }
    }

    void play_round()
    {
        faulty_ = dice_.one_in(3) && !direct_ && on_model();
        for (Side *side : {&a_, &b_}) {
            if (dice_.one_in(3))
                adjust_a_counter(*side);
            if (faulty_)
                inject_faults(*side);
        }
        for (uint64_t i = 1 + dice_.below(operations_per_round); i > 0; i--) {
            post_something(dice_.one_in(2) ? a_ : b_);
            if (dice_.one_in(4))
                progress();
        }
        finish();
        if (faulty_) {
            clear_faults();
            faulty_ = false;
        }
    }

private:
    Side make_side()
    {
        setenv("FI_VCNTR_POOL_LIMIT", scarce_ ? "2" : "64", 1);
        if (scarce_)
            setenv("FI_VCNTR_COUNTERS", "auto", 1);
        const Config config{
            .mode = scarce_ ? Mode::environment : current_mode(),
            .caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER,
            .progress = dice_.one_in(3) ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
            .threading = dice_.one_in(2) ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
            .rx_flags = FI_COMPLETION,
            .tx_size = dice_.one_in(3) ? size_t{8} : size_t{0},
            .selective = dice_.one_in(2),
            .cntr_wait = dice_.pick(all_wait_objects),
            .ep_flags = direct_ ? FI_VCNTR_DIRECT_RECV : 0,
            .adjust = [](fi_info &hints) { hints.rx_attr->msg_order = FI_ORDER_SAS; },
        };
        return Side(config, dice_.one_in(3));
    }

    Side &peer_of(const Side &side) { return &side == &a_ ? b_ : a_; }

    void adjust_a_counter(Side &side)
    {
        const uint64_t event = dice_.pick(all_events);
        const uint64_t value = dice_.below(uint64_t{1} << 40U);
        const bool on_errors = dice_.one_in(2);
        uint64_t &expected = on_errors ? side.failures[event] : side.successes[event];
        if (dice_.one_in(2)) {
            OK((on_errors ? fi_cntr_adderr : fi_cntr_add)(side.counter(event), value));
            expected += value;
        } else {
            OK((on_errors ? fi_cntr_seterr : fi_cntr_set)(side.counter(event), value));
            expected = value;
        }
    }

    void inject_faults(const Side &side)
    {
        for (const auto kind : {SHMVERBS_FAULT_LOSE_REQUEST, SHMVERBS_FAULT_LOSE_ACK}) {
            const uint32_t count = dice_.below(3);
            side.device.inject(kind, count, 0, dice_.below(30));
        }
        side.device.inject(SHMVERBS_FAULT_DROP_DATAGRAM, dice_.one_in(4) ? 1 : 0);
    }

    // A round trip each way shows that every fault that hit has been dealt with.
    void clear_faults()
    {
        for (Side *side : {&a_, &b_}) {
            side->device.inject(SHMVERBS_FAULT_LOSE_REQUEST, 0);
            side->device.inject(SHMVERBS_FAULT_LOSE_ACK, 0);
        }
        for (Side *side : {&a_, &b_})
            post(*side, transfer(*side, peer_of(*side), Call::sendmsg, 8, FI_DELIVERY_COMPLETE));
        finish();
    }

    uint64_t random_flags(Call call, size_t size)
    {
        uint64_t flags = dice_.pick(std::array<uint64_t, 4>{
            0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE});
        flags |= dice_.one_in(2) ? FI_COMPLETION : 0;
        flags |= dice_.one_in(8) ? FI_FENCE : 0;
        flags |= dice_.one_in(8) ? FI_MORE : 0;
        if (call != Call::readmsg) {
            flags |= dice_.one_in(4) ? FI_REMOTE_CQ_DATA : 0;
            flags |= dice_.one_in(4) && size <= inject_size ? FI_INJECT : 0;
        }
        return flags;
    }

    void choose_counters(Side &side, Transfer &operation)
    {
        if (dice_.one_in(4)) {
            operation.triggered_by(side.gate, fi_cntr_read(side.gate) + 1);
            operation.as_work = dice_.one_in(2);
        }
        if (dice_.one_in(2) || operation.as_work)
            operation.counted_by(side.named.at(dice_.below(side.named.size())).cntr);
        else if (dice_.one_in(4))
            operation.flags |= FI_VCNTR_NO_CNTR | FI_COMPLETION;
    }

    void post_something(Side &side)
    {
        Call call = dice_.one_in(3) ? dice_.pick(msg_calls) : dice_.pick(all_calls);
        // The error entry of an inject has no context to say which one a fault has hit.
        if ((faulty_ || !errors_spare_others()) && is_inject(call) && !is_message(call))
            call = Call::writemsg;
        size_t size = dice_.one_in(2) ? dice_.pick(all_sizes) : dice_.below(dice_.pick(some_sizes));
        const bool direct = direct_ && is_message(call);
        if (is_inject(call) || (direct && on_srd()))
            size = std::min(size, inject_size);
        const uint64_t flags = takes_flags(call) ? random_flags(call, size) : 0;

        Transfer &operation = transfer(side, peer_of(side), call, size, flags);
        operation.local_pieces = 1 + dice_.below(4);
        operation.remote_pieces = 1 + dice_.below(4);
        if (takes_flags(call))
            choose_counters(side, operation);
        // A device need not check the key of an empty transfer.
        const bool goes_wrong = dice_.one_in(12) && size > 0 && !direct;
        if (goes_wrong && is_message(call))
            operation.receive_size = dice_.below(size);
        post(side, operation, goes_wrong && !is_message(call));
        if ((flags & FI_MORE) != 0)
            post_something(side);
    }

    void post(Side &side, Transfer &operation, bool bad_key = false)
    {
        if (bad_key)
            operation.with_bad_key();
        Side &peer = peer_of(side);
        const bool counted = event_of(operation.call) == FI_WRITE && dice_.one_in(4);
        if (counted)
            operation.with_region_counter(peer.of_regions.cntr);
        const bool triggered = (operation.flags & FI_TRIGGER) != 0;
        if (is_message(operation.call))
            (triggered ? peer.to_receive_last : peer.to_receive).push_back(&operation);
        if (dice_.one_in(3))
            post_receives(peer);
        const ssize_t result = operation.try_post();
        if (result == -FI_EAGAIN) {
            post_receives(peer);
            operation.post();
        } else {
            OK(result);
        }
        side.initiated.push_back({&operation, bad_key, counted});
    }

    static void post_receives(Side &side)
    {
        for (; !side.to_receive.empty(); side.to_receive.pop_front())
            side.to_receive.front()->post_receive();
    }

    static Operation &find(Side &side, const void *context, uint64_t id = 0)
    {
        for (Operation &operation : side.initiated)
            if (context != nullptr ? operation.transfer == context : operation.transfer->id == id)
                return operation;
        fail({}, "a CQ entry names no operation of this round");
    }

    static Operation &find_unreported_inject(Side &side)
    {
        for (Operation &operation : side.initiated)
            if (is_inject(operation.transfer->call) && operation.bad_key && !operation.failed)
                return operation;
        fail({}, "an error entry without a context matches no inject with a bad key");
    }

    void read_entries(Side &side)
    {
        for (const Entry &entry : drain(side.tx_cq)) {
            CHECK(entry.op_context != nullptr || entry.err != 0);
            Operation &operation = entry.op_context != nullptr ? find(side, entry.op_context)
                                                               : find_unreported_inject(side);
            CHECK_EQ(++operation.completions, 1);
            operation.failed = entry.err != 0;
            const bool in_doubt = faulty_ || (!errors_spare_others() && entry.err == FI_EIO);
            if (!in_doubt || is_message(operation.transfer->call))
                CHECK_EQ(entry.err, operation.bad_key ? FI_EACCES : 0);
        }
        for (const Entry &entry : drain(peer_of(side).rx_cq)) {
            Operation &operation = find(side, entry.op_context, entry.data);
            const Transfer &sent = *operation.transfer;
            CHECK_EQ(++operation.target_entries, 1);
            CHECK_EQ(entry.err, operation.truncated() ? FI_ETRUNC : 0);
            CHECK_EQ(entry.len, sent.receive_size);
            CHECK_EQ((entry.flags & FI_REMOTE_CQ_DATA) != 0, sent.carries_data());
            CHECK(!sent.carries_data() || entry.data == sent.id);
            CHECK(sent.arrived());
        }
    }

    static bool has_counted_all(Side &side)
    {
        Counts due;
        for (const Operation &operation : side.initiated)
            due[event_of(operation.transfer->call)] += operation.usual() ? 1 : 0;
        for (const Extra &extra : side.named) {
            const auto naming = std::ranges::count(side.initiated, extra.cntr,
                                                   [](auto &one) { return one.transfer->cntr; });
            if (extra.outcomes() < extra.successes + extra.failures + naming)
                return false;
        }
        for (const uint64_t event : {FI_SEND, FI_WRITE, FI_READ})
            if (side.count(event) + side.errors(event) <
                side.successes[event] + side.failures[event] + due[event])
                return false;
        return true;
    }

    bool has_all_entries(Side &side)
    {
        read_entries(side);
        for (const Operation &operation : side.initiated) {
            const Transfer &sent = *operation.transfer;
            const bool forced = !side.selective && !sent.as_work;
            const bool asked =
                !is_inject(sent.call) && (forced || (sent.flags & FI_COMPLETION) != 0);
            const bool reaches_target_cq =
                is_message(sent.call) || (sent.carries_data() && !operation.failed);
            CHECK(asked || operation.failed || operation.completions == 0);
            if ((asked && operation.completions == 0) ||
                (reaches_target_cq && operation.target_entries == 0))
                return false;
        }
        return true;
    }

    static void account_at_initiator(Side &side, const Operation &operation)
    {
        const Transfer &sent = *operation.transfer;
        const auto move = [&](Extra &extra) {
            (operation.failed ? extra.failures : extra.successes)++;
        };
        for (Extra &extra : side.named)
            if (extra.cntr == sent.cntr)
                move(extra);
        if (!operation.usual())
            return;
        move(side.of_address);
        (operation.failed ? side.failures : side.successes)[event_of(sent.call)]++;
        side.bytes += operation.failed ? 0 : sent.size;
    }

    // Moves the model by the round's outcomes. Returns the failures that the target may have
    // counted.
    Counts account(Side &side)
    {
        Side &peer = peer_of(side);
        Counts doubtful;
        for (const Operation &operation : side.initiated) {
            const Transfer &sent = *operation.transfer;
            const uint64_t target_event = target_event_of(sent.call);
            if (operation.bad_key)
                CHECK(operation.failed && sent.untouched() && operation.target_entries == 0);
            account_at_initiator(side, operation);
            if (operation.failed) {
                doubtful[target_event] += operation.bad_key ? 0 : 1;
                continue;
            }
            CHECK(sent.arrived());
            peer.of_regions.successes += operation.to_counted_region ? 1 : 0;
            (operation.truncated() ? peer.failures : peer.successes)[target_event]++;
            peer.bytes += is_message(sent.call) && !operation.truncated() ? sent.size : 0;
        }
        return doubtful;
    }

    static void compare(Side &side, Counts doubtful)
    {
        const auto allow = [](fid_cntr *cntr, uint64_t &expected, uint64_t more) {
            if (more == 0)
                return;
            EVENTUALLY(fi_cntr_read(cntr) >= expected);
            settle();
            CHECK_LE(fi_cntr_read(cntr), expected + more);
            expected = fi_cntr_read(cntr);
        };
        for (const uint64_t event : {FI_REMOTE_WRITE, FI_REMOTE_READ})
            allow(side.counter(event), side.successes[event], doubtful[event]);
        allow(side.of_regions.cntr, side.of_regions.successes, doubtful.remote_write);
        for (Extra *extra :
             {&side.named.front(), &side.named.back(), &side.of_address, &side.of_regions})
            if (extra->cntr != nullptr)
                extra->expect();
        side.expect(side.successes, side.failures);
        if (side.bytes_counter != nullptr)
            expect_count(side.bytes_counter, side.bytes);
    }

    void finish()
    {
        for (Side *side : {&a_, &b_}) {
            post_receives(*side);
            side->to_receive.swap(side->to_receive_last);
            post_receives(*side);
            OK(fi_cntr_add(side->gate, 1));
        }
        EVENTUALLY(has_counted_all(a_) && has_counted_all(b_));
        EVENTUALLY(has_all_entries(a_) && has_all_entries(b_));
        const Counts doubtful_at_b = account(a_);
        const Counts doubtful_at_a = account(b_);
        compare(a_, doubtful_at_a);
        compare(b_, doubtful_at_b);
        for (Side *side : {&a_, &b_}) {
            read_entries(*side);
            for (const Operation &operation : side->initiated)
                operation.transfer->release();
            side->initiated.clear();
        }
    }

    Dice dice_;
    bool direct_;
    bool scarce_; // the pool is too small for all counters
    Side a_;
    Side b_;
    bool faulty_ = false;
};

std::pair<uint64_t, uint64_t> seeds()
{
    const char *text = std::getenv("VCNTR_TEST_SEED");
    if (text == nullptr)
        return {1, on_model() ? 8 : 1};
    char *end = nullptr;
    const uint64_t first = std::strtoull(text, &end, 10);
    const uint64_t last = *end == '-' ? std::strtoull(end + 1, &end, 10) : first;
    check(end != text && *end == '\0' && first <= last, "VCNTR_TEST_SEED is N or N-M");
    return {first, last};
}

} // namespace

TEST_ALL_MODES(property, random_traffic_and_faults_match_the_model)
{
    const auto [first, last] = seeds();
    for (uint64_t seed = first; seed <= last; seed++) {
        const std::string label = "VCNTR_TEST_SEED=" + std::to_string(seed);
        note_case(label);
        Model model(seed);
        for (int round = 0; round < rounds_per_seed; round++) {
            note_case(label + ", round " + std::to_string(round));
            model.play_round();
        }
    }
}
