/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device.h"

#include <compat/comp_cntr.h>
#include <infiniband/shmverbs.h>

#include <dlfcn.h>
#include <err.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OBJECTS = 64 };

static int note_if_device(struct dl_phdr_info *object, size_t size, void *path)
{
    const char *name = strrchr(object->dlpi_name, '/');

    (void)size;
    if (!name || strcmp(name, "/libshmverbs.so") != 0)
        return 0;
    *(const char **)path = object->dlpi_name;
    return 1;
}

/* The provider loads the device with RTLD_LOCAL, so its symbols have to be asked for by handle. */
static void *find(const char *symbol)
{
    const char *path = NULL;

    if (!dl_iterate_phdr(note_if_device, &path))
        return NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    void *address = library ? dlsym(library, symbol) : NULL;
    if (!address)
        errx(EXIT_FAILURE, "%s", dlerror());
    return address;
}

#define FIND(function) ((__typeof__(&(function)))find(#function))

static int within_limit(int count)
{
    if (count > MAX_OBJECTS)
        errx(EXIT_FAILURE, "the device has %d objects of one kind, too many to list", count);
    return count;
}

static int list_contexts(struct ibv_context **contexts)
{
    __auto_type list = FIND(shmverbs_list_contexts);

    return list ? within_limit(list(contexts, MAX_OBJECTS)) : 0;
}

int device_contexts(void)
{
    struct ibv_context *contexts[MAX_OBJECTS];

    return list_contexts(contexts);
}

uint64_t device_requests(void)
{
    struct ibv_context *contexts[MAX_OBJECTS];
    uint64_t sum = 0;

    for (int i = list_contexts(contexts); i-- > 0;) {
        struct shmverbs_stats stats;

        if (FIND(shmverbs_query_stats)(contexts[i], &stats, sizeof stats) != 0)
            errx(EXIT_FAILURE, "shmverbs_query_stats failed");
        sum += stats.send_requests;
    }
    return sum;
}

static uint64_t counted_writes(struct ibv_context *context)
{
    struct ibv_comp_cntr *counters[MAX_OBJECTS];
    const int count = FIND(shmverbs_list_counters)(context, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE,
                                                   counters, MAX_OBJECTS);
    uint64_t sum = 0;

    for (int i = within_limit(count); i-- > 0;) {
        uint64_t value;

        if (FIND(ibv_read_comp_cntr)(counters[i], &value) != 0)
            errx(EXIT_FAILURE, "ibv_read_comp_cntr failed");
        sum += value;
    }
    return sum;
}

uint64_t device_counted_writes(void)
{
    struct ibv_context *contexts[MAX_OBJECTS];
    uint64_t sum = 0;

    for (int i = list_contexts(contexts); i-- > 0;)
        sum += counted_writes(contexts[i]);
    return sum;
}
