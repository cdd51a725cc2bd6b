// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The calls of fi_rma(3).
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

/// For the variants that have one remote buffer, which is as long as it needs to be.
ssize_t post_rma(fid_ep *ep, OpKind kind, const fi_msg &local, uint64_t addr, uint64_t key,
                 uint64_t flags)
{
    const auto &[iov, desc, count, peer, context, data] = local;
    const fi_rma_iov remote{addr, kMaxTransfer, key};
    const fi_msg_rma message{iov, desc, count, peer, &remote, 1, context, data};
    return post_message(ep, kind, &message, 0, flags);
}

template <OpKind Kind>
ssize_t rma_vector(fid_ep *ep, const iovec *iov, void **desc, size_t count, fi_addr_t peer,
                   uint64_t addr, uint64_t key, void *context)
{
    return post_rma(ep, Kind, {iov, desc, count, peer, context, 0}, addr, key,
                    ep_of(ep).transmit_flags());
}

template <OpKind Kind, class Pointer>
ssize_t rma_buffer(fid_ep *ep, Pointer buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
                   uint64_t key, void *context)
{
    const iovec iov = as_iov(buf, len);
    return rma_vector<Kind>(ep, &iov, &desc, 1, peer, addr, key, context);
}

ssize_t writedata(fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                  uint64_t addr, uint64_t key, void *context)
{
    const iovec iov = as_iov(buf, len);
    return post_rma(ep, OpKind::write, {&iov, &desc, 1, to, context, data}, addr, key,
                    ep_of(ep).transmit_flags() | FI_REMOTE_CQ_DATA);
}

ssize_t inject_write(fid_ep *ep, const void *buf, size_t len, fi_addr_t to, uint64_t addr,
                     uint64_t key)
{
    const iovec iov = as_iov(buf, len);
    return post_rma(ep, OpKind::write, {&iov, nullptr, 1, to, ep->fid.context, 0}, addr, key,
                    ep_of(ep).inject_flags());
}

ssize_t inject_writedata(fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t to,
                         uint64_t addr, uint64_t key)
{
    const iovec iov = as_iov(buf, len);
    return post_rma(ep, OpKind::write, {&iov, nullptr, 1, to, ep->fid.context, data}, addr, key,
                    ep_of(ep).inject_flags() | FI_REMOTE_CQ_DATA);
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
