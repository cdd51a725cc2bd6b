/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One process writes to another. Neither reads a completion queue: the initiator waits on its
 * FI_WRITE counter, and the target on its FI_REMOTE_WRITE counter.
 */
#include "show_writes.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    struct pair pair;

    if (argc > 1) {
        fprintf(stderr, "usage: FI_PROVIDER=vcntr %s\n", argv[0]);
        return 2;
    }

    pair_fork(&pair);
    pair_open(&pair, SHOWN_BYTES, FI_WAIT_UNSPEC);
    if (pair.initiator)
        printf("Provider %s on %s, libfabric %u.%u, two processes\n\n",
               pair.info->fabric_attr->prov_name, pair.info->domain_attr->name,
               FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    show_writes(&pair);
    pair_close(&pair);
    pair_join(&pair);
    return EXIT_SUCCESS;
}
