/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the tests give their kernels. */
#ifndef TEST_RELAY_H
#define TEST_RELAY_H

#include <stdint.h>

/* The arguments of a kernel's write. */
struct relay_write {
    uint64_t buf; /* with FI_INJECT, the data */
    uint64_t len;
    uint64_t desc[2];
    uint64_t data;
    uint64_t dest_addr;
    uint64_t addr;
    uint64_t key;
    uint64_t context;
    uint64_t flags;
};

#endif /* TEST_RELAY_H */
