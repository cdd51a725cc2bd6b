/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Failing with a cause, and the time. */
#ifndef FABTESTS_COMMON_H
#define FABTESTS_COMMON_H

#include <sys/types.h>

#include <rdma/fi_errno.h>

#define MIB ((size_t)1 << 20)
#define API_VERSION FI_VERSION(1, 17)
/* A busy machine may be slow. Only a counter that stands still for this long is a failure. */
#define STALL_MS 10000

double seconds_now(void);
/* The number in `text`, which is the argument of that option. It exits with 2 if there is none. */
long parse_option(int option, const char *text, long least, long most);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define CHECK(call) check_result(call, #call)

static inline void check_result(ssize_t result, const char *call)
{
    if (result != 0)
        fail("%s: %s", call, fi_strerror((int)-result));
}

#endif /* FABTESTS_COMMON_H */
