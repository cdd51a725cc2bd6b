// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_rma(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {

template <uint64_t Direction>
ssize_t Ep::post_rma(fi_addr_t address, Request &&request)
{
    if (const int error = check<Direction>(request))
        return error;
    return with_peer(address, [&](Peer &peer) {
        if (request.flags & (kSpecialFlags | kDeferred))
            return post_special({Direction == FI_WRITE ? Op::Kind::write : Op::Kind::read,
                                 &peer,
                                 {request, {}, {}, {}}});
        return Direction == FI_WRITE ? core_.protocol->write(peer, request)
                                     : core_.protocol->read(peer, request);
    });
}

ssize_t Ep::inject_write(const void *buf, size_t len, fi_addr_t to, uint64_t addr, uint64_t key)
{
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
