/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Extensions of the vcntr provider. See fi_ext_vcntr(3). */
#ifndef FI_EXT_VCNTR_H
#define FI_EXT_VCNTR_H

#include <rdma/fi_domain.h>
#include <rdma/fi_ext_vcntr_gpu.h>
#include <rdma/fi_ext_vcntr_xpu.h>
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

/* The steps of a collective, which run once in each round. See fi_vcntr_schedule(3). */
struct fid_vcntr_schedule {
    struct fid fid;
};

enum fi_vcntr_step_kind {
    FI_VCNTR_STEP_AWAIT,  /* does nothing */
    FI_VCNTR_STEP_PUT,    /* writes buf to a peer, and then signals it */
    FI_VCNTR_STEP_REDUCE, /* combines buf into result, in host memory */
    FI_VCNTR_STEP_TASK    /* is the application's to do: on a thread, a stream or a kernel */
};

/* In round r, from 0, it waits until that count of the schedule's is threshold + r * per_round. */
struct fi_vcntr_wait {
    uint32_t count; /* from 1 to 65535, or 0 for none */
    uint64_t threshold;
    uint64_t per_round;
};

struct fi_vcntr_step {
    enum fi_vcntr_step_kind kind;
    uint32_t done; /* a count that gets 1 when the step has finished, or 0 */
    struct fi_vcntr_wait waits[2];

    /* Of a put and a reduction */
    const void *buf;
    size_t len; /* in bytes */
    void *desc;

    /* Of a put */
    fi_addr_t peer;
    uint64_t addr;
    uint64_t key;
    uint32_t signal; /* a count of the peer's that gets 1 when the data is there, or 0 */

    /* Of a reduction */
    void *result;
    enum fi_datatype datatype;
    enum fi_op op;
};

#define FI_VCNTR_SCHEDULE_GPU                                                                      \
    1ULL /* streams and kernels of the thread's CUDA context can use it                            \
          */

struct fi_vcntr_schedule_attr {
    size_t size; /* sizeof(struct fi_vcntr_schedule_attr) */
    uint64_t flags;
    uint64_t id;            /* the same at all ranks */
    const fi_addr_t *peers; /* each must name this rank too */
    size_t peer_count;
    const struct fi_vcntr_step *steps;
    size_t step_count;
};

struct fi_vcntr_schedule_info {
    size_t size;        /* as that of fi_vcntr_cntr_info */
    uint64_t rounds;    /* that have finished, and so have right results */
    int error;          /* 0, or the positive code with which it has failed */
    const char *reason; /* static text, or NULL */
    fi_addr_t peer;     /* whom that concerns, or FI_ADDR_NOTAVAIL */
};

/* These follow libfabric's fi_xpu(3), as the calls that take them do. See fi_vcntr_xpu(3). */

#define FI_VCNTR_XPU_CAP_EP (1ULL << 0)
#define FI_VCNTR_XPU_CAP_CNTR (1ULL << 2)

struct fid_vcntr_xpu_ctx {
    struct fid fid;
};

struct fi_vcntr_xpu_attr {
    enum fi_hmem_iface iface; /* FI_HMEM_CUDA */
    uint64_t device;
    void *ops; /* must be NULL */
};

struct fi_vcntr_xpu_ctx_attr {
    uint64_t caps;
    size_t av_addr_size;
    size_t mr_desc_size;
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

    /* As gpu_cntr_open(), for count counters, all or none. Their words are next to each other. */
    int (*gpu_cntr_open_array)(struct fid_domain *domain, const struct fi_cntr_attr *attr,
                               struct fid_cntr **cntrs, struct fi_vcntr_gpu_cntr *handles,
                               size_t count, void *context);

    /* It keeps nothing of attr but the buffers. handle can be NULL. */
    int (*schedule_open)(struct fid_ep *ep, const struct fi_vcntr_schedule_attr *attr,
                         struct fid_vcntr_schedule **schedule, struct fi_vcntr_gpu_schedule *handle,
                         void *context);
    /* Starts a round. The last one must have finished. */
    int (*schedule_start)(struct fid_vcntr_schedule *schedule);
    /* Waits until the task with that index is due, or with FI_VCNTR_ROUND for the round's end. */
    int (*schedule_wait)(struct fid_vcntr_schedule *schedule, uint32_t task, int timeout);
    /* Says that the task is done. */
    int (*schedule_done)(struct fid_vcntr_schedule *schedule, uint32_t task);
    /* Has a stream do one of those three. A CUDA graph can capture that. */
    int (*stream_schedule_start)(struct fid_vcntr_schedule *schedule, struct CUstream_st *stream);
    int (*stream_schedule_wait)(struct fid_vcntr_schedule *schedule, uint32_t task,
                                struct CUstream_st *stream);
    int (*stream_schedule_done)(struct fid_vcntr_schedule *schedule, uint32_t task,
                                struct CUstream_st *stream);
    /* Fails it, at all ranks. */
    int (*schedule_abort)(struct fid_vcntr_schedule *schedule);
    int (*schedule_query)(struct fid_vcntr_schedule *schedule, struct fi_vcntr_schedule_info *info);

    /* Makes the counters the endpoint's signals, from number first on. Peers' kernels add to them.
     */
    int (*signal_bind)(struct fid_ep *ep, uint32_t first, struct fid_cntr *const *cntrs,
                       size_t count);
    int (*xpu_ctx)(struct fid_domain *domain, struct fi_vcntr_xpu_attr *attr,
                   struct fid_vcntr_xpu_ctx **ctx, void *context);
    int (*xpu_ctx_query)(struct fid_vcntr_xpu_ctx *ctx, struct fi_vcntr_xpu_ctx_attr *attr);
    /* The endpoint must be enabled, with an XPU context and a GPU counter of FI_WRITE bound. */
    int (*ep_export_xpu)(struct fid_ep *ep, uint64_t flags, struct fid_vcntr_xpu_ep *xpu_ep);
    int (*cntr_export_xpu)(struct fid_cntr *cntr, uint64_t flags,
                           struct fid_vcntr_xpu_cntr *xpu_cntr);
    /* These two give what a kernel is to pass for an address and for a descriptor. flags is 0. */
    int (*av_lookup2)(struct fid_av *av, fi_addr_t fi_addr, void *buf, size_t *len, uint64_t flags,
                      struct fid_vcntr_xpu_ctx *ctx);
    int (*mr_get_xpu_desc)(struct fid_mr *mr, void *buf, size_t *len, uint64_t flags,
                           struct fid_vcntr_xpu_ctx *ctx);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_VCNTR_H */
