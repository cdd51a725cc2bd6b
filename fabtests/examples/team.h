/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the examples leave out: some processes, each with an endpoint, that know each other's
 * addresses and keys. A rank's fi_addr_t is its number. Any failure prints its cause and exits.
 */
#ifndef FABTESTS_TEAM_H
#define FABTESTS_TEAM_H

#include "../common.h"

#include <stdbool.h>
#include <stdint.h>

#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_vcntr.h>
#include <rdma/fi_rma.h>

#define MAX_RANKS 64

struct team {
    int rank;
    int size;
    bool has_hmem;
    bool is_bereft; /* the rank of team_excuse() has gone, and is no longer waited for */
    struct fid_domain *domain;
    struct fid_ep *ep;
    struct fid_cq *cq; /* receives errors only */
    struct fi_vcntr_ops *vcntr;
};

/* A region of the same size at each rank. */
struct window {
    uint64_t *words; /* this rank's, all 0 at first */
    void *desc;
    struct fi_rma_iov at[MAX_RANKS];
};

/*
 * Returns in each of `size` new processes. The caller's exits when they have, with their status. It
 * does without FI_HMEM if that is not to be had.
 */
struct team team_start(int size, uint64_t more_caps);
/* Before that. However the rank ends, the others go on. */
void team_excuse(int rank);
/* Waits for the other ranks, and closes what was opened through the team. */
void team_finish(const struct team *team);

/* `place` is as for cntr_open(), and can be NULL. */
struct fid_cntr *team_counter(const struct team *team, const struct fi_vcntr_cntr_attr *place);
/* All ranks call this. `arrivals`, unless it is NULL, counts the writes to this rank's part. */
struct window team_window(const struct team *team, size_t words, struct fid_cntr *arrivals);
/* The same for the caller's memory. */
struct window team_share(const struct team *team, void *memory, size_t words,
                         enum fi_hmem_iface iface, struct fid_cntr *arrivals);
/* Has team_finish() close it. */
void team_own(struct fid *object);

/* Fails if any operation has. */
void team_check(const struct team *team);
void team_wait(const struct team *team, struct fid_cntr *cntr, uint64_t threshold);
/* Waits for the other ranks, out of band. */
void team_meet(const struct team *team);
/* Gives way to other ranks, and fails if any of them has. */
void team_yield(const struct team *team);

#endif /* FABTESTS_TEAM_H */
