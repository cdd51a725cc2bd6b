/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Extensions of the vcntr provider. See fi_vcntr(7). */
#ifndef FI_EXT_VCNTR_H
#define FI_EXT_VCNTR_H

#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Pass to fi_open_ops() on a domain to get a struct fi_vcntr_ops. */
#define FI_VCNTR_OPS_1 "vcntr_ops_1"

/* Who counts a counter. */
struct fi_vcntr_cntr_info {
    size_t size; /* in: sizeof(struct fi_vcntr_cntr_info) */

    /* The bind flags (FI_WRITE, ...) whose events the device counts, and those of the host. */
    uint64_t device_events;
    uint64_t host_events;
    /* Why host_events are counted on the host: static text, NULL if there are none. */
    const char *host_reason;

    /* What each has counted since the counter was opened. Set and add change neither. */
    uint64_t by_device;
    uint64_t by_host;
};

struct fi_vcntr_ops {
    size_t size;
    int (*cntr_query)(struct fid_cntr *cntr, struct fi_vcntr_cntr_info *info);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_VCNTR_H */
