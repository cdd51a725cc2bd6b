// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_atomic(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

using Family = Atomic::Family;

/// A list of elements as the caller gave it.
struct Iocs {
    const fi_ioc *list = nullptr;
    size_t count = 0;
    void *const *descriptors = nullptr;
};

/// A call in any of its variants.
struct AtomicCall {
    Family family;
    fi_msg_atomic message;
    uint64_t flags;
    Iocs compares{};
    Iocs results{};
};

/// In bytes, or more than any atomic has.
size_t size_of(size_t count, size_t element)
{
    return std::min(count, wire::kEagerLimit + 1) * element;
}

/// A list in bytes.
class Buffers {
public:
    /// Returns 0 or a negative code.
    int take(Iocs iocs, size_t element, const char *name)
    {
        if (const int error = check_list(iocs.list, iocs.count, 1, name))
            return error;
        for (const fi_ioc &ioc : std::span(iocs.list, iocs.count))
            list_[count_++] = {ioc.addr, size_of(ioc.count, element)};
        return 0;
    }
    std::span<const iovec> all() const { return {list_.data(), count_}; }
    size_t length() const { return total(all(), &iovec::iov_len); }

private:
    std::array<iovec, kIovLimit> list_{};
    size_t count_ = 0;
};

fi_ioc as_ioc(const void *buffer, size_t count)
{
    return {const_cast<void *>(buffer), count};
}

/// The target of the variants that give no length for it.
fi_rma_ioc open_ended(uint64_t addr, uint64_t key)
{
    return {addr, SIZE_MAX, key};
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

/// Each of these is a table entry, and leads to post().
struct Ep::AtomicCalls {
    static Ep &of(fid_ep *ep) { return *static_cast<Ep *>(ep); }

    static ssize_t post(Ep &ep, const AtomicCall &call) noexcept;

    static ssize_t compare_message(fid_ep *ep, const fi_msg_atomic *message, const fi_ioc *compares,
                                   void **compare_desc, size_t compare_count, fi_ioc *results,
                                   void **result_desc, size_t result_count, uint64_t flags)
    {
        return by_message(ep, Family::comparing, message, flags,
                          {compares, compare_count, compare_desc},
                          {results, result_count, result_desc});
    }
    static ssize_t fetch_message(fid_ep *ep, const fi_msg_atomic *message, fi_ioc *results,
                                 void **result_desc, size_t result_count, uint64_t flags)
    {
        return by_message(ep, Family::fetching, message, flags, {},
                          {results, result_count, result_desc});
    }
    static ssize_t base_message(fid_ep *ep, const fi_msg_atomic *message, uint64_t flags)
    {
        return by_message(ep, Family::base, message, flags, {}, {});
    }
    static ssize_t by_message(fid_ep *ep, Family family, const fi_msg_atomic *message,
                              uint64_t flags, Iocs compares, Iocs results, uint64_t own = 0)
    {
        if (flags & FI_TAGGED)
            return refuse(FI_EBADFLAGS, "atomics on tagged buffers are not supported");
        if (const int error = check_message(message, flags, kTransmitFlags | FI_REMOTE_CQ_DATA))
            return error;
        flags |= own != 0 ? own : of(ep).core_.forced_transmit_flags;
        return post(of(ep), {family, *message, flags, compares, results});
    }

    static ssize_t compare_vector(fid_ep *ep, const fi_ioc *iov, void **desc, size_t count,
                                  const fi_ioc *compares, void **compare_desc, size_t compare_count,
                                  fi_ioc *results, void **result_desc, size_t result_count,
                                  fi_addr_t to, uint64_t addr, uint64_t key, fi_datatype datatype,
                                  fi_op op, void *context)
    {
        const fi_rma_ioc target = open_ended(addr, key);
        return post(of(ep), {Family::comparing,
                             {iov, desc, count, to, &target, 1, datatype, op, context, 0},
                             of(ep).transmit_flags(),
                             {compares, compare_count, compare_desc},
                             {results, result_count, result_desc}});
    }
    static ssize_t fetch_vector(fid_ep *ep, const fi_ioc *iov, void **desc, size_t count,
                                fi_ioc *results, void **result_desc, size_t result_count,
                                fi_addr_t to, uint64_t addr, uint64_t key, fi_datatype datatype,
                                fi_op op, void *context)
    {
        const fi_rma_ioc target = open_ended(addr, key);
        return post(of(ep), {Family::fetching,
                             {iov, desc, count, to, &target, 1, datatype, op, context, 0},
                             of(ep).transmit_flags(),
                             {},
                             {results, result_count, result_desc}});
    }
    static ssize_t base_vector(fid_ep *ep, const fi_ioc *iov, void **desc, size_t count,
                               fi_addr_t to, uint64_t addr, uint64_t key, fi_datatype datatype,
                               fi_op op, void *context)
    {
        const fi_rma_ioc target = open_ended(addr, key);
        return post(of(ep), {Family::base,
                             {iov, desc, count, to, &target, 1, datatype, op, context, 0},
                             of(ep).transmit_flags()});
    }

    static ssize_t compare(fid_ep *ep, const void *buf, size_t count, void *desc,
                           const void *compare, void *compare_desc, void *result, void *result_desc,
                           fi_addr_t to, uint64_t addr, uint64_t key, fi_datatype datatype,
                           fi_op op, void *context)
    {
        std::array iocs{as_ioc(buf, count), as_ioc(compare, count), as_ioc(result, count)};
        return compare_vector(ep, &iocs[0], &desc, 1, &iocs[1], &compare_desc, 1, &iocs[2],
                              &result_desc, 1, to, addr, key, datatype, op, context);
    }
    static ssize_t fetch(fid_ep *ep, const void *buf, size_t count, void *desc, void *result,
                         void *result_desc, fi_addr_t to, uint64_t addr, uint64_t key,
                         fi_datatype datatype, fi_op op, void *context)
    {
        std::array iocs{as_ioc(buf, count), as_ioc(result, count)};
        return fetch_vector(ep, &iocs[0], &desc, 1, &iocs[1], &result_desc, 1, to, addr, key,
                            datatype, op, context);
    }
    static ssize_t base(fid_ep *ep, const void *buf, size_t count, void *desc, fi_addr_t to,
                        uint64_t addr, uint64_t key, fi_datatype datatype, fi_op op, void *context)
    {
        const fi_ioc ioc = as_ioc(buf, count);
        return base_vector(ep, &ioc, &desc, 1, to, addr, key, datatype, op, context);
    }
    static ssize_t inject(fid_ep *ep, const void *buf, size_t count, fi_addr_t to, uint64_t addr,
                          uint64_t key, fi_datatype datatype, fi_op op)
    {
        const fi_ioc ioc = as_ioc(buf, count);
        const fi_rma_ioc target = open_ended(addr, key);
        return post(of(ep), {Family::base,
                             {&ioc, nullptr, 1, to, &target, 1, datatype, op, ep->fid.context, 0},
                             of(ep).inject_flags()});
    }
};

ssize_t Ep::AtomicCalls::post(Ep &ep, const AtomicCall &call) noexcept
try {
    const fi_msg_atomic &message = call.message;
    const Atomic atomic = atomic_of(call.family, message.datatype, message.op);
    if (const uint64_t direction = atomic.fetches() ? FI_READ : FI_WRITE;
        !(ep.core_.usable & direction))
        return ep.refuse_direction(direction);
    const size_t element = atomic.element_size();
    if (element == 0)
        return refuse(FI_EOPNOTSUPP, "this call has no operation %u on datatype %u",
                      number(message.op), number(message.datatype));

    // Every list that the operation uses must be as long as the first.
    Buffers operands;
    Buffers compares;
    Buffers results;
    std::optional<size_t> length;
    for (const auto &[used, buffers, iocs, name] :
         {std::tuple{atomic.changes_target(), &operands,
                     Iocs{message.msg_iov, message.iov_count, message.desc}, "iov"},
          {atomic.compares(), &compares, call.compares, "comparev"},
          {atomic.fetches(), &results, call.results, "resultv"}}) {
        if (!used)
            continue;
        if (const int error = buffers->take(iocs, element, name))
            return error;
        if (const int error = check_buffers(buffers->all()))
            return error;
        if (ep.core_.has_hmem && iocs.descriptors &&
            std::any_of(iocs.descriptors, iocs.descriptors + iocs.count, is_on_gpu))
            return refuse(FI_EOPNOTSUPP, "the %s of an atomic cannot be in GPU memory", name);
        length = length.value_or(buffers->length());
        if (*length > max_elements(atomic) * element)
            return refuse(FI_EMSGSIZE, "this atomic takes at most %zu elements",
                          max_elements(atomic));
        if (buffers->length() < *length || (buffers != &results && buffers->length() > *length))
            return refuse(FI_EINVAL, "the %s does not have the %zu elements of the iov", name,
                          *length / element);
    }

    if (const int error = check_list(message.rma_iov, message.rma_iov_count, 1, "rma_iov"))
        return error;
    std::array<fi_rma_iov, kIovLimit> targets{};
    size_t left = *length;
    for (size_t index = 0; index < message.rma_iov_count; ++index) {
        const fi_rma_ioc &target = message.rma_iov[index];
        targets[index] = {target.addr, std::min(size_of(target.count, element), left), target.key};
        left -= targets[index].len;
    }
    if (left > 0)
        return refuse(FI_EINVAL, "the rma_iov is %zu elements too short", left / element);

    const AtomicRequest request{{operands.all(), nullptr,
                                 std::span(targets).first(message.rma_iov_count), message.context,
                                 message.data, call.flags | FI_ATOMIC, 0, *length},
                                atomic,
                                compares.all(),
                                results.all()};
    return ep.with_peer(message.addr, [&](Peer &peer) {
        if (request.flags & (kSpecialFlags | kDeferred))
            return ep.post_special(
                {atomic.fetches() ? Op::Kind::read : Op::Kind::write, &peer, request});
        return ep.core_.protocol->atomic(peer, request);
    });
} catch (const std::exception &) {
    return report_exception(FI_LOG_EP_DATA);
}

ssize_t Ep::defer_atomic(fi_deferred_work &work)
{
    const auto post = [&](const auto &op, Family family, Iocs compares, Iocs results) {
        fi_msg_atomic message = op.msg;
        message.context = &work;
        return AtomicCalls::by_message(this, family, &message, op.flags, compares, results,
                                       kDeferred);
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

fi_ops_atomic *Ep::atomic_table()
{
    static constinit auto table = make_table<fi_ops_atomic>([](fi_ops_atomic &op) {
        op.write = AtomicCalls::base;
        op.writev = AtomicCalls::base_vector;
        op.writemsg = AtomicCalls::base_message;
        op.inject = AtomicCalls::inject;
        op.readwrite = AtomicCalls::fetch;
        op.readwritev = AtomicCalls::fetch_vector;
        op.readwritemsg = AtomicCalls::fetch_message;
        op.compwrite = AtomicCalls::compare;
        op.compwritev = AtomicCalls::compare_vector;
        op.compwritemsg = AtomicCalls::compare_message;
        op.writevalid = valid<Family::base>;
        op.readwritevalid = valid<Family::fetching>;
        op.compwritevalid = valid<Family::comparing>;
    });
    return &table;
}

} // namespace vcntr::api
