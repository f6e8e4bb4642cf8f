/* SPDX-License-Identifier: MIT */
/* Putting the XDP program on one interface, and taking it off, through libxdp. */
#pragma once

#include "control/state/state.h"
#include "control/sys/iface.h"

enum hook_mode {
	HOOK_NONE, /* when attaching: native if possible, else generic */
	HOOK_NATIVE,
	HOOK_GENERIC,
	HOOK_OFFLOAD,
	HOOK_TC,
	HOOK_MODES
};

extern const char *const hook_mode_names[HOOK_MODES];

/* What the kernel has on an interface's XDP hook, whatever the state says. */
struct hook {
	enum hook_mode mode; /* of whatever is attached */
	__u32 prog_id;	     /* of this instance's program; 0 if it is not there */
	int copies;	     /* more than one only in an upgrade; prog_id is then the oldest */
	bool dispatcher;
	__u32 dispatcher_id;
	bool other_instance; /* a Weir program that uses other state */
	int other_programs;
	char other_name[32];
};

/* This binary's XDP program, kept from one interface to the next so that it is verified once. */
struct hook_program {
	struct weir_bpf *object;
	struct xdp_program *program;
	enum hook_mode mode;
};

void hook_program_close(struct hook_program *ours);

#define scoped_hook_program __attribute__((cleanup(hook_program_close))) struct hook_program

void hook_inspect(const struct state *state, __u32 ifindex, struct hook *hook);
/* mode must be native or generic. Fails with -EOPNOTSUPP if generic mode might still work. */
int hook_attach(const struct state *state, const struct iface *iface, enum hook_mode mode,
		struct hook_program *ours);
/*
 * Replaces the program so that no packet goes unhandled. Under a dispatcher it attaches ours.
 * Otherwise it swaps in native or generic, which are loaded programs, by the interface's mode.
 */
int hook_replace(const struct state *state, const struct iface *iface, int native, int generic,
		 struct hook_program *ours);
/* Succeeds if the program is not there. */
int hook_detach(const struct state *state, __u32 ifindex);
/* Removes what a killed hook_replace() left: the older program, and former dispatchers' pins. */
int hook_repair(const struct state *state, __u32 ifindex);
