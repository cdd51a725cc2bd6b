/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the ranks put into a collective, and what they must get out. Kernels use this too. */
#ifndef FABTESTS_VALUES_H
#define FABTESTS_VALUES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __device__
#else
#define ANYWHERE static inline
#endif

enum collective_kind { ALLREDUCE, ALLGATHER, ALLTOALL, COLLECTIVE_KINDS };

/* A rank's buffer has 2 * size blocks, and the result is in the first half. */
struct shape {
    enum collective_kind kind;
    int rank;
    int size;
    size_t block_words;
};

struct verdict {
    uint64_t rounds;       /* that have been checked */
    uint64_t right_rounds; /* before the first that was wrong */
};

ANYWHERE uint64_t input_of(int rank, uint64_t round, size_t index)
{
    return (index + 1 + round * 977) * (UINT64_C(0x9e3779b97f4a7c15) >> rank);
}

/* These two take every `stride`th word, from `first`. */
ANYWHERE void fill_words(struct shape shape, uint64_t round, uint64_t *words, size_t first,
                         size_t stride)
{
    const size_t half = shape.size * shape.block_words;
    const size_t start = shape.kind == ALLTOALL    ? half
                         : shape.kind == ALLGATHER ? shape.rank * shape.block_words
                                                   : 0;

    for (size_t i = first; i < (shape.kind == ALLGATHER ? shape.block_words : half); i += stride)
        words[start + i] = input_of(shape.rank, round, i);
}

ANYWHERE int words_are_right(struct shape shape, uint64_t round, const uint64_t *words,
                             size_t first, size_t stride)
{
    for (size_t i = first; i < shape.size * shape.block_words; i += stride) {
        const size_t own_block = shape.kind == ALLTOALL ? shape.rank * shape.block_words : 0;
        uint64_t right = 0;

        if (shape.kind != ALLREDUCE)
            right =
                input_of((int)(i / shape.block_words), round, own_block + i % shape.block_words);
        for (int rank = 0; rank < shape.size && shape.kind == ALLREDUCE; rank++)
            right += input_of(rank, round, i);
        if (words[i] != right)
            return 0;
    }
    return 1;
}

#endif /* FABTESTS_VALUES_H */
