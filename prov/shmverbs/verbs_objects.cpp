// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Verbs that make, change and destroy a context's objects.
#include "shmverbs/context.hpp"

using namespace shmverbs;

namespace {

Pd &domain_of(ibv_pd *pd)
{
    return *static_cast<Pd *>(pd);
}

/// Destroys an object that others can depend on.
template <class Object>
void destroy_unused(Object *object)
{
    require(object->users == 0, EBUSY);
    delete object;
}

} // namespace

ibv_pd *ibv_alloc_pd(ibv_context *context)
{
    return verb([&]() -> ibv_pd * { return new Pd{{context, 0}}; });
}

int ibv_dealloc_pd(ibv_pd *pd)
{
    return verb(pd->context, [&](Context &) { destroy_unused(&domain_of(pd)); });
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    // Outside the lock, as it takes time in proportion to the length.
    if (verb([&] { Regions::touch(addr, length, access); }) != 0)
        return nullptr;
    return verb(pd->context, [&](Context &context) -> ibv_mr * {
        require(!context.port.faults.hits(SHMVERBS_FAULT_REG_MR), ENOMEM);
        return context.port.regions.add(domain_of(pd), addr, length, iova, access);
    });
}

#undef ibv_reg_mr
ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

#undef ibv_reg_mr_iova
ibv_mr *ibv_reg_mr_iova(ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

int ibv_dereg_mr(ibv_mr *mr)
{
    return verb(mr->context, [&](Context &context) {
        context.engine.withdraw_offers(mr->lkey);
        context.port.regions.remove(static_cast<Mr *>(mr));
    });
}

ibv_comp_channel *ibv_create_comp_channel(ibv_context *context)
{
    return verb([&]() -> ibv_comp_channel * { return new CompChannel(context); });
}

int ibv_destroy_comp_channel(ibv_comp_channel *channel)
{
    return verb(channel->context, [&](Context &) {
        require(channel->refcnt == 0, EBUSY);
        delete static_cast<CompChannel *>(channel);
    });
}

ibv_cq *ibv_create_cq(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                      int comp_vector)
{
    return verb(context, [&](Context &) -> ibv_cq * {
        require(comp_vector == 0);
        return new Cq(context, cqe, cq_context, static_cast<CompChannel *>(channel));
    });
}

int ibv_destroy_cq(ibv_cq *cq)
{
    return verb(cq->context, [&](Context &) {
        // libibverbs would wait for the acknowledgement, in most programs for ever.
        require(static_cast<Cq *>(cq)->unacknowledged_events == 0, EBUSY);
        destroy_unused(static_cast<Cq *>(cq));
    });
}

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *srq_init_attr)
{
    return verb(pd->context, [&](Context &) -> ibv_srq * {
        const ibv_srq_attr &attr = srq_init_attr->attr;
        require(attr.max_wr > 0 && attr.max_wr <= kMaxWr && attr.max_sge <= kMaxSge);
        auto *srq = new Srq(attr);
        srq->context = pd->context;
        srq->srq_context = srq_init_attr->srq_context;
        srq->pd = pd;
        ++domain_of(pd).users;
        return srq;
    });
}

int ibv_destroy_srq(ibv_srq *srq)
{
    return verb(srq->context, [&](Context &) {
        Pd &domain = domain_of(srq->pd);
        destroy_unused(static_cast<Srq *>(srq));
        --domain.users;
    });
}

ibv_ah *ibv_create_ah(ibv_pd *pd, ibv_ah_attr *attr)
{
    return verb(pd->context, [&](Context &) -> ibv_ah * {
        require(attr->port_num == kPort);
        auto *ah = new Ah{{pd->context, pd, 0}, attr->dlid};
        ++domain_of(pd).users;
        return ah;
    });
}

int ibv_destroy_ah(ibv_ah *ah)
{
    return verb(ah->context, [&](Context &) {
        --domain_of(ah->pd).users;
        delete static_cast<Ah *>(ah);
    });
}

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr)
{
    return verb(pd->context, [&](Context &context) -> ibv_qp * {
        require(!context.port.faults.hits(SHMVERBS_FAULT_CREATE_QP), ENOMEM);
        auto qp = std::make_unique<Qp>(domain_of(pd), *qp_init_attr);
        qp->handle = qp->qp_num = context.port.qps.insert(qp.get());
        return qp.release();
    });
}

int ibv_modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask)
{
    return verb(qp->context, [&](Context &context) {
        // A NIC would have seen the acknowledgements that have arrived.
        context.engine.poll();
        context.engine.await_help(*static_cast<Qp *>(qp));
        static_cast<Qp *>(qp)->modify(*attr, attr_mask);
    });
}

int ibv_query_qp(ibv_qp *qp, ibv_qp_attr *attr, int /*attr_mask*/, ibv_qp_init_attr *init_attr)
{
    return verb(qp->context, [&](Context &) { static_cast<Qp *>(qp)->query(*attr, *init_attr); });
}

int ibv_destroy_qp(ibv_qp *qp)
{
    return verb(qp->context, [&](Context &context) {
        context.engine.await_help(*static_cast<Qp *>(qp));
        context.port.qps.erase(qp->qp_num);
        delete static_cast<Qp *>(qp);
    });
}

ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp * /*qp*/)
{
    return nullptr;
}
