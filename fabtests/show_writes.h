/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#ifndef FABTESTS_SHOW_WRITES_H
#define FABTESTS_SHOW_WRITES_H

#include "pair.h"

/* What the pair has to be opened with. */
#define SHOWN_BYTES (4 * MIB)

/* Times short and long counted writes. The initiator prints their speed, and who has counted. */
void show_writes(struct pair *pair);

#endif /* FABTESTS_SHOW_WRITES_H */
