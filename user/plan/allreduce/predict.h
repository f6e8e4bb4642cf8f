/* SPDX-License-Identifier: MIT */
/*
 * Predicts how long an allreduce of float32 takes on a cluster, through Weir in the default
 * precision and around a ring. The time is that of the busiest link, limit or window.
 */
#pragma once

#include "join.h"
#include "plan/allreduce/cluster.h"

/* Each stripe is a tree of boxes, with every host as a leaf. A box serves at most one. */
struct placement {
	unsigned int stripes;
	unsigned int *parents; /* by stripe and node: the box that it sends to, or NO_NODE */
	unsigned int roots[WEIR_MAX_STRIPES];
	double weights[WEIR_MAX_STRIPES]; /* by stripe: its part of the boxes' share; they total 1
					   */
	double host_share;		  /* of each call, which the hosts add instead */
};

static inline unsigned int *stripe_parents(const struct cluster *cluster,
					   const struct placement *placement, unsigned int stripe)
{
	return placement->parents + (size_t)stripe * cluster->count;
}

/* Of each call. */
static inline double stripe_share(const struct placement *placement, unsigned int stripe)
{
	return (1 - placement->host_share) * placement->weights[stripe];
}

enum bottleneck {
	BOTTLENECK_LINK,
	BOTTLENECK_LIMIT,
	BOTTLENECK_WINDOW
};

struct forecast {
	double seconds;
	double round_trip_s; /* the longest between a host and its root */
	double first_trip_s; /* and between a host and its own box */
	enum bottleneck bottleneck;
	unsigned int node;   /* whose uplink or limit that is */
	unsigned int levels; /* of boxes */
	unsigned int boxes;
	unsigned int slots; /* that the job needs for this time */
};

struct node_load;

struct model {
	const struct cluster *cluster;
	uint64_t bytes; /* of the vector */
	struct node_load *loads;
};

int model_init(struct model *model, const struct cluster *cluster, uint64_t bytes);
void model_free(struct model *model);

/* The bits of payload that each host sends in each of that many equal stripes. */
double stripe_bits(const struct model *model, unsigned int stripes);

/* Weighs each stripe by its speed alone, as the workers do by measuring. Trees weigh the same. */
void weigh_stripes(struct model *model, struct placement *placement);
struct forecast predict_weir(struct model *model, const struct placement *placement);
double predict_ring(const struct model *model);
/*
 * How many times as fast as a ring a long vector is, where the boxes carry that share of the hosts'
 * rate. Of the cluster it needs only hosts, mtu and ipv6.
 */
double predict_gain(const struct cluster *cluster, double share);
