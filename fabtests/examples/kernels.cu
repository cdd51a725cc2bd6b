// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The kernels of the examples.
#include "values.h"

extern "C" __global__ void accumulate(uint64_t *sum, const uint64_t *part, size_t count)
{
    const size_t threads = size_t{gridDim.x} * blockDim.x;
    for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads)
        sum[i] += part[i];
}

// These two are for one block of threads. They take the round from memory, since a graph replays
// its arguments as they are.
extern "C" __global__ void fill(shape of, uint64_t *words, verdict *so_far)
{
    fill_words(of, so_far->rounds, words, threadIdx.x, blockDim.x);
    if (threadIdx.x == 0 && so_far->right_rounds == so_far->rounds)
        so_far->right_rounds++;
}

extern "C" __global__ void verify(shape of, const uint64_t *words, verdict *so_far)
{
    const uint64_t round = so_far->rounds;
    if (words_are_right(of, round, words, threadIdx.x, blockDim.x) == 0 &&
        so_far->right_rounds > round)
        so_far->right_rounds = round;
    __syncthreads();
    if (threadIdx.x == 0)
        so_far->rounds++;
}
