/* SPDX-License-Identifier: MIT */
/*
 * Noticing that this process was suspended, as by SIGSTOP or 'scontrol suspend'. It could hear
 * nobody meanwhile, so that time must not count toward a timeout or make a peer look silent.
 */
#pragma once

#include "common/util.h"

/* Code that times a wait calls suspended_ns() at least this often, so a longer gap means a stop. */
#define SUSPENSION_CHECK_NS (500 * NS_PER_MS)

/* How long the process was suspended since *checked_ns, which is 0 at first. Usually 0. */
static inline uint64_t suspended_ns(uint64_t *checked_ns, uint64_t now)
{
	uint64_t gap = *checked_ns ? now - *checked_ns : 0;

	*checked_ns = now;
	return gap > 2 * SUSPENSION_CHECK_NS ? gap : 0;
}
