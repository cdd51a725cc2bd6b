/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One row of vcntr_matrix, and the loops that run it. */
#ifndef FABTESTS_MATRIX_H
#define FABTESTS_MATRIX_H

#include "timing.h"

enum operation { OP_WRITE, OP_READ, OP_ATOMIC, OP_SEND };

struct cell {
    enum operation operation;
    bool rate;        /* in windows, and otherwise one at a time */
    bool entries;     /* told by CQ entries, and otherwise by counters */
    bool descriptors; /* passed with the local buffers */
    size_t size;
};

struct matrix {
    struct bench bench; /* first, so that a loop finds the rest */
    struct cell cell;
    uint64_t taken;      /* CQ entries */
    uint64_t operations; /* of both sides, in this row */
};

/* The capabilities that the operation needs beyond those of any pair. */
uint64_t caps_for(enum operation operation);
/* How many operations one step of the row's loop stands for. */
uint64_t operations_per_step(const struct cell *cell);
/* It checks the counts and the data. */
double run_cell(struct bench *bench, uint64_t steps);

#endif /* FABTESTS_MATRIX_H */
