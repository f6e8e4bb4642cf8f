// SPDX-License-Identifier: MIT
#include "plan/allreduce/outline.h"

#include <stdio.h>

#include "common/text.h"
#include "common/util.h"
#include "wire.h"

/* A stripe takes two lines at least. The hosts may take one, and so may the stripes left out. */
#define MOST_STRIPES_SHOWN (OUTLINE_LINES / 2 - 1)

struct branch {
	unsigned int first_member, next_member;
	unsigned int members;
	unsigned int hosts; /* at or below this node */
};

struct outliner {
	struct outline *outline;
	const struct cluster *cluster;
	struct branch *branches; /* by node */
	unsigned int fan, depth; /* the most lines under a box, and levels, that are shown */
};

/* Links each box's members into a list, with boxes before hosts. */
static void list_members(struct outliner *outliner, const unsigned int *parents)
{
	const struct cluster *cluster = outliner->cluster;
	struct branch *branches = outliner->branches;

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
static struct outline_line *add_line(struct outline *outline, struct outline_line *parent)
{
	struct outline_line *line = &outline->lines[outline->count];

	if (outline->count == OUTLINE_LINES)
		return NULL;
	outline->count++;
	*line = (struct outline_line){ .last = true };
	if (parent) {
		line->depth = parent->depth + 1;
		line->above = parent - outline->lines;
	}
	return line;
}

/* Draws the hosts whose names follow on from this one's, and returns the last of them. */
static unsigned int draw_hosts(const struct outliner *outliner, struct outline_line *line,
			       unsigned int first)
{
	const struct node *nodes = outliner->cluster->nodes;
	unsigned int last = first, count, ranks = nodes[first].group->ranks;

	while (outliner->branches[last].next_member == last + 1 &&
	       nodes[last + 1].group == nodes[first].group)
		last++;
	count = last - first + 1;
	line->name = node_names(outliner->cluster, first, count);
	snprintf(line->about, sizeof(line->about), "%u host%s of %u rank%s", count, plural(count),
		 ranks, plural(ranks));
	return last;
}

/* Sums up in one line the members, from this one on, that there is no room for. */
static void draw_rest(const struct outliner *outliner, struct outline_line *line,
		      unsigned int member)
{
	unsigned int members = 0, hosts = 0;

	line->box = node_is(outliner->cluster, member, NODE_BOX);
	for (; member != NO_NODE; member = outliner->branches[member].next_member) {
		members++;
		hosts += outliner->branches[member].hosts;
	}
	line->name = (struct series_text){ "..." };
	snprintf(line->about, sizeof(line->about), "%u more member%s, for %u host%s", members,
		 plural(members), hosts, plural(hosts));
}

/* Draws the box and all below it, and returns whether that fits the page. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the page is long */
static bool draw_box(const struct outliner *outliner, struct outline_line *line, unsigned int box)
{
	const struct branch *branches = outliner->branches;
	unsigned int fan = line->depth < outliner->depth ? outliner->fan : 0;

	line->box = true;
	line->name = node_names(outliner->cluster, box, 1);
	snprintf(line->about, sizeof(line->about), "%s with %u member%s, for %u host%s",
		 line->depth ? "box" : "root", branches[box].members, plural(branches[box].members),
		 branches[box].hosts, plural(branches[box].hosts));
	for (unsigned int at = branches[box].first_member; at != NO_NODE;
	     at = branches[at].next_member) {
		struct outline_line *below = add_line(outliner->outline, line);

		if (!below)
			return false;
		if (!fan--) {
			draw_rest(outliner, below, at);
			break;
		}
		if (node_is(outliner->cluster, at, NODE_HOST))
			at = draw_hosts(outliner, below, at);
		else if (!draw_box(outliner, below, at))
			return false;
		below->last = branches[at].next_member == NO_NODE;
	}
	return true;
}

static void add_share(struct outline_line *line, double share)
{
	size_t used = strlen(line->about);

	if (share < 1)
		snprintf(line->about + used, sizeof(line->about) - used, "; %.3g%% of each call",
			 100 * share);
}

static void draw_adding_hosts(const struct outliner *outliner, double share)
{
	struct outline_line *line = add_line(outliner->outline, NULL);

	line->box = true;
	line->name = (struct series_text){ "hosts" };
	snprintf(line->about, sizeof(line->about), "%u hosts, which add for each other",
		 outliner->cluster->hosts);
	add_share(line, share);
}

static bool draw_other_stripes(struct outline *outline, unsigned int count)
{
	struct outline_line *line = add_line(outline, NULL);

	if (!line)
		return false;
	line->box = true;
	line->name = (struct series_text){ "..." };
	snprintf(line->about, sizeof(line->about), "%u more stripe%s", count, plural(count));
	return true;
}

static bool draw_stripes(struct outliner *outliner, const struct placement *placement)
{
	unsigned int shown = MIN(placement->stripes, MOST_STRIPES_SHOWN);

	outliner->outline->count = 0;
	if (placement->host_share)
		draw_adding_hosts(outliner, placement->host_share);
	for (unsigned int stripe = 0; stripe < shown; stripe++) {
		struct outline_line *line = add_line(outliner->outline, NULL);

		list_members(outliner, stripe_parents(outliner->cluster, placement, stripe));
		if (!line || !draw_box(outliner, line, placement->roots[stripe]))
			return false;
		add_share(line, stripe_share(placement, stripe));
	}
	return shown == placement->stripes ||
	       draw_other_stripes(outliner->outline, placement->stripes - shown);
}

int outline_draw(struct outline *outline, const struct cluster *cluster,
		 const struct placement *placement)
{
	struct outliner outliner = { outline, cluster,
				     calloc(cluster->count, sizeof(*outliner.branches)),
				     WEIR_MAX_RANKS, OUTLINE_LINES };

	if (!outliner.branches)
		return fail(ENOMEM, "out of memory");
	while (!draw_stripes(&outliner, placement)) {
		if (outliner.fan > 1)
			outliner.fan = MIN(outliner.fan / 2, 4);
		else
			outliner.depth /= 2;
	}
	free(outliner.branches);
	return 0;
}
