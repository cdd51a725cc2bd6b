// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What a program has compiled in, on a 64-bit system. A structure may only grow at its end.
#include "support/fixture.hpp"

using namespace test;

#define AT(type, member, offset) CHECK_EQ(offsetof(type, member), offset)

TEST(abi, constants_keep_their_values)
{
    CHECK(FI_VCNTR_CNTR == 1ULL << 60U && FI_VCNTR_NO_CNTR == 1ULL << 61U);
    CHECK(FI_VCNTR_DIRECT_RECV == 1ULL << 62U && FI_VCNTR_GPU_FAILED == 1ULL << 62U);
    CHECK(FI_VCNTR_WORD_DMABUF == 1 && FI_VCNTR_FIGURE_LEVEL == 1);
    CHECK_EQ(FI_VCNTR_UNAVAILABLE, -1);
    CHECK(std::string(FI_VCNTR_OPS_1) == "vcntr_ops_1");
    int next = 0;
    for (const auto placement :
         {FI_VCNTR_ON_DEVICE, FI_VCNTR_IN_MEMORY, FI_VCNTR_MIRROR_ALWAYS, FI_VCNTR_MIRROR_PERIODIC,
          FI_VCNTR_MIRROR_THRESHOLD, FI_VCNTR_MIRROR_ON_FLUSH})
        CHECK_EQ(placement, next++);
}

TEST(abi, structures_without_a_size_keep_their_layouts)
{
    AT(fi_vcntr_context, cntr, 64);
    CHECK_EQ(sizeof(fi_vcntr_context), 72);
    AT(fi_vcntr_word, flags, 8);
    AT(fi_vcntr_word, fd, 12);
    AT(fi_vcntr_word, offset, 16);
    CHECK_EQ(sizeof(fi_vcntr_word), 24);
    AT(fi_vcntr_gpu_cntr, errors, 8);
    AT(fi_vcntr_gpu_cntr, bell, 16);
    CHECK_EQ(sizeof(fi_vcntr_gpu_cntr), 24);
    CHECK(sizeof(fi_vcntr_turn) == 8 && sizeof(fi_vcntr_gpu_schedule) == 16);
    AT(fi_vcntr_step, waits, 8);
    AT(fi_vcntr_step, buf, 56);
    AT(fi_vcntr_step, signal, 104);
    CHECK_EQ(sizeof(fi_vcntr_step), 128);
    AT(fi_vcntr_xpu_command, flags, 80);
    AT(fi_vcntr_xpu_queue, taken, 128);
    AT(fi_vcntr_xpu_queue, commands, 256);
    CHECK_EQ(sizeof(fi_vcntr_xpu_queue), 256 + 1024 * 128);
    AT(fi_vcntr_figure, unit, 8);
    AT(fi_vcntr_figure, help, 16);
    AT(fi_vcntr_figure, flags, 24);
    CHECK_EQ(sizeof(fi_vcntr_figure), 32);
    AT(fi_vcntr_set_kind, figures, 8);
    AT(fi_vcntr_set_kind, count, 16);
}

TEST(abi, structures_with_a_size_keep_their_members_in_place)
{
    AT(fi_vcntr_cntr_attr, placement, 8);
    AT(fi_vcntr_cntr_attr, period_us, 12);
    AT(fi_vcntr_cntr_attr, value, 16);
    AT(fi_vcntr_cntr_attr, errors, 40);
    AT(fi_vcntr_cntr_attr, stride, 64);
    AT(fi_vcntr_cntr_info, device_events, 8);
    AT(fi_vcntr_cntr_info, host_events, 16);
    AT(fi_vcntr_cntr_info, host_reason, 24);
    AT(fi_vcntr_cntr_info, by_device, 32);
    AT(fi_vcntr_cntr_info, by_host, 40);
    AT(fi_vcntr_cntr_info, placement, 48);
    AT(fi_vcntr_cntr_info, placement_reason, 56);
    AT(fi_vcntr_cntr_info, max_word_value, 64);
    AT(fi_vcntr_cntr_info, mirror_writes, 72);
    AT(fi_vcntr_cntr_info, memory_reason, 80);
    AT(fi_vcntr_device_info, transport, 8);
    AT(fi_vcntr_device_info, no_counters_reason, 16);
    AT(fi_vcntr_device_info, max_count, 24);
    AT(fi_vcntr_device_info, max_counters, 32);
    AT(fi_vcntr_device_info, max_qps, 36);
    AT(fi_vcntr_device_info, port, 40);
    AT(fi_vcntr_ops, cntr_query, 8);
    AT(fi_vcntr_ops, cntr_open, 16);
    AT(fi_vcntr_ops, cntr_arm, 24);
    AT(fi_vcntr_ops, cntr_flush, 32);
    AT(fi_vcntr_ops, addr_bind, 40);
    AT(fi_vcntr_ops, gpu_cntr_open, 48);
    AT(fi_vcntr_ops, stream_wait, 56);
    AT(fi_vcntr_ops, stream_add, 64);
    AT(fi_vcntr_ops, device_query, 72);
    AT(fi_vcntr_ops, set_kind, 80);
    AT(fi_vcntr_ops, set_open, 88);
    AT(fi_vcntr_ops, set_attach, 96);
    AT(fi_vcntr_ops, set_read, 104);
    AT(fi_vcntr_ops, set_clear, 112);
    AT(fi_vcntr_ops, schedule_open, 128);
    AT(fi_vcntr_ops, mr_get_xpu_desc, 248);
    AT(fi_vcntr_schedule_attr, step_count, 48);
    AT(fi_vcntr_schedule_info, peer, 32);
}

TEST(abi, calls_take_the_first_sizes_and_later_ones_and_fill_no_more_than_they_say)
{
    Domain owner;
    fid_cntr *counter = owner.open_cntr();
    constexpr uint64_t untouched = 0x5a5a5a5a5a5a5a5a;
    const auto check_query = [&]<class Info>(auto *handle, int (*query)(decltype(handle), Info *),
                                             size_t first_size) {
        alignas(Info) std::array<uint64_t, 64> words;
        const auto call = [&](size_t size) {
            words.fill(untouched);
            words[0] = size;
            return query(handle, reinterpret_cast<Info *>(words.data()));
        };
        REFUSED(call(first_size - 8), -FI_ETOOSMALL, "info->size is");
        OK(call(first_size));
        CHECK(words[0] == first_size && words[first_size / 8] == untouched);
        OK(call(sizeof words));
        CHECK(words[0] == sizeof(Info) && words[sizeof(Info) / 8] == untouched);
    };
    check_query(counter, owner.ops().cntr_query, 88);
    check_query(owner.domain, owner.ops().device_query, 48);

    std::array<uint64_t, 64> words{};
    const auto open = [&](size_t size) {
        words[0] = size;
        const auto *place = reinterpret_cast<fi_vcntr_cntr_attr *>(words.data());
        const int result =
            owner.ops().cntr_open(owner.domain, nullptr, place, &counter, 1, nullptr);
        if (result == 0)
            owner.adopt(&counter->fid);
        return result;
    };
    REFUSED(open(64), -FI_ETOOSMALL, "place->size is");
    OK(open(sizeof words));
    words[72 / 8] = words.back() = 1;
    OK(open(72));
    REFUSED(open(sizeof words), -FI_ENOSYS, "fields that this version does not know");
}

TEST(abi, figures_keep_their_places)
{
    const Domain owner;
    size_t index = 0;
    for (const char *wanted :
         {"traffic rdma_tx_bytes rdma_tx_packets rdma_rx_bytes rdma_rx_packets rx_messages "
          "rx_message_bytes tx_posted_bytes tx_posted_packets ",
          "provider device_counted_ops host_counted_ops outstanding_ops cq_entries "
          "device_cq_entries lanes unexpected_messages unexpected_waiting triggers_fired "
          "triggers_waiting "}) {
        const fi_vcntr_set_kind *kind = nullptr;
        OK(owner.ops().set_kind(index++, &kind));
        std::string names = std::string(kind->name) + ' ';
        for (size_t i = 0; i < kind->count; i++)
            names.append(kind->figures[i].name) += ' ';
        CHECK(names.starts_with(wanted));
    }
}
