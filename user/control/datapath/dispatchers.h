/* SPDX-License-Identifier: MIT */
/*
 * libxdp lets several programs share an interface by running them from a dispatcher, which it pins.
 * This module chooses where, replaces a dispatcher, and removes the pins that libxdp leaves behind.
 */
#pragma once

#include "control/state/state.h"

struct xdp_program;

/*
 * Call this before any use of libxdp. Returns the BPF file system that libxdp will pin in, which is
 * that of our state if the usual one is not mounted.
 */
const char *dispatchers_prepare(const struct state *state);
/*
 * Swaps the interface's dispatcher, in one step, for one with the other tools' programs and with
 * added, which may be NULL, in the place of this instance's. It sets no error sentence.
 */
int dispatchers_rebuild(const struct state *state, __u32 ifindex, struct xdp_program *added);
/* Whether the pins show this instance's program there. It works for any version of dispatcher. */
bool dispatchers_have_own(const struct state *state, __u32 ifindex);
/* Unpins our dispatchers of an interface, which may be gone, except the one with that id. */
void dispatchers_forget(const struct state *state, __u32 ifindex, __u32 spared_id);
/* Removes libxdp's own folder, if nothing is left in it. */
void dispatchers_tidy(const struct state *state);
