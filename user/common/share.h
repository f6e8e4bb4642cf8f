/* SPDX-License-Identifier: MIT */
/*
 * A share is the set of ranks that one member sends for. A job may have far more ranks than a mask
 * holds, so a share keeps only their count, the sum of their hashes, and a mask of those below 64.
 * That is enough to check that the members together have each rank once.
 */
#pragma once

#include <stdbool.h>

#include "join.h"

struct weir_share share_of(unsigned int rank);
void share_add(struct weir_share *sum, const struct weir_share *more);
bool share_equal(const struct weir_share *a, const struct weir_share *b);
/* Whether it has each rank below size just once. */
bool share_is_whole(const struct weir_share *share, unsigned int size);
