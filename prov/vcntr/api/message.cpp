// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_msg(3) and fi_tagged(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

/// What a call's tag parameters say, if it has any.
struct Tagging {
    Tagging() = default;
    explicit Tagging(uint64_t value, uint64_t mask = 0) : flag(FI_TAGGED), tag(value), ignore(mask)
    {}
    explicit Tagging(const fi_msg & /*message*/) {}
    explicit Tagging(const fi_msg_tagged &message) : Tagging(message.tag, message.ignore) {}

    /// Those of a receive's default flags that apply.
    uint64_t applying(uint64_t defaults) const
    {
        return flag | (flag ? defaults & ~FI_MULTI_RECV : defaults);
    }

    uint64_t flag = 0;
    uint64_t tag = 0;
    uint64_t ignore = 0;
};

} // namespace

ssize_t Ep::post_send(fi_addr_t to, Request &&request)
{
    if (const int error = check<FI_SEND>(request))
        return error;
    return with_peer(to, [&](Peer &peer) {
        if (request.flags & (kSpecialFlags | kDeferred))
            return post_special({Op::Kind::send, &peer, {request, {}, {}, {}}});
        return core_.protocol->send(peer, request);
    });
}

ssize_t Ep::post_receive(fi_addr_t from, Request &&request, uint64_t ignore)
{
    if (const int error = check<FI_RECV>(request))
        return error;
    if ((request.flags & FI_MULTI_RECV) && request.local.size() != 1)
        return refuse(FI_EINVAL, "FI_MULTI_RECV takes one buffer, not %zu", request.local.size());
    request.flags |= request.flags & kDeferred ? 0 : core_.forced_receive_flags;

    const auto post = [&](Peer *source) {
        if (request.flags & (kSpecialFlags | kDeferred))
            return post_special({Op::Kind::receive, source, {request, {}, {}, {}}, ignore});
        return core_.protocol->receive(request, {source, request.tag, ignore});
    };
    // A claimed message has been chosen already.
    if ((core_.caps & FI_DIRECTED_RECV) && from != FI_ADDR_UNSPEC &&
        (request.flags & (FI_CLAIM | FI_PEEK)) != FI_CLAIM)
        return with_peer(from, [&](Peer &peer) { return post(&peer); });
    const util::Guard guard(core_.worker.lock());
    return post(nullptr);
}

template <class... Tag>
ssize_t Ep::recv(void *buf, size_t len, void *desc, fi_addr_t from, Tag... tag, void *context)
{
    const iovec iov{buf, len};
    return recvv<Tag...>(&iov, &desc, 1, from, tag..., context);
}

template <class... Tag>
ssize_t Ep::recvv(const iovec *iov, void **desc, size_t count, fi_addr_t from, Tag... tag,
                  void *context)
{
    if (const int error = check_list(iov, count, 0, "iov"))
        return error;
    const Tagging tagging{tag...};
    return post_receive(
        from,
        {{iov, count}, desc, {}, context, 0, tagging.applying(receive_defaults_), tagging.tag},
        tagging.ignore);
}

template <class Message>
ssize_t Ep::recvmsg(const Message *message, uint64_t flags)
{
    return receive_message(message, flags, 0);
}

template <class Message>
ssize_t Ep::receive_message(const Message *message, uint64_t flags, uint64_t own)
{
    constexpr bool kTagged = std::is_same_v<Message, fi_msg_tagged>;
    // The buffers of a look are not looked at.
    const bool looks = kTagged && (flags & (FI_PEEK | FI_DISCARD));
    // Some programs ask a look for the CQ data, which it always tells.
    flags &= looks ? ~FI_REMOTE_CQ_DATA : UINT64_MAX;
    Message copy = message ? *message : Message{};
    copy.iov_count = looks ? 0 : copy.iov_count;
    if (const int error =
            check_message(message ? &copy : nullptr, flags,
                          kTagged ? kCommonFlags | FI_PEEK | FI_CLAIM | FI_DISCARD : kReceiveFlags))
        return error;
    if ((flags & FI_DISCARD) && std::popcount(flags & (FI_PEEK | FI_CLAIM)) != 1)
        return refuse(FI_EBADFLAGS, "FI_DISCARD goes with either FI_PEEK or FI_CLAIM");

    const Tagging tagging(copy);
    return post_receive(copy.addr,
                        {{copy.msg_iov, copy.iov_count},
                         copy.desc,
                         {},
                         copy.context,
                         0,
                         flags | own | tagging.flag,
                         tagging.tag},
                        tagging.ignore);
}

template <class... Tag>
ssize_t Ep::send(const void *buf, size_t len, void *desc, fi_addr_t to, Tag... tag, void *context)
{
    const iovec iov = as_iov(buf, len);
    return sendv<Tag...>(&iov, &desc, 1, to, tag..., context);
}

template <class... Tag>
ssize_t Ep::sendv(const iovec *iov, void **desc, size_t count, fi_addr_t to, Tag... tag,
                  void *context)
{
    if (const int error = check_list(iov, count, 0, "iov"))
        return error;
    const Tagging tagging{tag...};
    return post_send(
        to, {{iov, count}, desc, {}, context, 0, transmit_flags() | tagging.flag, tagging.tag});
}

template <class Message>
ssize_t Ep::sendmsg(const Message *message, uint64_t flags)
{
    return send_message(message, flags, core_.forced_transmit_flags);
}

template <class Message>
ssize_t Ep::send_message(const Message *message, uint64_t flags, uint64_t own)
{
    if (const int error = check_message(message, flags, kTransmitFlags | FI_REMOTE_CQ_DATA))
        return error;
    const Tagging tagging(*message);
    return post_send(message->addr, {{message->msg_iov, message->iov_count},
                                     message->desc,
                                     {},
                                     message->context,
                                     message->data,
                                     flags | own | tagging.flag,
                                     tagging.tag});
}

template <class... Tag>
ssize_t Ep::senddata(const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                     Tag... tag, void *context)
{
    const iovec iov = as_iov(buf, len);
    const Tagging tagging{tag...};
    return post_send(to, {{&iov, 1},
                          &desc,
                          {},
                          context,
                          data,
                          transmit_flags() | FI_REMOTE_CQ_DATA | tagging.flag,
                          tagging.tag});
}

template <class... Tag>
ssize_t Ep::inject(const void *buf, size_t len, fi_addr_t to, Tag... tag)
{
    const iovec iov = as_iov(buf, len);
    const Tagging tagging{tag...};
    return post_send(
        to, {{&iov, 1}, nullptr, {}, fid.context, 0, inject_flags() | tagging.flag, tagging.tag});
}

template <class... Tag>
ssize_t Ep::injectdata(const void *buf, size_t len, uint64_t data, fi_addr_t to, Tag... tag)
{
    const iovec iov = as_iov(buf, len);
    const Tagging tagging{tag...};
    return post_send(to, {{&iov, 1},
                          nullptr,
                          {},
                          fid.context,
                          data,
                          inject_flags() | FI_REMOTE_CQ_DATA | tagging.flag,
                          tagging.tag});
}

template ssize_t Ep::send_message(const fi_msg *, uint64_t, uint64_t);
template ssize_t Ep::send_message(const fi_msg_tagged *, uint64_t, uint64_t);
template ssize_t Ep::receive_message(const fi_msg *, uint64_t, uint64_t);
template ssize_t Ep::receive_message(const fi_msg_tagged *, uint64_t, uint64_t);

fi_ops_msg *Ep::message_table()
{
    static constinit auto table = make_table<fi_ops_msg>([](fi_ops_msg &op) {
        op.recv = Thunk<&Ep::recv<>>::call;
        op.recvv = Thunk<&Ep::recvv<>>::call;
        op.recvmsg = Thunk<&Ep::recvmsg<fi_msg>>::call;
        op.send = Thunk<&Ep::send<>>::call;
        op.sendv = Thunk<&Ep::sendv<>>::call;
        op.sendmsg = Thunk<&Ep::sendmsg<fi_msg>>::call;
        op.senddata = Thunk<&Ep::senddata<>>::call;
        op.inject = Thunk<&Ep::inject<>>::call;
        op.injectdata = Thunk<&Ep::injectdata<>>::call;
    });
    return &table;
}

fi_ops_tagged *Ep::tagged_table()
{
    static constinit auto table = make_table<fi_ops_tagged>([](fi_ops_tagged &op) {
        op.recv = Thunk<&Ep::recv<uint64_t, uint64_t>>::call;
        op.recvv = Thunk<&Ep::recvv<uint64_t, uint64_t>>::call;
        op.recvmsg = Thunk<&Ep::recvmsg<fi_msg_tagged>>::call;
        op.send = Thunk<&Ep::send<uint64_t>>::call;
        op.sendv = Thunk<&Ep::sendv<uint64_t>>::call;
        op.sendmsg = Thunk<&Ep::sendmsg<fi_msg_tagged>>::call;
        op.senddata = Thunk<&Ep::senddata<uint64_t>>::call;
        op.inject = Thunk<&Ep::inject<uint64_t>>::call;
        op.injectdata = Thunk<&Ep::injectdata<uint64_t>>::call;
    });
    return &table;
}

} // namespace vcntr::api
