// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Verbs that the device lacks. They are exported because, under LD_PRELOAD, libibverbs' own
// versions would crash on shmverbs' objects.
#include <infiniband/verbs.h>

#include <cerrno>

namespace {

int unsupported(int result = EOPNOTSUPP)
{
    errno = EOPNOTSUPP;
    return result;
}

} // namespace

int ibv_resize_cq(ibv_cq * /*cq*/, int /*cqe*/)
{
    return unsupported();
}

int ibv_query_srq(ibv_srq * /*srq*/, ibv_srq_attr * /*srq_attr*/)
{
    return unsupported();
}

int ibv_modify_srq(ibv_srq * /*srq*/, ibv_srq_attr * /*srq_attr*/, int /*srq_attr_mask*/)
{
    return unsupported();
}

int ibv_rereg_mr(ibv_mr * /*mr*/, int /*flags*/, ibv_pd * /*pd*/, void * /*addr*/,
                 size_t /*length*/, int /*access*/)
{
    return unsupported(IBV_REREG_MR_ERR_INPUT);
}

int ibv_attach_mcast(ibv_qp * /*qp*/, const ibv_gid * /*gid*/, uint16_t /*lid*/)
{
    return unsupported();
}

int ibv_detach_mcast(ibv_qp * /*qp*/, const ibv_gid * /*gid*/, uint16_t /*lid*/)
{
    return unsupported();
}
