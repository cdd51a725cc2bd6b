/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * vcntr_bench times counted writes over the provider that FI_PROVIDER names, and checks counts and
 * data. `contrib/dev bench` compares vcntr with shm.
 */
#include "bench.h"

const struct row rows[] = {
    {"latency", "8-byte write ping-pong, one way", one_way_microseconds, "us"},
    {"rate", "8-byte writes in windows of 64", million_writes_per_second, "M/s"},
    {"read", "fi_cntr_read with no traffic", read_nanoseconds, "ns"},
    {"wait", "CPU while blocked 1 s in fi_cntr_wait", waiting_cpu_percent, "%"},
    {"wake", "from a write to the end of that wait", microseconds_to_wake, "us"},
    {"count", "from a writer's last call to the count", microseconds_to_count, "us"},
    {"count-brief", "the same if it polls for only 1 to 2 ms", microseconds_to_count_in_phases,
     "us"},
    {"fire", "a trigger, just after the last poll", microseconds_to_fire, "us"},
    {"fire-idle", "the same after 50 ms", microseconds_to_fire_when_idle, "us"},
    {"mirror", "a mirror, just after the last poll", microseconds_to_mirror, "us"},
    {"mirror-idle", "the same after 50 ms", microseconds_to_mirror_when_idle, "us"},
    {"asleep", "a lone write to a process that sleeps", microseconds_to_sleeper, "us"},
    {"busy", "the same to one that computes", microseconds_to_busy, "us"},
    {"readers", "four threads read one counter", million_reads_by_threads, "M/s"},
    {"writers", "four threads write on one endpoint", million_writes_by_threads, "M/s"},
    {"bound", "fi_writemsg on the endpoint's counter", bound_writes_per_second, "M/s"},
    {"named", "the same with FI_VCNTR_CNTR", named_writes_per_second, "M/s"},
    {"triggered", "latency, with FI_TRIGGER", triggered_microseconds, "us"},
    {"few", "queueing and firing among 100", nanoseconds_among_few, "ns"},
    {"many", "the same among 100,000", nanoseconds_among_many, "ns"},
    {0},
};

double measure_row(struct bench *bench, const struct row *row)
{
    const bool triggers = row->measure == triggered_microseconds ||
                          row->measure == microseconds_to_fire ||
                          row->measure == microseconds_to_fire_when_idle;
    bench->pair.more_caps = triggers ? FI_TRIGGER : 0;
    bench->pair.auto_progress =
        row->measure == microseconds_to_sleeper || row->measure == microseconds_to_busy;
    bench->pair.thread_safe =
        row->measure == million_reads_by_threads || row->measure == million_writes_by_threads;
    const bool waits = row->measure == waiting_cpu_percent || row->measure == microseconds_to_wake;
    pair_open(&bench->pair, MIB, waits ? FI_WAIT_UNSPEC : FI_WAIT_NONE);
    const double figure = row->measure(bench);
    pair_close(&bench->pair);
    return figure;
}

double finish(struct bench *bench, double start)
{
    struct pair *pair = &bench->pair;

    pair_poll(pair, pair->written, pair->posted);
    pair_poll(pair, pair->arrived, bench->expected);
    pair_barrier(pair);
    const double elapsed = seconds_now() - start;

    pair_expect_count(pair, pair->written, pair->posted);
    pair_expect_count(pair, pair->arrived, bench->expected);
    return elapsed;
}

double begin(struct bench *bench)
{
    pair_barrier(&bench->pair);
    return seconds_now();
}
