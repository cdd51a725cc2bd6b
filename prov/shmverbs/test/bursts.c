/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Long runs of inline writes of a word or less, which shmverbs packs together. */
#include "fixture.h"

enum { WINDOW = 48, WORD = 8, INLINE = IBV_SEND_INLINE };

static struct ibv_comp_cntr *written, *arrived;

static void counted_pair(void)
{
    config.qp.cap.max_send_wr = WINDOW + 1;
    config.qp.cap.max_inline_data = WORD;
    config.memory = 64 * KIB;
    open_pair();
    written = counter_on(&a, OP(RDMA_WRITE));
    arrived = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    connect_pair(&a, &b);
    fill(a.memory, config.memory, 1);
}

SUITE(bursts, counted_pair);

/* Posts a window of words to the same offsets, from `first` on. The last is signalled. */
static void post_window(const struct end *end, size_t first)
{
    for (size_t word = first; word < first + WINDOW; ++word)
        POST(*end, RDMA_WRITE, .id = word, .length = WORD, .offset = word * WORD,
             .remote_offset = word * WORD, .flags = INLINE,
             .unsignalled = word != first + WINDOW - 1);
}

/* Many windows, so that the posting thread has the device to itself. Returns how many writes. */
static uint64_t warm_up(void)
{
    const int windows = repeats(100);
    for (int window = 0; window < windows; ++window) {
        post_window(&a, 0);
        COMPLETES(a, SUCCESS);
    }
    memset(b.memory, 0, (size_t)WINDOW * WORD);
    return (uint64_t)windows * WINDOW;
}

TEST(bursts, words_of_any_length_place_and_key_match_a_model)
{
    /* Enough to go round the ring many times. */
    const int windows = repeats(2000);
    uint8_t *model = new_memory(config.memory);
    const uint32_t other_key = new_mr(b.pd, b.memory, config.memory, ALL_ACCESS)->rkey;
    unsigned seed = 1;
    for (int window = 0; window < windows; ++window) {
        for (int write = 0; write < WINDOW; ++write) {
            const size_t length = window % 2 ? WORD : 1 + rand_r(&seed) % WORD;
            const size_t from = rand_r(&seed) % (config.memory - WORD);
            const size_t to = rand_r(&seed) % (config.memory - WORD);
            memcpy(model + to, a.memory + from, length);
            POST(a, RDMA_WRITE, .length = length, .offset = from, .remote_offset = to,
                 .rkey = rand_r(&seed) % 20 ? 0 : other_key, .flags = INLINE,
                 .unsignalled = write != WINDOW - 1);
        }
        COMPLETES(a, SUCCESS);
    }
    OK(memcmp(model, b.memory, config.memory));
    EVENTUALLY(count_of(written) == (uint64_t)windows * WINDOW);
    EVENTUALLY(count_of(arrived) == (uint64_t)windows * WINDOW);
}

TEST(bursts, two_qps_keep_their_own_counts)
{
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    struct ibv_comp_cntr *at_d = counter_on(&d, OP(REMOTE_RDMA_WRITE));
    connect_pair(&c, &d);
    const uint64_t before = warm_up();
    const size_t rounds = repeats(50);
    for (size_t round = 0; round < rounds; ++round) {
        post_window(&a, 2 * round * WINDOW);
        post_window(&c, (2 * round + 1) * WINDOW);
        COMPLETES(a, SUCCESS);
        COMPLETES(c, SUCCESS);
    }
    OK(memcmp(a.memory, b.memory, 2 * rounds * WINDOW * WORD));
    EVENTUALLY(count_of(arrived) == before + rounds * WINDOW);
    EVENTUALLY(count_of(at_d) == rounds * WINDOW);
}

TEST(bursts, words_behind_a_send_that_must_wait_land_once_and_after_it)
{
    const uint64_t before = warm_up();
    POST(a, SEND, .length = 0, .unsignalled = true);
    post_window(&a, 0);
    CHECK(stays_quiet(&a));
    CHECK(is_zero(b.memory, (size_t)WINDOW * WORD));
    RECEIVE(b, .length = 0);
    COMPLETES(a, SUCCESS);
    OK(memcmp(a.memory, b.memory, (size_t)WINDOW * WORD));
    EVENTUALLY(count_of(arrived) == before + WINDOW);
}

TEST(bursts, a_word_out_of_bounds_fails_after_those_before_it_and_flushes_the_rest)
{
    enum { GOOD = 20 };
    const uint64_t before = warm_up();
    for (size_t word = 0; word < WINDOW; ++word)
        POST(a, RDMA_WRITE, .id = word, .length = WORD, .offset = word * WORD,
             .remote_offset = word == GOOD ? config.memory - 1 : word * WORD, .flags = INLINE,
             .unsignalled = true);
    EQ(COMPLETES(a, REM_ACCESS_ERR).wr_id, GOOD);
    for (size_t word = GOOD + 1; word < WINDOW; ++word)
        EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, word);
    OK(memcmp(a.memory, b.memory, (size_t)GOOD * WORD));
    CHECK(is_zero(b.memory + (size_t)GOOD * WORD, config.memory - (size_t)GOOD * WORD));
    EVENTUALLY(count_of(written) == before + GOOD && count_of(arrived) == before + GOOD);
}
