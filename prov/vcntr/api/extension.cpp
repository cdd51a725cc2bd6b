// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of <rdma/fi_ext_vcntr.h>.
#include "vcntr/api/extension.hpp"

#include "vcntr/api/ep.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/api/set.hpp"

namespace vcntr::api {
namespace {

template <class T>
constexpr const char *kNoun = std::is_same_v<T, Domain> ? "a domain"
                              : std::is_same_v<T, Cntr> ? "a counter"
                              : std::is_same_v<T, Ep>   ? "an endpoint"
                                                        : "a set";

/// The object behind a handle that no table has vouched for.
template <class T>
T &ours(typename T::Fid *handle)
{
    T *object = T::of(reinterpret_cast<fid *>(handle));
    if (!object)
        throw Error(FI_EINVAL, "that is not %s of vcntr's", kNoun<T>);
    return *object;
}

/// A table entry for a member of T, or for a function that takes a T first. Either can throw.
template <class T, auto Function, class... Args>
int entry(typename T::Fid *handle, Args... args) noexcept
try {
    if constexpr (std::is_void_v<std::invoke_result_t<decltype(Function), T &, Args...>>)
        return std::invoke(Function, ours<T>(handle), args...), 0;
    else
        return std::invoke(Function, ours<T>(handle), args...);
} catch (const std::exception &) {
    return report_exception(FI_LOG_CNTR);
}

/// That of the first counter. There is none for FI_VCNTR_ON_DEVICE.
std::optional<Placement::Wish> wish_in(const fi_vcntr_cntr_attr &attr, size_t count, size_t stride)
{
    // A later header's additions mean nothing while they are 0.
    const auto *bytes = reinterpret_cast<const char *>(&attr);
    if (std::any_of(bytes + sizeof(attr), bytes + attr.size, [](char byte) { return byte != 0; }))
        throw Error(FI_ENOSYS, "the placement has fields that this version does not know");
    if (number(attr.placement) > FI_VCNTR_MIRROR_ON_FLUSH)
        throw Error(FI_EINVAL, "there is no placement %u", number(attr.placement));
    if ((attr.placement == FI_VCNTR_MIRROR_PERIODIC) != (attr.period_us > 0))
        throw Error(FI_EINVAL,
                    "FI_VCNTR_MIRROR_PERIODIC needs a period_us, and no other takes one");

    const Placement::Wish wish{attr.placement, std::chrono::microseconds(attr.period_us),
                               CounterWord::check(attr.value, count, stride, "value"),
                               CounterWord::check(attr.errors, count, stride, "error")};
    if (attr.placement == FI_VCNTR_ON_DEVICE) {
        if (wish.value || wish.errors)
            throw Error(FI_EINVAL, "a counter with FI_VCNTR_ON_DEVICE has no words");
        return std::nullopt;
    }
    if (!wish.value)
        throw Error(FI_EINVAL, "that placement needs a value word");
    if (wish.value.overlaps(wish.errors, count, stride))
        throw Error(FI_EINVAL, "an error word would also be a value word");
    return wish;
}

void open_counters(Domain &domain, const fi_cntr_attr *attr, const fi_vcntr_cntr_attr *place,
                   fid_cntr **counters, size_t count, void *context)
{
    constexpr size_t kMaxAttrSize = 4096;
    given(counters, "cntrs");
    if (count == 0 || count > kMaxObjects)
        throw Error(FI_EINVAL, "count is %zu; it must be from 1 to %zu", count, kMaxObjects);
    if (given(place, "place").size < sizeof(*place) || place->size > kMaxAttrSize)
        throw Error(place->size > kMaxAttrSize ? FI_EINVAL : FI_ETOOSMALL,
                    "place->size is %zu, and must be %zu", place->size, sizeof(*place));
    const size_t stride = place->stride != 0 ? place->stride : sizeof(uint64_t);
    std::optional<Placement::Wish> wish = wish_in(*place, count, stride);

    std::vector<std::unique_ptr<Cntr>> made;
    while (made.size() < count) {
        made.push_back(
            std::make_unique<Cntr>(domain, or_usual(attr), context, wish ? &*wish : nullptr));
        if (wish && made.size() < count)
            *wish = {wish->kind, wish->period, wish->value + stride, wish->errors + stride};
    }
    for (std::unique_ptr<Cntr> &counter : made)
        *counters++ = counter.release();
}

void open_gpu_counter(Domain &domain, const fi_cntr_attr *attr, fid_cntr **counter,
                      fi_vcntr_gpu_cntr *gpu_handle, void *context)
{
    given(counter, "cntr");
    auto words = std::make_unique<gpu::Words>();
    const fi_vcntr_gpu_cntr addresses = words->handle();
    const Placement::Wish wish{FI_VCNTR_IN_MEMORY,
                               {},
                               CounterWord::check(words->word(0), 1, sizeof(uint64_t), "value"),
                               CounterWord::check(words->word(1), 1, sizeof(uint64_t), "error"),
                               {words->bells(), words->promised_bells()}};
    *counter = new Cntr(domain, or_usual(attr), context, &wish, std::move(words));
    if (gpu_handle)
        *gpu_handle = addresses;
}

void query_counter(Cntr &counter, fi_vcntr_cntr_info *info)
{
    counter.query(given(info, "info"));
}

void bind_address(Ep &ep, fi_addr_t address, fid_cntr *counter, uint64_t flags)
{
    ep.core().bind(address, ours<Cntr>(counter), flags);
}

void query_device(const Domain &domain, fi_vcntr_device_info *info)
{
    const Device &device = domain.device();
    if (given(info, "info").size < sizeof(*info))
        throw Error(FI_ETOOSMALL, "info->size is %zu, and must be %zu", info->size, sizeof(*info));
    *info = {sizeof(*info),
             device.transport_name(),
             device.why_no_counters(),
             device.counter_max(),
             device.max_counters(),
             static_cast<uint32_t>(device.limits().max_qp),
             device.port().number(),
             0};
}

int describe_kind(size_t index, const fi_vcntr_set_kind **kind)
{
    if (index >= stats::kinds().size())
        return -FI_ENOENT;
    if (!kind)
        return refuse(FI_EINVAL, "kind is NULL");
    *kind = &stats::kinds()[index];
    return 0;
}

int open_set(Domain &domain, const char *kind, const char *name, fid_vcntr_set **set)
{
    return open<Set>(set, domain, kind, name);
}

} // namespace

fi_vcntr_ops &extension_table()
{
    static constinit auto table = make_table<fi_vcntr_ops>([](fi_vcntr_ops &op) {
        op.cntr_query = entry<Cntr, query_counter>;
        op.cntr_open = entry<Domain, open_counters>;
        op.cntr_arm = entry<Cntr, &Cntr::arm_mirror>;
        op.cntr_flush = entry<Cntr, &Cntr::flush_mirror>;
        op.addr_bind = entry<Ep, bind_address>;
        op.gpu_cntr_open = entry<Domain, open_gpu_counter>;
        op.stream_wait = entry<Cntr, &Cntr::wait_on_stream>;
        op.stream_add = entry<Cntr, &Cntr::add_on_stream>;
        op.device_query = entry<Domain, query_device>;
        op.set_kind = describe_kind;
        op.set_open = entry<Domain, open_set>;
        op.set_attach = entry<Set, &Set::attach>;
        op.set_read = entry<Set, &Set::read>;
        op.set_clear = entry<Set, &Set::clear>;
    });
    return table;
}

} // namespace vcntr::api
