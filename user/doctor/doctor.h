/* SPDX-License-Identifier: MIT */
/*
 * This folder has the checks behind 'weir doctor' and the notes of 'weir status'. A check only
 * reads. It reports a finding (findings.h), which is a verdict, a sentence and the command that
 * puts the matter right, to the caller's struct findings. An examine_*() fails only if it cannot
 * look; what it finds wrong is a finding.
 *
 *   box         opens the state, checks it and the controller, and runs the next five
 *   host        the kernel, the caller's privileges and bpffs
 *   interface   one interface: its link, XDP mode, offloads and MTU
 *   paths       the faults that keep it off its fastest path
 *   neighbours  the route to each server, member and parent
 *   bandwidth   whether the box's links carry its jobs faster than a ring would
 *   services    whether each service can answer, by probing its queues
 *   temporary_boxes  the boxes that 'weir run' has here, whose state is not under WEIR_PIN_DIR
 *   worker      which form a worker here would take, and what the boxes of that form answer
 *   measure     how fast allreduces go through each of those boxes
 */
#pragma once

#include "control/attach/interfaces.h"
#include "doctor/findings.h"

/*
 * With no names it takes the attached interfaces, or else all that are up. worker_rate is that of a
 * worker's link, in bits a second; 0 takes it to be as fast as the box's fastest.
 */
int examine_box(const struct findings *findings, const char *const *names, int count,
		uint64_t worker_rate);

/* The folders of their states, for state_open_in(). */
struct temporary_boxes {
	char dirs[16][sizeof("/proc/4294967295/cwd/" TEMPORARY_DIR)];
	unsigned int count;
};

void find_temporary_boxes(struct temporary_boxes *boxes);

/* The parts of examine_box(). */
void examine_temporary_boxes(const struct findings *findings);
void examine_host(const struct findings *findings);
/* The state may be absent, and Weir need not be attached to the interface. */
void examine_interface(const struct findings *findings, const struct state *state,
		       const struct interface_status *status);
void examine_path(const struct findings *findings, const struct state *state,
		  const struct interface_status *status);
int examine_neighbours(const struct findings *findings, const struct state *state);
int examine_bandwidth(const struct findings *findings, const struct state *state,
		      const struct interface_status *interfaces, int count, uint64_t worker_rate);
/* It gives up the state's lock, since it waits for the servers. */
int examine_services(const struct findings *findings, const struct state *state);

/*
 * The quick checks whose subjects 'weir status' has no column for, and so gives as notes: whether
 * the running programs are this build's, whether an interface's frames can be lost or slowed, and
 * whether a service lacks the controller that it needs.
 */
void examine_build(const struct findings *findings, const struct state *state);
void examine_frame_handling(const struct findings *findings, const struct state *state,
			    const struct interface_status *status);
int examine_controller_need(const struct findings *findings, const struct state *state);
