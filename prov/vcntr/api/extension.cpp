// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of <rdma/fi_ext_vcntr.h>.
#include "vcntr/api/extension.hpp"

#include "vcntr/api/ep.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/api/set.hpp"

namespace vcntr::api {
namespace {

/// The object behind a handle that no table has vouched for.
template <class T>
T &ours(typename T::Fid *handle, const char *what)
{
    T *object = T::of(reinterpret_cast<fid *>(handle));
    if (!object)
        throw Error(FI_EINVAL, "that is not %s of vcntr's", what);
    return *object;
}

/// A table entry for a function that can throw.
template <auto Function, class... Args>
int entry(Args... args) noexcept
{
    try {
        if constexpr (std::is_void_v<decltype(Function(args...))>)
            return Function(args...), 0;
        else
            return Function(args...);
    } catch (const std::exception &) {
        return report_exception(FI_LOG_CNTR);
    }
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

fi_cntr_attr or_usual(const fi_cntr_attr *attr)
{
    fi_cntr_attr usual{};
    usual.wait_obj = FI_WAIT_UNSPEC;
    return attr ? *attr : usual;
}

void open_counters(fid_domain *handle, const fi_cntr_attr *attr, const fi_vcntr_cntr_attr *place,
                   fid_cntr **counters, size_t count, void *context)
{
    constexpr size_t kMaxAttrSize = 4096;
    Domain &domain = ours<Domain>(handle, "a domain");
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

void open_gpu_counter(fid_domain *handle, const fi_cntr_attr *attr, fid_cntr **counter,
                      fi_vcntr_gpu_cntr *gpu_handle, void *context)
{
    Domain &domain = ours<Domain>(handle, "a domain");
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

int wait_on_stream(fid_cntr *counter, uint64_t threshold, CUstream stream)
{
    return ours<Cntr>(counter, "a counter").wait_on_stream(threshold, stream);
}

int add_on_stream(fid_cntr *counter, uint64_t value, CUstream stream)
{
    return ours<Cntr>(counter, "a counter").add_on_stream(value, stream);
}

void query_counter(fid_cntr *counter, fi_vcntr_cntr_info *info)
{
    ours<Cntr>(counter, "a counter").query(given(info, "info"));
}

void arm_counter(fid_cntr *counter, uint64_t threshold)
{
    ours<Cntr>(counter, "a counter").arm_mirror(threshold);
}

void flush_counter(fid_cntr *counter)
{
    ours<Cntr>(counter, "a counter").flush_mirror();
}

void bind_address(fid_ep *ep, fi_addr_t address, fid_cntr *counter, uint64_t flags)
{
    ours<Ep>(ep, "an endpoint").core().bind(address, ours<Cntr>(counter, "a counter"), flags);
}

void query_device(fid_domain *domain, fi_vcntr_device_info *info)
{
    const Device &device = ours<Domain>(domain, "a domain").device();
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
    given(kind, "kind") = &stats::kinds()[index];
    return 0;
}

int open_set(fid_domain *domain, const char *kind, const char *name, fid_vcntr_set **set)
{
    return open<Set>(set, ours<Domain>(domain, "a domain"), kind, name);
}

void attach_set(fid_vcntr_set *set, fid *target, fi_addr_t address)
{
    ours<Set>(set, "a set").attach(target, address);
}

void read_set(fid_vcntr_set *set, uint64_t *values, size_t count)
{
    ours<Set>(set, "a set").read(values, count);
}

void clear_set(fid_vcntr_set *set)
{
    ours<Set>(set, "a set").clear();
}

} // namespace

fi_vcntr_ops &extension_table()
{
    static constinit auto table = make_table<fi_vcntr_ops>([](fi_vcntr_ops &op) {
        op.cntr_query = entry<query_counter>;
        op.cntr_open = entry<open_counters>;
        op.cntr_arm = entry<arm_counter>;
        op.cntr_flush = entry<flush_counter>;
        op.addr_bind = entry<bind_address>;
        op.gpu_cntr_open = entry<open_gpu_counter>;
        op.stream_wait = entry<wait_on_stream>;
        op.stream_add = entry<add_on_stream>;
        op.device_query = entry<query_device>;
        op.set_kind = entry<describe_kind>;
        op.set_open = entry<open_set>;
        op.set_attach = entry<attach_set>;
        op.set_read = entry<read_set>;
        op.set_clear = entry<clear_set>;
    });
    return table;
}

} // namespace vcntr::api
