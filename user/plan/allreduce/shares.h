/* SPDX-License-Identifier: MIT */
/* Dividing a box's pool of slots fairly among the runs that claim a share of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct claim {
	unsigned int most;
	bool busy;
	unsigned int share;
};

/*
 * Sets each claim's share. Each gets one unit, whatever the total. The rest goes evenly to the busy
 * claims, up to their most, and what they cannot use goes evenly to the others.
 */
void shares_deal(struct claim *const *claims, size_t count, unsigned int total);
