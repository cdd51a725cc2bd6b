// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_msg(3) and fi_tagged(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

template <OpKind Kind>
ssize_t post_vector(fid_ep *ep, const fi_msg &message, uint64_t flags)
{
    return post_message<Kind>(ep, &message, 0, flags);
}

template <OpKind Kind>
ssize_t post_vector(fid_ep *ep, const fi_msg &message, uint64_t flags, uint64_t tag,
                    uint64_t ignore = 0)
{
    const auto &[iov, desc, count, address, context, data] = message;
    const fi_msg_tagged with_tag{iov, desc, count, address, tag, ignore, context, data};
    return post_message<Kind>(ep, &with_tag, 0, flags);
}

template <OpKind Kind, class... Tag>
ssize_t post_buffer(fid_ep *ep, iovec buffer, void *desc, fi_addr_t peer, void *context,
                    uint64_t data, uint64_t flags, Tag... tag)
{
    return ep_of(ep).post<Kind>(SingleCall<Match>{
        buffer, desc, peer, context, data, sizeof...(tag) > 0 ? tagged(flags) : flags, {tag...}});
}

/// An untagged call is the tagged one with no Tag among its parameters.
template <class... Tag>
struct Receives {
    static ssize_t recvv(fid_ep *ep, const iovec *iov, void **desc, size_t count, fi_addr_t from,
                         Tag... tag, void *context)
    {
        return post_vector<OpKind::receive>(ep, {iov, desc, count, from, context, 0},
                                            ep_of(ep).receive_defaults(), tag...);
    }

    static ssize_t recv(fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from, Tag... tag,
                        void *context)
    {
        return post_buffer<OpKind::receive>(ep, {buf, len}, desc, from, context, 0,
                                            ep_of(ep).receive_defaults(), tag...);
    }
};

template <class... Tag>
struct Sends {
    static ssize_t sendv(fid_ep *ep, const iovec *iov, void **desc, size_t count, fi_addr_t to,
                         Tag... tag, void *context)
    {
        return post_vector<OpKind::send>(ep, {iov, desc, count, to, context, 0},
                                         ep_of(ep).transmit_flags(), tag...);
    }

    static ssize_t send(fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
                        Tag... tag, void *context)
    {
        return post_buffer<OpKind::send>(ep, as_iov(buf, len), desc, to, context, 0,
                                         ep_of(ep).transmit_flags(), tag...);
    }

    static ssize_t senddata(fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
                            fi_addr_t to, Tag... tag, void *context)
    {
        return post_buffer<OpKind::send>(ep, as_iov(buf, len), desc, to, context, data,
                                         ep_of(ep).transmit_flags() | FI_REMOTE_CQ_DATA, tag...);
    }

    static ssize_t inject(fid_ep *ep, const void *buf, size_t len, fi_addr_t to, Tag... tag)
    {
        return post_buffer<OpKind::send>(ep, as_iov(buf, len), nullptr, to, ep->fid.context, 0,
                                         ep_of(ep).inject_flags(), tag...);
    }

    static ssize_t injectdata(fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t to,
                              Tag... tag)
    {
        return post_buffer<OpKind::send>(ep, as_iov(buf, len), nullptr, to, ep->fid.context, data,
                                         ep_of(ep).inject_flags() | FI_REMOTE_CQ_DATA, tag...);
    }
};

template <class Table, class Receive, class Send>
constinit auto message_ops = make_table<Table>([](Table &op) {
    op.recv = Receive::recv;
    op.recvv = Receive::recvv;
    op.recvmsg = message_call<OpKind::receive>;
    op.send = Send::send;
    op.sendv = Send::sendv;
    op.sendmsg = message_call<OpKind::send>;
    op.senddata = Send::senddata;
    op.inject = Send::inject;
    op.injectdata = Send::injectdata;
});

} // namespace

fi_ops_msg *message_table()
{
    return &message_ops<fi_ops_msg, Receives<>, Sends<>>;
}

fi_ops_tagged *tagged_table()
{
    return &message_ops<fi_ops_tagged, Receives<uint64_t, uint64_t>, Sends<uint64_t>>;
}

} // namespace vcntr::api
