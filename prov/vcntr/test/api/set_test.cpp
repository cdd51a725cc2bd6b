// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Counter sets.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>

#include <map>

using namespace test;

namespace {

using Values = std::map<std::string, uint64_t>;

constexpr uint64_t unavailable = FI_VCNTR_UNAVAILABLE;
// Of every profile of shmverbs.
constexpr uint64_t mtu = 4096;

// One set of each kind.
class Sets {
public:
    Sets(Domain &owner, fid *target, fi_addr_t address = FI_ADDR_UNSPEC) : ops_(owner.ops())
    {
        const fi_vcntr_set_kind *kind = nullptr;
        while (ops_.set_kind(sets_.size(), &kind) == 0) {
            fid_vcntr_set *set = nullptr;
            OK(ops_.set_open(owner.domain, kind->name, nullptr, &set));
            owner.adopt(&set->fid);
            sets_.emplace_back(kind, set);
        }
        attach(target, address);
    }

    void attach(fid *target, fi_addr_t address = FI_ADDR_UNSPEC) const
    {
        for (const auto &[kind, set] : sets_)
            OK(ops_.set_attach(set, target, address));
    }

    void clear() const
    {
        for (const auto &[kind, set] : sets_)
            OK(ops_.set_clear(set));
    }

    uint64_t operator[](const std::string &name) const
    {
        for (const auto &[kind, set] : sets_) {
            std::vector<uint64_t> values(kind->count);
            OK(ops_.set_read(set, values.data(), values.size()));
            for (size_t i = 0; i < kind->count; i++)
                if (name == kind->figures[i].name)
                    return values[i];
        }
        fail({}, "no figure is named " + name);
    }

    void expect(const Values &values, Where where = {}) const
    {
        for (const auto &[name, value] : values)
            check_eq(static_cast<int64_t>((*this)[name]), static_cast<int64_t>(value), name.c_str(),
                     where);
    }

private:
    const fi_vcntr_ops &ops_;
    std::vector<std::pair<const fi_vcntr_set_kind *, fid_vcntr_set *>> sets_;
};

uint64_t packets(uint64_t size)
{
    return std::max<uint64_t>((size + mtu - 1) / mtu, 1);
}

} // namespace

TEST(set, kinds_describe_themselves)
{
    const Domain owner;
    std::map<std::string, std::string> units;
    const fi_vcntr_set_kind *kind = nullptr;
    size_t index = 0;
    for (; owner.ops().set_kind(index, &kind) == 0; index++) {
        for (size_t i = 0; i < kind->count; i++) {
            CHECK(std::strlen(kind->figures[i].help) > 0);
            CHECK(units.emplace(kind->figures[i].name, kind->figures[i].unit).second);
        }
    }
    CHECK_EQ(owner.ops().set_kind(index, &kind), -FI_ENOENT);
    CHECK(units["rdma_tx_bytes"] == "bytes" && units["rdma_rx_packets"] == "packets");
}

TEST_ALL_MODES(set, a_known_workload_gives_the_known_totals_per_peer_endpoint_and_domain)
{
    // No peer can write to it unseen.
    Node a({.caps = FI_MSG | FI_RMA | FI_READ | FI_WRITE}), b, c;
    Endpoint second(a, {});
    const Sets to_b(a, &a.ep->fid, a.address_of(b)), to_c(a, &a.ep->fid, a.address_of(c));
    const Sets endpoint(a, &a.ep->fid), domain(a, &a.domain->fid), at_c(c, &c.ep->fid);
    Values out, in, messages;
    for (const auto [call, size] : cases(all_calls, all_sizes)) {
        transfer(a, b, call, size).run().release();
        Values &flow = event_of(call) == FI_READ ? in : out;
        flow["bytes"] += size;
        flow["packets"] += packets(size);
        if (!is_message(call))
            continue;
        transfer(a, c, call, size).run().release();
        messages["bytes"] += size;
        messages["packets"] += packets(size);
        messages["all"]++;
    }
    transfer(second, b, Call::write, 1000).run();

    to_b.expect({{"rdma_tx_bytes", out["bytes"]},
                 {"rdma_tx_packets", out["packets"]},
                 {"rdma_rx_bytes", in["bytes"]},
                 {"rdma_rx_packets", in["packets"]}});
    to_c.expect({{"rdma_tx_bytes", messages["bytes"]}, {"rdma_rx_bytes", 0}});
    endpoint.expect({{"rdma_tx_bytes", out["bytes"] + messages["bytes"]},
                     {"rdma_tx_packets", out["packets"] + messages["packets"]}});
    domain.expect({{"rdma_tx_bytes", out["bytes"] + messages["bytes"] + 1000}});
    at_c.expect({{"rdma_tx_bytes", 0},
                 {"rx_messages", messages["all"]},
                 {"rx_message_bytes", messages["bytes"]},
                 {"cq_entries", messages["all"]},
                 {"host_counted_ops", messages["all"]}});
}

TEST_ALL_MODES(set, short_transfers_atomics_and_direct_receives_are_in_the_totals)
{
    const Config config{.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .selective = true};
    Node a(config), b(config), direct({.ep_flags = FI_VCNTR_DIRECT_RECV});
    const Sets sender(a, &a.ep->fid), receiver(b, &b.ep->fid), inbox(direct, &direct.ep->fid);
    const bool by_device = current_mode() == Mode::device;
    uint64_t word = 0, target = 0;
    const uint64_t key = fi_mr_key(b.open_mr(&target, 8));
    for (uint64_t i = 1; i <= 500; i++) {
        OK(fi_recv(b.ep, &target, 8, nullptr, FI_ADDR_UNSPEC, nullptr));
        POST(fi_inject(a.ep, &word, 3, a.address_of(b)));
        expect_count(b.counter(FI_RECV), i);
    }
    POST(fi_compare_atomic(a.ep, &word, 1, nullptr, &word, nullptr, &word, nullptr, a.address_of(b),
                           remote_address(&target), key, FI_UINT64, FI_CSWAP, nullptr));
    a.expect({.send = 500, .read = 1});
    receiver.expect({{"rdma_rx_bytes", 1516}, {"rdma_rx_packets", 501}, {"rdma_tx_bytes", 8}});

    for (int i = 0; i < 1000; i++)
        POST(fi_inject_write(a.ep, &word, 5, a.address_of(b), remote_address(&target), key));
    transfer(a, direct, Call::send, 100).run();
    sender.expect({{"rdma_tx_bytes", 1516 + 5000 + 100},
                   {"rdma_tx_packets", 1502},
                   {"rdma_rx_bytes", 8},
                   {"cq_entries", 0},
                   {"device_counted_ops", by_device ? 1501 : 0},
                   {"host_counted_ops", by_device ? 1 : 1502}});
    inbox.expect(
        {{"rdma_rx_bytes", 100}, {"rx_messages", 1}, {"device_counted_ops", by_device ? 1 : 0}});
    EVENTUALLY(sender["outstanding_ops"] == 0);
}

TEST_ALL_MODES(set, what_the_host_cannot_see_is_unavailable_and_not_zero)
{
    Node a, b, c;
    const Sets from_a(b, &b.ep->fid, b.address_of(a)), from_c(b, &b.ep->fid, b.address_of(c));
    const Sets endpoint(b, &b.ep->fid), domain(b, &b.domain->fid);
    transfer(a, b, Call::write, 1000).run();
    transfer(c, b, Call::send, 10).run();
    from_a.expect({{"rdma_rx_bytes", unavailable},
                   {"rdma_rx_packets", unavailable},
                   {"tx_posted_bytes", 0},
                   {"cq_entries", unavailable}});
    from_c.expect({{"rdma_rx_bytes", 10}, {"rdma_rx_packets", 1}});
    endpoint.expect({{"rdma_rx_bytes", unavailable},
                     {"rx_message_bytes", 10},
                     {"device_cq_entries", unavailable}});
    CHECK(domain["device_cq_entries"] > 0 && domain["device_cq_entries"] != unavailable);
    b.shut();
    domain.expect({{"rdma_rx_bytes", unavailable}});
}

TEST_ALL_MODES(set, no_total_leaves_out_what_a_peer_has_read)
{
    Node a, c, b({.caps = FI_MSG | FI_RMA | FI_REMOTE_READ});
    const Sets to_a(b, &b.ep->fid, b.address_of(a)), to_c(b, &b.ep->fid, b.address_of(c));
    const Sets endpoint(b, &b.ep->fid), domain(b, &b.domain->fid);
    transfer(b, a, Call::send, 10).run();
    transfer(b, c, Call::send, 100).run();
    transfer(a, b, Call::read, 1000).run();
    for (const Sets *sets : {&to_a, &endpoint, &domain})
        sets->expect({{"rdma_tx_bytes", unavailable}, {"rdma_tx_packets", unavailable}});
    to_a.expect({{"tx_posted_bytes", 10}, {"tx_posted_packets", 1}, {"rdma_rx_bytes", 0}});
    to_c.expect({{"rdma_tx_bytes", 100}, {"rdma_tx_packets", 1}});
    domain.expect({{"tx_posted_bytes", 110}});
}

TEST_ALL_MODES(set, levels_show_what_waits_and_a_clear_leaves_them)
{
    Node a({.caps = FI_MSG | FI_RMA | FI_TRIGGER}), b;
    const Sets here(a, &a.ep->fid), there(b, &b.ep->fid), domain(a, &a.domain->fid);
    fid_cntr *gate = a.open_cntr();
    for (const uint64_t threshold : {1, 1, 2})
        transfer(a, b, Call::writemsg).triggered_by(gate, threshold).post();
    Transfer &first = transfer(a, b, Call::send).post();
    Transfer &second = transfer(a, b, Call::send, MiB).post();
    OK(fi_cntr_add(gate, 1));
    first.post_receive();
    EVENTUALLY(there["unexpected_waiting"] == 1 && there["rx_messages"] == 2);
    EVENTUALLY(here["outstanding_ops"] == 1);
    for (const Sets *sets : {&here, &domain})
        sets->expect({{"triggers_fired", 2}, {"triggers_waiting", 1}});
    CHECK(here["lanes"] >= 2 && there["unexpected_messages"] >= 1);

    here.clear();
    there.clear();
    here.expect({{"triggers_fired", 0}, {"triggers_waiting", 1}, {"rdma_tx_bytes", 0}});
    there.expect({{"unexpected_messages", 0}, {"unexpected_waiting", 1}});
    second.post_receive();
    expect_entry(b.rx_cq, &first);
    expect_entry(b.rx_cq, &second);
    there.expect({{"unexpected_waiting", 0}, {"rx_message_bytes", MiB}});
}

TEST(set, it_counts_from_its_attaching_sums_its_targets_and_outlives_them)
{
    Node a, b;
    Endpoint second(a, {});
    transfer(a, b, Call::write, 1).run();
    const Sets both(a, &a.ep->fid), domain(a, &a.domain->fid);
    transfer(second, b, Call::write, 10).run();
    both.attach(&second.ep->fid, second.address_of(b));
    transfer(a, b, Call::write, 100).run();
    transfer(second, b, Call::write, 1000).run();
    second.shut();
    // A target without counters is told of writes on a second lane.
    const uint64_t lanes = device_has_counters() ? 1 : 2;
    both.expect({{"rdma_tx_bytes", 1100}, {"lanes", lanes}});
    domain.expect({{"rdma_tx_bytes", 1110}, {"lanes", lanes}});
    both.clear();
    transfer(a, b, Call::write, 7).run();
    both.expect({{"rdma_tx_bytes", 7}});
}

TEST(set, an_operation_that_passes_to_the_host_after_a_clear_takes_no_total_below_zero)
{
    need_counters();
    Node a, b;
    connect(a, b);
    // These leave no other lane to be opened.
    transfer(a, b, Call::send, MiB).run();
    transfer(a, b, Call::writemsg, 8, FI_FENCE).run();
    const Sets sets(a, &a.ep->fid);
    fid_cntr *cntr = a.open_cntr();
    Transfer &unmatched = transfer(a, b, Call::send, MiB).post();
    transfer(a, b, Call::writemsg, 8, FI_FENCE).counted_by(cntr).post();
    sets.clear();
    // On SRD, the counter has its QP already.
    a.device.inject(SHMVERBS_FAULT_CREATE_QP);
    unmatched.post_receive();
    expect_count(cntr, 1);
    CHECK(on_srd() || a.who_counts(cntr).host_reason != nullptr);
    sets.expect({{"device_counted_ops", 0}});
}

TEST(set, bad_calls_are_refused)
{
    Node a, b;
    const fi_vcntr_ops &ops = a.ops();
    fid_vcntr_set *set = nullptr;
    REFUSED(ops.set_open(a.domain, "flows", nullptr, &set), -FI_ENOENT, "no kind of set is named");
    REFUSED(ops.set_open(a.domain, nullptr, nullptr, &set), -FI_ENOENT, "no kind of set is named");
    REFUSED(ops.set_open(a.domain, "traffic", std::string(256, 'n').c_str(), &set), -FI_EINVAL,
            "at most 255 bytes");
    OK(ops.set_open(a.domain, " Traffic ", std::string(255, 'n').c_str(), &set));
    REFUSED(ops.set_attach(set, &a.tx_cq->fid, FI_ADDR_UNSPEC), -FI_EINVAL,
            "a set attaches to a domain");
    REFUSED(ops.set_attach(set, &a.domain->fid, 0), -FI_EINVAL, "a set attaches to a domain");
    REFUSED(ops.set_attach(set, &a.ep->fid, 99), -FI_EINVAL, "is not in the address vector");
    REFUSED(ops.set_attach(set, &a.open_ep()->fid, 0), -FI_EINVAL, "is not in the address vector");
    REFUSED(ops.set_attach(set, &b.ep->fid, FI_ADDR_UNSPEC), -FI_EDOMAIN,
            "belongs to another domain");
    OK(ops.set_attach(set, &a.ep->fid, a.address_of(b)));
    for (fid *whole : {&a.ep->fid, &a.domain->fid})
        REFUSED(ops.set_attach(set, whole, FI_ADDR_UNSPEC), -FI_EINVAL, "counts that already");
    std::array<uint64_t, 99> values{};
    REFUSED(ops.set_read(set, values.data(), values.size()), -FI_EINVAL, "has 8 figures, not 99");
    REFUSED(ops.set_read(set, nullptr, 1), -FI_EINVAL, "values is NULL");
    REFUSED(ops.set_clear(nullptr), -FI_EINVAL, "is not a set of vcntr's");
    OK(fi_close(&set->fid));
}
