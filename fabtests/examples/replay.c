/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Runs the collectives of collectives.c round after round, and checks every result. On a GPU, a
 * round is captured in a graph once, and that is replayed.
 */
#define _GNU_SOURCE
#include "collectives.h"
#include "gpu.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

/* Rounds that are launched together. */
#define BATCH 50
/* What pools may add to the heap after the first rounds. */
#define HEAP_SLACK ((size_t)256 << 10)
#define RELEASE_SECONDS 5

static const char *const names[] = {"allreduce", "allgather", "all-to-all"};

static struct {
    long ranks;
    long words;
    long rounds;
    long victim;
    bool victim_closes;
    bool on_host;
} options = {4, 128, 1000, -1, false, false};

static volatile double *victims_end; /* all ranks share it */

struct rank {
    struct team team;
    struct gpu gpu;
    struct window window;
    struct collective collective;
    struct fid_vcntr_schedule *schedule;
    struct verdict *verdict; /* the GPU maps it */
    CUgraphExec graph;
};

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: %s [-n RANKS] [-w WORDS] [-i ROUNDS] [-H] [-k RANK | -c RANK]\n\n"
            "  -n  from 2 to %d processes (default: 4)\n"
            "  -w  64-bit words in a rank's block (default: 128)\n"
            "  -i  rounds of each collective (default: 1000)\n"
            "  -H  use host memory, and no GPU\n"
            "  -k  kill that rank at a random point, and have the others go on without it\n"
            "  -c  the same, but it closes its schedule and its endpoint\n",
            program_invocation_short_name, MAX_RANKS);
    exit(2);
}

static void parse_options(int argc, char **argv)
{
    for (int option = 0; (option = getopt(argc, argv, "n:w:i:k:c:H")) != -1;) {
        if (option == 'n')
            options.ranks = parse_option(option, optarg, 2, MAX_RANKS);
        else if (option == 'w')
            options.words = parse_option(option, optarg, 1, 1 << 24);
        else if (option == 'i')
            options.rounds = parse_option(option, optarg, 1, 1000000000);
        else if (option == 'k' || option == 'c')
            options.victim = parse_option(option, optarg, 0, MAX_RANKS - 1);
        else if (option == 'H')
            options.on_host = true;
        else
            usage();
        options.victim_closes |= option == 'c';
    }
    if (optind < argc || options.victim >= options.ranks)
        usage();
}

static void launch(const struct gpu *gpu, const char *kernel, unsigned blocks, void **arguments)
{
    CHECK_CUDA(gpu->cuda.cuLaunchKernel(gpu_kernel(gpu, kernel), blocks, 1, 1, 256, 1, 1, 0,
                                        gpu->stream, arguments, NULL));
}

/* One round: new inputs, the collective with a kernel for each of its tasks, and the check. */
static void capture(struct rank *self)
{
    const struct fi_vcntr_ops *vcntr = self->team.vcntr;
    const struct gpu *gpu = &self->gpu;
    void *arguments[] = {&self->collective.shape, &self->window.words, &self->verdict};
    CUgraph graph = NULL;

    CHECK_CUDA(gpu->cuda.cuStreamBeginCapture(gpu->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(gpu, "fill", 1, arguments);
    CHECK(vcntr->stream_schedule_start(self->schedule, gpu->stream));
    for (uint32_t task = 0; task < self->collective.step_count; task++) {
        struct fi_vcntr_step *step = &self->collective.steps[task];

        if (step->kind != FI_VCNTR_STEP_TASK)
            continue;
        CHECK(vcntr->stream_schedule_wait(self->schedule, task, gpu->stream));
        launch(gpu, "accumulate", 64,
               (void *[]){&step->result, &step->buf, &(size_t){step->len / 8}});
        CHECK(vcntr->stream_schedule_done(self->schedule, task, gpu->stream));
    }
    CHECK(vcntr->stream_schedule_wait(self->schedule, FI_VCNTR_ROUND, gpu->stream));
    launch(gpu, "verify", 1, arguments);
    CHECK_CUDA(gpu->cuda.cuStreamEndCapture(gpu->stream, &graph));
    CHECK_CUDA(gpu->cuda.cuGraphInstantiateWithFlags(&self->graph, graph, 0));
    CHECK_CUDA(gpu->cuda.cuGraphDestroy(graph));
}

/* It is among all ranks, or the survivors. */
static void open_collective(struct rank *self, enum collective_kind kind)
{
    static uint64_t id;
    struct collective *collective = &self->collective;

    *collective = (struct collective){.shape = {kind, 0, 0, options.words},
                                      .chunks = 1,
                                      .on_gpu = !options.on_host,
                                      .window = &self->window};
    for (int rank = 0; rank < self->team.size; rank++) {
        if (rank == self->team.rank)
            collective->shape.rank = collective->shape.size;
        if (!self->team.is_bereft || rank != options.victim)
            collective->peers[collective->shape.size++] = rank;
    }
    *self->verdict = (struct verdict){0};
    self->schedule = collective_open(collective, &self->team, id++);
    if (!options.on_host)
        capture(self);
}

static void close_collective(struct rank *self)
{
    CHECK(fi_close(&self->schedule->fid));
    if (!options.on_host)
        CHECK_CUDA(self->gpu.cuda.cuGraphExecDestroy(self->graph));
}

/* Starts a round. A failure shows in the query. */
static void start_round(struct rank *self)
{
    if (!options.on_host) {
        CHECK_CUDA(self->gpu.cuda.cuGraphLaunch(self->graph, self->gpu.stream));
        return;
    }
    fill_words(self->collective.shape, self->verdict->rounds, self->window.words, 0, 1);
    self->team.vcntr->schedule_start(self->schedule);
}

/* Runs so many more rounds, and fails if any that the schedule calls finished was wrong. */
static struct fi_vcntr_schedule_info run_rounds(struct rank *self, long count)
{
    const struct fi_vcntr_ops *vcntr = self->team.vcntr;
    struct verdict *verdict = self->verdict;
    struct fi_vcntr_schedule_info info = {.size = sizeof info};

    for (long round = 0; round < count; round++) {
        start_round(self);
        if (!options.on_host)
            continue;
        const bool finished = vcntr->schedule_wait(self->schedule, FI_VCNTR_ROUND, -1) == 0;
        if (finished &&
            !words_are_right(self->collective.shape, verdict->rounds, self->window.words, 0, 1))
            fail("rank %d has a wrong result in round %" PRIu64, self->team.rank, verdict->rounds);
        verdict->right_rounds += finished;
        verdict->rounds++;
    }
    if (!options.on_host)
        CHECK_CUDA(self->gpu.cuda.cuStreamSynchronize(self->gpu.stream));
    CHECK(vcntr->schedule_query(self->schedule, &info));
    if (verdict->right_rounds < info.rounds || (info.error == 0 && info.rounds != verdict->rounds))
        fail("rank %d has had %" PRIu64 " right rounds of %" PRIu64 ", and is told of %" PRIu64,
             self->team.rank, verdict->right_rounds, verdict->rounds, info.rounds);
    return info;
}

static size_t heap_in_use(void)
{
    const struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

static void run_collective(struct rank *self, enum collective_kind kind)
{
    const double start = seconds_now();
    size_t early_heap = 0;

    open_collective(self, kind);
    for (long done = 0; done < options.rounds; done += BATCH) {
        const long left = options.rounds - done;
        const struct fi_vcntr_schedule_info info = run_rounds(self, left < BATCH ? left : BATCH);

        if (info.error != 0)
            fail("the %s has failed at rank %d: %s", names[kind], self->team.rank, info.reason);
        if (done <= options.rounds / 4)
            early_heap = heap_in_use();
    }
    if (heap_in_use() > early_heap + HEAP_SLACK)
        fail("the heap of rank %d has grown from %zu to %zu bytes", self->team.rank, early_heap,
             heap_in_use());
    close_collective(self);
    if (self->collective.shape.rank == 0)
        printf("%s: ok, %ld rounds on %d ranks, %.1f us each, in %s\n", names[kind], options.rounds,
               self->collective.shape.size, (seconds_now() - start) / (double)options.rounds * 1e6,
               gpu_memory(&self->gpu, &self->team));
}

static _Noreturn void end_at_random(struct rank *self)
{
    run_rounds(self, random() % BATCH);
    for (int round = 0; round < (options.on_host ? 1 : BATCH); round++)
        start_round(self);
    usleep(random() % 2000);
    *victims_end = seconds_now();
    if (!options.victim_closes)
        raise(SIGKILL);
    /* A rank that went on to use its GPU would abort, and let its stream finish, before this. */
    CHECK(fi_close(&self->schedule->fid));
    CHECK(fi_close(&self->team.ep->fid));
    _exit(EXIT_SUCCESS);
}

/* Returns in the survivors. */
static void lose_victim(struct rank *self, enum collective_kind kind)
{
    struct fi_vcntr_schedule_info info = {0};

    open_collective(self, kind);
    if (self->team.rank == options.victim)
        end_at_random(self);
    while (info.error == 0)
        info = run_rounds(self, BATCH);
    const double seconds = seconds_now() - *victims_end;
    if (seconds > RELEASE_SECONDS)
        fail("rank %d has been released %.1f s after the victim's end", self->team.rank, seconds);
    printf("rank %d: released from the %s in %.2f s, after %" PRIu64 " right rounds: %s\n",
           self->team.rank, names[kind], seconds, info.rounds, info.reason);
    close_collective(self);
    self->team.is_bereft = true;
}

int main(int argc, char **argv)
{
    static struct rank self;
    static struct verdict on_host;
    unsigned seed = 0;

    parse_options(argc, argv);
    victims_end =
        mmap(NULL, sizeof *victims_end, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (victims_end == MAP_FAILED || getrandom(&seed, sizeof seed, 0) < 0)
        fail("out of memory, or of entropy");
    srandom(seed);
    team_excuse((int)options.victim);
    self.team = team_start((int)options.ranks, options.on_host ? 0 : FI_HMEM);

    const size_t words = 2 * options.ranks * options.words;
    if (options.on_host) {
        self.window = team_window(&self.team, words, NULL);
        self.verdict = &on_host;
    } else {
        self.gpu = gpu_open(&self.team);
        self.window = gpu_window(&self.gpu, &self.team, words, NULL);
        CHECK_CUDA(self.gpu.cuda.cuMemHostAlloc((void **)&self.verdict, sizeof *self.verdict,
                                                CU_MEMHOSTALLOC_DEVICEMAP));
    }

    if (options.victim >= 0)
        lose_victim(&self, seed % COLLECTIVE_KINDS);
    for (int kind = 0; kind < COLLECTIVE_KINDS && self.team.size - self.team.is_bereft > 1; kind++)
        run_collective(&self, kind);
    team_finish(&self.team);
    return 0;
}
