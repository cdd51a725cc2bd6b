/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the kernel holds for a counter, and when it lets go. These need the device to themselves. */
#include "driver.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(rxe_lifetime, NULL);

struct holdings {
    uint64_t counters;
    uint64_t pages;   /* that user space can map */
    uint64_t dmabufs; /* in the whole system */
    uint64_t pins;    /* of user pages, in the whole system */
};

static uint64_t lines_with(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    cr_assert_not_null(file, "%s: %s", path, strerror(errno));
    uint64_t count = 0;
    for (char line[512]; fgets(line, sizeof(line), file);)
        count += strstr(line, text) != NULL;
    OK(fclose(file));
    return count;
}

static uint64_t counters_in_rdma_res(void)
{
    char line[256] = "";
    FILE *tool = popen("rdma res show rxe0", "re"); /* NOLINT(cert-env33-c) */
    CHECK(tool && fgets(line, sizeof(line), tool));
    OK(pclose(tool));
    const char *found = strstr(line, "comp_cntr ");
    cr_assert_not_null(found, "rdma res says: %s", line);
    return found ? strtoull(found + strlen("comp_cntr "), NULL, 10) : 0;
}

static struct holdings holdings(void)
{
    /* Reading it brings /proc/vmstat up to date. */
    lines_with("/proc/sys/vm/stat_refresh", "");
    return (struct holdings){
        counters_in_rdma_res(),
        lines_with("/proc/vmallocinfo", "[rdma_rxe]"),
        number_in("/sys/kernel/debug/dma_buf/bufinfo", "Total "),
        number_in("/proc/vmstat", "nr_foll_pin_acquired") -
            number_in("/proc/vmstat", "nr_foll_pin_released"),
    };
}

static bool holds(struct holdings expected)
{
    const struct holdings now = holdings();
    return memcmp(&now, &expected, sizeof(now)) == 0;
}

/* Three counters, one of each kind, attached to a pair. */
static void use_counters(void)
{
    open_pair();
    const struct dmabuf buffer = new_dmabuf();
    counter_on(&a, OP(RDMA_WRITE));
    OK(attach(&a, PLACE(a, .comp = at_address((uint64_t *)new_memory(8))), OP(RDMA_READ)));
    OK(attach(&b, PLACE(b, .comp = in_dmabuf(buffer.fd, 0, NULL)), OP(REMOTE_RDMA_WRITE)));
    OK(close(buffer.fd));
    connect_pair(&a, &b);
    round_trip(&a);
}

static void check_three_more(struct holdings before)
{
    const struct holdings now = holdings();
    EQ(now.counters, before.counters + 3);
    EQ(now.dmabufs, before.dmabufs + 1);
    CHECK(now.pages >= before.pages + 3 && now.pins > before.pins);
}

static struct holdings at_rest(void)
{
    need_counters(&(struct end){.context = new_context()});
    destroy_all();
    return holdings();
}

TEST(rxe_lifetime, destroying_counters_releases_all_that_they_held)
{
    const struct holdings before = at_rest();
    use_counters();
    check_three_more(before);
    destroy_all();
    EVENTUALLY(holds(before));
}

TEST(rxe_lifetime, a_process_that_is_killed_in_mid_stream_leaves_nothing)
{
    const struct holdings before = at_rest();
    int ready[2];
    OK(pipe(ready));
    const pid_t victim = fork();
    cr_assert_geq(victim, 0);
    if (victim == 0) {
        use_counters();
        EQ(write(ready[1], "", 1), 1);
        for (;; COMPLETES(a, SUCCESS)) {
            POST(a, RDMA_WRITE, .length = 64 * KIB, .unsignalled = true);
            POST(a, RDMA_READ, .length = 64 * KIB);
        }
    }
    CHECK(readable(ready[0], PATIENCE_MS));
    stop_process(victim);
    check_three_more(before);
    OK(kill(victim, SIGCONT));
    sleep_ms(QUIET_MS);
    kill_process(victim);
    EVENTUALLY(holds(before));
}
