/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Direct verbs of the shmverbs device. See shmverbs(7). Unless it says otherwise, a call returns 0
 * or a positive errno, as verbs do.
 */
#ifndef INFINIBAND_SHMVERBS_H
#define INFINIBAND_SHMVERBS_H

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_comp_cntr;
struct ibv_comp_cntr_init_attr;

/* An 8-byte, aligned word of the caller's. Only the device may store to it. */
struct shmverbs_counter_word {
    uint64_t *address; /* with a dmabuf it can be null */
    uint64_t offset;   /* into the dmabuf */
    int fd;            /* a dmabuf or any other file that can be mapped; -1 for none */
};

/*
 * As ibv_create_comp_cntr(), with the count, the error count or both in words of the caller's,
 * which it zeroes. Returns null and sets errno on failure. The srd profile has
 * efadv_create_comp_cntr() instead.
 */
struct ibv_comp_cntr *shmverbs_create_comp_cntr(struct ibv_context *context,
                                                struct ibv_comp_cntr_init_attr *attr,
                                                const struct shmverbs_counter_word *count,
                                                const struct shmverbs_counter_word *errors);

/*
 * The threshold wait: adds 1 to the eventfd, once, when the count is at least the threshold or the
 * error count changes. A counter holds one request. A further one replaces the eventfd and can
 * only lower the threshold. The eventfd must stay open until then, or until the counter is
 * destroyed.
 */
int shmverbs_req_notify_comp_cntr(struct ibv_comp_cntr *counter, uint64_t threshold, int eventfd);

/*
 * Returns ECONNREFUSED if it is certain that a UD or SRD QP is gone for good, and otherwise 0. It
 * never waits for the peer. A QP is gone if its context is closed, or its process has ended. On rc
 * and plain it is also gone if a datagram from this context has lately found no QP with that
 * number and Q_Key.
 */
int shmverbs_query_peer(struct ibv_ah *ah, uint32_t qpn, uint32_t qkey);

/*
 * Completes an SRD QP's request with IBV_WC_WR_FLUSH_ERR, unless it has ended, or waits for a
 * receive with no limit on its retries. It may still be executed, but touches none of the caller's
 * memory. The QP goes on working. Returns EOPNOTSUPP on rc and plain.
 */
int shmverbs_flush_request(struct ibv_qp *qp, uint64_t wr_id);

/*
 * A thread that polls in vain yields its CPU now and then, as the verb returns. A program that
 * polls under a lock can put that off. `defer` is then asked first, and must call no verb. If it
 * returns nonzero, the thread is to call shmverbs_yield() once it has released its lock. Null ends
 * this.
 */
void shmverbs_defer_yields(struct ibv_context *context, int (*defer)(void *argument),
                           void *argument);
void shmverbs_yield(struct ibv_context *context);

/*
 * From now on, the device's thread takes over within about a millisecond of the last poll, where it
 * could take 16. For that it wakes every millisecond while the application polls.
 */
void shmverbs_hurry(struct ibv_context *context);

/*
 * The next three are for a program that uses shmverbs beside another device.
 *
 * This opens a context of the rc profile, whatever the settings say that choose a model. It returns
 * null and sets errno on failure.
 */
struct ibv_context *shmverbs_open_companion(void);

/*
 * As ibv_reg_mr(), with the memory and the keys of another device's region. The PD must have only
 * such regions, of one device. It returns null and sets errno on failure.
 */
struct ibv_mr *shmverbs_reg_mr_like(struct ibv_pd *pd, const struct ibv_mr *other, int access);

/* On rc and plain, a datagram to this number goes to the UD QP that has last taken its Q_Key. */
#define SHMVERBS_QPN_BY_QKEY 1

/* The rest is for tests. */

/*
 * A memfd with such a name stands for a dmabuf that the CPU cannot map. The device maps instead the
 * descriptor of this process's that the name gives, from the offset that it gives.
 */
#define SHMVERBS_HIDDEN_DMABUF "shmverbs-dmabuf-of-"
#define SHMVERBS_HIDDEN_DMABUF_FORMAT SHMVERBS_HIDDEN_DMABUF "%d %zu"

enum shmverbs_fault_kind {
    /* With these two, an SRD request completes with IBV_WC_RESP_TIMEOUT_ERR instead. */
    /* An RC request is not executed, and completes with IBV_WC_RETRY_EXC_ERR. */
    SHMVERBS_FAULT_LOSE_REQUEST,
    /* An RC request is executed, as later ones may be, and completes with IBV_WC_RETRY_EXC_ERR. */
    SHMVERBS_FAULT_LOSE_ACK,
    /* A UD send completes and does not arrive. */
    SHMVERBS_FAULT_DROP_DATAGRAM,
    /* The call fails with ENOMEM. */
    SHMVERBS_FAULT_CREATE_QP,
    SHMVERBS_FAULT_CREATE_COUNTER,
    SHMVERBS_FAULT_REG_MR,
    /* shmverbs_req_notify_comp_cntr() fails with EOPNOTSUPP. */
    SHMVERBS_FAULT_THRESHOLD_WAIT,
    /* This context is refused access to a peer's memory, for a copy that it has begun. */
    SHMVERBS_FAULT_DIRECT_COPY,
    /*
     * A call that sets or adds to a counter sleeps, before or after its effect, until this fault is
     * cleared or replaced. The device works on meanwhile.
     */
    SHMVERBS_FAULT_STALL_BEFORE_UPDATE,
    SHMVERBS_FAULT_STALL_AFTER_UPDATE,
    /*
     * The same, before a call that makes, changes or destroys a QP, an SRQ, a CQ, an address
     * handle, a region or a counter, or that queries a QP.
     */
    SHMVERBS_FAULT_STALL_CONTROL,
    /* An SRD request to this context finds no receive, as at a process that has stopped polling. */
    SHMVERBS_FAULT_NO_RECEIVE
};

struct shmverbs_fault {
    enum shmverbs_fault_kind kind;
    /* For the LOSE kinds: the IBV_QP_ATTACH_COMP_CNTR_OP_* of the requests to hit; 0 for all. */
    uint32_t op_mask;
    uint32_t skip;  /* occasions to let pass first */
    uint32_t count; /* occasions to hit after that */
};

/* Replaces the context's pending fault of that kind. A count of 0 clears it. */
int shmverbs_inject_fault(struct ibv_context *context, const struct shmverbs_fault *fault);

/* While a context is paused, requests and datagrams to it wait, with no timeout. */
int shmverbs_pause(struct ibv_context *context, int paused);

/*
 * Takes the context's link down or brings it up, with the asynchronous event for that. While it is
 * down, requests to and from it time out, and datagrams are dropped.
 */
int shmverbs_set_link(struct ibv_context *context, int up);

/* Raises IBV_EVENT_DEVICE_FATAL, or that of a change of LID, GID or P_Key. Nothing else changes. */
int shmverbs_raise_event(struct ibv_context *context, enum ibv_event_type type);

struct shmverbs_stats {
    /* Since the context was opened. */
    uint64_t send_requests; /* accepted by ibv_post_send() or ibv_wr_complete() */
    uint64_t cq_entries;    /* returned by ibv_poll_cq() */
    uint64_t direct_copies; /* made by cross-memory attach, as a responder */
    uint64_t doorbells;     /* system calls made to wake a peer */
    uint64_t faults;        /* injected faults that have hit */
    uint64_t registrations; /* regions registered */
    /* Now. */
    uint64_t qps;
    uint64_t counters;
    uint64_t regions;
    uint64_t channels;        /* one for each peer and direction that has been used */
    uint64_t polled_channels; /* of those, the ones that a poll looks at */
    /* A bit for each value that a path or an SRD QP has had, since the context was opened. */
    uint64_t service_levels;
    uint64_t dscps; /* the upper six bits of a traffic class */
    /* Now, on srd: the different destinations of each PD's address handles. */
    uint64_t address_handles;
    /* Since the context was opened. */
    uint64_t window_binds; /* that have given a window memory */
    uint64_t rnr_naks;     /* requests refused for want of a receive */
    uint64_t posts;        /* calls of ibv_post_send() and ibv_wr_complete() */
};

/* Fills `size` bytes, with zeros past the end of the library's structure, which may grow there. */
int shmverbs_query_stats(struct ibv_context *context, struct shmverbs_stats *stats, size_t size);

/* These two store up to max objects, oldest first, and return how many there are. */

/* The contexts that this process has open. */
int shmverbs_list_contexts(struct ibv_context **contexts, int max);
/* The counters that have been attached for any operation in op_mask, or all if that is 0. */
int shmverbs_list_counters(struct ibv_context *context, uint32_t op_mask,
                           struct ibv_comp_cntr **counters, int max);

#ifdef __cplusplus
}
#endif

#endif /* INFINIBAND_SHMVERBS_H */
