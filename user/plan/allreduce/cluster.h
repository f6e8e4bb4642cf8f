/* SPDX-License-Identifier: MIT */
/* A cluster's hosts, switches and boxes. These are its nodes, and their uplinks make a tree. */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "common/error.h"
#include "plan/allreduce/series.h"

#define NO_NODE UINT_MAX

enum node_kind {
	NODE_HOST,
	NODE_SWITCH,
	NODE_BOX
};

/* The nodes of one section of the file. */
struct node_group {
	enum node_kind kind;
	struct series names, addresses, uplinks; /* no uplinks: the top of the tree */
	uint64_t rate, latency_ns;		 /* of the uplink, each way; bits a second */
	uint64_t limit;				 /* bits of payload a second; 0: none */
	unsigned int ranks;
	unsigned int first;		/* the index of its first node */
	unsigned int line, uplink_line; /* in the file, for errors */
};

struct node {
	const struct node_group *group;
	unsigned int up; /* NO_NODE at the top */
	unsigned int depth;
	unsigned int hosts;		    /* at or below this node */
	unsigned int first_child, children; /* a range of the cluster's order */
};

struct cluster {
	struct node_group *groups;
	struct node *nodes;  /* as the file lists them */
	unsigned int *order; /* from the top, breadth first */
	unsigned int group_count, count;
	unsigned int hosts, boxes;
	uint64_t ranks;
	unsigned int mtu;
	bool ipv6;
};

void cluster_free(struct cluster *cluster);

/* The bytes of payload in a full packet. */
unsigned int cluster_payload(const struct cluster *cluster);
/* The fraction of a full packet's Ethernet frame that is payload. */
double cluster_efficiency(const struct cluster *cluster);

/* One name for count nodes that follow each other in a group. */
struct series_text node_names(const struct cluster *cluster, unsigned int node, unsigned int count);
struct series_text node_address(const struct cluster *cluster, unsigned int node);

static inline bool node_is(const struct cluster *cluster, unsigned int node, enum node_kind kind)
{
	return cluster->nodes[node].group->kind == kind;
}

static inline unsigned int node_child(const struct cluster *cluster, unsigned int node,
				      unsigned int index)
{
	return cluster->order[cluster->nodes[node].first_child + index];
}
