/* SPDX-License-Identifier: MIT */
/* What libxdp pins for its dispatchers: where that is, and removing what it leaves behind. */
#pragma once

#include "control/state/state.h"

/*
 * Call it before libxdp. Returns the BPF file system that libxdp will pin in: if the usual one is
 * missing, that of our state.
 */
const char *dispatchers_prepare(const struct state *state);
/* Unpins this instance's dispatchers of an interface, which may be gone, except that one. */
void dispatchers_forget(const struct state *state, __u32 ifindex, __u32 spared_id);
/* Removes libxdp's own folder, if nothing is left in it. */
void dispatchers_tidy(const struct state *state);
