/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The trial of the GPU path. It launches no kernel, and so needs only the driver. */
#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <compat/cuda_driver.h>
#include <rdma/fi_ext_vcntr.h>

#define ROUNDS 200

#define CUDA(call) check_cuda(cuda.call, #call)

/* Two words, by their offsets. */
enum { OUTBOX = 0, INBOX = 8, BYTES = 16 };

struct side {
    struct pair *pair;
    struct fi_vcntr_ops *vcntr;
    CUstream stream;
    CUdeviceptr words;
    struct fid_mr *mr;
    struct fi_rma_iov peers_inbox;
};

static struct cuda_calls cuda;

static void check_cuda(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        fail("%s: CUDA error %d", call, (int)result);
}

static bool both(struct pair *pair, bool here)
{
    bool there = here;

    pair_swap(pair, &there, sizeof there);
    return here && there;
}

static bool offers_hmem(const struct pair *pair)
{
    struct fi_info *hints = fi_dupinfo(pair->info), *info = NULL;

    if (!hints)
        fail("out of memory");
    hints->caps |= FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
    const int result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
    fi_freeinfo(hints);
    fi_freeinfo(info);
    return result == 0;
}

static void open_words(struct side *side)
{
    struct pair *pair = side->pair;
    const bool on_gpu = both(pair, offers_hmem(pair));
    void *mapped = NULL;

    if (on_gpu) {
        pair_close(pair);
        pair->more_caps |= FI_HMEM;
        pair_open(pair, sizeof(uint64_t), FI_WAIT_UNSPEC);
        CUDA(cuMemAlloc(&side->words, BYTES));
    } else {
        CUDA(cuMemHostAlloc(&mapped, BYTES, CU_MEMHOSTALLOC_DEVICEMAP));
        side->words = (CUdeviceptr)mapped;
    }
    if (pair->initiator)
        puts(on_gpu ? "The data is in GPU memory."
                    : "The data is in host memory, as a device cannot reach its GPU's. "
                      "FI_LOG_LEVEL=info tells why.");

    const struct iovec iov = {(void *)side->words, BYTES};
    const struct fi_mr_attr attr = {.mr_iov = &iov,
                                    .iov_count = 1,
                                    .access = FI_WRITE | FI_REMOTE_WRITE,
                                    .iface = on_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM};
    CHECK(fi_mr_regattr(pair->domain, &attr, 0, &side->mr));
    CHECK(fi_open_ops(&pair->domain->fid, FI_VCNTR_OPS_1, 0, (void **)&side->vcntr, NULL));
    side->peers_inbox = (struct fi_rma_iov){side->words + INBOX, 8, fi_mr_key(side->mr)};
    pair_swap(pair, &side->peers_inbox, sizeof side->peers_inbox);
}

static void expect_inbox(const struct side *side, uint64_t expected)
{
    uint64_t word = 0;

    CUDA(cuStreamSynchronize(side->stream));
    CUDA(cuMemcpy((CUdeviceptr)&word, side->words + INBOX, 8));
    if (word != expected)
        fail("the stream has gone on with %" PRIu64 " in place of %" PRIu64, word, expected);
}

static void try_counter(struct side *side)
{
    struct pair *pair = side->pair;
    const uint64_t word = 1234;
    struct fi_vcntr_cntr_info info = {.size = sizeof info};

    CHECK(side->vcntr->gpu_cntr_open(pair->domain, NULL, &pair->further, NULL, NULL));
    CHECK(fi_mr_bind(side->mr, &pair->further->fid, FI_REMOTE_WRITE));
    CHECK(side->vcntr->stream_wait(pair->further, 1, side->stream));
    usleep(10000);
    if (cuda.cuStreamQuery(side->stream) != CUDA_ERROR_NOT_READY)
        fail("the stream has not waited for the counter");
    pair_barrier(pair);
    while (pair_must_retry(pair, fi_inject_write(pair->ep, &word, sizeof word, pair->peer,
                                                 side->peers_inbox.addr, side->peers_inbox.key)))
        continue;
    expect_inbox(side, word);
    pair_expect_count(pair, pair->further, 1);

    CHECK(side->vcntr->cntr_query(pair->further, &info));
    if (!pair->initiator)
        return;
    if (info.memory_reason)
        printf("A GPU counter is in host memory: %s.\n", info.memory_reason);
    if (info.placement_reason)
        printf("The provider writes its count: %s.\n", info.placement_reason);
    if (!info.memory_reason)
        puts("A GPU counter is in GPU memory.");
}

/* In each round, the two sides give each other credit, and then a word. */
static void try_schedule(struct side *side)
{
    enum { CREDIT = 1, ARRIVED };
    struct pair *pair = side->pair;
    const struct fi_vcntr_step steps[] = {
        {.kind = FI_VCNTR_STEP_PUT, .peer = pair->peer, .signal = CREDIT},
        {.kind = FI_VCNTR_STEP_PUT,
         .waits = {{CREDIT, 1, 1}},
         .buf = (void *)(side->words + OUTBOX),
         .len = 8,
         .desc = fi_mr_desc(side->mr),
         .peer = pair->peer,
         .addr = side->peers_inbox.addr,
         .key = side->peers_inbox.key,
         .signal = ARRIVED},
        {.waits = {{ARRIVED, 1, 1}}}};
    const struct fi_vcntr_schedule_attr attr = {
        sizeof attr, FI_VCNTR_SCHEDULE_GPU, 0, &pair->peer, 1, steps, sizeof steps / sizeof *steps};
    struct fid_vcntr_schedule *schedule = NULL;
    CUgraph graph = NULL;
    CUgraphExec round = NULL;

    CHECK(side->vcntr->schedule_open(pair->ep, &attr, &schedule, NULL, NULL));
    CUDA(cuStreamBeginCapture(side->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(side->vcntr->stream_schedule_start(schedule, side->stream));
    CHECK(side->vcntr->stream_schedule_wait(schedule, FI_VCNTR_ROUND, side->stream));
    CUDA(cuStreamEndCapture(side->stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&round, graph, 0));

    const double start = seconds_now();
    for (uint64_t number = 1; number <= ROUNDS; number++) {
        CUDA(cuStreamWriteValue64(side->stream, side->words + OUTBOX, number, 0));
        CUDA(cuGraphLaunch(round, side->stream));
        expect_inbox(side, number);
    }
    if (pair->initiator)
        printf("A round from a CUDA graph takes %.0f us, with its check.\n",
               (seconds_now() - start) / ROUNDS * 1e6);

    /* This wait would never end, but for the other side's abort. */
    if (pair->initiator)
        puts("One side now aborts the schedule, of which both warn.");
    pair_barrier(pair);
    if (pair->initiator)
        CUDA(cuGraphLaunch(round, side->stream));
    else
        CHECK(side->vcntr->schedule_abort(schedule));
    expect_inbox(side, ROUNDS);
    CHECK(fi_close(&schedule->fid));
    CUDA(cuGraphExecDestroy(round));
    CUDA(cuGraphDestroy(graph));
}

void try_gpu(struct pair *pair)
{
    struct side side = {.pair = pair};
    CUdevice device = 0;
    CUcontext context = NULL;

    const char *why = cuda_load(&cuda);
    if (!both(pair, !why)) {
        if (pair->initiator)
            printf("There is no GPU: %s.\n", why ? why : "the other host has none");
        exit(EXIT_SKIPPED);
    }
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxPushCurrent(context));
    CUDA(cuStreamCreate(&side.stream, CU_STREAM_NON_BLOCKING));
    open_words(&side);
    try_counter(&side);
    try_schedule(&side);
    CHECK(fi_close(&side.mr->fid));
}
