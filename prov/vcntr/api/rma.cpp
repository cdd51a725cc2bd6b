// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_rma(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

// These variants have one remote buffer, which is as long as it needs to be.

template <OpKind Kind>
ssize_t rma_vector(fid_ep *ep, const iovec *iov, void **desc, size_t count, fi_addr_t peer,
                   uint64_t addr, uint64_t key, void *context)
{
    const fi_rma_iov remote{addr, kMaxTransfer, key};
    const fi_msg_rma message{iov, desc, count, peer, &remote, 1, context, 0};
    return post_message<Kind>(ep, &message, 0, ep_of(ep).transmit_flags());
}

using RmaCall = SingleCall<fi_rma_iov>;

template <OpKind Kind, class Pointer>
ssize_t rma_buffer(fid_ep *ep, Pointer buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
                   uint64_t key, void *context)
{
    return ep_of(ep).post<Kind>(RmaCall{as_iov(buf, len),
                                        desc,
                                        peer,
                                        context,
                                        0,
                                        ep_of(ep).transmit_flags(),
                                        {addr, kMaxTransfer, key}});
}

ssize_t writedata(fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                  uint64_t addr, uint64_t key, void *context)
{
    const uint64_t flags = ep_of(ep).transmit_flags() | FI_REMOTE_CQ_DATA;
    return ep_of(ep).post<OpKind::write>(
        RmaCall{as_iov(buf, len), desc, to, context, data, flags, {addr, kMaxTransfer, key}});
}

ssize_t inject_write(fid_ep *ep, const void *buf, size_t len, fi_addr_t to, uint64_t addr,
                     uint64_t key)
{
    const uint64_t flags = ep_of(ep).inject_flags();
    return ep_of(ep).post<OpKind::write>(RmaCall{
        as_iov(buf, len), nullptr, to, ep->fid.context, 0, flags, {addr, kMaxTransfer, key}});
}

ssize_t inject_writedata(fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t to,
                         uint64_t addr, uint64_t key)
{
    const uint64_t flags = ep_of(ep).inject_flags() | FI_REMOTE_CQ_DATA;
    return ep_of(ep).post<OpKind::write>(RmaCall{
        as_iov(buf, len), nullptr, to, ep->fid.context, data, flags, {addr, kMaxTransfer, key}});
}

} // namespace

fi_ops_rma *rma_table()
{
    static constinit auto table = make_table<fi_ops_rma>([](fi_ops_rma &op) {
        op.read = rma_buffer<OpKind::read>;
        op.readv = rma_vector<OpKind::read>;
        op.readmsg = message_call<OpKind::read>;
        op.write = rma_buffer<OpKind::write>;
        op.writev = rma_vector<OpKind::write>;
        op.writemsg = message_call<OpKind::write>;
        op.writedata = writedata;
        op.inject = inject_write;
        op.injectdata = inject_writedata;
    });
    return &table;
}

} // namespace vcntr::api
