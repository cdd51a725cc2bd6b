// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A registration or another verb that takes long holds up no peer.
#include "support/fixture.hpp"

#include <optional>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace test;

namespace {

constexpr size_t slow_size = 256 * KiB;

// Memory whose registration blocks until release(), as if its pages came from a slow disk.
class SlowMemory {
public:
    SlowMemory()
        : data(
              mmap(nullptr, slow_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
          faults_(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK)))
    {
        if (faults_ < 0)
            skip("this user cannot hold up the kernel's page faults");
        uffdio_api api{UFFD_API, 0, 0};
        uffdio_register range{{remote_address(data), slow_size}, UFFDIO_REGISTER_MODE_MISSING, 0};
        OK(ioctl(faults_, UFFDIO_API, &api));
        OK(ioctl(faults_, UFFDIO_REGISTER, &range));
    }
    ~SlowMemory() { munmap(data, slow_size); }
    SlowMemory(const SlowMemory &) = delete;
    SlowMemory &operator=(const SlowMemory &) = delete;

    bool blocks_someone() const { return readable(faults_); }
    void release() const { close(faults_); }

    void *const data;

private:
    int faults_;
};

struct Scene {
    Scene() { slow.passive = true; }

    // The call, or what follows it, needs the memory to be registered.
    void expect_answers_during(const std::function<int64_t()> &call, Where where = {})
    {
        const Background caller(call);
        EVENTUALLY(memory.blocks_someone());
        Node stranger;
        for (const Call kind : {Call::write, Call::read, Call::sendmsg})
            transfer(stranger, slow, kind, 8, FI_DELIVERY_COMPLETE).post(where);
        stranger.expect({.send = 1, .write = 1, .read = 1}, {}, where);
        memory.release();
        check_eq(caller.result(where), 0, "the call", where);
    }

    SlowMemory memory;
    Bytes theirs = Bytes(slow_size);
    Node slow{{.caps = FI_MSG | FI_RMA | FI_TRIGGER, .threading = FI_THREAD_SAFE}}, peer;
    uint64_t key = fi_mr_key(peer.open_mr(theirs.data(), slow_size));
    fi_addr_t to = slow.address_of(peer);
};

// Holds up each control verb of a domain's, until an endpoint of that domain has answered a peer.
class Stepper {
public:
    explicit Stepper(Node &slow) : device_(slow.device), address_(asker_.address_of(slow))
    {
        asker_.passive = true;
        CHECK(is_answered());
        stall();
        thread_.emplace([this] { return step(); });
    }
    ~Stepper()
    {
        done_ = true;
        CHECK_EQ(thread_->result(), 0);
    }
    Stepper(const Stepper &) = delete;
    Stepper &operator=(const Stepper &) = delete;

private:
    void stall(uint32_t count = UINT32_MAX) const
    {
        device_.inject(SHMVERBS_FAULT_STALL_CONTROL, count);
    }

    bool is_answered() const
    {
        const fi_msg message{nullptr, nullptr, 0, address_, nullptr, 0};
        OK(fi_sendmsg(asker_.ep, &message, FI_DELIVERY_COMPLETE));
        fi_cq_data_entry entry;
        return fi_cq_sread(asker_.tx_cq, &entry, 1, nullptr, 10'000) == 1;
    }

    // Returns the number of the first verb that has kept the answer back, if any has.
    int64_t step()
    {
        uint64_t seen = 0;
        bool answered = true;
        for (; !done_ && answered; usleep(200)) {
            const uint64_t stalled = device_.stats().faults;
            if (std::exchange(seen, stalled) == stalled)
                continue;
            answered = is_answered();
            stall();
        }
        stall(0);
        return answered ? 0 : static_cast<int64_t>(seen);
    }

    Device device_;
    Node asker_{{.cq_wait = FI_WAIT_UNSPEC}};
    fi_addr_t address_;
    std::atomic<bool> done_ = false;
    std::optional<Background> thread_;
};

Config triggered_by_threads()
{
    return {.caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER, .threading = FI_THREAD_SAFE};
}

} // namespace

TEST(slow_call, of_a_send)
{
    Scene it;
    OK(fi_recv(it.peer.ep, it.theirs.data(), slow_size, nullptr, FI_ADDR_UNSPEC, nullptr));
    it.expect_answers_during(
        [&] { return fi_send(it.slow.ep, it.memory.data, slow_size, nullptr, it.to, &it); });
    expect_entry(it.slow.tx_cq, &it);
}

TEST(slow_call, of_a_read)
{
    Scene it;
    it.expect_answers_during([&] {
        return fi_read(it.slow.ep, it.memory.data, slow_size, nullptr, it.to,
                       remote_address(it.theirs.data()), it.key, &it);
    });
    expect_entry(it.slow.tx_cq, &it);
}

TEST(slow_call, of_a_receive_that_the_providers_thread_matches)
{
    Scene it;
    OK(fi_recv(it.slow.ep, it.memory.data, slow_size, nullptr, FI_ADDR_UNSPEC, &it));
    POST(fi_send(it.peer.ep, it.theirs.data(), slow_size, nullptr, it.peer.address_of(it.slow),
                 nullptr));
    it.expect_answers_during([] { return 0; });
    expect_entry(it.slow.rx_cq, &it);
    expect_entry(it.peer.tx_cq, nullptr);
}

TEST(slow_call, of_a_triggered_write)
{
    Scene it;
    fid_cntr *gate = it.slow.open_cntr();
    fi_triggered_context context{FI_TRIGGER_THRESHOLD, {{gate, 1}}};
    const iovec local{it.memory.data, slow_size};
    const fi_rma_iov remote{remote_address(it.theirs.data()), slow_size, it.key};
    const fi_msg_rma message{&local, nullptr, 1, it.to, &remote, 1, &context, 0};
    OK(fi_writemsg(it.slow.ep, &message, FI_TRIGGER));
    it.expect_answers_during([&] { return fi_cntr_add(gate, 1); });
    expect_entry(it.slow.tx_cq, &context);
}

TEST(slow_call, of_a_region)
{
    Scene it;
    fid_mr *region = nullptr;
    it.expect_answers_during([&] {
        return fi_mr_reg(it.slow.domain, it.memory.data, slow_size, any_access, 0, 0, 0, &region,
                         nullptr);
    });
    OK(fi_close(&region->fid));
}

TEST(slow_call, of_each_verb_that_opens_connects_and_closes_an_endpoint)
{
    Node slow(triggered_by_threads());
    const Stepper stepper(slow);
    Config config = triggered_by_threads();
    config.ep_flags = FI_VCNTR_DIRECT_RECV;
    Endpoint direct(slow, config), usual(slow, triggered_by_threads());
    // Their lanes need more than the first CQ.
    std::array<Node, 5> peers;
    for (Node &peer : peers)
        connect(usual, peer);
    transfer(peers[0], direct, Call::send).run();

    const auto expect_freed = [&](const auto &part) {
        const uint64_t before = slow.device.stats().qps;
        part();
        // That for messages, and one for RMA each way
        EVENTUALLY(on_srd() || slow.device.stats().qps <= before - 3);
    };
    expect_freed([&] { peers[1].shut(); });
    fi_addr_t removed = usual.address_of(peers[2]);
    expect_freed([&] { OK(fi_av_remove(usual.av, &removed, 1, 0)); });
    direct.shut();
    usual.shut();
    CHECK(slow.device.stats().faults > 50);
}

TEST_ALL_MODES(slow_call, of_each_verb_that_a_counter_of_an_operation_or_a_region_needs)
{
    Node slow(triggered_by_threads()), peer;
    Endpoint endpoint(slow, triggered_by_threads());
    connect(endpoint, peer);
    const Stepper stepper(slow);
    fid_cntr *gate = slow.open_cntr();
    const std::array counters{slow.open_cntr(), slow.open_cntr(), slow.open_cntr()};
    transfer(endpoint, peer, Call::writemsg).counted_by(counters[0]).post();
    transfer(endpoint, peer, Call::writemsg).counted_by(counters[1]).triggered_by(gate, 1).post();
    OK(fi_cntr_add(gate, 1));
    Transfer &incoming = transfer(peer, endpoint, Call::write).with_region_counter(counters[2]);
    incoming.post();
    for (fid_cntr *counter : counters)
        expect_device_count(slow, counter, 1);
    incoming.release();
    for (fid_cntr *counter : counters)
        slow.close(&counter->fid);
    CHECK(slow.device.stats().faults > 0);
}

TEST(slow_call, of_each_verb_that_recovers_from_an_error)
{
    if (on_srd())
        setenv("SHMVERBS_SRD", "fatal_errors", 1);
    Node slow(triggered_by_threads()), peer;
    Endpoint endpoint(slow, triggered_by_threads());
    connect(endpoint, peer);
    const Stepper stepper(slow);
    for (const auto &[from, to] :
         {std::pair<Endpoint *, Endpoint *>(&endpoint, &peer), {&peer, &endpoint}}) {
        expect_entry(from->tx_cq, &transfer(*from, *to, Call::write).with_bad_key().post(),
                     FI_EACCES);
        connect(endpoint, peer);
    }
    CHECK(slow.device.stats().faults > 0);
}

TEST(slow_call, towards_one_peer_holds_up_neither_the_caller_nor_a_first_contact_with_another)
{
    // In turn: each verb of the first contact, of which SRD has one
    for (uint32_t verb = 0; verb < (on_srd() ? 1 : 5); verb++) {
        Node a, down, live;
        Transfer &held = transfer(a, down, Call::write);
        a.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 1, 0, verb);
        held.post();
        EVENTUALLY(a.device.stats().faults == 1);
        transfer(a, live, Call::write).run();
        CHECK(held.untouched());
        a.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
        a.expect({.write = 2});
        CHECK(held.arrived());
    }
}

TEST(slow_call, that_makes_a_qp_for_a_lane_is_waited_for_beyond_the_timeout)
{
    if (on_srd())
        skip("a lane on SRD has no QP of its own");
    setenv("FI_VCNTR_TIMEOUT", "250", 1);
    for (const bool at_target : {false, true}) {
        Node a, b;
        const Device &slow = at_target ? b.device : a.device;
        Transfer &write = transfer(a, b, Call::write);
        // A target makes its address handle first.
        slow.inject(SHMVERBS_FAULT_STALL_CONTROL, 1, 0, at_target ? 1 : 0);
        write.post();
        for (int periods = 0; periods < 3; periods++)
            STAYS(a.count(FI_WRITE) + a.errors(FI_WRITE) == 0);
        slow.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
        a.expect({.write = 1});
    }
}

TEST(slow_call, that_destroys_a_qp_lets_no_write_escape_the_devices_count)
{
    need_counters();
    Node a, b(triggered_by_threads());
    connect(a, b);
    b.passive = true;
    Transfer &write = transfer(a, b, Call::write);
    // The writer does not hear of the close.
    b.device.drop_handshakes(1000);
    b.device.inject(SHMVERBS_FAULT_STALL_CONTROL, UINT32_MAX);
    const uint64_t qps = b.device.stats().qps;
    const Background closer([&] { return b.shut(), 0; });
    sleep_ms(1500);
    CHECK(!closer.done() && b.device.stats().qps == qps);
    const int error = next_entry(write.post().from.tx_cq).err;
    b.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
    closer.result();
    CHECK_EQ(error, 0);
    CHECK_EQ(b.count(FI_REMOTE_WRITE), 1);
}

TEST(slow_call, that_keeps_failing_to_make_a_qp_ends_the_wait_at_the_timeout)
{
    if (on_srd())
        skip("a lane on SRD has no QP of its own");
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, b;
    transfer(a, b, Call::send).run();
    a.reset();
    Transfer &write = transfer(a, b, Call::write);
    b.device.inject(SHMVERBS_FAULT_CREATE_QP, UINT32_MAX);
    b.device.inject(SHMVERBS_FAULT_STALL_CONTROL, UINT32_MAX);
    write.post();
    // Each try takes long enough for the target to say that it is busy.
    EVENTUALLY((sleep_ms(450), b.device.inject(SHMVERBS_FAULT_STALL_CONTROL, UINT32_MAX),
                a.errors(FI_WRITE) == 1));
    b.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
    expect_entry(a.tx_cq, &write, FI_EHOSTUNREACH);
}
