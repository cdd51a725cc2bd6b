// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Every kind of call fits in half of the 16 KiB that a user-level thread has for its stack. Each
// runs on a painted stack, so the fixture's own frames count too.
#include "support/fixture.hpp"
#include "support/gpu.hpp"
#include "support/tagged.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <dlfcn.h>
#include <fstream>
#include <optional>
#include <sstream>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

using namespace test;

namespace {

constexpr size_t allowed = 8 * KiB;

class PaintedStack {
public:
    // Notes the step if it takes more than is allowed. VCNTR_TEST_STACKS=1 prints each.
    void run(const std::string &name, const std::function<void()> &step)
    {
        note_case(name);
        std::ranges::fill(stack_, paint);
        running_ = &step;
        OK(getcontext(&callee_));
        callee_.uc_stack.ss_sp = stack_.data();
        callee_.uc_stack.ss_size = stack_.size();
        callee_.uc_link = &caller_;
        makecontext(
            &callee_, [] { (*running_)(); }, 0);
        OK(swapcontext(&caller_, &callee_));

        const size_t used =
            stack_.end() - std::ranges::find_if(stack_, [](uint8_t byte) { return byte != paint; });
        if (std::getenv("VCNTR_TEST_STACKS") != nullptr)
            dprintf(STDOUT_FILENO, "%6zu %s\n", used, name.c_str());
        if (used > allowed)
            excesses += "\n  " + name + ": " + std::to_string(used) + " bytes";
    }

    std::string excesses;

private:
    static constexpr uint8_t paint = 0xa5;
    static inline const std::function<void()> *running_ = nullptr;
    Bytes stack_ = Bytes(128 * KiB);
    ucontext_t caller_{};
    ucontext_t callee_{};
};

// Takes what is printed to stderr, which stays unbuffered.
class Stderr {
public:
    Stderr() { CHECK_EQ(dup2(file_, STDERR_FILENO), STDERR_FILENO); }
    ~Stderr()
    {
        dup2(saved_, STDERR_FILENO);
        close(saved_);
        close(file_);
    }
    Stderr(const Stderr &) = delete;
    Stderr &operator=(const Stderr &) = delete;

    bool has(const char *words) const
    {
        std::ostringstream text;
        text << std::ifstream("/proc/self/fd/" + std::to_string(file_)).rdbuf();
        return text.str().find(words) != std::string::npos;
    }

private:
    int saved_ = dup(STDERR_FILENO);
    int file_ = memfd_create("stderr", 0);
};

// It calls the provider itself. What libfabric does in fi_getinfo() and fi_fabric(), such as to
// load providers and to print its own log, is out of a provider's hands.
void find_devices(PaintedStack &stack, const Config &config)
{
    Query query(config);
    fi_param *parameters = nullptr;
    int count = 0;
    OK(fi_getparams(&parameters, &count));
    fi_freeparams(parameters);
    void *library =
        dlopen((build_directory() + "/libvcntr-fi.so").c_str(), RTLD_LAZY | RTLD_NOLOAD);
    CHECK(library != nullptr);
    const fi_provider *provider =
        reinterpret_cast<fi_provider *(*)()>(dlsym(library, "fi_prov_ini"))();

    stack.run("getinfo", [&] {
        OK(provider->getinfo(api_version, nullptr, nullptr, 0, query.hints, &query.info));
    });
    stack.run("fabric", [&] {
        fid_fabric *fabric = nullptr;
        OK(provider->fabric(query.info->fabric_attr, &fabric, nullptr));
        OK(fi_close(&fabric->fid));
    });
}

void transfer_each_way(PaintedStack &stack, Node &a, Node &b)
{
    stack.run("first contact", [&] { connect(a, b); });
    for (const Case &each : cases(all_calls, some_sizes))
        stack.run("call " + std::to_string(static_cast<int>(each.call)) + " of " +
                      std::to_string(each.size) + " bytes",
                  [&] { transfer(a, b, each.call, each.size).run(); });
    for (const Call call : msg_calls) {
        stack.run("fenced delivery",
                  [&] { transfer(a, b, call, MiB, FI_FENCE | FI_DELIVERY_COMPLETE).run(); });
        for (const bool as_work : {false, true})
            stack.run(as_work ? "deferred work" : "trigger", [&] {
                fid_cntr *trigger = a.open_cntr();
                fid_cntr *done = a.open_cntr();
                Transfer &later = transfer(a, b, call, MiB);
                later.triggered_by(trigger, 1).counted_by(done).as_work = as_work;
                later.start();
                OK(fi_cntr_add(trigger, 1));
                expect_count(done, 1);
                EVENTUALLY(later.arrived());
            });
    }
    settle();
    a.reset();
    b.reset();
}

void match_tags(PaintedStack &stack, Node &a, Node &b)
{
    for (const size_t size : some_sizes) {
        Letter sent(size, 1), received(size);
        stack.run("unexpected tagged message", [&] {
            sent.send(a, b, 1);
            EVENTUALLY((received.receive(b, 1, 0, FI_PEEK), next_entry(b.rx_cq).err == 0));
            received.receive(b, 1);
            expect_entry(b.rx_cq, &received);
            expect_entry(a.tx_cq, &sent);
        });
    }
    Letter unmatched;
    stack.run("fi_cancel", [&] {
        OK(fi_cancel(&b.ep->fid, &unmatched.receive(b, 2)));
        expect_entry(b.rx_cq, &unmatched, FI_ECANCELED);
    });
}

void serve_atomics(PaintedStack &stack, Node &a, Node &b)
{
    constexpr size_t most = 512;
    std::vector<uint64_t> target(most), operands(most), results(most);
    fid_mr *region = b.open_mr(target.data(), most * sizeof(uint64_t));
    const fi_addr_t to = a.address_of(b);
    const uint64_t at = remote_address(target.data());
    const uint64_t key = fi_mr_key(region);
    for (const size_t count : {size_t{1}, most})
        stack.run("atomics", [&] {
            POST(fi_atomic(a.ep, operands.data(), count, nullptr, to, at, key, FI_UINT64, FI_SUM,
                           nullptr));
            expect_entry(a.tx_cq, nullptr);
            POST(fi_fetch_atomic(a.ep, operands.data(), count, nullptr, results.data(), nullptr, to,
                                 at, key, FI_DOUBLE, FI_SUM, nullptr));
            expect_entry(a.tx_cq, nullptr);
            POST(fi_compare_atomic(a.ep, operands.data(), count, nullptr, operands.data(), nullptr,
                                   results.data(), nullptr, to, at, key, FI_UINT64, FI_CSWAP,
                                   nullptr));
            expect_entry(a.tx_cq, nullptr);
        });
    b.close(&region->fid);
}

void wait_and_observe(PaintedStack &stack, Node &a)
{
    stack.run("waits", [&] {
        fid_cntr *cntr = a.open_cntr(FI_WAIT_FD);
        fid_cq *cq = a.open_cq(FI_CQ_FORMAT_CONTEXT, FI_WAIT_FD);
        fi_cq_entry entry{};
        uint32_t event = 0;
        CHECK_EQ(fi_cntr_wait(cntr, 1, 2), -FI_ETIMEDOUT);
        CHECK_EQ(fi_cq_sread(cq, &entry, 1, nullptr, 2), -FI_EAGAIN);
        CHECK_EQ(fi_eq_sread(a.open_eq(), &event, &entry, sizeof entry, 2, 0), -FI_EAGAIN);
        a.trywait(&cntr->fid);
    });
    stack.run("counter set", [&] {
        fid_vcntr_set *set = nullptr;
        uint64_t value = 0;
        OK(a.ops().set_open(a.domain, "traffic", "name", &set));
        OK(a.ops().set_attach(set, &a.ep->fid, FI_ADDR_UNSPEC));
        OK(a.ops().set_read(set, &value, 1));
        OK(fi_close(&set->fid));
    });
    stack.run("fi_av_straddr", [&] {
        std::array<char, 100> text{};
        size_t size = text.size();
        CHECK(fi_av_straddr(a.av, a.name().bytes.data(), text.data(), &size) != nullptr);
    });
}

void fail_and_refuse(PaintedStack &stack, Node &a, Node &b)
{
    stack.run("refusal that throws", [&] { CHECK_EQ(fi_close(&a.av->fid), -FI_EBUSY); });
    stack.run("refused domain",
              [&] { CHECK_EQ(fi_domain(a.fabric, a.info, nullptr, nullptr), -FI_EINVAL); });
    stack.run("refused transfer", [&] {
        CHECK(fi_inject(a.ep, &a, MiB, a.address_of(b)) < 0);
        CHECK(fi_send(a.ep, &a, 1, nullptr, 1000, nullptr) < 0);
    });
    if (on_model())
        stack.run("failed registration", [&] {
            Transfer &write = transfer(a, b, Call::write, MiB);
            a.device.inject(SHMVERBS_FAULT_REG_MR, 2);
            CHECK(write.try_post() < 0 || next_entry(a.tx_cq).err != 0);
            a.device.inject(SHMVERBS_FAULT_REG_MR, 0);
        });
    stack.run("bad key, and a new connection", [&] {
        transfer(a, b, Call::write, MiB).with_bad_key().post();
        CHECK(next_entry(a.tx_cq).err != 0);
        transfer(a, b, Call::write).run();
    });
}

void use_gpu(PaintedStack &stack, Node &a)
{
    const Stream stream;
    stack.run("GPU counter", [&] {
        fid_cntr *cntr = nullptr;
        OK(a.ops().gpu_cntr_open(a.domain, nullptr, &cntr, nullptr, nullptr));
        OK(a.ops().stream_add(cntr, 1, stream));
        expect_count(cntr, 1);
        stream.finish();
        OK(fi_close(&cntr->fid));
    });
}

// Returns whether a refusal of the provider's was printed.
bool make_every_kind_of_call()
{
    if (under_asan())
        skip("the sanitizer's frames are larger, and it cannot follow a change of stacks");
    never_capture_log();
    gpu();
    PaintedStack stack;
    std::optional<Stderr> printed(std::in_place);

    const Config config = tagged_config(FI_RMA | FI_RMA_EVENT | FI_ATOMIC | FI_TRIGGER | FI_FENCE);
    find_devices(stack, config);
    std::optional<Node> a(config), b(config);
    stack.run("opening", [&] {
        fid_domain *domain = nullptr;
        OK(fi_domain(a->fabric, a->info, &domain, nullptr));
        OK(fi_close(&domain->fid));
        Endpoint(*a, config).address_of(*b);
    });
    transfer_each_way(stack, *a, *b);
    match_tags(stack, *a, *b);
    serve_atomics(stack, *a, *b);
    wait_and_observe(stack, *a);
    use_gpu(stack, *a);
    fail_and_refuse(stack, *a, *b);
    stack.run("closing", [&] {
        transfer(*a, *b, Call::inject).post();
        a.reset();
        b.reset();
    });

    const bool has_logged = printed->has("open objects depend on it");
    printed.reset();
    if (!stack.excesses.empty())
        fail({}, "these take too much stack:" + stack.excesses);
    return has_logged;
}

} // namespace

TEST_ALL_MODES(stack, calls_take_a_few_kib_with_no_log)
{
    setenv("FI_LOG_PROV", "none", 1);
    CHECK(!make_every_kind_of_call());
}

TEST_ALL_MODES(stack, calls_take_a_few_kib_with_the_whole_log_on_stderr)
{
    setenv("FI_LOG_LEVEL", "debug", 1);
    setenv("FI_VCNTR_STATS", "all", 1);
    CHECK(make_every_kind_of_call());
}
