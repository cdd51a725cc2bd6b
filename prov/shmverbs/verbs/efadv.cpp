// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// libefa's direct verbs, which the `srd` profile has.
#include "shmverbs/verbs/delays.hpp"

using namespace shmverbs;

namespace {

void require_srd(const Context &context)
{
    require(context.port.settings.is_srd(), EOPNOTSUPP);
}

/// Reads a caller's structure. That may be an older one of at least `least` bytes, or a newer one
/// whose new fields are all 0.
template <class Attr>
Attr copy_in(const Attr *from, size_t size, size_t least)
{
    const std::span bytes(reinterpret_cast<const char *>(from), size);
    const size_t known = std::min(size, sizeof(Attr));
    require(size >= least);
    require(std::ranges::all_of(bytes.subspan(known), [](char byte) { return byte == 0; }));
    Attr attr{};
    std::memcpy(&attr, from, known);
    return attr;
}

/// Converts `place` into `word` and returns that, or null if the flag for external memory is not
/// set.
const shmverbs_counter_word *word_at(const efadv_memory_location &place, bool external,
                                     shmverbs_counter_word &word)
{
    const bool is_dmabuf = place.type == EFADV_MEMORY_LOCATION_DMABUF;
    require(is_dmabuf || place.type == EFADV_MEMORY_LOCATION_VA, EOPNOTSUPP);
    require(!external || !is_dmabuf || place.dmabuf.fd >= 0, EBADF);
    word = {reinterpret_cast<uint64_t *>(place.ptr), place.dmabuf.offset,
            is_dmabuf ? place.dmabuf.fd : -1};
    return external ? &word : nullptr;
}

} // namespace

int efadv_query_device(ibv_context *context, efadv_device_attr *attr, uint32_t size)
{
    return verb(context, [&](Context &self) {
        require_srd(self);
        require(size >= offsetof(efadv_device_attr, device_caps));
        const Settings &settings = self.port.settings;
        const Limits &limits = settings.limits;

        efadv_device_attr all{};
        all.max_sq_wr = limits.send_wr;
        all.max_rq_wr = limits.recv_wr;
        all.max_sq_sge = limits.send_sge;
        all.max_rq_sge = limits.recv_sge;
        all.inline_buf_size = std::min(limits.inline_data, kSrdNarrowInline);
        all.inline_buf_size_ex = limits.inline_data;
        all.max_rdma_size = settings.srd.no_read && settings.srd.no_write ? 0 : limits.rdma;
        all.device_caps = (settings.srd.no_rnr_retry ? 0 : EFADV_DEVICE_ATTR_CAPS_RNR_RETRY) |
                          (settings.srd.no_read ? 0 : EFADV_DEVICE_ATTR_CAPS_RDMA_READ) |
                          (settings.srd.no_write ? 0 : EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE) |
                          (settings.counters ? EFADV_DEVICE_ATTR_CAPS_COMP_CNTR : 0);
        copy_out(attr, size, all);
    });
}

int efadv_query_ah(ibv_ah *ah, efadv_ah_attr *attr, uint32_t size)
{
    return verb(ah->context, [&](Context &context) {
        require_srd(context);
        require(size >= offsetof(efadv_ah_attr, reserved));
        copy_out(attr, size, {0, static_cast<srd::Ah *>(ah)->number, {}});
    });
}

int shmverbs_flush_request(ibv_qp *qp, uint64_t wr_id)
{
    return verb(qp->context, [&](Context &context) {
        require_srd(context);
        context.srd().flush_request(srd::Qp::of(qp), wr_id);
        context.engine.finish_in_background();
    });
}

ibv_qp *efadv_create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr,
                           efadv_qp_init_attr *efa_attr, uint32_t size)
{
    await_firmware(Context::of(context));
    return control_verb(context, [&](Context &self) {
        require_srd(self);
        const auto efa = copy_in(efa_attr, size, offsetof(efadv_qp_init_attr, flags));
        require(attr->qp_type == IBV_QPT_DRIVER && efa.comp_mask == 0 && efa.reserved == 0);
        require(efa.driver_qp_type == EFADV_QP_DRIVER_TYPE_SRD && efa.wr_flags == 0, EOPNOTSUPP);
        require(!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) ||
                (attr->pd && attr->pd->context == context));

        srd::Qp *qp = self.srd().create_qp(*attr, efa.flags);
        self.port.stats.service_levels |= uint64_t{1} << efa.sl % 16;
        if (qp->extended)
            srd::set_wr_builders(*qp, attr->send_ops_flags);
        return &qp->qp_base;
    });
}

ibv_comp_cntr *efadv_create_comp_cntr(ibv_context *context, ibv_comp_cntr_init_attr *attr,
                                      efadv_comp_cntr_init_attr *efa_attr, uint32_t size)
{
    constexpr uint32_t kCount = EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM;
    constexpr uint32_t kErrors = EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM;
    return control_verb(context, [&](Context &self) {
        require_srd(self);
        const auto efa = copy_in(efa_attr, size, sizeof(*efa_attr));
        require(efa.comp_mask == 0 && !(efa.flags & ~(kCount | kErrors)), EOPNOTSUPP);
        shmverbs_counter_word count{};
        shmverbs_counter_word errors{};
        return create_counter(self, *attr,
                              word_at(efa.comp_cntr_ext_mem, efa.flags & kCount, count),
                              word_at(efa.err_cntr_ext_mem, efa.flags & kErrors, errors));
    });
}
