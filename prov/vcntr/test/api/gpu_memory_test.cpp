// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// FI_HMEM: transfers to and from GPU memory.
#include "support/fixture.hpp"
#include "support/gpu.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include <csignal>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace test;

namespace {

// From libfabric 1.18 and 1.20.
constexpr int cuda_api_permitted = 10;
constexpr uint64_t mr_dmabuf = uint64_t{1} << 40U;
struct DmabufRange {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr;
};

constexpr std::array<size_t, 6> sizes{1, 8, 4000, 8192, 8193, MiB + 3};

// Memory of either kind.
struct Buffer {
    Buffer(Domain &owner, size_t size, bool on_gpu, uint32_t seed = 0) : host(size + 8)
    {
        if (seed != 0)
            host = pattern(size + 8, seed);
        if (on_gpu)
            device.emplace(owner, host.size()).put(host);
    }

    void *data() { return device ? device->data() : host.data(); }
    void *descriptor() const { return device ? device->descriptor() : nullptr; }
    // And nothing after that.
    bool holds(size_t size, uint32_t seed) const
    {
        const Bytes bytes = device ? device->get() : host;
        return has_pattern(bytes.data(), size, seed) && bytes.at(size) == 0;
    }

    Bytes host;
    std::optional<GpuBuffer> device;
};

// Returns what fi_mr_regattr() does.
int register_dmabuf(const Domain &owner, const DmabufRange &range, fid_mr **region)
{
    fi_mr_attr attr{};
    attr.mr_iov = reinterpret_cast<const iovec *>(&range);
    attr.iov_count = 1;
    attr.access = any_access;
    attr.iface = FI_HMEM_CUDA;
    return fi_mr_regattr(owner.domain, &attr, mr_dmabuf, region);
}

DmabufRange export_buffer(const GpuBuffer &buffer)
{
    const size_t page = getpagesize(), offset = buffer.address % page;
    int fd = -1;
    OK(gpu().cuMemGetHandleForAddressRange(&fd, buffer.address - offset,
                                           (offset + buffer.size + page - 1) / page * page,
                                           CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
    return {fd, offset, buffer.size, reinterpret_cast<void *>(buffer.address - offset)};
}

Config client_config(uint32_t version, uint64_t caps)
{
    need_gpu_memory();
    return {.version = std::min(version, fi_version()),
            .caps = caps | FI_HMEM,
            .threading = FI_THREAD_SAFE,
            .cq_format = FI_CQ_FORMAT_TAGGED,
            .adjust = [](fi_info &hints) {
                hints.mode = FI_CONTEXT | FI_CONTEXT2;
                hints.domain_attr->mr_mode |= FI_MR_LOCAL | FI_MR_HMEM | FI_MR_ENDPOINT;
                hints.domain_attr->cq_data_size = 4;
            }};
}

// Registers that memory, and has a peer write all of it.
void expect_writable(Node &from, Node &to, CUdeviceptr address, size_t size, int device = 0)
{
    static uint32_t seed = 0;
    Bytes bytes = pattern(size, ++seed);
    fid_mr *region = nullptr;
    OK(register_on_gpu(to, address, size, &region, any_access, device));
    POST(fi_write(from.ep, bytes.data(), size, nullptr, from.address_of(to), address,
                  fi_mr_key(region), &bytes));
    expect_entry(from.tx_cq, &bytes);
    OK(fi_close(&region->fid));
    std::ranges::fill(bytes, 0);
    OK(gpu().cuMemcpy(remote_address(bytes.data()), address, size));
    CHECK(has_pattern(bytes.data(), size, seed));
}

// The signal that ends a forked process which does that.
int signal_from(const std::function<void()> &act)
{
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGSEGV, SIG_DFL);
        signal(SIGABRT, SIG_DFL);
        close(STDERR_FILENO);
        act();
        _exit(0);
    }
    int status = 0;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

} // namespace

TEST(gpu_memory, the_stand_in_faults_the_cpu_and_aborts_a_call_from_the_providers_thread)
{
    use_stand_in();
    CUdeviceptr address = 0;
    OK(gpu().cuMemAlloc(&address, 8));
    CHECK_EQ(signal_from([&] { *reinterpret_cast<volatile char *>(address) = 1; }), SIGSEGV);
    for (const auto &[thread, result] : {std::pair{"vcntr", SIGABRT}, {"application", 0}})
        CHECK_EQ(signal_from([name = thread] { prctl(PR_SET_NAME, name), gpu().cuInit(0); }),
                 result);
    OK(gpu().cuMemFree(address));
}

TEST_ALL_MODES(gpu_memory, messages_go_between_any_two_kinds_expected_or_not)
{
    Node a(gpu_config()), b(gpu_config());
    const fi_addr_t to = a.address_of(b);
    uint32_t done = 0;
    for (const size_t size : sizes) {
        for (unsigned variant = 0; variant < 12; variant++) {
            const bool from_gpu = variant % 3 != 0, to_gpu = variant % 3 != 1;
            const bool tagged = variant / 3 % 2 != 0, expected = variant < 6;
            note_case(std::to_string(size) + " bytes, variant " + std::to_string(variant));
            Buffer out(a, size, from_gpu, ++done), in(b, size, to_gpu);
            const auto receive = [&] {
                OK(tagged
                       ? fi_trecv(b.ep, in.data(), size + 8, in.descriptor(), FI_ADDR_UNSPEC, 1, 0,
                                  &in)
                       : fi_recv(b.ep, in.data(), size + 8, in.descriptor(), FI_ADDR_UNSPEC, &in));
            };
            if (expected)
                receive();
            POST(tagged ? fi_tsenddata(a.ep, out.data(), size, out.descriptor(), done, to, 1, &out)
                        : fi_senddata(a.ep, out.data(), size, out.descriptor(), done, to, &out));
            if (!expected) {
                for (Period period(1); period.step();) {
                }
                receive();
            }
            expect_count(b.counter(FI_RECV), done);
            CHECK(in.holds(size, done));
            const Entry entry = expect_entry(b.rx_cq, &in);
            CHECK(entry.len == size && entry.data == done && (entry.flags & FI_HMEM) == 0);
            expect_count(a.counter(FI_SEND), done);
        }
    }
    a.expect({.send = done});
    b.expect({.recv = done});
}

TEST_ALL_MODES(gpu_memory, a_short_message_is_delivered_only_once_it_is_on_the_gpu)
{
    Node a(gpu_config()), b(gpu_config());
    // The answer's lane is open by the second, and that from `b` to itself is not.
    for (const bool on_gpu : {false, true}) {
        Buffer out(a, 300, false, 1), in(b, 300, on_gpu);
        OK(fi_recv(b.ep, in.data(), 300, in.descriptor(), FI_ADDR_UNSPEC, &in));
        const iovec iov{out.data(), 300};
        const fi_msg message{&iov, nullptr, 1, a.address_of(b), &out, 0};
        POST(fi_sendmsg(a.ep, &message, FI_DELIVERY_COMPLETE));
        expect_entry(a.tx_cq, &out);
        CHECK(in.holds(300, 1));
        expect_entry(b.rx_cq, &in);
    }
    a.expect({.send = 2});
    b.expect({.recv = 2});
}

TEST_ALL_MODES(gpu_memory, a_fence_waits_until_a_short_message_is_on_the_gpu)
{
    Node a(gpu_config()), b(gpu_config());
    need_errors_to_spare_others();
    connect(a, b);
    Buffer out(a, 300, false, 1), in(b, 300, true);
    if (in.device->in_host_memory)
        skip("the device cannot reach GPU memory");
    // The message gets there by a read within the receiver's device.
    b.device.inject(SHMVERBS_FAULT_LOSE_REQUEST, UINT32_MAX, device_reads);
    OK(fi_recv(b.ep, in.data(), 300, in.descriptor(), FI_ADDR_UNSPEC, &in));
    POST(fi_inject(a.ep, out.data(), 300, a.address_of(b)));
    const Transfer &signal = transfer(a, b, Call::writemsg, 8, FI_FENCE).post();
    for (Period period(300); period.step();)
        CHECK(signal.untouched());
    b.device.inject(SHMVERBS_FAULT_LOSE_REQUEST, 0);
    EVENTUALLY(signal.arrived());
    CHECK(in.holds(300, 1));
}

TEST(gpu_memory, a_burst_of_short_messages_waits_for_buffers_and_lands_whole)
{
    constexpr uint32_t messages = 200, size = 100;
    Node a(gpu_config()), b(gpu_config());
    connect(a, b);
    Buffer out(a, size_t{messages} * size, false, 1), in(b, size_t{messages} * size, true);
    b.device.inject(SHMVERBS_FAULT_REG_MR, UINT32_MAX);
    for (size_t offset = 0; offset < size_t{messages} * size; offset += size) {
        OK(fi_recv(b.ep, static_cast<char *>(in.data()) + offset, size, in.descriptor(),
                   FI_ADDR_UNSPEC, nullptr));
        POST(fi_inject(a.ep, &out.host[offset], size, a.address_of(b)));
    }
    settle();
    b.device.inject(SHMVERBS_FAULT_REG_MR, 0);
    b.expect({.recv = messages});
    CHECK(in.holds(size_t{messages} * size, 1));
}

TEST(gpu_memory, parked_messages_go_between_any_two_kinds)
{
    constexpr uint64_t ahead = 1100;
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
    Node a(gpu_config()), b(gpu_config());
    // These use up the credit for data, and the registrations for long messages.
    const Bytes filler(20000);
    const fi_addr_t to = a.address_of(b);
    for (uint64_t i = 0; i < 2 * ahead; i++)
        POST(fi_tsend(a.ep, filler.data(), i % 2 == 0 ? 4000 : 20000, nullptr, to, 9, nullptr));
    for (const bool from_gpu : {false, true}) {
        for (const bool to_gpu : {false, true}) {
            for (const size_t size : {4000, 20000}) {
                Buffer out(a, size, from_gpu, 1), in(b, size, to_gpu);
                POST(fi_send(a.ep, out.data(), size, out.descriptor(), to, &out));
                OK(fi_recv(b.ep, in.data(), size, in.descriptor(), FI_ADDR_UNSPEC, &in));
                expect_entry(b.rx_cq, &in);
                CHECK(in.holds(size, 1));
                EVENTUALLY(next_entry(a.tx_cq).op_context == &out);
            }
        }
    }
    a.shut();
}

TEST(gpu_memory, a_peer_that_is_stopped_is_no_error_on_a_gpu_counter)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node a(gpu_config()), b(gpu_config());
    fid_cntr *unused = nullptr;
    OK(a.ops().gpu_cntr_open(a.domain, nullptr, &unused, nullptr, nullptr));
    a.adopt(&unused->fid);
    transfer(a, b, Call::write).run();
    b.device.pause();
    for (Period period(4000); period.step();)
        sleep_ms(10);
    b.device.resume();
    transfer(a, b, Call::write).run();
    CHECK_EQ(fi_cntr_readerr(unused), 0);
}

TEST_ALL_MODES(gpu_memory, the_device_counts_writes_and_reads_of_every_size)
{
    Node a(gpu_config()), b(gpu_config());
    const fi_addr_t to = a.address_of(b);
    uint32_t done = 0;
    for (const size_t size : sizes) {
        for (const bool local_on_gpu : {true, false}) {
            Buffer out(a, size, local_on_gpu, ++done), there(b, size, true);
            Buffer back(a, size, local_on_gpu);
            const uint64_t at = there.device->address, key = there.device->key();
            POST(fi_write(a.ep, out.data(), size, out.descriptor(), to, at, key, nullptr));
            expect_count(b.counter(FI_REMOTE_WRITE), done);
            CHECK(there.holds(size, done));
            POST(fi_read(a.ep, back.data(), size, back.descriptor(), to, at, key, nullptr));
            a.expect({.write = done, .read = done});
            CHECK(back.holds(size, done));
        }
    }
    b.expect({.remote_write = done, .remote_read = done});
}

TEST_ALL_MODES(gpu_memory, word_sized_transfers_never_touch_a_gpus_buffer_from_the_host)
{
    Config config = gpu_config();
    config.selective = true;
    Node a(config), b(config);
    Buffer out(a, 8, true, 1), there(b, 8, true), in(b, 8, true);
    const Bytes letter = pattern(8, 2);
    const fi_addr_t to = a.address_of(b);
    void *descriptor = out.descriptor();
    const iovec iov{out.data(), 8};
    const fi_rma_iov remote{there.device->address, 8, there.device->key()};
    const fi_msg_rma message{&iov, &descriptor, 1, to, &remote, 1, nullptr, 0};
    for (uint64_t round = 1; round <= 300; round++) {
        POST(fi_write(a.ep, out.data(), 8, descriptor, to, remote.addr, remote.key, nullptr));
        POST(fi_writemsg(a.ep, &message, 0));
        OK(fi_recv(b.ep, in.data(), 8, in.descriptor(), FI_ADDR_UNSPEC, nullptr));
        POST(fi_inject(a.ep, letter.data(), 8, to));
        b.expect({.recv = round, .remote_write = 2 * round});
    }
    a.expect({.send = 300, .write = 600});
    CHECK(there.holds(8, 1) && in.holds(8, 2));
}

TEST_ALL_MODES(gpu_memory, a_receive_can_be_mixed_truncated_multiple_or_direct)
{
    Config direct = gpu_config();
    direct.ep_flags = FI_VCNTR_DIRECT_RECV;
    Node a(gpu_config()), b(gpu_config()), c(direct);
    Buffer out(a, 300, false, 1), head(b, 100, true), multi(b, 600, true);
    Bytes tail(100);
    const std::array<iovec, 2> parts{{{head.data(), 100}, {tail.data(), 100}}};
    std::array<void *, 2> descriptors{head.descriptor(), nullptr};
    OK(fi_recvv(b.ep, parts.data(), descriptors.data(), 2, FI_ADDR_UNSPEC, &head));
    const iovec whole{out.data(), 300};
    const fi_msg matched{&whole, nullptr, 1, a.address_of(b), &out, 0};
    POST(fi_sendmsg(a.ep, &matched, FI_MATCH_COMPLETE));
    expect_entry(a.tx_cq, &out);
    CHECK(head.holds(100, 1) && std::equal(tail.begin(), tail.end(), &out.host[100]));
    CHECK_EQ(expect_entry(b.rx_cq, &head, FI_ETRUNC).olen, 100);

    const iovec room{multi.data(), 600};
    descriptors[0] = multi.descriptor();
    const fi_msg several{&room, descriptors.data(), 1, FI_ADDR_UNSPEC, &multi, 0};
    OK(fi_recvmsg(b.ep, &several, FI_MULTI_RECV));
    for (int i = 0; i < 2; i++)
        POST(fi_inject(a.ep, out.data(), 300, a.address_of(b)));
    b.expect({.recv = 2}, {.recv = 1});
    const Bytes both = multi.device->get();
    CHECK(has_pattern(both.data(), 300, 1) && has_pattern(&both[300], 300, 1));

    Buffer source(a, 300, true, 2), sink(c, 300, true);
    OK(fi_recv(c.ep, sink.data(), 300, sink.descriptor(), FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(a.ep, source.data(), 300, source.descriptor(), a.address_of(c), nullptr));
    expect_device_count(c, c.counter(FI_RECV), 1);
    CHECK(sink.holds(300, 2));
    a.expect({.send = 4});
}

TEST(gpu_memory, aws_ofi_nccl_with_either_protocol_and_dmabuf_regions)
{
    for (const uint64_t caps : {FI_TAGGED | FI_MSG, FI_MSG | FI_RMA}) {
        const Config config =
            client_config(FI_VERSION(1, 18), caps | FI_LOCAL_COMM | FI_REMOTE_COMM);
        Node a(config), b(config);
        CHECK((a.info->domain_attr->mr_mode & FI_MR_HMEM) != 0 && a.name().size <= 56);
        Buffer out(a, MiB, true, 1), in(b, MiB, true);
        const std::array ranges{export_buffer(*out.device), export_buffer(*in.device)};
        const bool off = false;
        for (const Node *node : {&a, &b})
            OK(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, cuda_api_permitted, &off, sizeof off));

        const uint64_t calls_before = stand_in_calls();
        fid_mr *source = nullptr, *sink = nullptr;
        OK(register_dmabuf(a, ranges[0], &source));
        OK(register_dmabuf(b, ranges[1], &sink));
        for (const DmabufRange &range : ranges)
            OK(close(range.fd));
        if (caps & FI_RMA) {
            POST(fi_writedata(a.ep, out.data(), MiB, fi_mr_desc(source), 7, a.address_of(b),
                              in.device->address, fi_mr_key(sink), &out));
            CHECK_EQ(next_entry(b.rx_cq).data, 7);
        } else {
            OK(fi_trecv(b.ep, in.data(), MiB, fi_mr_desc(sink), FI_ADDR_UNSPEC, 1, 0, &in));
            POST(fi_tsend(a.ep, out.data(), MiB, fi_mr_desc(source), a.address_of(b), 1, &out));
            expect_entry(b.rx_cq, &in);
        }
        expect_entry(a.tx_cq, &out);
        OK(fi_close(&source->fid));
        OK(fi_close(&sink->fid));
        CHECK_EQ(stand_in_calls(), calls_before);
        CHECK(in.holds(MiB, 1));
    }
}

TEST(gpu_memory, nvshmem)
{
    Config config = client_config(FI_VERSION(1, 12), FI_RMA | FI_ATOMIC);
    config.adjust = [usual = config.adjust](fi_info &hints) {
        usual(hints);
        hints.domain_attr->mr_mode &= ~FI_MR_VIRT_ADDR;
    };
    Node a(config), b(config);
    const fid_nic &nic = *a.info->nic;
    CHECK(std::strcmp(nic.device_attr->name, a.info->domain_attr->name) == 0);
    CHECK_EQ(nic.link_attr->state, FI_LINK_UP);
    fi_info *copy = fi_dupinfo(a.info);
    CHECK(copy->nic != &nic &&
          std::strcmp(copy->nic->device_attr->name, nic.device_attr->name) == 0);
    CHECK(std::strstr(fi_tostr(copy, FI_TYPE_INFO), "FI_LINK_UP") != nullptr);
    fi_freeinfo(copy);

    Buffer out(a, 4096, true, 1), heap(b, 4096, true);
    CHECK_EQ(fi_cntr_wait(a.counter(FI_WRITE), 1, 20), -FI_ETIMEDOUT);
    POST(fi_write(a.ep, out.data(), 4096, out.descriptor(), a.address_of(b), 0, heap.device->key(),
                  nullptr));
    EVENTUALLY(fi_cntr_wait(a.counter(FI_WRITE), 1, 20) == 0);
    CHECK(fi_cntr_read(a.counter(FI_WRITE)) == 1 && heap.holds(4096, 1));

    const uint64_t one = 1;
    uint64_t word = 0;
    POST(fi_atomic(a.ep, &one, 1, nullptr, a.address_of(b), 0,
                   fi_mr_key(b.open_mr(&word, sizeof word)), FI_UINT64, FI_SUM, nullptr));
    EVENTUALLY(fi_cntr_wait(a.counter(FI_WRITE), 2, 20) == 0);
    CHECK_EQ(word, 1);
}

TEST(gpu_memory, what_needs_the_cpu_to_touch_it_is_refused)
{
    use_stand_in();
    Node a(gpu_config()), b(gpu_config());
    GpuBuffer here(a, 64), source_only(a, 64, FI_SEND), there(b, 64);
    const fi_addr_t to = a.address_of(b);
    uint64_t word = 1;
    void *descriptor = here.descriptor();
    const iovec iov{here.data(), 8};
    const fi_msg message{&iov, &descriptor, 1, to, nullptr, 0};
    REFUSED(fi_sendmsg(a.ep, &message, FI_INJECT), -FI_EOPNOTSUPP, "a GPU buffer cannot be copied");
    REFUSED(fi_send(a.ep, here.data(), 65, descriptor, to, nullptr), -FI_EACCES,
            "outside the region of its descriptor");
    REFUSED(fi_recv(a.ep, source_only.data(), 8, source_only.descriptor(), 0, nullptr), -FI_EACCES,
            "outside the region of its descriptor");
    REFUSED(fi_atomic(a.ep, here.data(), 1, descriptor, to, 0, 0, FI_UINT64, FI_SUM, nullptr),
            -FI_EOPNOTSUPP, "cannot be in GPU memory");
    REFUSED(fi_fetch_atomic(a.ep, &word, 1, nullptr, here.data(), descriptor, to, 0, 0, FI_UINT64,
                            FI_SUM, nullptr),
            -FI_EOPNOTSUPP, "cannot be in GPU memory");
    CHECK_EQ(fi_query_atomic(a.domain, FI_UINT64, FI_SUM, nullptr, FI_HMEM), -FI_EOPNOTSUPP);
    POST(fi_atomic(a.ep, &word, 1, nullptr, to, there.address, there.key(), FI_UINT64, FI_SUM,
                   &word));
    expect_entry(a.tx_cq, &word, FI_EOPNOTSUPP);

    fi_triggered_context later{};
    later.trigger.threshold = {a.open_cntr(), 1};
    const fi_msg triggered{&iov, &descriptor, 1, to, &later, 0};
    OK(fi_sendmsg(a.ep, &triggered, FI_TRIGGER));
    here.close_region();
    OK(fi_cntr_add(later.trigger.threshold.cntr, 1));
    expect_entry(a.tx_cq, &later, FI_EINVAL);
    a.expect({}, {.send = 1, .write = 1});
}

TEST(gpu_memory, registration_finds_a_way_or_says_why_there_is_none)
{
    use_stand_in("no_pcie_flag");
    Domain owner(gpu_config());
    const GpuBuffer buffer(owner, 64);
    fid_mr *region = nullptr;
    const auto without_context = [&] {
        return register_on_gpu(owner, buffer.address, 64, &region);
    };
    OK(Background(without_context).result());
    OK(fi_close(&region->fid));

    for (const char *lack : {"no_dmabuf", "no_hook"}) {
        use_stand_in(lack);
        REFUSED(register_on_gpu(owner, buffer.address, 64, &region), -FI_EOPNOTSUPP,
                "cannot register memory");
        CHECK(logged("host memory that the GPU maps"));
    }
    void *mapped = nullptr;
    OK(gpu().cuMemHostAlloc(&mapped, 64, CU_MEMHOSTALLOC_DEVICEMAP));
    OK(register_on_gpu(owner, remote_address(mapped), 64, &region));
    OK(fi_close(&region->fid));
    OK(gpu().cuMemFreeHost(mapped));

    REFUSED(register_on_gpu(owner, remote_address(&region), 8, &region), -FI_EINVAL,
            "CUDA cannot tell what memory");
    REFUSED(register_dmabuf(owner, {999, 0, 8, nullptr}, &region), -FI_EBADF,
            "cannot keep the dmabuf's fd");
    REFUSED(fi_mr_reg(owner.domain, &region, 8, FI_WRITE, 0, 0, mr_dmabuf, &region, nullptr),
            -FI_EBADFLAGS, "needs fi_mr_regattr");
    REFUSED(register_dmabuf(Domain(), {0, 0, 8, nullptr}, &region), -FI_EBADFLAGS,
            "are not supported for");
}

TEST(gpu_memory, it_is_not_offered_by_a_device_that_would_refuse_every_buffer)
{
    for (const char *lack : {"no_dmabuf", "no_hook"}) {
        use_stand_in(lack);
        CHECK_EQ(Query(gpu_config()).ask(), -FI_ENODATA);
    }
    use_stand_in();
    OK(Background([] { return Query(gpu_config()).ask(); }).result());
}

TEST(gpu_memory, a_region_is_of_the_gpu_that_is_named_or_else_of_the_one_that_has_it)
{
    use_stand_in();
    Node a(gpu_config()), b;
    CUcontext second = nullptr;
    CUdeviceptr address = 0;
    OK(gpu().cuDevicePrimaryCtxRetain(&second, 1));
    OK(gpu().cuCtxPushCurrent(second));
    OK(gpu().cuMemAlloc(&address, 8));
    OK(gpu().cuCtxPopCurrent(&second));
    for (const int named : {1, 0})
        expect_writable(b, a, address, 8, named);

    const GpuBuffer of_first(a, 8);
    fid_mr *region = nullptr;
    REFUSED(register_on_gpu(a, of_first.address, 8, &region, any_access, 1), -FI_EINVAL,
            "that memory is on GPU 0");
    REFUSED(register_on_gpu(a, address, 8, &region, any_access, 2), -FI_EINVAL, "has no device 2");
}

TEST(gpu_memory, a_region_can_be_any_part_of_an_allocation_of_any_kind)
{
    use_stand_in("exports_pools");
    Node a(gpu_config()), b;
    CUdeviceptr plain = 0, pooled = 0, reserved = 0;
    OK(gpu().cuMemAlloc(&plain, 4 * MiB));
    OK(gpu().cuMemAllocAsync(&pooled, 4 * MiB, nullptr));
    OK(gpu().cuMemAddressReserve(&reserved, 8 * MiB, 0, 0, 0));
    CUmemAllocationProp_st properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAccessDesc_st access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (const size_t offset : {size_t{0}, 2 * MiB, 4 * MiB}) {
        CUmemGenericAllocationHandle handle = 0;
        properties.allocFlags.gpuDirectRDMACapable = offset < 4 * MiB;
        OK(gpu().cuMemCreate(&handle, 2 * MiB, &properties, 0));
        OK(gpu().cuMemMap(reserved + offset, 2 * MiB, 0, handle, 0));
        OK(gpu().cuMemSetAccess(reserved + offset, 2 * MiB, &access, 1));
    }
    for (const CUdeviceptr start : {plain, pooled, reserved})
        expect_writable(b, a, start + 2 * MiB - 5003, 10000);

    use_stand_in();
    fid_mr *region = nullptr;
    for (const CUdeviceptr address : {pooled, reserved + 4 * MiB})
        REFUSED(register_on_gpu(a, address, 8, &region), -FI_EOPNOTSUPP, "cannot export it");
    OK(gpu().cuMemFreeAsync(pooled, nullptr));
}

TEST(gpu_memory, it_is_offered_only_to_who_asks_and_gives_descriptors)
{
    use_stand_in();
    Query any({.caps = 0});
    OK(any.ask());
    CHECK((any.info->caps & FI_HMEM) == 0 && stand_in_calls() == 0);
    CHECK_EQ(Query({.caps = FI_MSG | FI_HMEM}).ask(), -FI_ENODATA);

    const Node a(gpu_config());
    int mode = FI_HMEM_P2P_REQUIRED;
    OK(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof mode));
    mode = FI_HMEM_P2P_DISABLED;
    REFUSED(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof mode),
            -FI_EOPNOTSUPP, "FI_OPT_FI_HMEM_P2P is 3");
    size_t size = sizeof mode;
    OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &size));
    CHECK_EQ(mode, FI_HMEM_P2P_REQUIRED);
}

TEST(gpu_memory, an_endpoint_has_it_only_if_its_domain_does)
{
    need_gpu_memory();
    const Domain with(gpu_config()), without;
    fid_ep *ep = nullptr;
    REFUSED(fi_endpoint(without.domain, with.info, &ep, nullptr), -FI_EINVAL,
            "FI_HMEM in a domain without");
}

TEST(gpu_memory, without_a_driver_or_a_gpu_asking_for_one_gives_the_cause)
{
    static constexpr auto expect_cause = [](const char *cause) {
        Query query({.caps = FI_MSG | FI_HMEM});
        query.hints->domain_attr->mr_mode = FI_MR_HMEM;
        CHECK_EQ(query.ask(), -FI_ENODATA);
        const Domain owner;
        fid_cntr *cntr = nullptr;
        REFUSED(owner.ops().gpu_cntr_open(owner.domain, nullptr, &cntr, nullptr, nullptr),
                -FI_ENODEV, cause);
    };
    const Child without_driver([](const Channel &) {
        if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr)
            expect_cause("libcuda.so.1 cannot be loaded");
    });
    use_stand_in("absent");
    expect_cause("no device");
}
