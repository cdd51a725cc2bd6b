/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The part of libefa's ABI that vcntr uses, as of rdma-core 65. Every call takes the size of its
 * structure, and an older library leaves at zero the fields that it does not know.
 */
#ifndef COMPAT_EFADV_H
#define COMPAT_EFADV_H

#include "compat/comp_cntr.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    EFADV_DEVICE_ATTR_CAPS_RDMA_READ = 0x01,
    EFADV_DEVICE_ATTR_CAPS_RNR_RETRY = 0x02,
    EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE = 0x08,
    EFADV_DEVICE_ATTR_CAPS_COMP_CNTR = 0x40,
};

struct efadv_device_attr {
    uint64_t comp_mask;
    uint32_t max_sq_wr;
    uint32_t max_rq_wr;
    uint16_t max_sq_sge;
    uint16_t max_rq_sge;
    uint16_t inline_buf_size;
    uint16_t inline_buf_size_ex; /* with wide send queue entries, which inline writes need */
    uint32_t device_caps;
    uint32_t max_rdma_size;
};

struct efadv_ah_attr {
    uint64_t comp_mask;
    uint16_t ahn; /* a receive's completion has that of its sender as `slid` */
    uint8_t reserved[6];
};

/* Values of a completion's vendor_err, which no installed header has. */
#define EFA_VENDOR_ERR_UNRESPONSIVE 13 /* the peer has answered before */
#define EFA_VENDOR_ERR_UNREACHABLE 15  /* it never has */

enum { EFADV_QP_DRIVER_TYPE_SRD = 0 };
enum { EFADV_QP_FLAGS_INLINE_WRITE = 0x02 };

struct efadv_qp_init_attr {
    uint64_t comp_mask;
    uint32_t driver_qp_type;
    uint16_t flags;
    uint8_t sl;
    uint8_t reserved;
    uint64_t wr_flags;
};

enum { EFADV_MEMORY_LOCATION_VA, EFADV_MEMORY_LOCATION_DMABUF };

struct efadv_memory_location {
    uint8_t *ptr; /* with a dmabuf it only serves reads, and can be null */
    struct {
        uint64_t offset;
        int32_t fd;
        uint32_t reserved;
    } dmabuf;
    uint8_t type;
    uint8_t reserved[7];
};

enum {
    EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM = 0x01,
    EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM = 0x02,
};

struct efadv_comp_cntr_init_attr {
    uint64_t comp_mask;
    uint32_t flags;
    uint32_t reserved;
    struct efadv_memory_location comp_cntr_ext_mem;
    struct efadv_memory_location err_cntr_ext_mem;
};

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t size);
int efadv_query_ah(struct ibv_ah *ah, struct efadv_ah_attr *attr, uint32_t size);
struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                                  struct efadv_qp_init_attr *efa_attr, uint32_t size);
struct ibv_comp_cntr *efadv_create_comp_cntr(struct ibv_context *context,
                                             struct ibv_comp_cntr_init_attr *attr,
                                             struct efadv_comp_cntr_init_attr *efa_attr,
                                             uint32_t size);

#ifdef __cplusplus
}
#endif

#endif /* COMPAT_EFADV_H */
