/* SPDX-License-Identifier: MIT */
/* Sharing out a pool fairly. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct claim {
	unsigned int most;
	bool busy;
	unsigned int share;
};

/*
 * Gives each claim one, whatever the total. The rest goes evenly to the busy ones, and what they
 * cannot use goes evenly to the others.
 */
void shares_deal(struct claim *const *claims, size_t count, unsigned int total);
