/* SPDX-License-Identifier: MIT */
/* Loading the BPF programs that are built into the binary. */
#pragma once

#include "control/state/state.h"

struct weir_bpf;

/*
 * Makes and pins the maps and the second-stage programs. The state must be absent. It lasts beyond
 * the lock only once WEIR_UNSETTLED_STATE is settled.
 */
int programs_create_state(struct state *state);

/* Opens the object only to read its maps' shapes and types. Returns NULL on failure. */
struct weir_bpf *programs_open(void);
/*
 * Opens the object so that loading it gives just the XDP program, on the state's maps. It is left
 * unloaded because libxdp must load it itself. Returns NULL on failure.
 */
struct weir_bpf *programs_open_xdp(const struct state *state);
/* The same for generic mode, which takes a program that is loaded another way. */
struct weir_bpf *programs_open_generic(const struct state *state);

/* Tells this binary's programs from another's. Never 0. */
__u64 programs_build(void);
/* Loads all of them on the state's maps, and changes nothing. Returns NULL on failure. */
struct weir_bpf *programs_load_beside(const struct state *state);
/* The same for generic mode's XDP program alone. */
struct weir_bpf *programs_load_generic(const struct state *state);
/* Pins its second-stage programs in place of the state's, each in one step. */
int programs_repin(struct state *state, const struct weir_bpf *object);
/* Removes what that leaves if it is cut short. */
void programs_sweep(const struct state *state);

/* Starts keeping what libbpf and libxdp complain of. With WEIR_DEBUG set, they print it all too. */
void programs_capture_log(void);
/* The most telling complaint since then, or else err's text. */
const char *programs_complaint(int err);
/* Whether an attach that failed with err was stopped by the driver, rather than before it. */
bool programs_driver_refused(int err);

/* Whether a loaded program is this instance's. */
bool programs_use_state(const struct state *state, __u32 prog_id);
