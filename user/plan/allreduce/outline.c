// SPDX-License-Identifier: MIT
#include "plan/allreduce/outline.h"

#include <stdio.h>

#include "common/util.h"
#include "wire.h"

struct branch {
	unsigned int first_member, next_member;
	unsigned int members;
	unsigned int hosts; /* here and below */
};

struct sketch {
	struct outline *picture;
	const struct cluster *cluster;
	struct branch *branches; /* by node */
	unsigned int fan, depth; /* the most that is shown */
};

static const char *plural(unsigned int count)
{
	return count == 1 ? "" : "s";
}

/* Lists each box's boxes before its hosts. */
static void grow_branches(struct sketch *sketch, const unsigned int *parents)
{
	const struct cluster *cluster = sketch->cluster;
	struct branch *branches = sketch->branches;

	for (unsigned int node = 0; node < cluster->count; node++)
		branches[node] = (struct branch){ NO_NODE, NO_NODE, 0, 0 };
	for (int boxes = false; boxes <= true; boxes++) {
		for (unsigned int node = cluster->count; node--;) {
			if (parents[node] == NO_NODE || node_is(cluster, node, NODE_BOX) != boxes)
				continue;
			branches[node].next_member = branches[parents[node]].first_member;
			branches[parents[node]].first_member = node;
			branches[parents[node]].members++;
			for (unsigned int at = node; at != NO_NODE && !boxes; at = parents[at])
				branches[at].hosts++;
		}
	}
}

/* NULL if the page is full. */
static struct outline_line *add_line(struct outline *picture, struct outline_line *parent)
{
	struct outline_line *line = &picture->lines[picture->count];

	if (picture->count == OUTLINE_LINES)
		return NULL;
	picture->count++;
	*line = (struct outline_line){ .last = true };
	if (parent) {
		line->depth = parent->depth + 1;
		line->above = parent - picture->lines;
	}
	return line;
}

/* Draws the hosts whose names follow on from this one's, and returns the last of them. */
static unsigned int draw_hosts(const struct sketch *sketch, struct outline_line *line,
			       unsigned int first)
{
	const struct node *nodes = sketch->cluster->nodes;
	unsigned int last = first, count, ranks = nodes[first].group->ranks;

	while (sketch->branches[last].next_member == last + 1 &&
	       nodes[last + 1].group == nodes[first].group)
		last++;
	count = last - first + 1;
	line->name = node_names(sketch->cluster, first, count);
	snprintf(line->about, sizeof(line->about), "%u host%s of %u rank%s", count, plural(count),
		 ranks, plural(ranks));
	return last;
}

static void draw_rest(const struct sketch *sketch, struct outline_line *line, unsigned int member)
{
	unsigned int members = 0, hosts = 0;

	line->box = node_is(sketch->cluster, member, NODE_BOX);
	for (; member != NO_NODE; member = sketch->branches[member].next_member) {
		members++;
		hosts += sketch->branches[member].hosts;
	}
	line->name = (struct series_text){ "..." };
	snprintf(line->about, sizeof(line->about), "%u more member%s, for %u host%s", members,
		 plural(members), hosts, plural(hosts));
}

/* Returns whether it fits. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the page is long */
static bool draw_box(const struct sketch *sketch, struct outline_line *line, unsigned int box)
{
	const struct branch *branches = sketch->branches;
	unsigned int fan = line->depth < sketch->depth ? sketch->fan : 0;

	line->box = true;
	line->name = node_names(sketch->cluster, box, 1);
	snprintf(line->about, sizeof(line->about), "%s with %u member%s, for %u host%s",
		 line->depth ? "box" : "root", branches[box].members, plural(branches[box].members),
		 branches[box].hosts, plural(branches[box].hosts));
	for (unsigned int at = branches[box].first_member; at != NO_NODE;
	     at = branches[at].next_member) {
		struct outline_line *below = add_line(sketch->picture, line);

		if (!below)
			return false;
		if (!fan--) {
			draw_rest(sketch, below, at);
			break;
		}
		if (node_is(sketch->cluster, at, NODE_HOST))
			at = draw_hosts(sketch, below, at);
		else if (!draw_box(sketch, below, at))
			return false;
		below->last = branches[at].next_member == NO_NODE;
	}
	return true;
}

static bool draw_stripes(struct sketch *sketch, const struct placement *placement)
{
	sketch->picture->count = 0;
	for (unsigned int stripe = 0; stripe < placement->stripes; stripe++) {
		struct outline_line *line = add_line(sketch->picture, NULL);

		grow_branches(sketch, stripe_parents(sketch->cluster, placement, stripe));
		if (!line || !draw_box(sketch, line, placement->roots[stripe]))
			return false;
	}
	return true;
}

int outline_draw(struct outline *picture, const struct cluster *cluster,
		 const struct placement *placement)
{
	struct sketch sketch = { picture, cluster, calloc(cluster->count, sizeof(*sketch.branches)),
				 WEIR_MAX_RANKS, OUTLINE_LINES };

	if (!sketch.branches)
		return fail(ENOMEM, "out of memory");
	while (!draw_stripes(&sketch, placement)) {
		if (sketch.fan > 1)
			sketch.fan = MIN(sketch.fan / 2, 4);
		else
			sketch.depth /= 2;
	}
	free(sketch.branches);
	return 0;
}
