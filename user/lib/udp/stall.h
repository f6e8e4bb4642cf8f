/* SPDX-License-Identifier: MIT */
/* Deciding that a window's rounds will never end, and saying why. */
#pragma once

#include "lib/udp/window.h"

/* Fails if a rank that they need has gone, the box is lost, or time is up. */
int stall_check(struct window *window, uint64_t now);
/* Fails if the box is of no more use: silent, without this member, or left by another. */
int stall_check_box(const struct window *window, uint64_t now);
