/* SPDX-License-Identifier: MIT */
/* A tree of boxes, played by one set of programs: each is a job of its own, on a port of its own.
 */
#pragma once

#include "support/box.h"

#define TREE_BOXES 5

struct tree_shape {
	struct job_shape job; /* its name and first round are left out */
	unsigned int number;  /* trees that run at once need different ones */
	unsigned int boxes;
	unsigned int parents[TREE_BOXES];   /* each before its children; the root is box 0 */
	unsigned int taps[TREE_BOXES];	    /* the interface of each box that is at TC, or 0 */
	unsigned int homes[WEIR_MAX_RANKS]; /* each rank's box. Every box needs a member */
	/* How many ranks just before it share its host, where the first of them joins for all. */
	unsigned int local_ranks[WEIR_MAX_RANKS];
};

struct tree {
	struct tree_shape shape;
	__u32 first_seq;
	bool in_memory; /* the ranks of its boxes at TC leave out the integrity check */
	struct run runs[TREE_BOXES];
	unsigned int seats[WEIR_MAX_RANKS];
};

/* Starts a run, whose epochs, tokens and in_memory follow from the seed. The same shape is kept. */
void tree_start(struct tree *tree, const struct box *box, const struct tree_shape *shape,
		__u32 first_seq, uint64_t seed);
/* The ranks that this one joins for: none, unless it leads its host or is alone there. */
uint64_t tree_ranks_led_by(const struct tree_shape *shape, unsigned int rank);
/* Call before that box is given a packet from its parent. */
void tree_expect_packet(const struct tree *tree, unsigned int index);
struct session tree_session(const struct tree *tree, unsigned int rank);
/* From the rank's box to the rank. */
const struct weir_path *tree_path(const struct tree *tree, unsigned int rank);
/* Which tree a box's port is of, and which of its boxes. Both are large for a worker's port. */
unsigned int tree_number_at(unsigned int port);
unsigned int tree_box_at(unsigned int port);
