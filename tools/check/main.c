/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * fi_vcntr_check tries the counter contract on a device, within one host or between two. Each step
 * runs in new processes, so that the report goes on after a failure, a crash or a hang.
 */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define USUAL_PORT "47593"
/* It outlasts FI_VCNTR_TIMEOUT, after which the provider says why a peer is not reached. */
#define STEP_SECONDS 90

/* From the best to the worst. */
enum result { PASSED, SKIPPED, FAILED, RESULTS };

static _Noreturn void usage(FILE *to, int status)
{
    fputs("usage: fi_vcntr_check                           between two processes of this host\n"
          "       fi_vcntr_check --listen ADDRESS [PORT]   on one of two hosts, at that address of "
          "its own\n"
          "       fi_vcntr_check ADDRESS [PORT]            on the other\n\n"
          "Tries each promise of vcntr's counters on this host's device, and prints a report.\n",
          to);
    exit(status);
}

/* The user's own folders come first. */
static void add_provider_path(void)
{
    const char *given = getenv("FI_PROVIDER_PATH");
    char *path = NULL;

    if (asprintf(&path, "%s%s" MODULE_DIR, given ? given : "", given && *given ? ":" : "") < 0)
        fail("out of memory");
    setenv("FI_PROVIDER_PATH", path, 1);
    free(path);
}

/* Returns 0 in the child. */
static pid_t start_child(void)
{
    const pid_t child = fork();

    if (child < 0)
        fail("fork: %s", strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(STEP_SECONDS);
    }
    return child;
}

static enum result result_of(pid_t child)
{
    int status = 0;

    if (waitpid(child, &status, 0) < 0)
        fail("waitpid: %s", strerror(errno));
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        printf("It has not ended within %d s.\n", STEP_SECONDS);
    else if (WIFSIGNALED(status))
        printf("A process has ended with the signal \"%s\".\n", strsignal(WTERMSIG(status)));
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
        return SKIPPED;
    return status == 0 ? PASSED : FAILED;
}

/* Takes the socket. `others` is that of this host's other side, or -1. */
static pid_t start_side(const struct clause *clause, bool initiator, int socket, int others)
{
    const pid_t child = start_child();

    if (child == 0) {
        struct pair pair = {.initiator = initiator,
                            .socket = socket,
                            .thread_safe = true,
                            .more_caps =
                                FI_MSG | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ};

        if (others >= 0)
            close(others);
        pair_open(&pair, SHOWN_BYTES, FI_WAIT_UNSPEC);
        clause->trial(&pair);
        pair_close(&pair);
        /* So that each side fails if the other has. */
        pair_swap(&pair, &(char){0}, 1);
        exit(EXIT_SUCCESS);
    }
    close(socket);
    return child;
}

static enum result try_within_host(const struct clause *clause)
{
    int sockets[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        fail("socketpair: %s", strerror(errno));
    const pid_t target = start_side(clause, false, sockets[0], sockets[1]);
    const enum result first = result_of(start_side(clause, true, sockets[1], -1));
    const enum result second = result_of(target);
    return first > second ? first : second;
}

int main(int argc, char **argv)
{
    const bool listens = argc > 1 && strcmp(argv[1], "--listen") == 0;
    char **const words = argv + (listens ? 2 : 1);
    const char *node = words[0], *service = node && words[1] ? words[1] : USUAL_PORT;
    unsigned counts[RESULTS] = {0};

    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        usage(stdout, EXIT_SUCCESS);
    if (argv + argc > words + 2 || (listens && !node) || (node && node[0] == '-'))
        usage(stderr, 2);

    /* The provider's warnings belong to the report, in their order. */
    dup2(STDOUT_FILENO, STDERR_FILENO);
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("FI_PROVIDER", "vcntr", 1);
    add_provider_path();
    setenv("FI_LOG_LEVEL", "warn", 0);
    /* Two processes of one host would bypass a NIC. */
    setenv("FI_VCNTR_SHARED_MEMORY", "no", 0);

    const int listener = listens ? listen_at(node, service) : -1;
    printf("fi_vcntr_check, %s\n", listens ? "as the target of another host"
                                   : node  ? "towards another host"
                                           : "within one host");
    const pid_t describer = start_child();
    if (describer == 0) {
        describe_system();
        exit(EXIT_SUCCESS);
    }
    if (result_of(describer) != PASSED)
        return EXIT_FAILURE;
    /* Each further process would repeat what libfabric has just said. */
    setenv("FI_LOG_SUBSYS", "^core", 0);

    for (const struct clause *clause = clauses; clause->claim; clause++) {
        printf("\n%s\n", clause->claim);
        const int timeout_ms = clause == clauses ? -1 : 2000 * STEP_SECONDS;
        const enum result result =
            !node
                ? try_within_host(clause)
                : result_of(start_side(
                      clause, !listens,
                      listens ? accept_peer(listener, timeout_ms) : connect_to(node, service), -1));
        puts((const char *[]){"ok", "skipped", "FAILED"}[result]);
        counts[result]++;
    }
    printf("\n%u passed, %u failed, %u skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
    if (counts[FAILED] > 0)
        puts(node ? "To report that, paste all of this text, from both hosts."
                  : "To report that, paste all of this text.");
    return counts[FAILED] == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
