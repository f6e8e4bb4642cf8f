/* SPDX-License-Identifier: MIT */
/* Deciding that a window's rounds will never end, and saying why. */
#pragma once

#include "lib/udp/window.h"

/* Fails if a rank that the rounds need has gone, the box is lost, or the timeout has passed. */
int stall_check(struct window *window, uint64_t now);
/* For a member with a standby. Fails with -EHOSTDOWN if it is time to move there. */
int stall_check_box(const struct window *window, uint64_t now);
