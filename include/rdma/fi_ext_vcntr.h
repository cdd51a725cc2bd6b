/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Extensions of the vcntr provider. See fi_ext_vcntr(3). */
#ifndef FI_EXT_VCNTR_H
#define FI_EXT_VCNTR_H

#include <rdma/fi_domain.h>
#include <rdma/fi_ext_vcntr_gpu.h>
#include <rdma/fi_trigger.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Operation flags. Neither operation moves the counters of its endpoint or its address. */
#define FI_VCNTR_CNTR (1ULL << 60)    /* its context is a struct fi_vcntr_context */
#define FI_VCNTR_NO_CNTR (1ULL << 61) /* it is not counted at this end */

/* A flag of fi_endpoint2(): untagged receives go to the device as they are, and it counts them. */
#define FI_VCNTR_DIRECT_RECV (1ULL << 62)

/* Read during the call, and never written. */
struct fi_vcntr_context {
    struct fi_triggered_context2 trigger; /* used only with FI_TRIGGER */
    struct fid_cntr *cntr;                /* counts the operation */
};

enum fi_vcntr_placement {
    FI_VCNTR_ON_DEVICE, /* no word: only calls reach the count */
    FI_VCNTR_IN_MEMORY, /* the device counts in the word itself */

    /* The count is copied to the word by cntr_flush(), and: */
    FI_VCNTR_MIRROR_ALWAYS,    /* whenever it changes */
    FI_VCNTR_MIRROR_PERIODIC,  /* every period_us */
    FI_VCNTR_MIRROR_THRESHOLD, /* once for each cntr_arm() */
    FI_VCNTR_MIRROR_ON_FLUSH   /* at no other time */
};

#define FI_VCNTR_WORD_DMABUF 1U

/* Eight aligned bytes of the application's. If all of this is zero, there is no word. */
struct fi_vcntr_word {
    void *addr;
    uint32_t flags; /* with FI_VCNTR_WORD_DMABUF, fd and offset take the place of addr */
    int fd;
    uint64_t offset;
};

struct fi_vcntr_cntr_attr {
    size_t size; /* sizeof(struct fi_vcntr_cntr_attr) */
    enum fi_vcntr_placement placement;
    uint32_t period_us;
    struct fi_vcntr_word value;
    struct fi_vcntr_word errors; /* optional */
    size_t stride;               /* bytes from a word of one counter to the next's; 0 for 8 */
};

/* Who counts a counter, and where. */
struct fi_vcntr_cntr_info {
    size_t size; /* in: sizeof(struct fi_vcntr_cntr_info); out: the bytes that were filled */

    /* The events (FI_WRITE, ...) that the device has been given to count, and those of the host. */
    uint64_t device_events;
    uint64_t host_events;
    /* Why host_events are counted on the host: static text, NULL if there are none. */
    const char *host_reason;

    /* What each has counted since the counter was opened. Set and add change neither. */
    uint64_t by_device;
    uint64_t by_host;

    enum fi_vcntr_placement placement;
    /* Why that is a mirror although FI_VCNTR_IN_MEMORY was asked for: static text, or NULL. */
    const char *placement_reason;
    uint64_t max_word_value; /* after which the value's word goes on at 0 */
    uint64_t mirror_writes;  /* since the counter was opened */
    /* Why the words of a GPU counter are in host memory: static text, or NULL. */
    const char *memory_reason;
};

/* What a domain's device offers. */
struct fi_vcntr_device_info {
    size_t size;                    /* as that of fi_vcntr_cntr_info */
    const char *transport;          /* "RC" or "SRD" */
    const char *no_counters_reason; /* static text, or NULL if it has completion counters */
    uint64_t max_count;             /* after which one of those goes on at 0 */
    uint32_t max_counters;
    uint32_t max_qps;
    uint32_t port;
    uint32_t reserved;
};

/* A counter set. Close it with fi_close(). */
struct fid_vcntr_set {
    struct fid fid;
};

#define FI_VCNTR_FIGURE_LEVEL 1ULL      /* it is how many there are now, and not a total */
#define FI_VCNTR_UNAVAILABLE UINT64_MAX /* is read for a figure that the host cannot know */

struct fi_vcntr_figure {
    const char *name;
    const char *unit;
    const char *help; /* follows the unit */
    uint64_t flags;
};

/* All of this is static. A later version can have more figures, at the end. */
struct fi_vcntr_set_kind {
    const char *name;
    const struct fi_vcntr_figure *figures;
    size_t count;
};

struct CUstream_st; /* a pointer to it is a CUstream, or a cudaStream_t */

/* Pass to fi_open_ops() on a domain to get a struct fi_vcntr_ops. */
#define FI_VCNTR_OPS_1 "vcntr_ops_1"

/* Each returns 0 or a negative error code. */
struct fi_vcntr_ops {
    size_t size;
    int (*cntr_query)(struct fid_cntr *cntr, struct fi_vcntr_cntr_info *info);
    /* Opens count counters, all or none. attr can be NULL. */
    int (*cntr_open)(struct fid_domain *domain, const struct fi_cntr_attr *attr,
                     const struct fi_vcntr_cntr_attr *place, struct fid_cntr **cntrs, size_t count,
                     void *context);
    /* Has a threshold mirror written once, when the value is at least the threshold. */
    int (*cntr_arm)(struct fid_cntr *cntr, uint64_t threshold);
    /* Has a mirror written soon, with a value no older than the call. */
    int (*cntr_flush)(struct fid_cntr *cntr);
    /* Has the counter count what the endpoint starts to one address: FI_SEND, FI_WRITE, FI_READ. */
    int (*addr_bind)(struct fid_ep *ep, fi_addr_t addr, struct fid_cntr *cntr, uint64_t flags);

    /* Opens a counter in the GPU of the thread's CUDA context. attr and handle can be NULL. */
    int (*gpu_cntr_open)(struct fid_domain *domain, const struct fi_cntr_attr *attr,
                         struct fid_cntr **cntr, struct fi_vcntr_gpu_cntr *handle, void *context);
    /* Has the stream wait until such a counter has reached the threshold, or has errors. */
    int (*stream_wait)(struct fid_cntr *cntr, uint64_t threshold, struct CUstream_st *stream);
    /* Has the stream add to it. */
    int (*stream_add)(struct fid_cntr *cntr, uint64_t value, struct CUstream_st *stream);

    int (*device_query)(struct fid_domain *domain, struct fi_vcntr_device_info *info);

    /* Describes the kinds of set, from index 0 until -FI_ENOENT. */
    int (*set_kind)(size_t index, const struct fi_vcntr_set_kind **kind);
    /* name is for fi_vcntr_stat to show, and can be NULL. */
    int (*set_open)(struct fid_domain *domain, const char *kind, const char *name,
                    struct fid_vcntr_set **set);
    /* Has it count a domain or an endpoint, with FI_ADDR_UNSPEC, or one address of an endpoint. */
    int (*set_attach)(struct fid_vcntr_set *set, struct fid *target, fi_addr_t addr);
    /* Reads its first count figures. */
    int (*set_read)(struct fid_vcntr_set *set, uint64_t *values, size_t count);
    int (*set_clear)(struct fid_vcntr_set *set);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_VCNTR_H */
