/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The parts of fi_vcntr_check. */
#ifndef TOOLS_CHECK_H
#define TOOLS_CHECK_H

#include "show_writes.h"

/* Both sides of a pair run it, on endpoints of their own. It ends the process if it fails. */
struct clause {
    const char *claim;
    void (*trial)(struct pair *pair);
};

/* The status of a side that lacks what its clause needs. */
#define EXIT_SKIPPED 77

void try_gpu(struct pair *pair);

/* The last has no claim. */
extern const struct clause clauses[];

/* Prints what a reader of the report needs to know of this host. Fails if there is no device. */
void describe_system(void);

/* These return a TCP socket, or fail. The last two wait for the other host. */
int listen_at(const char *node, const char *service);
int accept_peer(int listener, int timeout_ms);
int connect_to(const char *node, const char *service);

#endif /* TOOLS_CHECK_H */
