/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The head of the report. */
#define _GNU_SOURCE
#include "check.h"

#include <config.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <rdma/fi_ext_vcntr.h>

static const char *or_unknown(const char *text)
{
    return text ? text : "unknown";
}

static void describe_device(struct fi_info *info)
{
    const struct fi_device_attr *attr = info->nic->device_attr;
    struct fi_vcntr_device_info device = {.size = sizeof device};
    struct fid_fabric *fabric = NULL;
    struct fid_domain *domain = NULL;
    struct fi_vcntr_ops *ops = NULL;

    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_open_ops(&domain->fid, FI_VCNTR_OPS_1, 0, (void **)&ops, NULL));
    CHECK(ops->device_query(domain, &device));
    printf("Device:    %s, port %" PRIu32 ", %s, %zu Gb/s, vendor %s, device %s, firmware %s\n",
           info->domain_attr->name, device.port, device.transport,
           info->nic->link_attr->speed / 1000000000, or_unknown(attr->vendor_id),
           or_unknown(attr->device_id), or_unknown(attr->firmware));
    if (device.no_counters_reason)
        printf("Counters:  none, because %s\n", device.no_counters_reason);
    else
        printf("Counters:  %" PRIu32 ", up to %" PRIu64 "\n", device.max_counters,
               device.max_count);
    CHECK(fi_close(&domain->fid));
    CHECK(fi_close(&fabric->fid));
}

void describe_system(void)
{
    struct utsname system;
    struct rlimit lockable;
    struct fi_info *list = NULL;

    uname(&system);
    getrlimit(RLIMIT_MEMLOCK, &lockable);
    printf("Software:  vcntr " VERSION ", libfabric %u.%u, %s %s on %s\n", FI_MAJOR(fi_version()),
           FI_MINOR(fi_version()), system.sysname, system.release, system.machine);
    printf("Host:      %ld CPUs, and ", sysconf(_SC_NPROCESSORS_ONLN));
    if (lockable.rlim_cur == RLIM_INFINITY)
        puts("any amount of memory can be locked");
    else
        printf("%ju KiB of memory can be locked\n", (uintmax_t)lockable.rlim_cur / 1024);
    for (char **setting = environ; *setting; setting++) {
        if (strncmp(*setting, "FI_", 3) == 0 || strncmp(*setting, "SHMVERBS_", 9) == 0)
            printf("Setting:   %s\n", *setting);
    }

    const int result = fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &list);
    if (result != 0)
        fail("vcntr offers no device (%s). Check FI_PROVIDER_PATH, or set FI_LOG_LEVEL=info",
             fi_strerror(-result));
    describe_device(list);
    for (const struct fi_info *other = list->next; other; other = other->next)
        printf("Not tried: %s, which FI_VCNTR_DEVICE can choose\n", other->domain_attr->name);
    fi_freeinfo(list);
}
