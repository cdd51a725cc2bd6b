/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "show_writes.h"

#include <inttypes.h>
#include <stdio.h>

#include <rdma/fi_ext_vcntr.h>

struct transfer {
    const char *size_name;
    size_t size;
    uint64_t writes; /* enough to cover the region at least once */
};

static const struct transfer transfers[] = {
    {"8 bytes", sizeof(uint64_t), 1000000},
    {"1 MiB", MIB, 1000},
};

/* One side's account of its counter. */
struct report {
    uint64_t count;
    uint64_t errors;
    uint64_t by_device;
    uint64_t by_host;
    char host_reason[160];
};

static void write_all(struct pair *pair, const struct transfer *transfer)
{
    const size_t slots = SHOWN_BYTES / transfer->size;

    for (uint64_t i = 0; i < transfer->writes; i++) {
        const size_t slot = i % slots;

        if (transfer->size == sizeof(uint64_t))
            pair_write_word(pair, slot, pair->source.words[slot]);
        else
            pair_write(pair, slot * transfer->size, transfer->size);
    }
}

/* Runs a transfer that takes `cntr` to `total`, and checks it. */
static void run(struct pair *pair, const struct transfer *transfer, struct fid_cntr *cntr,
                uint64_t total)
{
    pair_fill(pair, SHOWN_BYTES, total);
    pair_barrier(pair);

    const double start = seconds_now();
    if (pair->initiator)
        write_all(pair, transfer);
    pair_wait(pair, cntr, total);
    const double rate = (double)transfer->writes / (seconds_now() - start);

    /* The count alone tells the target that the data is there. */
    if (!pair->initiator)
        pair_expect_data(pair, SHOWN_BYTES, total);
    pair_barrier(pair);
    pair_expect_count(pair, cntr, total);

    if (pair->initiator)
        printf("%9" PRIu64 " writes of %-7s  %10.0f writes/s  %8.1f MB/s  data correct\n",
               transfer->writes, transfer->size_name, rate, rate * (double)transfer->size / 1e6);
}

static struct report make_report(const struct fi_vcntr_ops *ops, struct fid_cntr *cntr)
{
    struct report report = {.count = fi_cntr_read(cntr), .errors = fi_cntr_readerr(cntr)};
    struct fi_vcntr_cntr_info info = {.size = sizeof info};

    CHECK(ops->cntr_query(cntr, &info));
    report.by_device = info.by_device;
    report.by_host = info.by_host;
    if (info.host_reason)
        snprintf(report.host_reason, sizeof report.host_reason, "  (%s)", info.host_reason);
    return report;
}

static void print_report(const char *counter, const struct report *report)
{
    printf("%-26s %9" PRIu64 " %7" PRIu64 " %10" PRIu64 " %9" PRIu64 "%s\n", counter, report->count,
           report->errors, report->by_device, report->by_host, report->host_reason);
}

void show_writes(struct pair *pair)
{
    void *ops = NULL;

    if (fi_open_ops(&pair->domain->fid, FI_VCNTR_OPS_1, 0, &ops, NULL) != 0)
        fail("provider %s cannot tell who counts: set FI_PROVIDER=vcntr",
             pair->info->fabric_attr->prov_name);

    struct fid_cntr *cntr = pair->initiator ? pair->written : pair->arrived;
    uint64_t total = 0;
    for (size_t i = 0; i < sizeof transfers / sizeof *transfers; i++) {
        total += transfers[i].writes;
        run(pair, &transfers[i], cntr, total);
    }

    const struct report own = make_report(ops, cntr);
    struct report other = own;
    pair_swap(pair, &other, sizeof other);
    other.host_reason[sizeof other.host_reason - 1] = '\0';
    if (!pair->initiator)
        return;
    printf("\n%-26s %9s %7s %10s %9s\n", "Counter", "count", "errors", "by device", "by host");
    print_report("initiator's FI_WRITE", &own);
    print_report("target's FI_REMOTE_WRITE", &other);
}
