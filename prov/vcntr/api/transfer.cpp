// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The data transfer calls. Each variant fills in a Request, and all take one path from there.
#include "vcntr/api/ep.hpp"
#include "vcntr/api/info.hpp"

namespace vcntr::api {
namespace {

/// Some programs repeat the kind of transfer among a call's flags.
constexpr uint64_t kRedundantFlags = FI_MSG | FI_RMA | kDirections;

iovec as_iov(const void *buffer, size_t length)
{
    return {const_cast<void *>(buffer), length};
}

/// Checks what only the vector variants can get wrong, before a span is made of it.
int check_list(const void *list, size_t count, size_t least, const char *name)
{
    if (count < least || count > kIovLimit || (!list && count > 0)) [[unlikely]]
        return refuse(FI_EINVAL, "the %s at %p has %zu entries; it must have from %zu to %zu", name,
                      list, count, least, kIovLimit);
    return 0;
}

/// The same for the message variants.
template <class Message>
int check_message(const Message *message, uint64_t flags, uint64_t allowed)
{
    if (!message) [[unlikely]]
        return refuse(FI_EINVAL, "msg is NULL");
    if (const uint64_t bad = flags & ~(allowed | kRedundantFlags)) [[unlikely]]
        return refuse(FI_EBADFLAGS, "flags 0x%" PRIx64 " are not supported for this call", bad);
    return check_list(message->msg_iov, message->iov_count, 0, "iov");
}

/// The sum of the lengths, or more than kMaxTransfer.
template <class Part>
size_t total(std::span<const Part> parts, size_t Part::*length)
{
    size_t sum = 0;
    for (const Part &part : parts)
        sum += std::min(part.*length, kMaxTransfer + 1);
    return sum;
}

/// Checks the buffers, and sets the request's length.
template <uint64_t Direction>
int measure(Request &request, size_t max_size)
{
    for (const iovec &part : request.local)
        if (!part.iov_base && part.iov_len > 0) [[unlikely]]
            return refuse(FI_EINVAL, "a buffer of %zu bytes is NULL", part.iov_len);
    request.length = total(request.local, &iovec::iov_len);

    const bool injects =
        (Direction == FI_SEND || Direction == FI_WRITE) && request.flags & FI_INJECT;
    const size_t limit = injects ? kInjectSize : max_size;
    if (Direction != FI_RECV && request.length > limit) [[unlikely]]
        return refuse(FI_EMSGSIZE, "the transfer is longer than %s, which is %zu",
                      injects ? "inject_size" : "max_msg_size", limit);

    if constexpr (Direction == FI_READ || Direction == FI_WRITE)
        if (const size_t room = total(request.remote, &fi_rma_iov::len); room < request.length)
            [[unlikely]]
            return refuse(FI_EINVAL, "the transfer has %zu bytes, and its rma_iov only %zu",
                          request.length, room);
    return 0;
}

} // namespace

template <uint64_t Direction>
ssize_t Ep::post(fi_addr_t address, Request &&request)
{
    if (!(core_.usable & Direction)) [[unlikely]]
        return refuse_direction(Direction);
    if (const int error = measure<Direction>(request, core_.max_size)) [[unlikely]]
        return error;

    const util::Guard guard(core_.engine.lock());
    if constexpr (Direction == FI_RECV)
        return core_.protocol->receive(request);

    Peer *peer = core_.peer(address);
    if (!peer) [[unlikely]]
        return refuse(FI_EINVAL, "address %" PRIu64 " is not in the address vector", address);
    if constexpr (Direction == FI_SEND)
        return core_.protocol->send(*peer, request);
    else if constexpr (Direction == FI_WRITE)
        return core_.protocol->write(*peer, request);
    else
        return core_.protocol->read(*peer, request);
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

int Ep::refuse_direction(uint64_t direction) const
{
    if (core_.usable == 0)
        return refuse(FI_EOPBADSTATE, "the endpoint is not enabled: call fi_enable first");
    std::array<char, 64> name{};
    return refuse(FI_EOPNOTSUPP, "the endpoint was opened without the capability %s",
                  fi_tostr_r(name.data(), name.size(), &direction, FI_TYPE_CAPS));
}

ssize_t Ep::recv(void *buf, size_t len, void *desc, fi_addr_t from, void *context)
{
    const iovec iov{buf, len};
    return recvv(&iov, &desc, 1, from, context);
}

ssize_t Ep::recvv(const iovec *iov, void **desc, size_t count, fi_addr_t from, void *context)
{
    const fi_msg message{iov, desc, count, from, context, 0};
    return recvmsg(&message, receive_defaults_);
}

ssize_t Ep::recvmsg(const fi_msg *message, uint64_t flags)
{
    if (const int error = check_message(message, flags, kReceiveFlags))
        return error;
    return post<FI_RECV>(message->addr, {{message->msg_iov, message->iov_count},
                                         message->desc,
                                         {},
                                         message->context,
                                         0,
                                         flags | core_.forced_receive_flags});
}

ssize_t Ep::send(const void *buf, size_t len, void *desc, fi_addr_t to, void *context)
{
    const iovec iov = as_iov(buf, len);
    return post<FI_SEND>(to, {{&iov, 1}, &desc, {}, context, 0, transmit_flags()});
}

ssize_t Ep::sendv(const iovec *iov, void **desc, size_t count, fi_addr_t to, void *context)
{
    const fi_msg message{iov, desc, count, to, context, 0};
    return sendmsg(&message, transmit_defaults_);
}

ssize_t Ep::sendmsg(const fi_msg *message, uint64_t flags)
{
    if (const int error = check_message(message, flags, kTransmitFlags | FI_REMOTE_CQ_DATA))
        return error;
    return post<FI_SEND>(message->addr, {{message->msg_iov, message->iov_count},
                                         message->desc,
                                         {},
                                         message->context,
                                         message->data,
                                         flags | core_.forced_transmit_flags});
}

ssize_t Ep::senddata(const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                     void *context)
{
    const iovec iov = as_iov(buf, len);
    return post<FI_SEND>(
        to, {{&iov, 1}, &desc, {}, context, data, transmit_flags() | FI_REMOTE_CQ_DATA});
}

// An inject has no context of its own, so its error entry carries the endpoint's.

ssize_t Ep::inject(const void *buf, size_t len, fi_addr_t to)
{
    const iovec iov = as_iov(buf, len);
    return post<FI_SEND>(to, {{&iov, 1}, nullptr, {}, fid.context, 0, inject_flags()});
}

ssize_t Ep::injectdata(const void *buf, size_t len, uint64_t data, fi_addr_t to)
{
    const iovec iov = as_iov(buf, len);
    return post<FI_SEND>(
        to, {{&iov, 1}, nullptr, {}, fid.context, data, inject_flags() | FI_REMOTE_CQ_DATA});
}

ssize_t Ep::inject_write(const void *buf, size_t len, fi_addr_t to, uint64_t addr, uint64_t key)
{
    if (write_at_once(to, {buf, len, addr, key, fid.context, inject_flags()})) [[likely]]
        return 0;
    return inject_in_full(buf, len, to, addr, key);
}

ssize_t Ep::inject_in_full(const void *buf, size_t len, fi_addr_t to, uint64_t addr, uint64_t key)
{
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post<FI_WRITE>(to, {{&iov, 1}, nullptr, {&remote, 1}, fid.context, 0, inject_flags()});
}

ssize_t Ep::inject_writedata(const void *buf, size_t len, uint64_t data, fi_addr_t to,
                             uint64_t addr, uint64_t key)
{
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post<FI_WRITE>(
        to,
        {{&iov, 1}, nullptr, {&remote, 1}, fid.context, data, inject_flags() | FI_REMOTE_CQ_DATA});
}

ssize_t Ep::writedata(const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                      uint64_t addr, uint64_t key, void *context)
{
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post<FI_WRITE>(
        to, {{&iov, 1}, &desc, {&remote, 1}, context, data, transmit_flags() | FI_REMOTE_CQ_DATA});
}

template <uint64_t Direction, class Pointer>
ssize_t Ep::rma_buffer(Pointer buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
                       uint64_t key, void *context)
{
    if (Direction == FI_WRITE &&
        write_at_once(peer, {buf, len, addr, key, context, transmit_flags()}))
        return 0;
    const iovec iov = as_iov(buf, len);
    const fi_rma_iov remote{addr, len, key};
    return post<Direction>(peer, {{&iov, 1}, &desc, {&remote, 1}, context, 0, transmit_flags()});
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
    constexpr uint64_t kAllowed = kTransmitFlags | (Direction == FI_WRITE ? FI_REMOTE_CQ_DATA : 0);
    if (const int error = check_message(message, flags, kAllowed))
        return error;
    if (const int error = check_list(message->rma_iov, message->rma_iov_count, 1, "rma_iov"))
        return error;
    return post<Direction>(message->addr, {{message->msg_iov, message->iov_count},
                                           message->desc,
                                           {message->rma_iov, message->rma_iov_count},
                                           message->context,
                                           message->data,
                                           flags | core_.forced_transmit_flags});
}

fi_ops_msg *Ep::message_table()
{
    static constinit auto table = make_table<fi_ops_msg>([](fi_ops_msg &op) {
        op.recv = Thunk<&Ep::recv>::call;
        op.recvv = Thunk<&Ep::recvv>::call;
        op.recvmsg = Thunk<&Ep::recvmsg>::call;
        op.send = Thunk<&Ep::send>::call;
        op.sendv = Thunk<&Ep::sendv>::call;
        op.sendmsg = Thunk<&Ep::sendmsg>::call;
        op.senddata = Thunk<&Ep::senddata>::call;
        op.inject = Thunk<&Ep::inject>::call;
        op.injectdata = Thunk<&Ep::injectdata>::call;
    });
    return &table;
}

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
