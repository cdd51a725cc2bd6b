/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Two processes that write to each other, and by default learn of completion from counters alone.
 * FI_PROVIDER selects the provider. Any failure prints its cause and ends both processes.
 */
#ifndef FABTESTS_PAIR_H
#define FABTESTS_PAIR_H

#include "common.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

struct region {
    uint64_t *words;
    struct fid_mr *mr;
    void *desc;
};

struct pair {
    bool initiator; /* the parent process; its child is the target */
    pid_t child;
    int socket;
    /* For the next pair_open() */
    uint64_t more_caps; /* with FI_READ, FI_SEND or FI_RECV, the counters count those too */
    const char *node;   /* the source address, for a provider that needs one */
    bool auto_progress;
    bool thread_safe;
    bool has_descriptors; /* every operation will */
    bool silent_target;   /* FI_REMOTE_WRITE is not counted, which not every provider can do */
    bool paced;   /* it sleeps wherever it would spin, so that waiting takes no instructions */
    bool entries; /* each operation has a CQ entry, and no counter is bound */

    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq; /* without `entries`, it receives errors only */
    struct fid_ep *ep;
    struct fid_cntr *written; /* FI_WRITE */
    struct fid_cntr *arrived; /* FI_REMOTE_WRITE */
    struct fid_cntr *further; /* a program's own, if it has bound one, for pair_close() */
    struct region source;
    struct region sink;

    fi_addr_t peer;
    uint64_t peer_sink;
    uint64_t peer_key;

    uint64_t posted; /* writes that this side has posted */
    unsigned spins;
};

/* Forks. Returns in both processes. */
void pair_fork(struct pair *pair);
/* Ends the target, and returns in the initiator once the target has succeeded. */
void pair_join(struct pair *pair);

/* Opens an endpoint with a source and a sink of `bytes` each, and meets the peer. */
void pair_open(struct pair *pair, size_t bytes, enum fi_wait_obj wait_obj);
void pair_close(struct pair *pair);

/* Replaces `data` with the peer's, out of band. Sleeps, making no progress, until the peer calls.
 */
void pair_swap(struct pair *pair, void *data, size_t size);
/* Makes progress until the peer calls too. */
void pair_barrier(struct pair *pair);

/* Sleeps for a moment if the pair is paced. */
void pair_pace(const struct pair *pair);
/* Whether the peer has called pair_swap() or pair_barrier(). */
bool pair_is_called(const struct pair *pair);

/* Fails if an operation has failed or the peer has gone. */
void pair_check_health(struct pair *pair);
/* Sleeps until the counter reaches the threshold. */
void pair_wait(struct pair *pair, struct fid_cntr *cntr, uint64_t threshold);
/* Fails unless the counter shows exactly `count` successes and no error. */
void pair_expect_count(struct pair *pair, struct fid_cntr *cntr, uint64_t count);

/* Fills the start of the source with a pattern, and checks that the sink starts with it. */
void pair_fill(struct pair *pair, size_t bytes, uint64_t seed);
void pair_expect_data(const struct pair *pair, size_t bytes, uint64_t seed);

/* The data path is inline, so that the benchmark times the provider and little else. */

static inline void pair_spin(struct pair *pair)
{
    if (++pair->spins % (1U << 20) == 0)
        pair_check_health(pair);
}

/* Spins until the counter reaches the threshold. */
static inline void pair_poll(struct pair *pair, struct fid_cntr *cntr, uint64_t threshold)
{
    while (fi_cntr_read(cntr) < threshold)
        pair_spin(pair);
}

/* Accounts for a posting call. Returns true, after making progress, if it must be repeated. */
static inline bool pair_must_retry(struct pair *pair, ssize_t result)
{
    if (result == -FI_EAGAIN) {
        (void)fi_cntr_read(pair->written);
        pair_spin(pair);
        return true;
    }
    check_result(result, "posting a write");
    pair->posted++;
    return false;
}

/* Writes `value` to word `index` of the peer's sink. */
static inline void pair_write_word(struct pair *pair, size_t index, uint64_t value)
{
    const uint64_t address = pair->peer_sink + index * sizeof value;

    while (pair_must_retry(
        pair, fi_inject_write(pair->ep, &value, sizeof value, pair->peer, address, pair->peer_key)))
        continue;
}

/* Writes part of the source to the same offset in the peer's sink. */
static inline void pair_write(struct pair *pair, size_t offset, size_t bytes)
{
    const char *data = (const char *)pair->source.words + offset;

    while (pair_must_retry(pair, fi_write(pair->ep, data, bytes, pair->source.desc, pair->peer,
                                          pair->peer_sink + offset, pair->peer_key, NULL)))
        continue;
}

#endif /* FABTESTS_PAIR_H */
