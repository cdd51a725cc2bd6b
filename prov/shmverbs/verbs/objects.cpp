// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Verbs that make, change and destroy a context's objects.
#include "shmverbs/verbs/delays.hpp"

using namespace shmverbs;

namespace {

/// Between two looks of a verb that waits.
constexpr std::chrono::microseconds kPause{50};

Pd &domain_of(ibv_pd *pd)
{
    return *static_cast<Pd *>(pd);
}

/// Destroys an object, unless others still use it.
template <class Object>
void destroy_unused(Object *object)
{
    require(object->users == 0, EBUSY);
    delete object;
}

Mr *add_region(ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access,
               const ibv_mr *like = nullptr)
{
    return control_verb(pd->context, [&](Context &context) {
        if (const Settings &settings = context.port.settings; settings.is_srd()) {
            const unsigned known = unsigned{IBV_ACCESS_OPTIONAL_RANGE} | IBV_ACCESS_LOCAL_WRITE |
                                   (settings.srd.no_read ? 0 : IBV_ACCESS_REMOTE_READ) |
                                   (settings.srd.no_write ? 0 : IBV_ACCESS_REMOTE_WRITE);
            require(!(access & ~known), EOPNOTSUPP);
            require(length > 0);
        }
        require(!context.port.faults.hits(SHMVERBS_FAULT_REG_MR), ENOMEM);
        ++context.port.stats.registrations;
        return context.port.regions.add(domain_of(pd), address, length, iova, access, like);
    });
}

} // namespace

void shmverbs::stall(Context &context, shmverbs_fault_kind kind)
{
    Faults &faults = context.port.faults;
    for (std::optional<uint32_t> hit_by;;
         std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        const util::Guard guard(context.port.lock);
        if (hit_by ? *hit_by != faults.injections(kind) : !faults.hits(kind))
            return;
        hit_by = faults.injections(kind);
    }
}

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
    // Fault the pages in outside the lock, because that takes time in proportion to the length.
    if (verb([&] { Regions::touch(addr, length, access); }) != 0)
        return nullptr;
    return add_region(pd, addr, length, iova, access);
}

ibv_mr *ibv_reg_dmabuf_mr(ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access)
{
    std::shared_ptr<void> mapping;
    if (verb([&] { mapping = Regions::map(fd, offset, length, access); }) != 0)
        return nullptr;
    Mr *region = add_region(pd, mapping.get(), length, iova, access);
    if (region)
        region->mapping = std::move(mapping);
    return region;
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

ibv_mr *shmverbs_reg_mr_like(ibv_pd *pd, const ibv_mr *other, int access)
{
    if (verb([&] { Regions::touch(other->addr, other->length, access); }) != 0)
        return nullptr;
    return add_region(pd, other->addr, other->length, reinterpret_cast<uintptr_t>(other->addr),
                      access, other);
}

int ibv_dereg_mr(ibv_mr *mr)
{
    // A peer can be stopped in the middle of a direct copy, and unmapping a dmabuf takes time. So
    // both the wait and the region's destructor run outside the lock.
    Context &context = Context::of(mr->context);
    stall(context, SHMVERBS_FAULT_STALL_CONTROL);
    std::unique_ptr<Mr> region;
    for (;; std::this_thread::sleep_for(kPause)) {
        const util::Guard guard(context.port.lock);
        if (!region && static_cast<Mr *>(mr)->windows > 0)
            return errno = EBUSY;
        if (!region)
            region = context.port.regions.remove(static_cast<Mr *>(mr));
        if (context.transport->try_withdraw_region(*region))
            return 0;
    }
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
    return control_verb(context, [&](Context &self) -> ibv_cq * {
        const Settings &settings = self.port.settings;
        require(!channel || !settings.srd.no_events, EOPNOTSUPP);
        require(comp_vector == 0 && cqe <= static_cast<int>(settings.limits.cqe));
        return new Cq(context, cqe, cq_context, static_cast<CompChannel *>(channel),
                      self.port.events);
    });
}

int ibv_destroy_cq(ibv_cq *cq)
{
    return control_verb(cq->context, [&](Context &) {
        // libibverbs would wait for the acknowledgement, in most programs for ever.
        require(static_cast<Cq *>(cq)->unacknowledged_events == 0 &&
                    cq->async_events_completed == 0,
                EBUSY);
        destroy_unused(static_cast<Cq *>(cq));
    });
}

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *srq_init_attr)
{
    return control_verb(pd->context, [&](Context &context) -> ibv_srq * {
        require(!context.port.settings.is_srd() && !context.port.settings.quirks.no_srq,
                EOPNOTSUPP);
        const Limits &limits = context.port.settings.limits;
        const ibv_srq_attr &attr = srq_init_attr->attr;
        require(attr.max_wr > 0 && attr.max_wr <= limits.recv_wr &&
                attr.max_sge <= limits.recv_sge);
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
    return control_verb(srq->context, [&](Context &) {
        Pd &domain = domain_of(srq->pd);
        destroy_unused(static_cast<Srq *>(srq));
        --domain.users;
    });
}

ibv_ah *ibv_create_ah(ibv_pd *pd, ibv_ah_attr *attr)
{
    if (resolve(Context::of(pd->context), *attr) != 0)
        return nullptr;
    return control_verb(pd->context, [&](Context &context) -> ibv_ah * {
        ibv_ah *ah = context.transport->create_ah(domain_of(pd), *attr);
        ++domain_of(pd).users;
        if (!context.port.settings.is_srd())
            context.port.note_path(*attr);
        return ah;
    });
}

int ibv_destroy_ah(ibv_ah *ah)
{
    return control_verb(ah->context, [&](Context &context) {
        --domain_of(ah->pd).users;
        context.transport->destroy_ah(ah);
    });
}

int shmverbs_query_peer(ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
    Context &context = Context::of(ah->context);
    const util::Guard guard(context.port.lock);
    return context.transport->is_gone(ah, qpn, qkey) ? ECONNREFUSED : 0;
}

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr)
{
    constexpr uint32_t kMostInlineAccepted = 96;
    if (Context::of(pd->context).port.settings.quirks.inline_refused &&
        qp_init_attr->cap.max_inline_data > kMostInlineAccepted)
        return nullptr; // with no errno
    await_firmware(Context::of(pd->context));
    return control_verb(pd->context, [&](Context &context) -> ibv_qp * {
        require(!context.port.settings.is_srd(), EOPNOTSUPP);
        return context.rc().create_qp(domain_of(pd), *qp_init_attr);
    });
}

int ibv_modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask)
{
    if (const int error =
            attr_mask & IBV_QP_AV ? resolve(Context::of(qp->context), attr->ah_attr) : 0)
        return error;
    if ((attr_mask & IBV_QP_STATE) && util::number(attr->qp_state) == IBV_QPS_RTS)
        await_firmware(Context::of(qp->context));
    return control_verb(qp->context, [&](Context &context) {
        context.transport->modify_qp(qp, *attr, attr_mask);
        context.engine.finish_in_background();
    });
}

int ibv_query_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask, ibv_qp_init_attr *init_attr)
{
    return control_verb(qp->context, [&](Context &context) {
        context.transport->query_qp(qp, *attr, attr_mask, *init_attr);
    });
}

int ibv_destroy_qp(ibv_qp *qp)
{
    Context &context = Context::of(qp->context);
    stall(context, SHMVERBS_FAULT_STALL_CONTROL);
    // As libibverbs does, it waits until the QP's events are acknowledged.
    for (bool waits = true;; std::this_thread::sleep_for(kPause)) {
        const int error = verb(qp->context, [&](Context &) {
            waits = qp->events_completed > 0;
            if (!waits)
                context.transport->destroy_qp(qp);
        });
        if (!waits)
            return error;
    }
}

ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp *qp)
{
    return qp->qp_type == IBV_QPT_DRIVER && srd::Qp::of(qp).extended ? &srd::Qp::of(qp) : nullptr;
}
