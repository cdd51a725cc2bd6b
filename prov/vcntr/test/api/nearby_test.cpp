// Peers on the same host are reached through shared memory, and the others through the NIC. Here a
// profile of shmverbs stands for the NIC, and a node with FI_VCNTR_SHARED_MEMORY=no for another
// host.
#include "support/fixture.hpp"
#include "support/gpu.hpp"

#include <csignal>
#include <sys/mman.h>

using namespace test;

namespace {

Config with_shared_memory(const char *value, Config config)
{
    setenv("FI_VCNTR_SHARED_MEMORY", value, 1);
    return config;
}

struct Near : Node {
    explicit Near(const Config &config = {}) : Node(with_shared_memory(" Yes ", config)) {}
};

struct Far : Node {
    Far() : Node(with_shared_memory("OFF", {})) { CHECK(nearby.context == nullptr); }
};

uint64_t requests(const Device &device)
{
    return device.stats().send_requests;
}

// Pages that are protected, and that a signal handler opens one by one.
class TrackedPages {
public:
    TrackedPages(size_t size, uint32_t seed) : size_(size)
    {
        data = static_cast<uint8_t *>(
            mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        std::ranges::copy(pattern(size, seed), data);
        struct sigaction action {};
        action.sa_flags = SA_SIGINFO;
        action.sa_sigaction = [](int, siginfo_t *info, void *) {
            const uintptr_t page = reinterpret_cast<uintptr_t>(info->si_addr) & -getpagesize();
            if (mprotect(reinterpret_cast<void *>(page), 1, PROT_READ | PROT_WRITE) != 0)
                std::abort();
        };
        OK(sigaction(SIGSEGV, &action, &before_));
    }
    TrackedPages(const TrackedPages &) = delete;
    TrackedPages &operator=(const TrackedPages &) = delete;
    ~TrackedPages()
    {
        sigaction(SIGSEGV, &before_, nullptr);
        munmap(data, size_);
    }

    void protect() const { OK(mprotect(data, size_, PROT_NONE)); }

    uint8_t *data;

private:
    size_t size_;
    struct sigaction before_ {};
};

} // namespace

TEST_ALL_MODES(nearby, every_call_to_such_a_peer_leaves_the_nic_idle)
{
    Near a, b;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        transfer(a, b, call, size).run().release();
        transfer(b, a, call, size).run().release();
    }
    transfer(a, a, Call::send, MiB).run();
    for (const Near *node : {&a, &b}) {
        CHECK(requests(node->nearby) > 0);
        CHECK_EQ(requests(node->device), 0);
    }
}

TEST_ALL_MODES(nearby, one_counter_sums_what_both_devices_count)
{
    Near a, b;
    Far c;
    for (const uint64_t event : all_events) {
        note_case(event_name(event));
        a.reset();
        for (Endpoint *peer : std::array<Endpoint *, 3>{&b, &c, &b})
            transfer_raising(event, a, *peer, event == FI_READ ? 20000 : 8).run();
        a.expect(only(event, 3));
    }
    for (const uint32_t operation :
         {device_sends, device_writes, device_reads, device_remote_writes}) {
        const uint64_t each = current_mode() == Mode::device ? 1 : 0;
        CHECK_EQ(a.nearby.count(operation), 2 * each);
        CHECK_EQ(a.device.count(operation), each);
    }
}

TEST_ALL_MODES(nearby, one_key_and_one_descriptor_serve_both_kinds_of_peer)
{
    Near a, b;
    Far c;
    const uint64_t regions = a.nearby.stats().regions;
    Transfer &near = transfer(b, a, Call::write, 20000);
    Transfer &far = transfer(c, a, Call::write, 20000);
    fid_cntr *arrivals = a.open_cntr();
    near.with_region_counter(arrivals).run();
    far.key = near.key;
    far.remote_address = near.remote_address;
    far.post();
    expect_count(arrivals, 2);
    CHECK(has_pattern(near.sink.data(), far.size, far.id));

    a.close(&near.region->fid);
    a.close(&far.region->fid);
    near.region = far.region = nullptr;
    b.reset();
    near.post();
    expect_entry(b.tx_cq, &near, FI_EACCES);
    CHECK_EQ(a.nearby.stats().regions, regions);
}

TEST(nearby, rma_reaches_pages_that_a_passive_target_tracks_with_mprotect)
{
    for (const Call call : {Call::write, Call::read})
        for (const size_t size : some_sizes) {
            const TrackedPages pages(size, 0);
            Near a, b;
            b.passive = true;
            Transfer &one = transfer(a, b, call, size);
            one.key = fi_mr_key(b.open_mr(pages.data, size));
            one.remote_address = remote_address(pages.data);
            pages.protect();
            expect_entry(a.tx_cq, &one.post());
            CHECK(call == Call::write ? has_pattern(pages.data, size, one.id)
                                      : has_pattern(one.sink.data(), size, 0));
        }
}

// A NIC takes no notice of a page's protection.
TEST(nearby, rma_reaches_protected_pages_of_a_target_with_no_handler)
{
    Near a, b;
    b.passive = true;
    for (const int sharing : {MAP_PRIVATE, MAP_SHARED})
        for (const auto [call, size] : cases(std::array{Call::write, Call::read}, some_sizes)) {
            // The second half of the transfer is on protected pages.
            const size_t half = (size / 2 / getpagesize() + 1) * getpagesize();
            auto *pages = static_cast<uint8_t *>(
                mmap(nullptr, 2 * half, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0));
            uint8_t *data = pages + half - size / 2;
            std::ranges::copy(pattern(size, 0), data);
            Transfer &one = transfer(a, b, call, size);
            fid_mr *region = b.open_mr(data, size);
            one.key = fi_mr_key(region);
            one.remote_address = remote_address(data);
            OK(mprotect(pages + half, half, PROT_NONE));
            expect_entry(a.tx_cq, &one.post());
            OK(mprotect(pages + half, half, PROT_READ));
            CHECK(call == Call::write ? has_pattern(data, size, one.id)
                                      : has_pattern(one.sink.data(), size, 0));
            b.close(&region->fid);
            OK(munmap(pages, 2 * half));
        }
}

TEST(nearby, a_message_reaches_pages_that_its_receiver_tracks_with_mprotect)
{
    for (const size_t size : some_sizes) {
        const TrackedPages pages(size, 0);
        Near a, b;
        b.passive = true;
        POST(fi_recv(b.ep, pages.data, size, fi_mr_desc(b.open_mr(pages.data, size)),
                     FI_ADDR_UNSPEC, pages.data));
        pages.protect();
        Transfer &one = transfer(a, b, Call::send, size).post();
        expect_entry(a.tx_cq, &one);
        expect_entry(b.rx_cq, pages.data);
        CHECK(has_pattern(pages.data, size, one.id));
    }
}

TEST_ALL_MODES(nearby, a_sleeper_wakes_for_the_sum)
{
    Near a({.threading = FI_THREAD_SAFE}), b;
    Far c;
    a.passive = true;
    for (const bool near_is_last : {false, true}) {
        a.reset();
        const Background waiter(
            [&] { return fi_cntr_wait(a.counter(FI_REMOTE_WRITE), 2, patience_ms); });
        transfer(near_is_last ? static_cast<Endpoint &>(c) : b, a, Call::write).post();
        settle();
        transfer(near_is_last ? static_cast<Endpoint &>(b) : c, a, Call::write).post();
        settle();
        OK(waiter.result());
    }
}

TEST_ALL_MODES(nearby, a_word_in_memory_has_the_counts_of_both_kinds_of_peer)
{
    Near a({.counters = false, .enable = false}), b;
    Far c;
    std::array<std::atomic<uint64_t>, 3> words{};
    const auto place = [&](size_t index) {
        fi_vcntr_cntr_attr attr{};
        attr.placement = FI_VCNTR_IN_MEMORY;
        attr.value.addr = &words[index];
        return a.open_placed(attr)[0];
    };
    fid_cntr *arrived = place(0), *written = place(1), *of_region = place(2);
    OK(fi_ep_bind(a.ep, &arrived->fid, FI_REMOTE_WRITE));
    OK(fi_ep_bind(a.ep, &written->fid, FI_WRITE));
    OK(fi_enable(a.ep));
    a.passive = true;
    for (Endpoint *peer : std::array<Endpoint *, 2>{&b, &c}) {
        transfer(*peer, a, Call::write).post();
        transfer(*peer, a, Call::write).with_region_counter(of_region).post();
        transfer(a, *peer, Call::write).post();
    }
    EVENTUALLY(words[0] == 4 && words[1] == 2 && words[2] == 2);
    STAYS(words[0] == 4 && words[1] == 2 && words[2] == 2);
    CHECK_EQ(a.who_counts(written).by_device, current_mode() == Mode::device ? 1 : 0);
    CHECK(a.who_counts(written).host_events == FI_WRITE && a.who_counts(written).host_reason);
    a.shut();
    for (fid_cntr *counter : {arrived, written})
        a.close(&counter->fid);
}

TEST(nearby, an_endpoint_with_direct_receives_takes_the_nic)
{
    Near a, b({.ep_flags = FI_VCNTR_DIRECT_RECV});
    connect(a, b);
    CHECK_EQ(requests(a.nearby) + requests(b.nearby), 0);
}

TEST(nearby, a_domain_for_gpu_memory_takes_the_nic)
{
    setenv("FI_VCNTR_SHARED_MEMORY", "yes", 1);
    GpuNode a;
    Near b;
    CHECK(a.nearby.context == nullptr);
    connect(a, b);
    CHECK_EQ(requests(b.nearby), 0);
}

TEST(nearby, a_peer_that_is_killed_fails_its_operations)
{
    Child child([](const Channel &parent) {
        Near self;
        parent.put(self.name());
        parent.await();
    });
    Near a;
    const fi_addr_t to = a.insert(child.get<Name>());
    POST(fi_inject_write(a.ep, nullptr, 0, to, 0, 0));
    a.expect({.write = 1});
    child.kill();
    POST(fi_inject(a.ep, nullptr, 0, to));
    expect_entry(a.tx_cq, nullptr, FI_EHOSTUNREACH);
    CHECK_EQ(requests(a.device), 0);
}

TEST(nearby, a_closed_endpoint_leaves_nothing_on_either_device)
{
    Domain owner(with_shared_memory("yes", {}));
    Near b;
    Endpoint a(owner, {});
    connect(a, b);
    a.shut();
    for (const Device *device : {&owner.nearby, &owner.device})
        CHECK(device->stats().qps == 0 && device->stats().counters == 0);
    EVENTUALLY(b.nearby.stats().qps == 1);
}

TEST(nearby, auto_is_yes_on_a_nic_unless_that_is_to_count_everything)
{
    unsetenv("FI_VCNTR_SHARED_MEMORY");
    for (const char *who : {"auto", "host", "device"}) {
        const bool by_device = who == std::string_view("device");
        if (by_device && !device_has_counters())
            continue;
        setenv("FI_VCNTR_COUNTERS", who, 1);
        const Domain domain;
        CHECK_EQ(domain.nearby.context != nullptr, !on_model() && !by_device);
    }
}
