// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Writes and signals that kernels start.
#include "support/fixture.hpp"
#include "support/gpu.hpp"

#include <rdma/fi_ext_vcntr_xpu.h>

#include <deque>

using namespace test;

namespace {

// The arguments of one, for the kernel. It ignores the number.
using Write = fi_vcntr_xpu_command;

Config not_enabled()
{
    Config config = gpu_config();
    config.enable = false;
    return config;
}

// A node whose kernels write to another's buffer, and add to its signals.
struct Launcher {
    explicit Launcher(size_t signal_count = 4) : signals(signal_count)
    {
        fi_vcntr_xpu_attr attr{FI_HMEM_CUDA, 0, nullptr};
        OK(a.ops().xpu_ctx(a.domain, &attr, &ctx, nullptr));
        a.adopt(&ctx->fid);
        OK(fi_ep_bind(a.ep, &ctx->fid, 0));
        OK(fi_ep_bind(a.ep, &written->fid, FI_WRITE));
        OK(fi_enable(a.ep));
        OK(a.ops().ep_export_xpu(a.ep, 0, &ep));
        OK(a.ops().cntr_export_xpu(written, 0, &exported));

        size_t size = sizeof model.dest_addr;
        OK(a.ops().av_lookup2(a.av, a.address_of(b), &model.dest_addr, &size, 0, ctx));
        size = sizeof model.desc;
        OK(a.ops().mr_get_xpu_desc(source.region, model.desc, &size, 0, ctx));
        model.key = sink.key();
        source.put(pattern(source.size, 1));

        OK(b.ops().gpu_cntr_open_array(b.domain, nullptr, signals.data(), nullptr, signals.size(),
                                       nullptr));
        for (fid_cntr *signal : signals)
            b.adopt(&signal->fid);
        OK(b.ops().signal_bind(b.ep, 0, signals.data(), signals.size()));
    }
    ~Launcher()
    {
        a.shut();
        b.shut();
    }

    Write write(size_t offset, size_t length, uint64_t flags = 0, uint64_t data = 0) const
    {
        Write made = model;
        made.buf = source.address + offset;
        made.addr = sink.address + offset;
        made.len = length;
        made.flags = flags;
        made.data = data;
        return made;
    }

    // A kernel starts them, and waits until the counter has that much.
    void launch(const Stream &on, const GpuBuffer &list, uint64_t threshold, int timeout = -1)
    {
        CUdeviceptr writes = list.address, noted = notes.address;
        uint64_t count = list.size / sizeof(Write);
        on.launch("write_all", {&ep, &writes, &count, &exported, &threshold, &timeout, &noted});
    }
    const GpuBuffer &upload(const std::vector<Write> &writes)
    {
        const auto *bytes = reinterpret_cast<const uint8_t *>(writes.data());
        const GpuBuffer &list = lists.emplace_back(a, writes.size() * sizeof(Write));
        list.put({bytes, bytes + list.size});
        return list;
    }
    void run(const std::vector<Write> &writes)
    {
        launch(stream, upload(writes), fi_cntr_read(written) + writes.size());
        stream.finish();
    }

    GpuNode a{not_enabled()}, b;
    GpuBuffer source{a, MiB}, sink{b, MiB}, notes{a, 24};
    fid_cntr *written = a.open_gpu_cntr().cntr;
    std::vector<fid_cntr *> signals;
    fid_vcntr_xpu_ctx *ctx = nullptr;
    fid_vcntr_xpu_ep ep{};
    fid_vcntr_xpu_cntr exported{};
    Write model{};
    std::deque<GpuBuffer> lists;
    const Stream stream;
};

} // namespace

TEST_ALL_MODES(gpu_write, a_signal_gets_its_value_once_the_data_of_any_size_is_there)
{
    Launcher l;
    uint64_t total = 0;
    for (const size_t size : {size_t{0}, size_t{8}, size_t{4000}, MiB - 5}) {
        for (const uint64_t value : {uint64_t{1}, uint64_t{1} << 40U}) {
            l.sink.put(Bytes(MiB));
            const Write write = l.write(5, size, FI_VCNTR_SIGNAL, FI_VCNTR_SIGNAL_DATA(2, value));
            l.launch(l.stream, l.upload({write}), fi_cntr_read(l.written) + 1);
            OK(fi_cntr_wait(l.signals[2], total += value, patience_ms));
            const Bytes got = l.sink.get(), sent = l.source.get();
            CHECK(std::equal(&got[5], &got[5] + size, &sent[5]) && got[4] == 0);
            l.stream.finish();
            CHECK(l.notes.word(0) == 0 && l.notes.word(2) == 0);
        }
    }
    CHECK(l.notes.word(1) == 8 && fi_cntr_read(l.signals[2]) == total);
    CHECK_EQ(fi_cntr_read(l.signals[1]), 0);
    CHECK_EQ(drain(l.a.tx_cq).size(), 8);
}

TEST(gpu_write, it_can_inject_a_word_or_carry_cq_data)
{
    Launcher l;
    Write inject = l.write(8, 8, FI_INJECT);
    inject.buf = 0x1122334455667788;
    l.run({inject, l.write(64, 8, FI_REMOTE_CQ_DATA, 99)});
    CHECK_EQ(next_entry(l.b.rx_cq).data, 99);
    CHECK(l.sink.word(1) == inject.buf && l.sink.word(8) == l.source.word(8));
}

TEST(gpu_write, kernels_share_the_queue_past_its_depth_and_512_signals_take_no_qps)
{
    constexpr size_t signal_count = 512, each = 3 * signal_count;
    Launcher l(signal_count);
    l.run({l.write(0, 8, FI_VCNTR_SIGNAL, FI_VCNTR_SIGNAL_DATA(0, 0))});
    settle();
    const uint64_t qps = l.a.device.stats().qps + l.b.device.stats().qps;
    std::vector<Write> writes;
    for (size_t index = 0; index < each; index++)
        writes.push_back(
            l.write(8 * index, 8, FI_VCNTR_SIGNAL,
                    FI_VCNTR_SIGNAL_DATA(index % signal_count, 1 + index / signal_count)));
    const Stream second;
    const GpuBuffer &list = l.upload(writes);
    for (const Stream *stream : {&l.stream, &second})
        l.launch(*stream, list, 1 + 2 * each);
    l.stream.finish();
    second.finish();
    for (fid_cntr *signal : l.signals)
        expect_count(signal, uint64_t{2} * (1 + 2 + 3));
    CHECK_EQ(l.a.device.stats().qps + l.b.device.stats().qps, qps);
    CHECK(has_pattern(l.sink.get().data(), 8 * each, 1));
}

TEST(gpu_write, a_fenced_signal_follows_all_earlier_writes_and_never_one_that_has_failed)
{
    Launcher l;
    const Write signal = l.write(0, 0, FI_VCNTR_SIGNAL | FI_FENCE, FI_VCNTR_SIGNAL_DATA(0, 1));
    l.launch(l.stream, l.upload({l.write(0, MiB / 2), l.write(MiB / 2, MiB / 2), signal}), 3);
    OK(fi_cntr_wait(l.signals[0], 1, patience_ms));
    CHECK(has_pattern(l.sink.get().data(), MiB, 1));
    l.stream.finish();

    Write bad = l.write(0, 8);
    bad.key++;
    l.run({bad, signal});
    CHECK(l.notes.word(2) > 0);
    expect_errors(l.written, 2);
    STAYS(fi_cntr_read(l.signals[0]) == 1);
}

TEST(gpu_write, what_a_kernel_gets_wrong_is_an_error_entry_and_stops_what_follows)
{
    Launcher l;
    GpuBuffer closed(l.a, 8);
    struct Bad {
        std::function<void(Write &)> spoil;
        int error;
        const char *cause;
    };
    const std::array<Bad, 8> all{{
        {[](auto &w) { w.flags = FI_TRIGGER; }, FI_EBADFLAGS, "cannot have the flags"},
        {[](auto &w) { w.flags = FI_VCNTR_SIGNAL | FI_REMOTE_CQ_DATA; }, FI_EBADFLAGS, "flags"},
        {[](auto &w) { w.dest_addr = UINT64_MAX; }, FI_EINVAL, "av_lookup2 has not given"},
        {[](auto &w) { w.len = UINT64_MAX; }, FI_EMSGSIZE, "has more than"},
        {[](auto &w) { w.len = MiB + 1; }, FI_EACCES, "outside the region"},
        {[](auto &w) { w.buf--; }, FI_EACCES, "outside the region"},
        {[](auto &w) { w.desc[0] = 8; }, FI_EINVAL, "mr_get_xpu_desc has not given"},
        {[&](auto &w) {
             size_t size = sizeof w.desc;
             OK(l.a.ops().mr_get_xpu_desc(closed.region, w.desc, &size, 0, l.ctx));
             closed.close_region();
         },
         FI_EINVAL, "has been closed"},
    }};
    for (const Bad &bad : all) {
        Write write = l.write(0, 8);
        write.context = remote_address(&bad);
        bad.spoil(write);
        clear_log();
        l.run({write, l.write(0, 8)});
        expect_entry(l.a.tx_cq, &bad, bad.error);
        expect_entry(l.a.tx_cq, nullptr, FI_ECANCELED);
        CHECK(logged(bad.cause) && l.notes.word(2) > 0 && l.sink.word(0) == 0);
        OK(fi_cntr_seterr(l.written, 0));
    }
    l.run({l.write(0, 8)});
    CHECK_EQ(l.sink.word(0), l.source.word(0));

    l.launch(l.stream, l.upload({l.write(0, 9, FI_INJECT)}), 100, 10);
    l.stream.finish();
    CHECK(l.notes.word(0) == static_cast<uint64_t>(-FI_EINVAL) && l.notes.word(1) == 1);
}

TEST(gpu_write, misuse_on_the_host_is_refused_with_its_cause)
{
    Launcher l;
    const fi_vcntr_ops &ops = l.b.ops();
    fid_vcntr_xpu_ctx *ctx = nullptr;
    fi_vcntr_xpu_attr attr{FI_HMEM_ROCR, 99, nullptr};
    REFUSED(ops.xpu_ctx(l.b.domain, &attr, &ctx, nullptr), -FI_ENOSYS, "the only GPUs");
    attr.iface = FI_HMEM_CUDA;
    REFUSED(ops.xpu_ctx(l.b.domain, &attr, &ctx, nullptr), -FI_EINVAL, "has no device 99");
    attr.device = 0;
    OK(ops.xpu_ctx(l.b.domain, &attr, &ctx, nullptr));
    l.b.adopt(&ctx->fid);

    fid_vcntr_xpu_ep ep{};
    REFUSED(ops.ep_export_xpu(l.b.ep, 0, &ep), -FI_EOPBADSTATE, "no XPU context is bound");
    REFUSED(fi_ep_bind(l.b.ep, &l.ctx->fid, 0), -FI_EDOMAIN, "another domain");
    OK(fi_ep_bind(l.b.ep, &ctx->fid, 0));
    REFUSED(ops.ep_export_xpu(l.b.ep, 0, &ep), -FI_EOPBADSTATE, "must be bound for FI_WRITE");
    REFUSED(fi_close(&ctx->fid), -FI_EBUSY, "depend on it");

    fi_vcntr_xpu_ctx_attr sizes{};
    size_t size = 0;
    OK(ops.xpu_ctx_query(ctx, &sizes));
    CHECK_EQ(ops.mr_get_xpu_desc(l.sink.region, nullptr, &size, 0, ctx), -FI_ETOOSMALL);
    CHECK(size == sizes.mr_desc_size && sizes.av_addr_size == sizeof(Write::dest_addr));
    REFUSED(ops.av_lookup2(l.b.av, 5, &ep, &size, 0, ctx), -FI_EINVAL, "not in the address vector");
    REFUSED(ops.signal_bind(l.b.ep, 3, l.signals.data(), 2), -FI_EINVAL, "signal 3 already has");
    REFUSED(ops.signal_bind(l.b.ep, 65535, l.signals.data(), 2), -FI_EINVAL, "last signal is");

    clear_log();
    l.run({l.write(0, 8, FI_VCNTR_SIGNAL, FI_VCNTR_SIGNAL_DATA(4, 1))});
    EVENTUALLY(logged("dropping signal 4"));
}
