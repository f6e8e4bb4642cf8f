/* SPDX-License-Identifier: MIT */
/* Sets of ranks of any size, summed up in a few words. */
#pragma once

#include <stdbool.h>

#include "join.h"

struct weir_share share_of(unsigned int rank);
void share_add(struct weir_share *sum, const struct weir_share *more);
bool share_equal(const struct weir_share *a, const struct weir_share *b);
/* Whether it has each rank below size just once. */
bool share_is_whole(const struct weir_share *share, unsigned int size);
