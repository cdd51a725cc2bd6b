/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Ends with SRD QPs, on the srd profile. The rest of fixture.h works on them, but for posting. */
#ifndef SHMVERBS_TEST_SRD_FIXTURE_H
#define SHMVERBS_TEST_SRD_FIXTURE_H

#include "compat/efadv.h"
#include "hooks.h"

enum { SRD_MTU = 8928, SRD_DEPTH = 256, NO_HANDLE = 0xffff };

/* A test that ends with destroy_srd(), which TEST() then follows with destroy_all(). */
#define SRD_TEST(suite, name)                                                                      \
    static void suite##_##name##_srd(void);                                                        \
    TEST(suite, name)                                                                              \
    {                                                                                              \
        suite##_##name##_srd();                                                                    \
        destroy_srd();                                                                             \
    }                                                                                              \
    static void suite##_##name##_srd(void)

/* How QPs are made. A test changes it first. */
extern struct srd_config {
    struct ibv_qp_init_attr_ex qp;
    struct efadv_qp_init_attr efa;
    uint8_t rnr_retry; /* 0 leaves the default */
} srd_config;

/* Selects the profile, with no switch and no limit. */
void use_srd(void);
void use_switches(const char *switches);

void srd_pair(void);
void open_srd_pair(void); /* leaves the QPs in INIT */
void join_srd_pair(void);
void open_srd_end(struct end *end);
struct end srd_sibling(const struct end *end); /* shares all but its QP, which is in INIT */
struct address srd_address(const struct end *end);
/* Makes a handle for the peer, and takes a QP that is in INIT to RTS. */
void aim_at(struct end *end, struct address peer);
void start_qp(const struct end *end);
int move_srd(const struct end *end, enum ibv_qp_state to, int mask);
/* By way of ERR, which must have nothing to flush, and RESET. */
void restart_qp(const struct end *end);
/* Aims `a` at a new process that makes no calls. Nothing may be open yet. */
pid_t aim_at_process(void);

/* These return what the verb does. destroy_srd() destroys what is left of them. */
struct ibv_qp *try_srd_qp(const struct end *end);
struct ibv_ah *try_ah(struct ibv_pd *pd, struct ibv_ah_attr route);
void destroy_srd_qp(struct ibv_qp *qp);
void destroy_ah(struct ibv_ah *ah);
void destroy_srd(void);
uint16_t number_of(struct ibv_ah *ah);

/* Adds a request to an open batch. It has one SGE, even if empty, unless it has a list. */
void build_work(const struct end *end, enum ibv_wr_opcode opcode, struct work work);
int post_srd(const struct end *end, enum ibv_wr_opcode opcode, struct work work);
#define TRY_SRD(end, opcode, ...) post_srd(&(end), IBV_WR_##opcode, (struct work){__VA_ARGS__})
#define SRD(...) OK(TRY_SRD(__VA_ARGS__))

#endif /* SHMVERBS_TEST_SRD_FIXTURE_H */
