// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Counters that streams and kernels wait for and add to.
#include "support/fixture.hpp"
#include "support/gpu.hpp"

#include <list>
#include <sys/mman.h>
#include <unistd.h>

using namespace test;

namespace {

void write_word(Node &from, Node &to, const GpuBuffer &buffer, uint64_t word)
{
    POST(fi_inject_write(from.ep, &word, 8, from.address_of(to), buffer.address, buffer.key()));
}

uint64_t word_at(const volatile uint64_t *address)
{
    uint64_t word = 0;
    OK(gpu().cuMemcpy(remote_address(&word), reinterpret_cast<CUdeviceptr>(address), sizeof word));
    return word;
}

// A remote write releases a wait, and the add after that fires a write back.
void echo_through_a_stream(GpuNode &b, uint64_t first_count = 0)
{
    Node a;
    const GpuBuffer inbox(b, 8);
    fid_cntr *arrived = b.count_arrivals(inbox).cntr, *ready = b.open_gpu_cntr().cntr;
    OK(fi_cntr_set(arrived, first_count));
    const Stream stream;
    constexpr uint64_t rounds = 5;
    for (uint64_t round = 1; round <= rounds; round++) {
        transfer(b, a, Call::writemsg).triggered_by(ready, 3 * round).post();
        OK(b.ops().stream_wait(arrived, first_count + round, stream));
        OK(b.ops().stream_add(ready, 3, stream));
    }
    for (uint64_t round = 1; round <= rounds; round++) {
        STAYS(a.count(FI_REMOTE_WRITE) == round - 1);
        write_word(a, b, inbox, round);
        expect_count(a.counter(FI_REMOTE_WRITE), round);
    }
    stream.finish();
    CHECK_EQ(fi_cntr_read(arrived), first_count + rounds);
    CHECK_EQ(fi_cntr_read(ready), 3 * rounds);
}

} // namespace

TEST_ALL_MODES(gpu_counter, a_stream_waits_for_writes_and_fires_writes_with_no_call)
{
    GpuNode b;
    echo_through_a_stream(b);
}

TEST_ALL_MODES(gpu_counter, it_is_in_gpu_memory_and_counted_there_if_the_device_is_wide_enough)
{
    use_stand_in();
    GpuNode b;
    Node a;
    const GpuBuffer inbox(b, 8);
    const auto [cntr, handle] = b.count_arrivals(inbox);
    unsigned type = 0;
    OK(gpu().cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   reinterpret_cast<CUdeviceptr>(handle.value)));
    CHECK_EQ(type, CU_MEMORYTYPE_DEVICE);
    write_word(a, b, inbox, 1);
    OK(fi_cntr_wait(cntr, 1, patience_ms));
    expect_device_count(b, cntr, 1);
    const fi_vcntr_cntr_info info = b.who_counts(cntr);
    const bool in_memory = current_mode() == Mode::device && !on_srd();
    CHECK_EQ(info.placement, in_memory ? FI_VCNTR_IN_MEMORY : FI_VCNTR_MIRROR_ALWAYS);
    CHECK((info.placement_reason == nullptr) == in_memory && info.memory_reason == nullptr);
    CHECK_EQ(info.mirror_writes, in_memory ? 0 : 1);
}

TEST_ALL_MODES(gpu_counter, it_falls_back_to_host_memory_and_says_why)
{
    for (const auto &[lack, cause] : {std::pair{"no_dmabuf", "export"}, {"no_hook", "map"}}) {
        use_stand_in(lack);
        GpuNode b(gpu_config(false));
        Node a;
        fid_cntr *cntr = b.open_gpu_cntr().cntr;
        CHECK(std::strstr(b.who_counts(cntr).memory_reason, cause) != nullptr);
        const Stream stream;
        OK(b.ops().stream_wait(cntr, 1, stream));
        Transfer &write = transfer(a, b, Call::write).with_region_counter(cntr);
        STAYS(!stream.done());
        write.post();
        stream.finish();
        CHECK(write.arrived());
        expect_device_count(b, cntr, 1);
    }
}

TEST(gpu_counter, one_that_falls_back_can_be_opened_while_a_stream_waits)
{
    use_stand_in("no_hook");
    GpuNode a(gpu_config(false));
    fid_cntr *gate = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_wait(gate, 1, stream));
    CHECK(a.who_counts(a.open_gpu_cntr().cntr).memory_reason != nullptr);
    OK(fi_cntr_add(gate, 1));
}

TEST_ALL_MODES(gpu_counter, the_host_can_read_wait_set_and_add)
{
    GpuNode a;
    fid_cntr *cntr = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_wait(cntr, 10, stream));
    OK(a.ops().stream_add(cntr, 5, stream));
    OK(a.ops().stream_wait(cntr, 100, stream));
    OK(fi_cntr_add(cntr, 9));
    CHECK_EQ(fi_cntr_wait(cntr, 10, quiet_ms), -FI_ETIMEDOUT);
    OK(fi_cntr_add(cntr, 1));
    OK(fi_cntr_wait(cntr, 15, patience_ms));
    STAYS(!stream.done());
    OK(fi_cntr_set(cntr, 100));
    stream.finish();
    OK(fi_cntr_set(cntr, 0));
    OK(a.ops().stream_wait(cntr, 1, stream));
    STAYS(!stream.done());
    OK(fi_cntr_add(cntr, 1));
    stream.finish();
    CHECK_EQ(fi_cntr_read(cntr), 1);
}

TEST_ALL_MODES(gpu_counter, a_kernel_waits_sees_the_data_and_fires_a_write)
{
    GpuNode b;
    Node a;
    const GpuBuffer inbox(b, 8), notes(b, 32);
    const GpuNode::Counter arrived = b.count_arrivals(inbox), ready = b.open_gpu_cntr();
    const Stream stream;
    for (uint64_t round = 1; round <= 3; round++) {
        transfer(b, a, Call::writemsg).triggered_by(ready.cntr, round).post();
        stream.relay(arrived.handle, round, inbox, notes, ready.handle);
        STAYS(!stream.done());
        write_word(a, b, inbox, 100 + round);
        expect_count(a.counter(FI_REMOTE_WRITE), round);
        stream.finish();
        CHECK(notes.word(0) == 1 && notes.word(1) == round && notes.word(2) == 0);
        CHECK_EQ(notes.word(3), 100 + round);
    }
}

TEST(gpu_counter, it_cannot_be_closed_until_every_stream_has_passed_its_wait)
{
    GpuNode a;
    fid_cntr *gate = a.open_gpu_cntr().cntr, *cntr = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_wait(gate, 1, stream));
    OK(a.ops().stream_wait(cntr, 1, stream));
    // All of this is over before the stream gets there.
    OK(fi_cntr_adderr(cntr, 1));
    OK(fi_cntr_seterr(cntr, 0));
    OK(fi_cntr_set(cntr, 1));
    OK(fi_cntr_set(cntr, 0));
    OK(fi_cntr_add(gate, 1));
    REFUSED(fi_close(&cntr->fid), -FI_EBUSY, "a stream waits for it");
    CHECK(logged("a stream waits") && !stream.done());
    OK(fi_cntr_adderr(cntr, 1));
    stream.finish();
    OK(fi_cntr_seterr(cntr, 0));
    a.close(&cntr->fid);
}

TEST(gpu_counter, one_can_be_closed_and_another_opened_while_a_stream_waits_for_a_third)
{
    GpuNode a;
    fid_cntr *gate = a.open_gpu_cntr().cntr, *cntr = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_add(cntr, 7, stream));
    OK(a.ops().stream_wait(cntr, 7, stream));
    stream.finish();
    OK(fi_cntr_adderr(cntr, 1));
    OK(a.ops().stream_wait(gate, 1, stream));
    a.close(&cntr->fid);

    cntr = a.open_gpu_cntr().cntr;
    OK(a.ops().stream_add(cntr, 1, stream));
    OK(a.ops().stream_wait(cntr, 2, stream));
    OK(fi_cntr_add(gate, 1));
    expect_count(cntr, 1);
    STAYS(!stream.done());
    OK(fi_cntr_add(cntr, 1));
}

TEST(gpu_counter, the_null_streams_of_two_gpus_add_independently)
{
    use_stand_in();
    GpuNode a;
    fid_cntr *gate = a.open_gpu_cntr().cntr, *sum = a.open_gpu_cntr().cntr;
    OK(a.ops().stream_wait(gate, 1, nullptr));
    OK(a.ops().stream_add(sum, 10, nullptr));

    CUcontext second = nullptr;
    OK(gpu().cuDevicePrimaryCtxRetain(&second, 1));
    OK(gpu().cuCtxPushCurrent(second));
    OK(a.ops().stream_add(sum, 1, nullptr));
    OK(gpu().cuStreamSynchronize(nullptr));
    OK(gpu().cuCtxPopCurrent(&second));
    const uint64_t early = fi_cntr_read(sum);

    OK(fi_cntr_add(gate, 1));
    OK(gpu().cuStreamSynchronize(nullptr));
    CHECK_EQ(early, 1);
    CHECK_EQ(fi_cntr_read(sum), 11);
}

TEST(gpu_counter, one_waiting_stream_too_many_is_told_to_try_again)
{
    use_stand_in();
    GpuNode a;
    fid_cntr *gate = a.open_gpu_cntr().cntr;
    const std::list<Stream> streams(256);
    const Stream late;
    for (const Stream &stream : streams)
        OK(a.ops().stream_wait(gate, 1, stream));
    CHECK_EQ(a.ops().stream_wait(gate, 2, late), -FI_EAGAIN);
    OK(fi_cntr_add(gate, 1));
    POST(a.ops().stream_wait(gate, 1, late));
}

TEST_ALL_MODES(gpu_counter,
               a_dead_peer_releases_a_stream_that_only_waits_and_one_that_closes_does_not)
{
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Child doomed([](const Channel &parent) {
        Node peer({.progress = FI_PROGRESS_AUTO});
        POST(fi_inject(peer.ep, nullptr, 0, peer.insert(parent.get<Name>())));
        parent.await();
    });
    GpuNode a;
    fid_cntr *arrived = a.open_gpu_cntr().cntr, *ready = a.open_gpu_cntr().cntr;
    doomed.put(a.name());
    OK(fi_recv(a.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &doomed));
    expect_entry(a.rx_cq, &doomed);

    const Stream stream;
    OK(a.ops().stream_wait(arrived, 1, stream));
    OK(a.ops().stream_add(ready, 1, stream));
    {
        Node polite;
        transfer(polite, a, Call::write).run();
    }
    STAYS(!stream.done());
    doomed.kill();
    stream.finish();
    expect_entry(a.rx_cq, nullptr, FI_EHOSTUNREACH);
    CHECK(fi_cntr_readerr(arrived) == 1 && fi_cntr_readerr(ready) == 1 && fi_cntr_read(ready) == 0);
    CHECK_EQ(a.errors(FI_REMOTE_WRITE), 0);
}

TEST(gpu_counter, a_31_bit_device_count_neither_holds_a_stream_nor_releases_it_early)
{
    need_counters();
    setenv("SHMVERBS_COUNTER_BITS", "31", 1);
    GpuNode b;
    Node a;
    fid_cntr *cntr = b.open_gpu_cntr().cntr;
    OK(fi_ep_bind(b.ep, &cntr->fid, FI_REMOTE_WRITE));
    Transfer &write = transfer(a, b, Call::write).run();
    const Stream stream;
    // Each round ends at half of the device's range, or just beyond its wrap.
    constexpr uint64_t half = uint64_t{1} << 30U;
    for (uint64_t goal = half + 1; goal < 5 * half; goal += half) {
        OK(b.ops().stream_wait(cntr, goal, stream));
        b.device.advance(device_remote_writes, half - 3);
        expect_count(cntr, goal - 3);
        for (int i = 0; i < 3; i++) {
            STAYS(!stream.done());
            write.post();
        }
        stream.finish();
        expect_count(cntr, goal);
    }
    echo_through_a_stream(b, 4 * half - 2);
}

TEST(gpu_counter, many_streams_add_in_any_order_and_one_too_many_is_told_to_try_again)
{
    use_stand_in();
    GpuNode a;
    fid_cntr *gate = a.open_gpu_cntr().cntr, *sum = a.open_gpu_cntr().cntr;
    std::list<Stream> streams(15);
    uint64_t turn = streams.size();
    for (const Stream &stream : streams) {
        OK(a.ops().stream_wait(gate, turn--, stream));
        OK(a.ops().stream_add(sum, 2, stream));
        OK(a.ops().stream_add(sum, 1, stream));
        OK(a.ops().stream_add(gate, 1, stream));
    }
    const Stream late;
    CHECK_EQ(a.ops().stream_add(sum, 100, late), -FI_EAGAIN);
    REFUSED(fi_close(&sum->fid), -FI_EBUSY, "a stream has yet to add");
    OK(fi_cntr_add(gate, 1));
    expect_count(sum, 45);
    OK(a.ops().stream_add(sum, 100, late));
    expect_count(sum, 145);
}

TEST_ALL_MODES(gpu_counter, a_count_follows_a_flush_on_just_those_gpus_that_need_one)
{
    for (const auto &[kind, flushes] :
         {std::pair{"", 0}, {"unordered", 1}, {"coherent", 1}, {"unordered,cpu_maps", 1}}) {
        use_stand_in(kind);
        GpuNode b;
        Node a;
        const GpuBuffer inbox(b, 8);
        fid_cntr *arrived = b.count_arrivals(inbox).cntr;
        const Stream stream;
        // With this, the faults tell how many reads there have been before the release.
        b.device.inject(SHMVERBS_FAULT_LOSE_REQUEST, 1, device_reads);
        for (uint64_t round = 1; round <= 2; round++) {
            OK(b.ops().stream_wait(arrived, round, stream));
            write_word(a, b, inbox, round);
            EVENTUALLY(stream.done());
            CHECK_EQ(b.device.stats().faults, flushes);
            CHECK_EQ(inbox.word(0), round);
        }
    }
}

TEST(gpu_counter, a_gpu_that_no_device_can_write_to_needs_no_flush)
{
    use_stand_in("unordered,no_dmabuf");
    GpuNode a(gpu_config(false));
    fid_cntr *cntr = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_wait(cntr, 1, stream));
    STAYS(!stream.done());
    OK(fi_cntr_add(cntr, 1));
    CHECK_EQ(a.device.stats().send_requests, 0);
}

TEST_ALL_MODES(gpu_counter, the_cpu_writes_to_a_dmabuf_that_it_can_map)
{
    use_stand_in("cpu_maps");
    GpuNode a;
    const auto [cntr, handle] = a.open_gpu_cntr();
    OK(fi_cntr_add(cntr, 7));
    CHECK(word_at(handle.value) == 7 && a.who_counts(cntr).memory_reason == nullptr);
    CHECK_EQ(a.device.stats().send_requests, 0);
}

TEST_ALL_MODES(gpu_counter, an_error_releases_a_stream_while_the_link_is_down)
{
    GpuNode a;
    fid_cntr *cntr = a.open_gpu_cntr().cntr;
    const Stream stream;
    OK(a.ops().stream_wait(cntr, 1, stream));
    a.device.set_link(false);
    OK(fi_cntr_adderr(cntr, 1));
    stream.finish();
    a.device.set_link(true);
    OK(fi_cntr_seterr(cntr, 0));
    OK(a.ops().stream_wait(cntr, 1, stream));
    STAYS(!stream.done());
    OK(fi_cntr_add(cntr, 1));
}

TEST_ALL_MODES(gpu_counter, an_array_has_its_words_in_a_row_and_takes_one_qp_at_the_most)
{
    constexpr size_t count = 40;
    GpuNode a;
    std::array<fid_cntr *, count> cntrs{};
    std::array<fi_vcntr_gpu_cntr, count> handles{};
    const auto open = [&](size_t many) {
        return a.ops().gpu_cntr_open_array(a.domain, nullptr, cntrs.data(), handles.data(), many,
                                           nullptr);
    };
    REFUSED(open(0), -FI_EINVAL, "count is 0");
    REFUSED(open(4097), -FI_EINVAL, "from 1 to 4096");
    const uint64_t qps = a.device.stats().qps;
    OK(open(count));
    CHECK_LE(a.device.stats().qps, qps + 1);
    for (size_t index = 0; index < count; index++) {
        a.adopt(&cntrs[index]->fid);
        OK(fi_cntr_add(cntrs[index], index));
    }
    const bool on_gpu = a.who_counts(cntrs[0]).memory_reason == nullptr;
    for (size_t index = 0; index < count; index++) {
        CHECK(!on_gpu || handles[index].value == handles[0].value + index);
        CHECK_EQ(word_at(handles[index].value), index);
    }
}

TEST_ALL_MODES(gpu_counter, the_applications_own_words_can_be_in_a_dmabuf_that_the_cpu_cannot_map)
{
    use_stand_in();
    GpuNode b;
    Node a;
    const size_t page = getpagesize();
    const GpuBuffer buffer(b, 3 * page);
    const CUdeviceptr start = buffer.address + page - buffer.address % page;
    const auto *words = reinterpret_cast<uint64_t *>(start);
    int fd = -1;
    OK(gpu().cuMemGetHandleForAddressRange(&fd, start, page, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                           0));
    CHECK(mmap(nullptr, page, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED);

    for (const fi_vcntr_placement placement : {FI_VCNTR_IN_MEMORY, FI_VCNTR_MIRROR_ALWAYS}) {
        buffer.put(pattern(buffer.size, 1));
        const fi_vcntr_word value{nullptr, FI_VCNTR_WORD_DMABUF, fd, 16};
        const fi_vcntr_word errors{nullptr, FI_VCNTR_WORD_DMABUF, fd, 24};
        const std::vector cntrs = b.open_placed({0, placement, 0, value, errors, 16}, 2);
        Transfer &write = transfer(a, b, Call::write).with_region_counter(cntrs[1]).post();
        EVENTUALLY(word_at(words + 4) == 1);
        CHECK(write.arrived());
        OK(fi_cntr_adderr(cntrs[0], 3));
        CHECK(word_at(words + 2) == 0 && word_at(words + 3) == 3 && word_at(words + 5) == 0);
        OK(fi_cntr_set(cntrs[1], 0));
        CHECK_EQ(word_at(words + 4), 0);
        const bool by_device = current_mode() == Mode::device && !on_srd();
        CHECK_EQ(b.who_counts(cntrs[1]).placement, by_device ? placement : FI_VCNTR_MIRROR_ALWAYS);
        write.release();
        for (fid_cntr *cntr : cntrs)
            b.close(&cntr->fid);
    }
    close(fd);
}

TEST(gpu_counter, what_a_stream_cannot_do_is_refused)
{
    use_stand_in();
    GpuNode a;
    const Stream stream;
    fid_cntr *cntr = a.open_gpu_cntr().cntr;
    for (const auto call : {a.ops().stream_wait, a.ops().stream_add}) {
        REFUSED(call(a.counter(FI_WRITE), 1, stream), -FI_EINVAL,
                "only a counter from gpu_cntr_open");
        REFUSED(call(nullptr, 1, stream), -FI_EINVAL, "is not a counter of vcntr's");
        REFUSED(call(cntr, FI_VCNTR_GPU_FAILED, stream), -FI_EINVAL, "must be below 2^62");
        CUgraph graph = nullptr;
        OK(gpu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        REFUSED(call(cntr, 1, stream), -FI_EOPNOTSUPP, "a CUDA graph cannot capture");
        OK(gpu().cuStreamEndCapture(stream, &graph));
        OK(gpu().cuGraphDestroy(graph));
        use_stand_in("no_stream_ops");
        REFUSED(call(cntr, 1, stream), -FI_EOPNOTSUPP, "streams cannot wait for or write");
        use_stand_in();
    }
    CUcontext second = nullptr;
    OK(gpu().cuDevicePrimaryCtxRetain(&second, 1));
    OK(gpu().cuCtxPushCurrent(second));
    REFUSED(a.ops().stream_wait(cntr, 1, nullptr), -FI_EINVAL, "CUDA cannot have the stream");
    OK(gpu().cuCtxPopCurrent(&second));
    fid_cntr *none = nullptr;
    const auto open = [&] {
        return a.ops().gpu_cntr_open(a.domain, nullptr, &none, nullptr, nullptr);
    };
    CHECK_EQ(Background(open).result(), -FI_EOPBADSTATE);

    OK(a.ops().stream_wait(cntr, 1, stream));
    REFUSED(fi_close(&cntr->fid), -FI_EBUSY, "a stream waits for it");
    OK(fi_cntr_add(cntr, 1));
    stream.finish();
    a.close(&cntr->fid);
}
