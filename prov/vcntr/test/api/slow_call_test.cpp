// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A registration that takes long holds up no peer.
#include "support/fixture.hpp"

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
    Node slow{{.caps = FI_MSG | FI_RMA | FI_TRIGGER, .threading = FI_THREAD_SAFE}}, peer;
    Bytes theirs = Bytes(slow_size);
    uint64_t key = fi_mr_key(peer.open_mr(theirs.data(), slow_size));
    fi_addr_t to = slow.address_of(peer);
};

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
