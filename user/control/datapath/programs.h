/* SPDX-License-Identifier: MIT */
/*
 * The datapath is the BPF programs, and all that the kernel needs to get packets to them and from
 * them. attach/, job/ and service/ change their records and then call in here. A function named
 * *_sync() works out from the records what should be there, and changes only what differs. So it
 * serves equally after a command, after a kill, and in the controller's periodic checks.
 *
 *   programs     loads the programs that are built into the binary, and makes their maps
 *   features     asks the kernel whether it has what they need
 *   hook         puts weir_xdp on an interface, through libxdp and its dispatchers, or weir_batch
 *   offload      does that for a NIC that runs a program itself, and fills that NIC's maps
 *   filters      puts the TC programs on the attached interfaces, through tc and tcx;
 *                shared_filters puts weir_batch where other boxes of this host may have theirs too
 *   listeners    says which addresses and ports are Weir's; reserved keeps sockets off those ports
 *   firewall     tells the programs where to look for the host's netfilter hooks
 *   route        finds the interface and the MAC addresses that lead to a peer
 *   egress       fills the devmaps through which frames leave
 *   locals       steers requests to the CPUs and sockets of a server on the box itself
 *   resume       runs the slow path's program on behalf of user space
 */
#pragma once

#include "control/state/state.h"

struct batch_bpf;
struct weir_bpf;

/*
 * Makes the state, which must be absent. Unless the caller settles WEIR_UNSETTLED_STATE before it
 * unlocks, the next process removes the state again.
 */
int programs_create_state(struct state *state);
/* The same for a temporary box, with nothing to settle: weir_batch for payloads up to that size. */
int programs_create_temporary_state(struct state *state, unsigned int max_payload);

/* Which programs an object loads. With none, it serves only to describe the maps. */
enum program_set {
	PROGRAMS_NONE = 0,
	PROGRAMS_XDP = 1,
	PROGRAMS_PINNED = 2, /* all but the XDP program */
	PROGRAMS_ALL = PROGRAMS_XDP | PROGRAMS_PINNED,
	PROGRAMS_GENERIC_XDP = 4, /* the XDP program, in the form that generic mode needs */
};

/* Opens the object, on the state's maps if given, for libxdp to load. Returns NULL on failure. */
struct weir_bpf *programs_open(const struct state *state, enum program_set set);
/* Also loads it, beside the programs that are in use. That changes nothing in the state. */
struct weir_bpf *programs_load(const struct state *state, enum program_set set);
void programs_close(struct weir_bpf **object);

#define scoped_programs __attribute__((cleanup(programs_close))) struct weir_bpf

/* Loads weir_batch, which is an object of its own, on the state's maps. Returns NULL on failure. */
struct batch_bpf *programs_load_batch(const struct state *state);

/* Whether weir_batch is pinned, as it is from the first attach of an interface that can aggregate.
 */
bool programs_have_batch(const struct state *state);
/* Returns a descriptor for the pinned weir_batch, which is loaded first if there is none. */
int programs_open_batch(const struct state *state);
/* Pins that object's program in place of any earlier one. NULL leaves none. */
int programs_repin_batch(const struct state *state, const struct batch_bpf *object);

/* Whether the programs on the kernel's tracepoints are there, and can tell what is this box's. */
bool programs_count_losses(const struct state *state);

/* A digest that tells this binary's programs from those of another build. It is never 0. */
__u64 programs_build(void);
/* Pins the object's programs in place of the state's, each in one step. */
int programs_repin(struct state *state, const struct weir_bpf *object);
/* Removes the pin that programs_repin() leaves if it is killed. */
void programs_sweep(const struct state *state);

/* Starts keeping the errors that libbpf and libxdp log. With WEIR_DEBUG, they print them too. */
void programs_capture_log(void);
/* The cause that they have logged since then, or else err's text. */
const char *programs_failure_text(int err);
/* Whether an attach that failed with err was stopped by the driver, rather than before it. */
bool programs_driver_refused(int err);

/* The id of the program with that descriptor, or 0. */
__u32 programs_id(int program);
/* Whether a loaded program uses this state's maps, and so is ours. */
bool programs_use_state(const struct state *state, __u32 prog_id);
