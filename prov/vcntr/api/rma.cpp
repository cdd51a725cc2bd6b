// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_rma(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {

template <uint64_t Direction>
ssize_t Ep::post_rma(fi_addr_t address, Request &&request)
{
    if (const int error = check<Direction>(request)) [[unlikely]]
        return error;
    return with_peer(address, [&](Peer &peer) {
        if (request.flags & (kSpecialFlags | kDeferred)) [[unlikely]]
            return post_special({Direction == FI_WRITE ? Op::Kind::write : Op::Kind::read,
                                 &peer,
                                 {request, {}, {}, {}}});
        return Direction == FI_WRITE ? core_.protocol->write(peer, request)
                                     : core_.protocol->read(peer, request);
    });
}

/// Takes the protocol's short path, if the call is sound and nothing is in its way.
[[gnu::always_inline]] inline bool Ep::write_at_once(fi_addr_t to, const SmallWrite &write)
{
    EpCore &core = core_;
    return core.engine.lock().if_favourite([&]() __attribute__((always_inline)) {
        Peer *peer = core.known_peer(to);
        return peer && write.data && core.protocol->write_at_once(*peer, write);
    });
}

/// The same for a write that names its counter, or whose address or region has one.
[[gnu::always_inline]] inline bool Ep::write_pooled_at_once(fi_addr_t to, const SmallWrite &write)
{
    const void *counter = nullptr;
    if (write.flags & FI_VCNTR_CNTR) {
        const auto *context = static_cast<const fi_vcntr_context *>(write.context);
        if (!context || (write.flags & kInjected) || !context->cntr)
            return false;
        counter = Cntr::counter_behind(*context->cntr);
    }
    EpCore &core = core_;
    return core.engine.lock().if_favourite([&]() __attribute__((always_inline)) {
        Peer *peer = core.known_peer(to);
        return peer && write.data && core.protocol->write_at_once(*peer, write, counter);
    });
}

ssize_t Ep::inject_write(const void *buf, size_t len, fi_addr_t to, uint64_t addr, uint64_t key)
{
    // With its length known, and nothing loaded before it is needed, a whole word saves registers.
    const auto at_once = [&]() __attribute__((always_inline))
    {
        Peer *peer = core_.known_peer(to);
        return peer && buf &&
               core_.protocol->write_at_once(
                   *peer, {buf, sizeof(uint64_t), addr, key, fid.context, inject_flags()});
    };
    if (len != sizeof(uint64_t)) [[unlikely]]
        return inject_in_full(buf, len, to, addr, key);
    if (core_.engine.lock().if_favourite(at_once)) [[likely]]
        return 0;
    return inject_in_full(buf, sizeof(uint64_t), to, addr, key);
}

ssize_t Ep::inject_in_full(const void *buf, size_t len, fi_addr_t to, uint64_t addr, uint64_t key)
{
    if (const SmallWrite write{buf, len, addr, key, fid.context, inject_flags()};
        write_at_once(to, write) || write_pooled_at_once(to, write))
        return 0;
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post_rma<FI_WRITE>(to,
                              {{&iov, 1}, nullptr, {&remote, 1}, fid.context, 0, inject_flags()});
}

ssize_t Ep::inject_writedata(const void *buf, size_t len, uint64_t data, fi_addr_t to,
                             uint64_t addr, uint64_t key)
{
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post_rma<FI_WRITE>(
        to,
        {{&iov, 1}, nullptr, {&remote, 1}, fid.context, data, inject_flags() | FI_REMOTE_CQ_DATA});
}

ssize_t Ep::writedata(const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                      uint64_t addr, uint64_t key, void *context)
{
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post_rma<FI_WRITE>(
        to, {{&iov, 1}, &desc, {&remote, 1}, context, data, transmit_flags() | FI_REMOTE_CQ_DATA});
}

template <uint64_t Direction, class Pointer>
ssize_t Ep::rma_buffer(Pointer buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
                       uint64_t key, void *context)
{
    if (const SmallWrite write{buf, len, addr, key, context, transmit_flags() | memory_flag(desc)};
        Direction == FI_WRITE && ((!(write.flags & FI_VCNTR_CNTR) && write_at_once(peer, write)) ||
                                  write_pooled_at_once(peer, write)))
        return 0;
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post_rma<Direction>(peer,
                               {{&iov, 1}, &desc, {&remote, 1}, context, 0, transmit_flags()});
}

template <uint64_t Direction>
ssize_t Ep::rma_vector(const iovec *iov, void **desc, size_t count, fi_addr_t peer, uint64_t addr,
                       uint64_t key, void *context)
{
    const fi_rma_iov remote{addr, kMaxTransfer, key};
    const fi_msg_rma message{iov, desc, count, peer, &remote, 1, context, 0};
    return rma_message<Direction>(&message, transmit_defaults_);
}

template <uint64_t Direction>
ssize_t Ep::rma_message(const fi_msg_rma *message, uint64_t flags)
{
    if (Direction == FI_WRITE && message && message->iov_count == 1 && message->msg_iov &&
        message->rma_iov_count == 1 && message->rma_iov && !(flags & ~kTransmitFlags) &&
        message->rma_iov->len >= message->msg_iov->iov_len) {
        const SmallWrite write{message->msg_iov->iov_base,
                               message->msg_iov->iov_len,
                               message->rma_iov->addr,
                               message->rma_iov->key,
                               message->context,
                               flags | core_.forced_transmit_flags |
                                   (message->desc ? memory_flag(*message->desc) : 0)};
        if ((!(flags & FI_VCNTR_CNTR) && write_at_once(message->addr, write)) ||
            write_pooled_at_once(message->addr, write))
            return 0;
    }
    return post_rma<Direction>(message, flags, core_.forced_transmit_flags);
}

template <uint64_t Direction>
ssize_t Ep::post_rma(const fi_msg_rma *message, uint64_t flags, uint64_t own)
{
    constexpr uint64_t kAllowed = kTransmitFlags | (Direction == FI_WRITE ? FI_REMOTE_CQ_DATA : 0);
    if (const int error = check_message(message, flags, kAllowed))
        return error;
    if (const int error = check_list(message->rma_iov, message->rma_iov_count, 1, "rma_iov"))
        return error;
    return post_rma<Direction>(message->addr, {{message->msg_iov, message->iov_count},
                                               message->desc,
                                               {message->rma_iov, message->rma_iov_count},
                                               message->context,
                                               message->data,
                                               flags | own});
}

template ssize_t Ep::post_rma<FI_READ>(const fi_msg_rma *, uint64_t, uint64_t);
template ssize_t Ep::post_rma<FI_WRITE>(const fi_msg_rma *, uint64_t, uint64_t);

fi_ops_rma *Ep::rma_table()
{
    static constinit auto table = make_table<fi_ops_rma>([](fi_ops_rma &op) {
        op.read = Thunk<&Ep::rma_buffer<FI_READ, void *>>::call;
        op.readv = Thunk<&Ep::rma_vector<FI_READ>>::call;
        op.readmsg = Thunk<&Ep::rma_message<FI_READ>>::call;
        op.write = Thunk<&Ep::rma_buffer<FI_WRITE, const void *>>::call;
        op.writev = Thunk<&Ep::rma_vector<FI_WRITE>>::call;
        op.writemsg = Thunk<&Ep::rma_message<FI_WRITE>>::call;
        op.writedata = Thunk<&Ep::writedata>::call;
        op.inject = Thunk<&Ep::inject_write>::call;
        op.injectdata = Thunk<&Ep::inject_writedata>::call;
    });
    return &table;
}

} // namespace vcntr::api
