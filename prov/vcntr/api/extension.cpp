// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of <rdma/fi_ext_vcntr.h>.
#include "vcntr/api/extension.hpp"

#include "vcntr/api/ep.hpp"
#include "vcntr/api/gpu_cntr.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/api/mr.hpp"
#include "vcntr/api/sched.hpp"
#include "vcntr/api/set.hpp"

namespace vcntr::api {
namespace {

template <class T>
constexpr const char *kNoun = std::is_same_v<T, Domain>   ? "a domain"
                              : std::is_same_v<T, Cntr>   ? "a counter"
                              : std::is_same_v<T, Ep>     ? "an endpoint"
                              : std::is_same_v<T, Av>     ? "an address vector"
                              : std::is_same_v<T, Mr>     ? "a region"
                              : std::is_same_v<T, Sched>  ? "a schedule"
                              : std::is_same_v<T, XpuCtx> ? "an XPU context"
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

/// A structure that the caller has filled in, with its size.
template <class Attr>
const Attr &sized(const Attr *attr, const char *name)
{
    constexpr size_t kMaxSize = 4096;
    if (given(attr, name).size < sizeof(*attr) || attr->size > kMaxSize)
        throw Error(attr->size > kMaxSize ? FI_EINVAL : FI_ETOOSMALL,
                    "%s->size is %zu, and must be %zu", name, attr->size, sizeof(*attr));
    // A later header's additions mean nothing while they are 0.
    const auto *bytes = reinterpret_cast<const char *>(attr);
    if (std::any_of(bytes + sizeof(*attr), bytes + attr->size, std::identity()))
        throw Error(FI_ENOSYS, "%s has fields that this version does not know", name);
    return *attr;
}

/// That of the first counter. There is none for FI_VCNTR_ON_DEVICE.
std::optional<Placement::Wish> wish_in(const fi_vcntr_cntr_attr &attr, size_t count, size_t stride,
                                       const CounterWord::Means &means)
{
    if (number(attr.placement) > FI_VCNTR_MIRROR_ON_FLUSH)
        throw Error(FI_EINVAL, "there is no placement %u", number(attr.placement));
    if ((attr.placement == FI_VCNTR_MIRROR_PERIODIC) != (attr.period_us > 0))
        throw Error(FI_EINVAL,
                    "FI_VCNTR_MIRROR_PERIODIC needs a period_us, and no other takes one");

    const Placement::Wish wish{attr.placement, std::chrono::microseconds(attr.period_us),
                               CounterWord::check(attr.value, count, stride, "value", means),
                               CounterWord::check(attr.errors, count, stride, "error", means)};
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
    given(counters, "cntrs");
    if (count == 0 || count > kMaxObjects)
        throw Error(FI_EINVAL, "count is %zu; it must be from 1 to %zu", count, kMaxObjects);
    const size_t stride = sized(place, "place").stride != 0 ? place->stride : sizeof(uint64_t);
    std::optional<Placement::Wish> wish =
        wish_in(*place, count, stride, {domain.core().loopback, domain.worker().chores()});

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
    open_gpu_counters(domain, attr, counter, gpu_handle, 1, context);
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

void open_schedule(Ep &ep, const fi_vcntr_schedule_attr *attr, fid_vcntr_schedule **schedule,
                   fi_vcntr_gpu_schedule *gpu_handle, void *context)
{
    open<Sched>(schedule, ep, sized(attr, "attr"), context);
    if (gpu_handle)
        *gpu_handle = static_cast<Sched *>(*schedule)->handle();
}

void bind_signals(Ep &ep, uint32_t first, fid_cntr *const *handles, size_t count)
{
    if (first > SignalTable::kMaxBound || count > SignalTable::kMaxBound - first)
        throw Error(FI_EINVAL, "an endpoint's last signal is %u", SignalTable::kMaxBound - 1);
    std::vector<Cntr *> counters;
    for (fid_cntr *handle : std::span(&given(handles, "cntrs"), count))
        counters.push_back(&Cntr::given_in(*ep.core().domain, handle, "a signal's counter"));
    ep.core().station().bind_signals(first, counters);
}

int open_xpu_context(Domain &domain, fi_vcntr_xpu_attr *attr, fid_vcntr_xpu_ctx **result,
                     void *context)
{
    return open<XpuCtx>(result, domain, given(attr, "attr"), context);
}

void export_endpoint(Ep &ep, uint64_t flags, fid_vcntr_xpu_ep *exported)
{
    require_flags(flags, 0, "an export to a kernel");
    fid_vcntr_xpu_ep &place = given(exported, "xpu_ep");
    place = ep.core().export_to_kernels();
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
        op.gpu_cntr_open_array = entry<Domain, open_gpu_counters>;
        op.schedule_open = entry<Ep, open_schedule>;
        op.schedule_start = entry<Sched, &Sched::start>;
        op.schedule_wait = entry<Sched, &Sched::wait>;
        op.schedule_done = entry<Sched, &Sched::done>;
        op.stream_schedule_start = entry<Sched, &Sched::start_on_stream>;
        op.stream_schedule_wait = entry<Sched, &Sched::wait_on_stream>;
        op.stream_schedule_done = entry<Sched, &Sched::done_on_stream>;
        op.schedule_abort = entry<Sched, &Sched::abort>;
        op.schedule_query = entry<Sched, &Sched::query>;
        op.signal_bind = entry<Ep, bind_signals>;
        op.xpu_ctx = entry<Domain, open_xpu_context>;
        op.xpu_ctx_query = entry<XpuCtx, query_xpu_context>;
        op.ep_export_xpu = entry<Ep, export_endpoint>;
        op.cntr_export_xpu = entry<Cntr, export_counter>;
        op.av_lookup2 = entry<Av, export_address>;
        op.mr_get_xpu_desc = entry<Mr, export_descriptor>;
    });
    return table;
}

} // namespace vcntr::api
