/* SPDX-License-Identifier: MIT */
/* Deciding that a window's rounds will never end, and saying why. */
#pragma once

#include "common/util.h"
#include "lib/udp/window.h"

/* Whoever times a wait looks at the clock at least this often. */
#define STALL_LOOK_NS (500 * NS_PER_MS)
/* How often a member that has a standby, and no call, asks whether its box is still there. */
#define STALL_WATCH_NS (250 * NS_PER_MS)

/*
 * For how long this process was stopped since its last look, as by 'scontrol suspend'; usually 0.
 * That time is nobody's silence, and counts toward no timeout.
 */
static inline uint64_t stall_own_stop(uint64_t *looked_ns, uint64_t now)
{
	uint64_t gap = *looked_ns ? now - *looked_ns : 0;

	*looked_ns = now;
	return gap > 2 * STALL_LOOK_NS ? gap : 0;
}

/* Takes what the answer to a poll says of the slot's round. */
void stall_count_loss(struct window *window, struct window_slot *slot, bool lost, uint64_t now);
/* Fails if a rank that they need has gone, the box is lost, or time is up. */
int stall_check(struct window *window, uint64_t now);
/* Fails if the box is of no more use: silent, without this member, or left by another. */
int stall_check_box(const struct window *window, uint64_t now);
