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
 *   modes       picks XDP or TC for each interface, and changes over under traffic
 *   faults      names what keeps an interface off its fastest path, and asks its driver
 *   upgrade     replaces the programs of another build, once an attach finds them there
 */
#pragma once

#include "control/attach/modes.h"

struct interface_status {
	struct weir_port record;
	struct iface iface; /* its index is 0 if it no longer exists */
	struct hook hook;
};

int interfaces_find_attachable(const char *name, struct iface *iface);
/*
 * Makes the state if it is absent. Without a mode, each interface keeps the forced mode that it
 * has. serves says whether the box is to have services. notes is told of an upgrade, or a slow
 * mode.
 */
int interfaces_attach(struct state *state, const char *const *names, int count,
		      const enum weir_mode *mode, bool serves, const struct logger *notes);
int interfaces_detach(struct state *state, const char *const *names, int count);
/* Returns how many interfaces would stay attached, or fails as interfaces_detach() would. */
int interfaces_count_others(const struct state *state, const char *const *names, int count);
/* Also removes the state. */
int interfaces_detach_all(struct state *state);
/* Undoes a killed attach, and finishes a killed detach or change of mode. */
int interfaces_repair(struct state *state);

/* Fills up to WEIR_MAX_PORTS entries, by interface index, and returns how many. */
int interfaces_list(const struct state *state, struct interface_status *statuses);
