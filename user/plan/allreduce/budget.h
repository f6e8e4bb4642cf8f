/* SPDX-License-Identifier: MIT */
/*
 * Decides whether trees exist in which every flow has a given rate, and which boxes they need.
 *
 * At that rate each link can carry only so many flows, and each box can be the end of only so many.
 * A host is the end of one. A tree of n nodes has n - 1 flows and so uses 2n - 2 ends. Let a node's
 * balance be the ends that it can offer less 2: -1 for a host, and up to 63 for a box. Then nodes
 * can form a tree if their balances add up to -2.
 *
 * A part is a node with all that is below it. Its nodes, connected as far as they can be, are
 * either one tree with balance + 2 ends free, or -balance trees with one free end each. Either way,
 * the free ends are flows on the part's uplink. So one number tells all about a part, and one pass
 * from the hosts upwards decides the question.
 */
#pragma once

#include "plan/allreduce/predict.h"

#define UNUSED_PART INT_MIN

struct part {
	int balance; /* of a node and all below it; or UNUSED_PART */
	int own;     /* of the node's box alone; 0 if that is not used */
};

/* An entry for rank_nodes() to sort. */
struct ranked {
	unsigned int node;
	double score;
};

struct budget {
	const struct cluster *cluster;
	unsigned int stripes;
	unsigned char *stripe_of; /* by node: the stripe that may use this box */
	bool spare_end;		  /* leave one end free, as a root has no parent for its 65th */

	double rate;			     /* of a flow, in bits of payload a second */
	int (*offers)[WEIR_MAX_STRIPES];     /* by node: the most that its balance can be */
	unsigned int tops[WEIR_MAX_STRIPES]; /* the lowest node with all of a tree below it */
	struct part *parts;		     /* by node */
	struct ranked *ranking;		     /* scratch */
};

/* Free it whether or not this succeeds. The cluster needs three hosts or more. */
int budget_init(struct budget *budget, const struct cluster *cluster);
void budget_free(struct budget *budget);

/* The hosts' own links and limits are not looked at: no choice of trees changes their load. */
bool budget_fits(struct budget *budget, double rate);
/* After budget_fits() has said yes, fills parts with just enough for that stripe's tree. */
void budget_assign(struct budget *budget, unsigned int stripe);

/* Sorts by falling score, and equal scores in the order of the file. */
void rank_nodes(struct ranked *ranking, unsigned int count);
