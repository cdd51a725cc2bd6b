/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The TCP connections by which two hosts keep in step. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* So long, a client waits for its server to be started. */
#define PATIENCE_SECONDS 60

/* Returns a socket for which the call has worked with one of the addresses, or -1. */
static int try_each(const char *node, const char *service,
                    int (*call)(int fd, const struct addrinfo *address))
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;
    int fd = -1;

    const int error = getaddrinfo(node, service, &hints, &list);
    if (error != 0)
        fail("cannot resolve the host '%s' and the port '%s': %s", node, service,
             gai_strerror(error));
    for (const struct addrinfo *next = list; next && fd < 0; next = next->ai_next) {
        fd = socket(next->ai_family, SOCK_STREAM, 0);
        /* An accepted socket inherits this. */
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (fd >= 0 && call(fd, next) != 0) {
            const int cause = errno;
            close(fd);
            fd = -1;
            errno = cause;
        }
    }
    freeaddrinfo(list);
    return fd;
}

static int listen_on(int fd, const struct addrinfo *address)
{
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, 1) != 0;
}

static int connect_on(int fd, const struct addrinfo *address)
{
    return connect(fd, address->ai_addr, address->ai_addrlen);
}

int listen_at(const char *node, const char *service)
{
    const int fd = try_each(node, service, listen_on);

    if (fd < 0)
        fail("cannot listen at %s, port %s: %s", node, service, strerror(errno));
    return fd;
}

int accept_peer(int listener, int timeout_ms)
{
    struct pollfd ready = {.fd = listener, .events = POLLIN};

    if (poll(&ready, 1, timeout_ms) == 0)
        fail("the other host has not come back");
    const int fd = accept(listener, NULL, NULL);
    if (fd < 0)
        fail("cannot accept the other host: %s", strerror(errno));
    return fd;
}

int connect_to(const char *node, const char *service)
{
    for (const double end = seconds_now() + PATIENCE_SECONDS;; usleep(100000)) {
        const int fd = try_each(node, service, connect_on);

        if (fd >= 0)
            return fd;
        if (errno != ECONNREFUSED || seconds_now() >= end)
            fail("cannot reach fi_vcntr_check --listen at %s, port %s: %s", node, service,
                 strerror(errno));
    }
}
