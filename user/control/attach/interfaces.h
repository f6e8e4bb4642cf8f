/* SPDX-License-Identifier: MIT */
/*
 * Attaching Weir to interfaces and detaching it: on all that were named, or on none.
 *
 * weir_ports has a record for each attached interface. An attach makes the state if there is none,
 * writes the records as provisional, and puts the programs on through datapath/. One system call
 * then makes all the records final. A detach first marks them as provisional, and then takes the
 * programs off. So after a failure or a kill the remedy is always the same: remove the interfaces
 * that are provisional.
 *
 *   interfaces  attaches, detaches, repairs and lists
 *   upgrade     replaces the programs of another build, once an attach finds them there
 */
#pragma once

#include "control/datapath/hook.h"
#include "control/sys/logger.h"

/* Every driver holds a frame of this MTU in one buffer. */
#define ONE_BUFFER_MTU 1500

struct interface_status {
	struct weir_port record;
	struct iface iface; /* its index is 0 if it no longer exists */
	struct hook hook;
};

int interfaces_find_attachable(const char *name, struct iface *iface);
/* Fails if what is on the interface leaves Weir no room in that mode. */
int interfaces_check_hook(const struct iface *iface, const struct hook *hook, enum hook_mode mode);
/* Makes the state if it is absent. notes is told of an upgrade, or of generic mode. */
int interfaces_attach(struct state *state, const char *const *names, int count, enum hook_mode mode,
		      const struct logger *notes);
int interfaces_detach(struct state *state, const char *const *names, int count);
/* Returns how many interfaces would stay attached, or fails as interfaces_detach() would. */
int interfaces_count_others(const struct state *state, const char *const *names, int count);
/* Also removes the state. */
int interfaces_detach_all(struct state *state);
/* Undoes a killed attach, and finishes a killed detach. */
int interfaces_repair(struct state *state);

/* Fills up to WEIR_MAX_PORTS entries, by interface index, and returns how many. */
int interfaces_list(const struct state *state, struct interface_status *statuses);
