/* SPDX-License-Identifier: MIT */
/*
 * A temporary box, which lasts for one 'weir run'. It only aggregates, so it has weir_batch, that
 * program's maps and nothing else. Its pins are in a BPF file system that is mounted nowhere, and
 * that ends with the process. So all that a kill can leave is its filters, and the next temporary
 * box removes those. It shares interfaces with other boxes: see datapath/shared_filters.h.
 *
 * The process calls temporary_open(), and then controller_run() on the box's state and port. Once
 * the controller has the port, it calls temporary_attach().
 */
#pragma once

#include "common/auth.h"
#include "control/state/state.h"

struct temporary_box {
	struct state state;
	unsigned int port;
	struct index_set interfaces;	/* with lo */
	__u32 handles[MAP_MAX_INDEXES]; /* of their filters, or 0 */
	int netns;			/* its lock is held while filters come and go */
};

/* Takes any free port for 0, and changes the working directory. Close the box whatever it gives. */
int temporary_open(struct temporary_box *box, const struct index_set *interfaces,
		   unsigned int port);
int temporary_attach(struct temporary_box *box);
void temporary_close(struct temporary_box *box);

/* Adds a job for any number of ranks, unless it is there with that key. Ranks may make others. */
int temporary_add_job(const struct temporary_box *box, const char *name, const struct key *key);
/* Whether a rank on another host is in one of its runs, and has neither closed nor died. */
bool temporary_is_needed(const struct temporary_box *box);

/* Removes the filters of temporary boxes that were killed. */
int temporary_sweep(void);
