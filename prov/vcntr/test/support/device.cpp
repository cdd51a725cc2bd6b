// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "device.hpp"

#include "check.hpp"

#include <array>
#include <climits>
#include <dlfcn.h>
#include <unistd.h>

namespace test {

// The library is not linked, because its ibv_* would interpose on those that libfabric uses.
void *shmverbs_symbol(const char *name)
{
    static void *const library =
        dlopen((build_directory() + "/libshmverbs.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    void *symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol == nullptr)
        fail({}, std::string("cannot load libshmverbs.so for ") + name);
    return symbol;
}

std::string build_directory()
{
    std::array<char, PATH_MAX> program{};
    CHECK(readlink("/proc/self/exe", program.data(), program.size() - 1) > 0);
    const std::string path = program.data();
    return path.substr(0, path.rfind("/prov/vcntr/test/"));
}

std::vector<ibv_context *> open_contexts()
{
    constexpr int limit = 256;
    std::vector<ibv_context *> contexts(limit);
    const int count = SHMVERBS(shmverbs_list_contexts)(contexts.data(), limit);
    CHECK_LE(count, limit);
    contexts.resize(count);
    return contexts;
}

ibv_context *Device::model() const
{
    if (context == nullptr)
        skip("it needs the test hooks of shmverbs");
    return context;
}

void Device::pause() const
{
    OK(SHMVERBS(shmverbs_pause)(model(), 1));
}

void Device::resume() const
{
    OK(SHMVERBS(shmverbs_pause)(model(), 0));
}

void Device::set_link(bool up) const
{
    OK(SHMVERBS(shmverbs_set_link)(model(), up));
}

void Device::raise(ibv_event_type event) const
{
    OK(SHMVERBS(shmverbs_raise_event)(model(), event));
}

void Device::inject(shmverbs_fault_kind kind, uint32_t count, uint32_t op_mask, uint32_t skip) const
{
    const shmverbs_fault fault{.kind = kind, .op_mask = op_mask, .skip = skip, .count = count};
    OK(SHMVERBS(shmverbs_inject_fault)(model(), &fault));
}

void Device::drop_handshakes(uint32_t count, uint32_t skip) const
{
    inject(on_srd() ? SHMVERBS_FAULT_LOSE_REQUEST : SHMVERBS_FAULT_DROP_DATAGRAM, count,
           on_srd() ? device_sends : 0, skip);
}

shmverbs_stats Device::stats() const
{
    shmverbs_stats stats{};
    OK(SHMVERBS(shmverbs_query_stats)(model(), &stats, sizeof stats));
    return stats;
}

std::vector<ibv_comp_cntr *> Device::counters(uint32_t op_mask) const
{
    constexpr int limit = 256;
    std::vector<ibv_comp_cntr *> list(limit);
    const int found = SHMVERBS(shmverbs_list_counters)(model(), op_mask, list.data(), limit);
    CHECK_LE(found, limit);
    list.resize(found);
    return list;
}

uint64_t Device::count(uint32_t op_mask) const
{
    uint64_t sum = 0;
    for (ibv_comp_cntr *counter : counters(op_mask)) {
        uint64_t value = 0;
        OK(SHMVERBS(ibv_read_comp_cntr)(counter, &value));
        sum += value;
    }
    return sum;
}

void Device::advance(uint32_t op_mask, uint64_t amount) const
{
    for (ibv_comp_cntr *counter : counters(op_mask))
        OK(SHMVERBS(ibv_inc_comp_cntr)(counter, amount));
}

} // namespace test
