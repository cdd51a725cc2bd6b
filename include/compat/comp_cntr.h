/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The ABI of rdma-core 65's completion counters, for builds against an older <verbs.h>. */
#ifndef COMPAT_COMP_CNTR_H
#define COMPAT_COMP_CNTR_H

#include "config.h"

#include <infiniband/verbs.h>

#ifndef HAVE_STRUCT_IBV_COMP_CNTR
#ifdef __cplusplus
extern "C" {
#endif

struct ibv_comp_cntr {
    struct ibv_context *context;
    uint32_t handle;
};

struct ibv_comp_cntr_caps {
    uint64_t max_value; /* the next count after it is 0 */
    uint32_t max_counters;
    uint32_t supported_qp_attach_ops;
};

enum ibv_comp_cntr_type { IBV_COMP_CNTR_TYPE_WRS, IBV_COMP_CNTR_TYPE_BYTES };

struct ibv_comp_cntr_init_attr {
    uint32_t comp_mask;
    enum ibv_comp_cntr_type type;
    uint32_t flags;
};

enum ibv_qp_attach_comp_cntr_op {
    IBV_QP_ATTACH_COMP_CNTR_OP_SEND = 0x01,
    IBV_QP_ATTACH_COMP_CNTR_OP_RECV = 0x02,
    IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ = 0x04,
    IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ = 0x08,
    IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE = 0x10,
    IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE = 0x20,
};

struct ibv_qp_attach_comp_cntr_attr {
    uint32_t comp_mask;
    uint32_t op_mask;
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name is libibverbs' */
int _ibv_query_comp_cntr_caps(struct ibv_context *context, struct ibv_comp_cntr_caps *caps,
                              size_t size);
struct ibv_comp_cntr *ibv_create_comp_cntr(struct ibv_context *context,
                                           struct ibv_comp_cntr_init_attr *attr);
int ibv_destroy_comp_cntr(struct ibv_comp_cntr *counter);
int ibv_qp_attach_comp_cntr(struct ibv_qp *qp, struct ibv_comp_cntr *counter,
                            struct ibv_qp_attach_comp_cntr_attr *attr);
int ibv_read_comp_cntr(struct ibv_comp_cntr *counter, uint64_t *value);
int ibv_read_err_comp_cntr(struct ibv_comp_cntr *counter, uint64_t *value);
int ibv_set_comp_cntr(struct ibv_comp_cntr *counter, uint64_t value);
int ibv_set_err_comp_cntr(struct ibv_comp_cntr *counter, uint64_t value);
int ibv_inc_comp_cntr(struct ibv_comp_cntr *counter, uint64_t amount);
int ibv_inc_err_comp_cntr(struct ibv_comp_cntr *counter, uint64_t amount);

/* It is no counter verb, but is as new. The speed is in units of 100 Mb/s. */
int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed);

#ifdef __cplusplus
}
#endif
#endif /* HAVE_STRUCT_IBV_COMP_CNTR */

#endif /* COMPAT_COMP_CNTR_H */
