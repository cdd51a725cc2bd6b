/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for memfd_create() */
#include "driver.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

struct dmabuf new_dmabuf(void)
{
    const int memory = memfd_create("counters", MFD_ALLOW_SEALING | MFD_CLOEXEC);
    OK(ftruncate(memory, DMABUF_SIZE));
    OK(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK));

    const int device = open("/dev/udmabuf", O_RDWR | O_CLOEXEC);
    struct udmabuf_create create = {.memfd = memory, .size = DMABUF_SIZE};
    const struct dmabuf buffer = {
        ioctl(device, UDMABUF_CREATE, &create),
        mmap(NULL, DMABUF_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0)};
    CHECK(buffer.fd >= 0 && buffer.words != MAP_FAILED);
    close(device);
    close(memory);
    return buffer;
}

struct rxedv_location at_address(uint64_t *word)
{
    return (struct rxedv_location){.type = RXEDV_LOCATION_VA, .ptr = word};
}

struct rxedv_location in_dmabuf(int fd, uint64_t offset, uint64_t *word)
{
    return (struct rxedv_location){RXEDV_LOCATION_DMABUF, fd, offset, word};
}

struct ibv_comp_cntr *place_counter(const struct end *end, struct rxedv_comp_cntr_init_attr attr)
{
    need_counters(end);
    void *library = dlopen("librxe.so.1", RTLD_NOW);
    cr_assert_not_null(library, "%s", dlerror());
    __typeof__(rxedv_create_comp_cntr) *create = dlsym(library, "rxedv_create_comp_cntr");
    cr_assert_not_null(create, "%s", dlerror());

    struct ibv_comp_cntr *counter =
        create(end->context, &(struct ibv_comp_cntr_init_attr){0}, &attr);
    return counter ? own_counter(counter) : NULL;
}

uint64_t number_in(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    cr_assert_not_null(file, "%s: %s", path, strerror(errno));
    char line[256];
    const char *found = NULL;
    while (!found && fgets(line, sizeof(line), file))
        found = strstr(line, label);
    OK(fclose(file));
    cr_assert_not_null(found, "%s has no \"%s\"", path, label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

uint64_t statistic(const struct end *end, const char *name)
{
    char path[PATH_MAX];
    CHECK(snprintf(path, sizeof(path), "%s/ports/%d/hw_counters/%s",
                   end->context->device->ibdev_path, PORT, name) > 0);
    sleep_ms(20); /* the kernel serves a value for 10 ms */
    return number_in(path, "");
}
