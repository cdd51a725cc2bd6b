/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The shmverbs device beneath an MPI library, asked directly and not through the provider. */
#ifndef FABTESTS_MPI_DEVICE_H
#define FABTESTS_MPI_DEVICE_H

#include <stdint.h>

/* Each of these covers the whole process, and is 0 if that has not loaded the device. */

/* The contexts that are open. */
int device_contexts(void);
/* The work requests that were posted to send queues. */
uint64_t device_requests(void);
/* The RDMA writes that the device's completion counters show, as their initiator. */
uint64_t device_counted_writes(void);

#endif /* FABTESTS_MPI_DEVICE_H */
