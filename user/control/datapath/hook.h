/* SPDX-License-Identifier: MIT */
/*
 * Putting the program that takes Weir's packets on one interface, and taking it off. That is
 * weir_xdp, through libxdp, or weir_batch, as a TC filter.
 */
#pragma once

#include "control/datapath/tc.h"
#include "control/sys/iface.h"

/* Every driver holds a frame of this MTU in one buffer. */
#define ONE_BUFFER_MTU 1500

extern const char *const hook_mode_names[WEIR_MODES];

/* What the kernel has on an interface, whatever the state says. */
struct hook {
	enum weir_mode mode;	 /* of this instance's program, and of XDP if it has both */
	__u32 prog_id;		 /* of that program; 0 if it is not there */
	bool has_batch;		 /* this instance's weir_batch is there */
	enum weir_mode xdp_mode; /* of whatever is at XDP */
	int copies; /* of weir_xdp: an earlier build's killed upgrade may have left two */
	bool dispatcher;
	bool newer_dispatcher; /* than this libxdp can look into */
	__u32 dispatcher_id;
	bool other_instance;	     /* a Weir program that uses other state */
	struct tc_entry other_batch; /* that program, if it is at TC */
	int other_programs;
	char other_name[32];
};

/* This binary's weir_xdp, kept from one interface to the next so that it is verified once. */
struct hook_program {
	struct weir_bpf *object;
	struct xdp_program *program;
	enum weir_mode mode;
};

void hook_program_close(struct hook_program *ours);

#define scoped_hook_program __attribute__((cleanup(hook_program_close))) struct hook_program

void hook_inspect(const struct state *state, __u32 ifindex, struct hook *hook);

struct hook_command {
	char text[96];
};

/* What an operator can run to take off another's program that is in the way. */
struct hook_command hook_removal_command(const struct iface *iface, const struct hook *hook);

/* mode must be native or generic. Fails with -EOPNOTSUPP if generic mode might still work. */
int hook_attach(const struct state *state, const struct iface *iface, enum weir_mode mode,
		struct hook_program *ours);
/*
 * Replaces the programs so that no packet goes unhandled: weir_batch by the pinned one, and
 * a dispatcher by one that has ours. Otherwise it swaps in native or generic, which are loaded
 * programs.
 */
int hook_replace(const struct state *state, const struct iface *iface, int native, int generic,
		 struct hook_program *ours);
/* These succeed if the program is not there. */
int hook_detach_xdp(const struct state *state, __u32 ifindex);
int hook_detach(const struct state *state, __u32 ifindex);
/* Removes the pins of the dispatchers that a killed command left unused. */
void hook_repair(const struct state *state, __u32 ifindex);
