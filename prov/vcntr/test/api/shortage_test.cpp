// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Running out of descriptors, QPs and device counters, and going on once they are back.
#include "support/fixture.hpp"

#include <fcntl.h>
#include <optional>
#include <sys/resource.h>
#include <unistd.h>

using namespace test;

namespace {

void need_shortages()
{
    if (!on_model())
        skip("a real device takes no descriptor for a peer");
    if (under_asan())
        skip("UBSan takes an object for a bad one if it cannot open a pipe");
}

// The number that a descriptor would get after that many others.
int free_number(int others = 0)
{
    const int fd = open("/dev/null", O_RDONLY);
    CHECK(fd >= 0);
    const int number = others == 0 ? fd : free_number(others - 1);
    close(fd);
    return number;
}

// While it lasts, the process can open only so many more descriptors.
class Shortage {
public:
    explicit Shortage(int spare)
    {
        OK(getrlimit(RLIMIT_NOFILE, &usual_));
        const rlimit low{static_cast<rlim_t>(free_number(spare)), usual_.rlim_max};
        OK(setrlimit(RLIMIT_NOFILE, &low));
    }
    ~Shortage() { OK(setrlimit(RLIMIT_NOFILE, &usual_)); }
    Shortage(const Shortage &) = delete;
    Shortage &operator=(const Shortage &) = delete;

private:
    rlimit usual_{};
};

// Makes the call with one more spare descriptor each time, until it works.
void insist(const std::function<int()> &call, int error = -FI_EMFILE, Where where = {})
{
    constexpr int plenty = 32;
    const int mark = free_number(plenty);
    for (int spare = 0; spare < plenty; spare++) {
        clear_log();
        std::optional<Shortage> shortage(spare);
        const int result = call();
        shortage.reset();
        if (result == 0)
            return;
        check_eq(result, error, "the call's result", where);
        check(logged("Too many open files"), "the log has the cause", where);
        check_eq(free_number(plenty), mark, "a free descriptor", where);
    }
    fail(where, "the call never works");
}

struct WordContact {
    Name name;
    uint64_t address;
    uint64_t key;
};

// A node with a word that other processes can write to.
struct Party : Node {
    WordContact contact() { return {name(), remote_address(&word), fi_mr_key(open_mr(&word, 8))}; }

    void write(const WordContact &to) const
    {
        const uint64_t one = 1;
        POST(fi_inject_write(ep, &one, 8, insert(to.name), to.address, to.key));
    }

    static inline uint64_t word = 0;
};

// Gives its contact. Then writes to each that it is given, and answers with whether that has
// worked.
void write_on_demand(const Channel &parent)
{
    Party self;
    parent.put(self.contact());
    while (true) {
        self.write(parent.get<WordContact>());
        EVENTUALLY(self.count(FI_WRITE) + self.errors(FI_WRITE) > 0);
        parent.put(self.errors(FI_WRITE) == 0);
        self.reset();
    }
}

void expect_idleness()
{
    constexpr int span_ms = 100;
    const double start = process_cpu_ms();
    sleep_ms(span_ms);
    CHECK_LE(process_cpu_ms() - start, span_ms / 2);
}

} // namespace

TEST(shortage, each_object_is_refused_with_the_cause_until_it_has_its_descriptors)
{
    need_shortages();
    Node b;
    Query query;
    insist([&] { return query.ask(); }, -FI_ENODATA);
    fid_domain *domain = nullptr;
    insist([&] { return fi_domain(b.fabric, b.info, &domain, nullptr); });
    OK(fi_close(&domain->fid));

    fi_cq_attr cq_attr{};
    fi_cntr_attr cntr_attr{};
    fi_eq_attr eq_attr{};
    cq_attr.wait_obj = cntr_attr.wait_obj = eq_attr.wait_obj = FI_WAIT_FD;
    fid_cq *cq = nullptr;
    fid_cntr *cntr = nullptr;
    fid_eq *eq = nullptr;
    insist([&] { return fi_cq_open(b.domain, &cq_attr, &cq, nullptr); });
    insist([&] { return fi_cntr_open(b.domain, &cntr_attr, &cntr, nullptr); });
    insist([&] { return fi_eq_open(b.fabric, &eq_attr, &eq, nullptr); });
    for (fid *object : {&cq->fid, &cntr->fid, &eq->fid})
        OK(fi_close(object));
}

TEST(shortage, endpoints_and_transfers_between_known_devices_take_no_descriptor)
{
    if (on_srd() && has_quirk("shared_numbers"))
        skip("the model holds each QP's number by a descriptor");
    need_shortages();
    Node a, b;
    connect(a, b);
    const Shortage shortage(0);
    Endpoint late(a, {});
    for (const auto [call, size] : cases(plain_calls, some_sizes)) {
        transfer(late, b, call, size).run();
        transfer(b, late, call, size).run();
    }
}

TEST(shortage, first_contact_at_either_end_waits_idly_for_descriptors)
{
    need_shortages();
    Child child(write_on_demand);
    const auto peer = child.get<WordContact>();
    // Each number stops it at another step: the two ends' sockets and segments.
    for (const int spare : {0, 1, 2}) {
        note_case(std::to_string(spare) + " to spare");
        Party initiator, target;
        std::optional<Shortage> shortage(spare);
        initiator.write(peer);
        expect_idleness();
        initiator.expect({});
        shortage.reset();
        initiator.expect({.write = 1});

        settle(); // that contact gives some descriptors back, which would be spare too
        shortage.emplace(spare);
        child.put(target.contact());
        expect_idleness();
        target.expect({});
        shortage.reset();
        CHECK(child.get<bool>());
        target.expect({.remote_write = 1});
        CHECK_EQ(std::exchange(Party::word, 0), 1);
    }
    child.kill();
}

TEST(shortage, first_contact_fails_if_descriptors_stay_away_and_works_later)
{
    need_shortages();
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Child child(write_on_demand);
    const auto peer = child.get<WordContact>();
    Party self;
    {
        const Shortage shortage(0);
        child.put(self.contact());
        self.write(peer);
        expect_entry(self.tx_cq, nullptr, FI_EHOSTUNREACH);
        CHECK(!child.get<bool>());
    }
    child.put(self.contact());
    CHECK(child.get<bool>());
    self.write(peer);
    self.expect({.write = 1, .remote_write = 1}, {.write = 1});
    child.kill();
}

TEST(shortage, caller_that_cannot_be_accepted_hides_no_death)
{
    need_shortages();
    need_errors_to_spare_others();
    Child doomed(write_on_demand), caller(write_on_demand);
    const auto peer = doomed.get<WordContact>();
    caller.get<WordContact>();
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Party self;
    self.write(peer);
    self.expect({.write = 1});
    {
        const Shortage shortage(0);
        caller.put(self.contact());
        expect_idleness();
        doomed.kill();
        self.write(peer);
        expect_errors(self.counter(FI_WRITE), 1);
    }
    CHECK(caller.get<bool>());
    caller.kill();
}

TEST(shortage, enable_is_refused_until_it_has_its_qp)
{
    if (!on_srd())
        skip("only SRD takes a QP then");
    Node a({.mode = Mode::device, .enable = false}), b;
    a.device.inject(SHMVERBS_FAULT_CREATE_QP);
    REFUSED(fi_enable(a.ep), -FI_ENOMEM, "cannot create a queue pair");
    OK(fi_enable(a.ep));
    connect(a, b);
}

TEST(shortage, device_counts_for_the_next_endpoint_once_counters_are_back)
{
    need_counters();
    Domain owner;
    owner.device.inject(SHMVERBS_FAULT_CREATE_COUNTER, UINT32_MAX);
    Endpoint early(owner, {});
    owner.device.inject(SHMVERBS_FAULT_CREATE_COUNTER, 0);
    Endpoint late(owner, {});
    transfer(early, late, Call::write).run();
    transfer(late, early, Call::write).run();
    for (const uint64_t event : {FI_WRITE, FI_REMOTE_WRITE}) {
        CHECK_EQ(owner.who_counts(early.counter(event)).by_host, 1);
        CHECK_EQ(owner.who_counts(late.counter(event)).by_device, 1);
    }
}
