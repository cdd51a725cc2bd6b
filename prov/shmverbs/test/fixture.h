/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Two ends of a connection. It uses plain verbs alone, so its tests run on shmverbs and on the
 * kernel's rxe, and keep the one true to the other.
 */
#ifndef SHMVERBS_TEST_FIXTURE_H
#define SHMVERBS_TEST_FIXTURE_H

#include "compat/comp_cntr.h"

#include <criterion/criterion.h>

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

/* The program may be linked with an older libibverbs than it runs with. */
#pragma weak _ibv_query_comp_cntr_caps
#pragma weak ibv_create_comp_cntr
#pragma weak ibv_destroy_comp_cntr
#pragma weak ibv_qp_attach_comp_cntr
#pragma weak ibv_read_comp_cntr
#pragma weak ibv_read_err_comp_cntr
#pragma weak ibv_set_comp_cntr
#pragma weak ibv_set_err_comp_cntr
#pragma weak ibv_inc_comp_cntr
#pragma weak ibv_inc_err_comp_cntr

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define OP(name) IBV_QP_ATTACH_COMP_CNTR_OP_##name

enum {
    PORT = 1,
    QKEY = 0x1234,
    GRH = sizeof(struct ibv_grh),
    PATIENCE_MS = 10000, /* for what must happen */
    /* For what must not happen, each outlasts the timers that could cause it. */
    QUIET_MS = 30,       /* shmverbs' device thread: on standby for 8 ms, and a recheck at 20 */
    ONE_RETRY_MS = 100,  /* one RC timeout of 67 ms, or shmverbs' 50 ms without accepting */
    ALL_TIMERS_MS = 650, /* all eight RC timeouts, and shmverbs' redials and process checks */
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

/* A suite whose tests start with `setup` done. */
#define SUITE(name, setup) TestSuite(name, .init = (setup), .timeout = 60)

/* A test that ends with destroy_all(). Criterion would ignore a failure in a teardown function. */
#define TEST(suite, name)                                                                          \
    static void suite##_##name##_body(void);                                                       \
    Test(suite, name)                                                                              \
    {                                                                                              \
        suite##_##name##_body();                                                                   \
        destroy_all();                                                                             \
    }                                                                                              \
    static void suite##_##name##_body(void)

#define OK(call) check_equal((call), 0, #call, __FILE__, __LINE__)
#define EQ(actual, expected) check_equal((actual), (expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) check_equal(!!(condition), true, #condition, __FILE__, __LINE__)
/* For a verb that returns a pointer. */
#define REFUSED(call, error) (errno = 0, EQ((call) ? 0 : errno, error))
#define EVENTUALLY(condition)                                                                      \
    for (const double deadline = now_ms() + PATIENCE_MS; !(condition); sched_yield())              \
    cr_assert_lt(now_ms(), deadline, "timed out: %s", #condition)

struct address {
    struct ibv_ah_attr route;
    uint32_t qpn;
    uint32_t rkey;
    uint64_t memory;
};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq; /* for the QPs made after it is set */
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *memory; /* zeroed */
    struct address peer;
    struct ibv_ah *ah; /* the peer's, for UD */
};

/* How ends are made and connected. A test changes it first. */
extern struct config {
    const char *device; /* the first, if NULL */
    size_t memory;
    struct ibv_qp_init_attr qp;
    struct ibv_qp_attr link;
} config;

extern struct end a, b;

/* The depths of the newest QP or SRQ. A device may give more than it was asked for. */
extern struct depths {
    uint32_t sends;
    uint32_t receives;
    uint32_t shared;
} granted;

/* Each test that asks says why the two devices differ. */
bool on_rxe(void);
/* Skips the test on rxe, where a fault of that driver leaves nothing to check. */
#define RXE_DEVIATES(how) (on_rxe() ? cr_skip_test("rxe " how) : (void)0)
/* rxe's fault: a request that cannot be sent sends the QP to ERR, and is then flushed. */
#define LOCAL_KEY_ERROR (on_rxe() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_LOC_PROT_ERR)
/* How often to repeat something. rxe runs under emulation, and gets a twentieth. */
int repeats(int count);
/* Skips the test if VCNTR_TEST_NO_COUNTERS is set, once the device has confirmed it. */
void need_counters(const struct end *end);

/* Setting up, from the largest step to the smallest. */
void connected_pair(void);
void datagram_pair(void);
void open_pair(void); /* leaves the QPs in INIT */
void connect_pair(struct end *one, struct end *other);
void open_end(struct end *end);
struct end sibling(const struct end *end); /* shares everything but its QP, which is in INIT */
struct address address_of(const struct end *end);
void connect_to(struct end *end, struct address peer);
int step_mask(const struct end *end, enum ibv_qp_state to); /* what the step requires */
int modify(const struct end *end, enum ibv_qp_state to, int mask);
void move_to(const struct end *end, enum ibv_qp_state to);
enum ibv_qp_state state_of(const struct end *end);
/* A device may tell of an error before it stops the QP. */
#define STOPS(end) EVENTUALLY(state_of(&(end)) == IBV_QPS_ERR)

/* Connects `a` to a new process that makes no calls. Nothing may be open yet. */
pid_t connect_to_process(void);
/* The same, but the process first runs `work`, on its own `a`. */
pid_t connect_to_worker(void (*work)(void));
void stop_process(pid_t process);
void kill_process(pid_t process);
/* Skips the test in a build that cannot run out of descriptors. */
void need_shortages(void);

/* Objects that the fixture owns, and destroys newest first. */
struct ibv_context *new_context(void);
struct ibv_pd *new_pd(const struct end *end);
struct ibv_cq *new_cq(const struct end *end, int size);
struct ibv_srq *new_srq(const struct end *end, uint32_t depth);
struct ibv_qp *new_qp(const struct end *end);
struct ibv_mr *new_mr(struct ibv_pd *pd, void *memory, size_t length, unsigned access);
struct ibv_mw *new_mw(const struct end *end, enum ibv_mw_type type);
struct ibv_comp_cntr *new_counter(const struct end *end, enum ibv_comp_cntr_type type);
struct ibv_comp_cntr *own_counter(struct ibv_comp_cntr *counter);
uint8_t *new_memory(size_t length);
/* Returns the verb's result. */
int destroy(void *object);
void destroy_objects(void);
void destroy_all(void); /* the same, and under ASan a check for leaks */

/* A work request. What is left out is the start of the end's memory, or of its peer's. */
struct work {
    uint64_t id;
    size_t length;
    size_t offset;
    size_t remote_offset;
    uint32_t lkey;
    uint32_t rkey; /* or the Q_Key */
    uint32_t immediate;
    unsigned flags;
    bool unsignalled;
    struct ibv_sge *sges; /* in place of the length, offset and lkey */
    int sge_count;
};

int post_work(const struct end *end, enum ibv_wr_opcode opcode, struct work work);
int post_receive(const struct end *end, struct work work);
#define TRY_POST(end, opcode, ...) post_work(&(end), IBV_WR_##opcode, (struct work){__VA_ARGS__})
#define TRY_RECEIVE(end, ...) post_receive(&(end), (struct work){__VA_ARGS__})
#define POST(...) OK(TRY_POST(__VA_ARGS__))
#define RECEIVE(...) OK(TRY_RECEIVE(__VA_ARGS__))

/* Waits for the end's next completion, which must have that status. */
#define COMPLETES(end, status) COMPLETES_WITH(end, IBV_WC_##status)
#define COMPLETES_WITH(end, status) next_completion(&(end), status, __FILE__, __LINE__)
struct ibv_wc next_completion(const struct end *end, enum ibv_wc_status status, const char *file,
                              int line);
/* Waits for the context's next asynchronous event, which must be that one, and acknowledges it. */
#define NEXT_EVENT(end, type) next_event(&(end), IBV_EVENT_##type, __FILE__, __LINE__)
struct ibv_async_event next_event(const struct end *end, enum ibv_event_type type, const char *file,
                                  int line);
/* Whether the end's CQ is still empty after that long, or after QUIET_MS. */
bool stays_quiet_for(const struct end *end, int ms);
bool stays_quiet(const struct end *end);
/* A device may refuse such a request, as shmverbs does, or fail it later, as rxe does. */
void cannot_be_sent(const struct end *end, enum ibv_wr_opcode opcode, struct work work);
/* Returns once the two have met, and all that `end` has posted has been answered. */
void round_trip(const struct end *end);

int attach(const struct end *end, struct ibv_comp_cntr *counter, uint32_t operations);
struct ibv_comp_cntr *counter_on(const struct end *end, uint32_t operations);
uint64_t count_of(struct ibv_comp_cntr *counter);
uint64_t errors_of(struct ibv_comp_cntr *counter);

/* A pattern that depends on the seed and the place, and has no zero byte. */
void fill(uint8_t *memory, size_t length, unsigned seed);
bool is_filled(const uint8_t *memory, size_t length, unsigned seed);
bool is_zero(const uint8_t *memory, size_t length);
/* A key of the end's that is no longer valid. */
uint32_t stale_key(const struct end *end);

double now_ms(void);
void sleep_ms(int ms);
bool readable(int fd, int timeout_ms);
_Noreturn void fail_equal(uint64_t actual, uint64_t expected, const char *text, const char *file,
                          int line);

/* Inline, so that the static analyzer sees that a test ends at a check that fails. */
static inline void check_equal(uint64_t actual, uint64_t expected, const char *text,
                               const char *file, int line)
{
    if (actual != expected)
        fail_equal(actual, expected, text, file, line);
}

#endif /* SHMVERBS_TEST_FIXTURE_H */
