/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void fail(const char *format, ...)
{
    char message[512];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    /* One call, so that the lines of several processes do not mix. */
    fprintf(stderr, "%s[%d]: %s\n", program_invocation_short_name, getpid(), message);
    exit(EXIT_FAILURE);
}

double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

long parse_option(int option, const char *text, long least, long most)
{
    char *end = NULL;
    const long value = strtol(text, &end, 10);

    if (end != text && *end == '\0' && value >= least && value <= most)
        return value;
    fprintf(stderr, "-%c takes a number from %ld to %ld, not '%s'\n", option, least, most, text);
    exit(2);
}
