/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The ABI of librxe.so.1, which the patches in contrib/rxe add to rdma-core. It is for dlsym(). */
#ifndef COMPAT_RXEDV_H
#define COMPAT_RXEDV_H

#include "compat/comp_cntr.h"

#ifdef __cplusplus
extern "C" {
#endif

enum rxedv_location_type { RXEDV_LOCATION_DEFAULT, RXEDV_LOCATION_VA, RXEDV_LOCATION_DMABUF };

struct rxedv_location {
    uint32_t type;
    int32_t dmabuf_fd;
    uint64_t dmabuf_offset;
    uint64_t *ptr; /* optional for a dma-buf */
};

struct rxedv_comp_cntr_init_attr {
    uint64_t comp_mask;
    struct rxedv_location comp;
    struct rxedv_location err;
};

struct ibv_comp_cntr *rxedv_create_comp_cntr(struct ibv_context *context,
                                             struct ibv_comp_cntr_init_attr *attr,
                                             const struct rxedv_comp_cntr_init_attr *rxe_attr);

int rxedv_req_notify_comp_cntr(struct ibv_comp_cntr *counter, uint64_t threshold, int eventfd);

#ifdef __cplusplus
}
#endif

#endif /* COMPAT_RXEDV_H */
