/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A trial of each clause of the counter contract, in the order of fi_vcntr(7). */
#include "check.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>

#define ROUNDS ((size_t)50)
#define WORD sizeof(uint64_t)
#define SLEEP_SECONDS 0.5

/* Inline, copied, in parts, and by rendezvous. */
static const size_t sizes[] = {WORD, 4000, 48000, MIB};
#define SIZES (sizeof sizes / sizeof *sizes)

#define POST(pair, call)                                                                           \
    while (pair_must_retry(pair, call))                                                            \
    continue

static void write_sized(struct pair *pair, size_t size)
{
    if (size == WORD)
        pair_write_word(pair, 0, pair->source.words[0]);
    else
        pair_write(pair, 0, size);
}

/* Once both have seen theirs, neither count may go further. */
static void expect_counts(struct pair *pair, uint64_t written, uint64_t arrived)
{
    pair_wait(pair, pair->initiator ? pair->written : pair->arrived,
              pair->initiator ? written : arrived);
    pair_barrier(pair);
    pair_expect_count(pair, pair->written, pair->initiator ? written : 0);
    pair_expect_count(pair, pair->arrived, pair->initiator ? 0 : arrived);
    pair_barrier(pair);
}

static void exactly_once(struct pair *pair)
{
    const uint64_t one = 1, sum = pair->peer_sink + SHOWN_BYTES - WORD;
    char *sink = (char *)pair->sink.words;

    for (size_t i = 0; i < ROUNDS * SIZES; i++) {
        const size_t size = sizes[i % SIZES];

        if (!pair->initiator) {
            CHECK(fi_recv(pair->ep, sink + MIB, size, pair->sink.desc, FI_ADDR_UNSPEC, NULL));
            continue;
        }
        write_sized(pair, size);
        POST(pair, fi_read(pair->ep, sink, size, pair->sink.desc, pair->peer, pair->peer_sink,
                           pair->peer_key, NULL));
        POST(pair,
             fi_send(pair->ep, pair->source.words, size, pair->source.desc, pair->peer, NULL));
        POST(pair, fi_inject_atomic(pair->ep, &one, 1, pair->peer, sum, pair->peer_key, FI_UINT64,
                                    FI_SUM));
    }
    expect_counts(pair, 4 * ROUNDS * SIZES, 3 * ROUNDS * SIZES);
    /* The word has started as all ones. */
    const uint64_t added = pair->sink.words[SHOWN_BYTES / WORD - 1] + 1;
    if (!pair->initiator && added != ROUNDS * SIZES)
        fail("%zu atomics have added %" PRIu64, ROUNDS * SIZES, added);
}

/* The target looks at its memory when its own count shows, or else when the initiator's has. */
static void never_early(struct pair *pair)
{
    for (uint64_t round = 1; round <= 2 * ROUNDS * SIZES; round++) {
        const size_t size = sizes[round / 2 % SIZES];
        const bool by_initiator = round % 2 == 0;

        if (pair->initiator) {
            pair_fill(pair, size, round);
            write_sized(pair, size);
            pair_wait(pair, pair->written, round);
        } else if (!by_initiator) {
            pair_wait(pair, pair->arrived, round);
        }
        if (by_initiator)
            pair_swap(pair, &(char){0}, 1);
        if (!pair->initiator)
            pair_expect_data(pair, size, round);
        pair_swap(pair, &(char){0}, 1);
    }
}

/* At its count, the initiator overwrites the source, and the target closes the region. */
static void reusable(struct pair *pair)
{
    const uint64_t usual_key = pair->peer_key;

    for (uint64_t round = 1; round <= ROUNDS; round++) {
        const size_t size = sizes[round % SIZES];
        struct fid_mr *region = NULL;

        CHECK(fi_mr_reg(pair->domain, pair->sink.words, size, FI_REMOTE_WRITE, 0, 0, 0, &region,
                        NULL));
        pair->peer_key = fi_mr_key(region);
        pair_swap(pair, &pair->peer_key, sizeof pair->peer_key);
        if (pair->initiator) {
            pair_fill(pair, size, round);
            write_sized(pair, size);
            pair_wait(pair, pair->written, round);
            memset(pair->source.words, 0, size);
        } else {
            pair_wait(pair, pair->arrived, round);
        }
        CHECK(fi_close(&region->fid));
        pair_barrier(pair);
        if (!pair->initiator)
            pair_expect_data(pair, size, round);
    }
    pair->peer_key = usual_key;
    expect_counts(pair, ROUNDS, ROUNDS);
}

static void needs_no_cq(struct pair *pair)
{
    enum { MANY = 50000 };
    struct fi_cq_entry entry;

    for (uint64_t i = 0; i < MANY && pair->initiator; i++)
        pair_write_word(pair, i % 64, i);
    pair_wait(pair, pair->initiator ? pair->written : pair->arrived, MANY);
    if (fi_cq_read(pair->cq, &entry, 1) != -FI_EAGAIN)
        fail("an inject has left an entry in the CQ");
    expect_counts(pair, MANY, MANY);
}

static void has_64_bits(struct pair *pair)
{
    static const unsigned widths[] = {31, 32, 62};

    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
        const uint64_t start = (UINT64_C(1) << widths[i]) - ROUNDS / 2;

        CHECK(fi_cntr_set(pair->initiator ? pair->written : pair->arrived, start));
        pair_barrier(pair);
        for (uint64_t round = 0; round < ROUNDS && pair->initiator; round++)
            pair_write_word(pair, 0, round);
        expect_counts(pair, start + ROUNDS, start + ROUNDS);
    }
}

static void *add_later(void *cntr)
{
    usleep(50000);
    CHECK(fi_cntr_add(cntr, 1));
    return NULL;
}

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

/* A wait that misses its wake-up still finds the count at its timeout, so this goes by the time. */
static void sleep_until(struct fid_cntr *cntr, uint64_t count)
{
    const double start = seconds_now();

    CHECK(fi_cntr_wait(cntr, count, STALL_MS));
    if (seconds_now() - start > STALL_MS / 2e3)
        fail("a wait has not woken when its count came");
}

static void wakes(struct pair *pair)
{
    double share = 0;
    pthread_t adder;

    if (pair->initiator) {
        usleep((useconds_t)(SLEEP_SECONDS * 1e6));
        pair_write_word(pair, 0, 0);
    } else {
        const double start = seconds_now(), used = cpu_seconds();

        sleep_until(pair->arrived, 1);
        share = (cpu_seconds() - used) / (seconds_now() - start);
        if (pthread_create(&adder, NULL, add_later, pair->arrived) != 0)
            fail("cannot start a thread");
        sleep_until(pair->arrived, 2);
        pthread_join(adder, NULL);
    }
    expect_counts(pair, 1, 2);
    pair_swap(pair, &share, sizeof share);
    if (pair->initiator)
        printf("The target has used %.1f%% of a CPU while it waited.\n", 100 * share);
    if (share > 0.5)
        fail("that is as if the wait had spun");
}

static void reports_failures(struct pair *pair)
{
    const uint64_t beyond = pair->peer_sink + SHOWN_BYTES;
    struct fi_cq_err_entry entry = {0};
    int context = 0;

    if (pair->initiator) {
        puts("A write now goes beyond its region on purpose, of which the provider warns.");
        POST(pair, fi_write(pair->ep, pair->source.words, WORD, pair->source.desc, pair->peer,
                            beyond, pair->peer_key, &context));
        if (fi_cntr_wait(pair->written, 1, STALL_MS) != -FI_EAVAIL ||
            fi_cntr_readerr(pair->written) != 1)
            fail("it has not been counted as one error");
        if (fi_cq_readerr(pair->cq, &entry, 0) != 1 || entry.op_context != &context)
            fail("its error entry was not there when its count showed");
        if (entry.err != FI_EACCES)
            fail("it has failed with '%s', and not with FI_EACCES", fi_strerror(entry.err));
        CHECK(fi_cntr_seterr(pair->written, 0));
        for (uint64_t round = 0; round < ROUNDS; round++)
            pair_write_word(pair, 0, round);
    }
    expect_counts(pair, ROUNDS, ROUNDS);
}

const struct clause clauses[] = {
    {"1. Each write, read, send and atomic counts exactly once.", exactly_once},
    {"2. A count is never early.", never_early},
    {"3. When a count shows, the buffer can be reused and the region closed.", reusable},
    {"4. A program need never read a CQ.", needs_no_cq},
    {"5. Values have 64 bits.", has_64_bits},
    {"6. Every waiter wakes, and a long wait costs little CPU.", wakes},
    {"7. A failure is reported, and later operations work.", reports_failures},
    {"Who counts, and how fast:", show_writes},
    {"A GPU's stream waits for a counter, and replays a schedule from a graph.", try_gpu},
    {0},
};
