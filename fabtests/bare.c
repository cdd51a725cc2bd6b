/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * vcntr_bare times the work of the benchmark without the provider: on shmverbs' verbs, and on
 * nothing but shared memory, which is the floor.
 */
#include "bare.h"

#include <string.h>

static const struct layer *layer;

static double latency(struct bench *bench)
{
    return seconds_per_step(bench, layer->latency) / 2 * 1e6;
}

static double rate(struct bench *bench)
{
    return SMALL_WINDOW / seconds_per_step(bench, layer->rate) / 1e6;
}

static double bandwidth(struct bench *bench)
{
    return LARGE_WINDOW * (double)MIB / seconds_per_step(bench, layer->bandwidth) / 1e9;
}

static double idle_read(struct bench *bench)
{
    run_loop(bench, layer->latency, 1); /* so that there is a live connection */
    return seconds_per_step(bench, layer->read) * 1e9;
}

static double messages(struct bench *bench)
{
    return seconds_per_step(bench, layer->messages) / 2 * 1e6;
}

static double flush(struct bench *bench)
{
    return seconds_per_step(bench, layer->flush) * 1e6;
}

const struct row rows[] = {
    {"verbs-latency", "8-byte write ping-pong, one way", latency, "us"},
    {"verbs-rate", "8-byte writes in windows of 64", rate, "M/s"},
    {"verbs-bandwidth", "1 MiB writes", bandwidth, "GB/s"},
    {"verbs-read", "ibv_read_comp_cntr with no traffic", idle_read, "ns"},
    {"verbs-messages", "8-byte send ping-pong, one way", messages, "us"},
    {"verbs-flush", "an 8-byte write, and the wait for its count", flush, "us"},
    {"floor-latency", "a cache line, one way", latency, "us"},
    {"floor-rate", "64 words, copied out and acknowledged", rate, "M/s"},
    {"floor-bandwidth", "memcpy of 1 MiB, half on each CPU", bandwidth, "GB/s"},
    {"floor-read", "a load behind a function pointer", idle_read, "ns"},
    {"floor-messages", "a cache line, one way", messages, "us"},
    {"floor-flush", "a cache line there, and one back", flush, "us"},
    {0},
};

double measure_row(struct bench *bench, const struct row *row)
{
    layer = strstr(row->name, "verbs-") ? &verbs_layer : &floor_layer;
    layer->open(&bench->pair);
    const double figure = row->measure(bench);
    meet(&bench->pair);
    layer->close();
    return figure;
}
