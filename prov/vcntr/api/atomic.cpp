// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_atomic(3).
#include "vcntr/api/transfer.hpp"

#include <rdma/fi_atomic.h>

namespace vcntr::api {
namespace {

using Family = Atomic::Family;

/// A list of elements as the caller gave it.
struct Iocs {
    const fi_ioc *list = nullptr;
    size_t count = 0;
    void *const *descriptors = nullptr;
};

/// In bytes, or more than any atomic has.
size_t size_of(size_t count, size_t element)
{
    return std::min(count, wire::kEagerLimit + 1) * element;
}

/// Checks a list, and turns it into one of bytes. Returns 0 or a negative code.
int to_bytes(const Ep &ep, Iocs iocs, size_t element, const char *name, std::span<iovec> &bytes)
{
    if (const int error = check_list(iocs.list, iocs.count, 1, name))
        return error;
    bytes = bytes.first(iocs.count);
    for (size_t index = 0; index < iocs.count; ++index)
        bytes[index] = {iocs.list[index].addr, size_of(iocs.list[index].count, element)};
    if (ep.core().has_hmem && iocs.descriptors &&
        std::any_of(iocs.descriptors, iocs.descriptors + iocs.count, is_on_gpu))
        return refuse(FI_EOPNOTSUPP, "the %s of an atomic cannot be in GPU memory", name);
    return check_buffers(bytes);
}

/// Every variant comes here, with flags that have been checked.
ssize_t post_lists(Ep &ep, Family family, const fi_msg_atomic *message, uint64_t flags,
                   Iocs compares, Iocs results)
{
    const Atomic atomic = atomic_of(family, message->datatype, message->op);
    const OpKind kind = atomic.fetches() ? OpKind::read : OpKind::write;
    if (const int error = ep.check_direction(kind))
        return error;
    const size_t element = atomic.element_size();
    if (element == 0)
        return refuse(FI_EOPNOTSUPP, "this call has no operation %u on datatype %u",
                      number(message->op), number(message->datatype));

    std::array<std::array<iovec, kIovLimit>, 3> room; // as far as it is used
    std::array<std::span<iovec>, room.size()> lists{};
    std::optional<size_t> length;
    // Every list that the operation uses must be as long as the first.
    const auto take = [&](size_t index, Iocs iocs, const char *name) {
        if (const int error = to_bytes(ep, iocs, element, name, lists[index] = room[index]))
            return error;
        const size_t size = total<iovec>(lists[index], &iovec::iov_len);
        length = length.value_or(size);
        if (*length > max_bytes(atomic))
            return refuse(FI_EMSGSIZE, "this atomic takes at most %zu elements",
                          max_elements(atomic));
        if (size < *length || (size > *length && index + 1 < room.size()))
            return refuse(FI_EINVAL, "the %s does not have the %zu elements of the iov", name,
                          *length / element);
        return 0;
    };
    const Iocs operands{message->msg_iov, message->iov_count, message->desc};
    if (const int error = atomic.changes_target() ? take(0, operands, "iov") : 0)
        return error;
    if (const int error = atomic.compares() ? take(1, compares, "comparev") : 0)
        return error;
    if (const int error = atomic.fetches() ? take(2, results, "resultv") : 0)
        return error;

    if (const int error = check_list(message->rma_iov, message->rma_iov_count, 1, "rma_iov"))
        return error;
    std::array<fi_rma_iov, kIovLimit> targets;
    size_t left = *length;
    for (size_t index = 0; index < message->rma_iov_count; ++index) {
        const fi_rma_ioc &target = message->rma_iov[index];
        targets[index] = {target.addr, std::min(size_of(target.count, element), left), target.key};
        left -= targets[index].len;
    }
    if (left > 0)
        return refuse(FI_EINVAL, "the rma_iov is %zu elements too short", left / element);

    Request request{.local = lists[0],
                    .descriptors = nullptr,
                    .remote = std::span(targets).first(message->rma_iov_count),
                    .context = message->context,
                    .data = message->data,
                    .flags = flags | FI_ATOMIC,
                    .length = *length,
                    .kind = kind,
                    .atomic = atomic,
                    .compares = lists[1],
                    .results = lists[2]};
    return ep.post_checked(message->addr, request);
}

/// The same, compiled as one function for lists of one entry.
template <Family Of>
[[gnu::noinline, gnu::flatten]] ssize_t post_singles(Ep &ep, const fi_msg_atomic &given,
                                                     uint64_t flags, const Iocs &compares,
                                                     const Iocs &results)
{
    fi_msg_atomic message = given;
    message.iov_count = message.rma_iov_count = 1;
    return ep.conclude(post_lists(ep, Of, &message, flags, {compares.list, 1, compares.descriptors},
                                  {results.list, 1, results.descriptors}));
}

/// `flags` and `own` are as for post_message().
[[gnu::always_inline]] inline ssize_t post_atomic(fid_ep *handle, Family family,
                                                  const fi_msg_atomic *message, uint64_t flags,
                                                  uint64_t own, Iocs compares, Iocs results)
{
    Ep &ep = ep_of(handle);
    if (flags & FI_TAGGED)
        return ep.conclude(refuse(FI_EBADFLAGS, "atomics on tagged buffers are not supported"));
    if (const int error = check_message(message, flags, kTransmitFlags | FI_REMOTE_CQ_DATA))
        return ep.conclude(error);
    flags |= own;
    if (message->iov_count == 1 && message->rma_iov_count == 1) {
        if (family == Family::base)
            return post_singles<Family::base>(ep, *message, flags, compares, results);
        if (family == Family::fetching && results.count == 1)
            return post_singles<Family::fetching>(ep, *message, flags, compares, results);
        if (compares.count == 1 && results.count == 1)
            return post_singles<Family::comparing>(ep, *message, flags, compares, results);
    }
    return ep.conclude(post_lists(ep, family, message, flags, compares, results));
}

ssize_t compwritemsg(fid_ep *ep, const fi_msg_atomic *message, const fi_ioc *compares,
                     void **compare_desc, size_t compare_count, fi_ioc *results, void **result_desc,
                     size_t result_count, uint64_t flags)
{
    return post_atomic(
        ep, Family::comparing, message, flags, ep_of(ep).core().forced_transmit_flags,
        {compares, compare_count, compare_desc}, {results, result_count, result_desc});
}

ssize_t readwritemsg(fid_ep *ep, const fi_msg_atomic *message, fi_ioc *results, void **result_desc,
                     size_t result_count, uint64_t flags)
{
    return post_atomic(ep, Family::fetching, message, flags, ep_of(ep).core().forced_transmit_flags,
                       {}, {results, result_count, result_desc});
}

ssize_t writemsg(fid_ep *ep, const fi_msg_atomic *message, uint64_t flags)
{
    return post_atomic(ep, Family::base, message, flags, ep_of(ep).core().forced_transmit_flags, {},
                       {});
}

/// The other variants have one target, which is as long as it needs to be. Their last parameters
/// are alike.
[[gnu::always_inline]] inline ssize_t post_to(fid_ep *ep, Family family, uint64_t flags,
                                              Iocs operands, Iocs compares, Iocs results,
                                              fi_addr_t to, uint64_t addr, uint64_t key,
                                              fi_datatype datatype, fi_op op, void *context)
{
    const fi_rma_ioc target{addr, SIZE_MAX, key};
    const fi_msg_atomic message{operands.list,  const_cast<void **>(operands.descriptors),
                                operands.count, to,
                                &target,        1,
                                datatype,       op,
                                context,        0};
    return post_atomic(ep, family, &message, 0, flags, compares, results);
}

template <class... Rest>
ssize_t compwritev(fid_ep *ep, const fi_ioc *iov, void **desc, size_t count, const fi_ioc *compares,
                   void **compare_desc, size_t compare_count, fi_ioc *results, void **result_desc,
                   size_t result_count, Rest... rest)
{
    return post_to(ep, Family::comparing, ep_of(ep).transmit_flags(), {iov, count, desc},
                   {compares, compare_count, compare_desc}, {results, result_count, result_desc},
                   rest...);
}

template <class... Rest>
ssize_t readwritev(fid_ep *ep, const fi_ioc *iov, void **desc, size_t count, fi_ioc *results,
                   void **result_desc, size_t result_count, Rest... rest)
{
    return post_to(ep, Family::fetching, ep_of(ep).transmit_flags(), {iov, count, desc}, {},
                   {results, result_count, result_desc}, rest...);
}

template <class... Rest>
ssize_t writev(fid_ep *ep, const fi_ioc *iov, void **desc, size_t count, Rest... rest)
{
    return post_to(ep, Family::base, ep_of(ep).transmit_flags(), {iov, count, desc}, {}, {},
                   rest...);
}

template <class... Rest>
ssize_t compwrite(fid_ep *ep, const void *buf, size_t count, void *desc, const void *compare,
                  void *compare_desc, void *result, void *result_desc, Rest... rest)
{
    std::array<fi_ioc, 3> iocs{
        {{const_cast<void *>(buf), count}, {const_cast<void *>(compare), count}, {result, count}}};
    return compwritev(ep, &iocs[0], &desc, 1, &iocs[1], &compare_desc, 1, &iocs[2], &result_desc, 1,
                      rest...);
}

template <class... Rest>
ssize_t readwrite(fid_ep *ep, const void *buf, size_t count, void *desc, void *result,
                  void *result_desc, Rest... rest)
{
    std::array<fi_ioc, 2> iocs{{{const_cast<void *>(buf), count}, {result, count}}};
    return readwritev(ep, &iocs[0], &desc, 1, &iocs[1], &result_desc, 1, rest...);
}

template <class... Rest>
ssize_t write(fid_ep *ep, const void *buf, size_t count, void *desc, Rest... rest)
{
    const fi_ioc ioc{const_cast<void *>(buf), count};
    return api::writev(ep, &ioc, &desc, 1, rest...);
}

template <class... Rest>
ssize_t inject(fid_ep *ep, const void *buf, size_t count, Rest... rest)
{
    const fi_ioc ioc{const_cast<void *>(buf), count};
    return post_to(ep, Family::base, ep_of(ep).inject_flags(), {&ioc, 1}, {}, {}, rest...,
                   ep->fid.context);
}

template <Family Of>
int valid(fid_ep * /*ep*/, fi_datatype datatype, fi_op op, size_t *count) noexcept
{
    const Atomic atomic = atomic_of(Of, datatype, op);
    if (atomic.element_size() == 0)
        return -FI_EOPNOTSUPP;
    if (count)
        *count = max_elements(atomic);
    return 0;
}

} // namespace

ssize_t defer_atomic(fid_ep *ep, fi_deferred_work &work)
{
    const auto post = [&](const auto &op, Family family, Iocs compares, Iocs results) {
        fi_msg_atomic message = op.msg;
        message.context = &work;
        return post_atomic(ep, family, &message, op.flags, Ep::kDeferred, compares, results);
    };
    const auto iocs = [](const auto &list) {
        return Iocs{list.msg_iov, list.iov_count, list.desc};
    };
    if (work.op_type == FI_OP_ATOMIC)
        return post(*work.op.atomic, Family::base, {}, {});
    if (work.op_type == FI_OP_FETCH_ATOMIC)
        return post(*work.op.fetch_atomic, Family::fetching, {}, iocs(work.op.fetch_atomic->fetch));
    const fi_op_compare_atomic &op = *work.op.compare_atomic;
    return post(op, Family::comparing, iocs(op.compare), iocs(op.fetch));
}

fi_ops_atomic *atomic_table()
{
    static constinit auto table = make_table<fi_ops_atomic>([](fi_ops_atomic &op) {
        op.write = write;
        op.writev = writev;
        op.writemsg = writemsg;
        op.inject = inject;
        op.readwrite = readwrite;
        op.readwritev = readwritev;
        op.readwritemsg = readwritemsg;
        op.compwrite = compwrite;
        op.compwritev = compwritev;
        op.compwritemsg = compwritemsg;
        op.writevalid = valid<Family::base>;
        op.readwritevalid = valid<Family::fetching>;
        op.compwritevalid = valid<Family::comparing>;
    });
    return &table;
}

} // namespace vcntr::api
