/* SPDX-License-Identifier: MIT */
/*
 * Which program an interface gets: weir_xdp, or weir_batch at TC. The user may force a mode.
 * Otherwise it is TC where that is faster, unless the box has a service, since those need XDP.
 * weir_batch also goes behind XDP, wherever that has aggregation packets to pass up to it. An
 * interface with faults (faults.h) gets the fastest mode and way of sending that does without them.
 *
 * An interface changes over under traffic. It gets the new program before it loses the old, and
 * works while it has both. So a kill at any step leaves it working, and the repair need only ask
 * again which program it should have.
 */
#pragma once

#include "control/datapath/hook.h"
#include "control/sys/logger.h"

/* What is to become of one interface. */
struct mode_plan {
	struct iface iface;
	enum weir_mode forced;
	struct hook hook; /* what it has now */
	__u32 faults;
	bool had_hidden; /* that fault was just forgotten, so generic mode may be needless */
	bool at_tc;
	bool swaps_xdp;	      /* between native and generic mode */
	char note[ERROR_LEN]; /* why it did not get the fastest mode */
};

/* Whether an interface gets TC when no mode is forced and the box has no service. */
bool modes_prefer_tc(const struct iface *iface, const struct hook *hook);
/* Whether an interface in that mode can be given another forced mode without being detached. */
bool modes_can_change(enum weir_mode mode, enum weir_mode forced);
/* Fails if what is on the interface leaves Weir no room in that mode. None stands for any XDP. */
int modes_check_hook(const struct iface *iface, const struct hook *hook, enum weir_mode mode);
/* Fails for a mode that a box with services cannot have. */
int modes_check_serving(const char *name, enum weir_mode forced);

/* Completes a plan that has its iface, forced and faults. serves says whether there will be
 * services. */
int modes_plan(const struct state *state, struct mode_plan *plan, bool serves);
/* Each interface needs a record. The caller then stores the forced modes, and syncs the filters. */
int modes_carry_out(struct state *state, struct mode_plan *plans, int count, bool serves);
/* Passes err on. If it is a failure, the sentence gets the interface's name put before it. */
int modes_fail_on(const struct mode_plan *plan, int err);
void modes_tell(const struct mode_plan *plans, int count, const struct logger *notes);

/* Gives every attached interface the program that its record and the box's services call for. */
int modes_sync(struct state *state, const struct logger *notes);

/*
 * Records new faults, and changes the interface's path as far as the controller's privileges allow.
 * That is all the way, but for the mode that WEIR_FAULT_HIDDEN calls for. modes_follow_faults()
 * sees to that.
 */
int modes_avoid(struct state *state, const struct iface *iface, __u32 faults);
int modes_follow_faults(struct state *state, const struct logger *notes);
/* The part of modes_avoid() that changes the record. */
void modes_avoid_in(struct weir_port *record, __u32 faults);

/* Fails if some interface is forced into a mode that a box with services cannot have. */
int modes_check_all_serving(const struct state *state);
/*
 * These bracket adding or deleting services. The first puts XDP in place if serves is set, and the
 * second goes back to TC if no service is left. That takes the outcome so far, and passes it on.
 */
int modes_before_services(struct state *state, bool serves, const struct logger *notes);
int modes_after_services(struct state *state, int err, const struct logger *notes);
