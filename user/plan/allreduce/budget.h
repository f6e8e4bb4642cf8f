/* SPDX-License-Identifier: MIT */
/*
 * Whether trees exist in which every flow has a given rate, and which boxes they need.
 *
 * At that rate each link carries so many flows, and each box ends so many. Call a flow's two ends
 * ports: a host has one. A tree of n nodes uses 2n - 2 ports, so let a node's balance be its ports
 * less 2: -1 for a host, and up to 63 for a box. Nodes can form a tree if their balances add up to
 * -2. Those below a link, joined as far as they can be, are either one tree with balance + 2 ports
 * free, or -balance trees with a port each. Either way the free ports are flows on that link. So
 * one number tells all about a part of the network, and one pass upwards decides the question.
 */
#pragma once

#include "plan/allreduce/predict.h"

#define UNUSED_PART INT_MIN

struct part {
	int balance; /* of a node and all below it; or UNUSED_PART */
	int own;     /* of the node's box alone; 0 if that is not used */
};

/* For ordering nodes. */
struct ranked {
	unsigned int node;
	double worth;
};

struct budget {
	const struct cluster *cluster;
	unsigned int stripes;
	unsigned char *stripe_of; /* by node: the stripe that may use this box */
	bool spare_port;	  /* leave one free, as a root has no parent to spend one on */

	double rate;			      /* of a flow, in bits of payload a second */
	int (*offers)[PLACEMENT_STRIPES];     /* by node: the most that its balance can be */
	unsigned int tops[PLACEMENT_STRIPES]; /* the lowest node with all of a tree below it */
	struct part *parts;		      /* by node */
	struct ranked *ranking;		      /* scratch */
};

/* Free it whether or not this succeeds. The cluster needs three hosts or more. */
int budget_init(struct budget *budget, const struct cluster *cluster);
void budget_free(struct budget *budget);

/* The hosts' own links and limits are not looked at: no choice of trees changes their load. */
bool budget_fits(struct budget *budget, double rate);
/* After budget_fits() has said yes, fills parts with just enough for that stripe's tree. */
void budget_assign(struct budget *budget, unsigned int stripe);

/* The most worthy first, and then as the file lists them. */
void rank_nodes(struct ranked *ranking, unsigned int count);
