/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What only the kernel's driver offers: placed counters, dma-bufs and statistics. */
#ifndef SHMVERBS_TEST_RXE_DRIVER_H
#define SHMVERBS_TEST_RXE_DRIVER_H

#include "../fixture.h"

#include "compat/rxedv.h"

enum { DMABUF_SIZE = 3 * 4096 };

struct dmabuf {
    int fd;
    uint64_t *words; /* a mapping of the memory behind it */
};

struct dmabuf new_dmabuf(void);

struct rxedv_location at_address(uint64_t *word);
struct rxedv_location in_dmabuf(int fd, uint64_t offset, uint64_t *word);

/* Returns what the verb does. The fixture owns the counter. */
struct ibv_comp_cntr *place_counter(const struct end *end, struct rxedv_comp_cntr_init_attr attr);
#define PLACE(end, ...) place_counter(&(end), (struct rxedv_comp_cntr_init_attr){__VA_ARGS__})

/* One of the device's hw_counters. */
uint64_t statistic(const struct end *end, const char *name);
/* The number that follows `label` in the file's first line that has it. */
uint64_t number_in(const char *path, const char *label);

#endif /* SHMVERBS_TEST_RXE_DRIVER_H */
