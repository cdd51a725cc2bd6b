// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/domain.hpp"

#include "util/setting.hpp"
#include "vcntr/api/cntr.hpp"
#include "vcntr/api/extension.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/api/mr.hpp"
#include "vcntr/api/sep.hpp"
#include "vcntr/api/work_queue.hpp"

namespace vcntr::api {
namespace {

Device::Name find_device(const fi_info &info, const Settings &settings)
{
    if (const std::string why = mismatch(info); !why.empty())
        throw Error(FI_EINVAL, "cannot open a domain: %s", why.c_str());
    const char *name = given(info.domain_attr, "info->domain_attr").name;
    const std::string wanted = name ? util::normalised(name) : settings.device;
    for (const Device::Name &device : Device::list(true))
        if (wanted.empty() ? !device.why_unusable : wanted == util::normalised(device.text))
            return device;
    throw Error(FI_ENODEV, "there is no device \"%s\"", wanted.c_str());
}

/// A raw key is the key's low bytes, so there is nothing to keep.
void map_raw_key(const struct fi_mr_map_raw &raw)
{
    require_flags(raw.flags, 0, "mapping a raw key");
    if (raw.key_size == 0 || raw.key_size > sizeof(uint64_t))
        throw Error(FI_EINVAL, "a raw key has up to 8 bytes, and not %zu", raw.key_size);
    std::memcpy(&(given(raw.key, "key") = 0), &given(raw.raw_key, "raw_key"), raw.key_size);
}

/// The base_mr, which the structure has had since libfabric 2.0.
const void *base_of(const fi_mr_attr &attr)
{
    struct Tail {
        uint64_t device;
        void *hmem_data;
        size_t page_size;
        const void *base_mr;
    } tail{};
    std::memcpy(&tail, reinterpret_cast<const char *>(&attr) + offsetof(fi_mr_attr, device),
                sizeof(tail));
    return tail.base_mr;
}

} // namespace

Domain::Domain(Fabric &fabric, const fi_info &info, void *context)
    : Object(context), fabric_(use(fabric)), device_name_(find_device(info, settings_)),
      mr_mode_(modes_of(info)),
      provides_keys_((mr_mode_ & FI_MR_PROV_KEY) && ((info.domain_attr->mr_mode & ~FI_MR_HMEM) ||
                                                     (info.caps & (FI_RMA | FI_ATOMIC)))),
      key_size_(api::key_size(mr_mode_, info.domain_attr->mr_key_size)),
      has_hmem_(info.caps & FI_HMEM),
      // A trigger can join any counter to any context, and GPU counters fail together.
      shards_(device_name_, settings_,
              {.host_memory = !has_hmem_,
               .translated_keys = (~mr_mode_ & (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR)) != 0,
               .automatic_progress = info.domain_attr->data_progress == FI_PROGRESS_AUTO,
               .tclass = info.domain_attr->tclass},
              info.caps & (FI_TRIGGER | FI_HMEM))
{
    static constinit auto table = make_table<fi_ops_domain>([](fi_ops_domain &entry) {
        entry.av_open = Thunk<&Domain::open_av>::call;
        entry.cq_open = Thunk<&Domain::open_cq>::call;
        entry.cntr_open = Thunk<&Domain::open_cntr>::call;
        entry.endpoint = Thunk<&Domain::open_endpoint>::call;
        entry.endpoint2 = Thunk<&Domain::open_endpoint_with>::call;
        entry.scalable_ep = Thunk<&Domain::open_scalable>::call;
        entry.poll_open = unsupported;
        entry.stx_ctx = Thunk<&Domain::open_shared>::call;
        entry.srx_ctx = unsupported;
        entry.query_atomic = Thunk<&Domain::query_atomic>::call;
        entry.query_collective = unsupported;
    });
    static constinit auto mr_table = make_table<fi_ops_mr>([](fi_ops_mr &entry) {
        entry.reg = Thunk<&Domain::register_buffer>::call;
        entry.regv = Thunk<&Domain::register_vector>::call;
        entry.regattr = Thunk<&Domain::register_attr>::call;
    });
    ops = &table;
    mr = &mr_table;
}

int Domain::bind(struct fid *other, uint64_t flags)
{
    Eq *eq = Eq::of(other);
    if (!eq || eq_)
        throw Error(FI_EINVAL, "only an event queue can be bound to a domain, and only one");
    require_flags(flags, 0, "a domain's event queue: registration is synchronous");
    eq_ = use(*eq);
    return 0;
}

int Domain::control(int command, void *argument)
{
    auto *work = static_cast<fi_deferred_work *>(argument);
    switch (command) {
    case FI_QUEUE_WORK:
        return queue_work(*this, given(work, "the work"));
    case FI_CANCEL_WORK:
        return cancel_work(*this, given(work, "the work"));
    case FI_FLUSH_WORK:
        return flush_work(*this, argument);
    case FI_MAP_RAW_MR:
        map_raw_key(given(static_cast<const struct fi_mr_map_raw *>(argument), "the argument"));
        return 0;
    case FI_UNMAP_KEY:
        return 0;
    default:
        return Object::control(command, argument);
    }
}

int Domain::open_ops(const char *name, uint64_t flags, void **result, void *context)
{
    if (!name || std::string_view(name) != FI_VCNTR_OPS_1)
        return Object::open_ops(name, flags, result, context);
    require_flags(flags, 0, FI_VCNTR_OPS_1);
    given(result, "ops") = &extension_table();
    return 0;
}

int Domain::open_av(fi_av_attr *attr, fid_av **av, void *context)
{
    return open<Av>(av, *this, given(attr, "attr"), context);
}

int Domain::open_cq(fi_cq_attr *attr, fid_cq **cq, void *context)
{
    return open<Cq>(cq, *this, given(attr, "attr"), context);
}

int Domain::open_cntr(fi_cntr_attr *attr, fid_cntr **cntr, void *context)
{
    return open<Cntr>(cntr, *this, or_usual(attr), context);
}

int Domain::open_endpoint(fi_info *info, fid_ep **ep, void *context)
{
    return open_endpoint_with(info, ep, 0, context);
}

int Domain::open_endpoint_with(fi_info *info, fid_ep **ep, uint64_t flags, void *context)
{
    return open<Ep>(ep, *this, given(info, "info"), flags, context);
}

int Domain::open_scalable(fi_info *info, fid_ep **sep, void *context)
{
    return open<Sep>(sep, *this, given(info, "info"), context);
}

int Domain::open_shared(fi_tx_attr *attr, fid_stx **stx, void *context)
{
    return open<Stx>(stx, *this, attr, context);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a table entry
int Domain::query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr *attr, uint64_t flags)
{
    constexpr uint64_t kFamilies = FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC;
    require_flags(flags, kFamilies | FI_TAGGED | FI_HMEM, "fi_query_atomic");
    if ((flags & kFamilies) == kFamilies)
        throw Error(FI_EBADFLAGS, "an atomic fetches or compares, and cannot be asked to do both");
    const Atomic atomic = atomic_of(flags & FI_COMPARE_ATOMIC ? Atomic::Family::comparing
                                    : flags & FI_FETCH_ATOMIC ? Atomic::Family::fetching
                                                              : Atomic::Family::base,
                                    datatype, op);
    if ((flags & (FI_TAGGED | FI_HMEM)) || atomic.element_size() == 0)
        return -FI_EOPNOTSUPP;
    if (attr)
        *attr = {max_elements(atomic), atomic.element_size()};
    return 0;
}

int Domain::register_buffer(const void *buffer, size_t length, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr **region, void *context)
{
    if (flags & kInDmabuf)
        throw Error(FI_EBADFLAGS, "FI_MR_DMABUF needs fi_mr_regattr(), which can name a dmabuf");
    const iovec iov{const_cast<void *>(buffer), length};
    return register_vector(&iov, 1, access, offset, key, flags, region, context);
}

int Domain::register_vector(const iovec *iov, size_t count, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr **region, void *context)
{
    fi_mr_attr attr{};
    attr.mr_iov = iov;
    attr.iov_count = count;
    attr.access = access;
    attr.offset = offset;
    attr.requested_key = key;
    attr.context = context;
    return open<Mr>(region, *this, attr, flags);
}

int Domain::register_attr(const fi_mr_attr *attr, uint64_t flags, fid_mr **region)
{
    if (FI_VERSION_GE(api_version(), FI_VERSION(2, 0)) && base_of(given(attr, "attr")))
        throw Error(FI_EOPNOTSUPP,
                    "base_mr must be NULL: register that part of the memory by itself");
    return open<Mr>(region, *this, given(attr, "attr"), flags);
}

} // namespace vcntr::api
