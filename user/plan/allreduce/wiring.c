// SPDX-License-Identifier: MIT
#include "plan/allreduce/wiring.h"

#include "common/spelling.h"
#include "common/util.h"

/* It bounds the cost of following a path. */
#define MAX_DEPTH 32

struct entry {
	char name[SERIES_LEN];
	unsigned int node;
	unsigned int line;
	bool host;
};

static int by_name(const void *a, const void *b)
{
	return strcasecmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static struct entry entry_of(const struct series *names, unsigned int index)
{
	struct entry entry = { 0 };

	/* A member's name is no longer than its series' own. */
	memccpy(entry.name, series_text(names, index, 1).text, '\0', SERIES_LEN - 1);
	return entry;
}

static int list_nodes(struct cluster *cluster, struct entry *directory)
{
	for (unsigned int i = 0; i < cluster->group_count; i++) {
		const struct node_group *group = &cluster->groups[i];

		for (unsigned int at = 0, node = group->first; at < group->names.count;
		     at++, node++) {
			cluster->nodes[node] = (struct node){ .group = group, .up = NO_NODE };
			directory[node] = entry_of(&group->names, at);
			directory[node].node = node;
			directory[node].line = group->line;
			directory[node].host = group->kind == NODE_HOST;
		}
	}
	qsort(directory, cluster->count, sizeof(*directory), by_name);
	for (unsigned int i = 1; i < cluster->count; i++) {
		unsigned int a = directory[i - 1].line, b = directory[i].line;

		if (!by_name(&directory[i - 1], &directory[i]))
			return fail_line(MAX(a, b), "the name '%s' is used on line %u already",
					 directory[i].name, MIN(a, b));
	}
	return 0;
}

static int fail_unknown(const struct cluster *cluster, const struct entry *directory,
			const char *name, unsigned int line)
{
	struct spelling spelling = { .typed = name };

	for (unsigned int i = 0; i < cluster->count; i++)
		if (!directory[i].host)
			spelling_offer(&spelling, directory[i].name);
	if (!spelling.nearest)
		return fail_line(line, "'%s' needs a section: [switch %s] or [box %s]", name, name,
				 name);
	return fail_line(line, "no switch or box is named '%s'; did you mean '%s'?", name,
			 spelling.nearest);
}

static int plug_group(struct cluster *cluster, const struct entry *directory,
		      const struct node_group *group)
{
	for (unsigned int i = 0; i < group->uplinks.count; i++) {
		unsigned int each = group->names.count / group->uplinks.count;
		struct entry wanted = entry_of(&group->uplinks, i);
		const struct entry *found =
			bsearch(&wanted, directory, cluster->count, sizeof(wanted), by_name);

		if (!found)
			return fail_unknown(cluster, directory, wanted.name, group->uplink_line);
		if (found->host)
			return fail_line(group->uplink_line,
					 "'%s' is a host; an uplink leads to a switch or a box",
					 found->name);
		for (unsigned int at = 0; at < each; at++)
			cluster->nodes[group->first + i * each + at].up = found->node;
		cluster->nodes[found->node].children += each;
	}
	return 0;
}

/* Gives the node its depth, and counts a host at every node above it. */
static int climb(struct cluster *cluster, const struct node_group *group, unsigned int node)
{
	struct node *nodes = cluster->nodes;

	for (unsigned int at = node, steps = 0; at != NO_NODE; at = nodes[at].up, steps++) {
		nodes[at].hosts += group->kind == NODE_HOST;
		nodes[node].depth = steps;
		if (steps > MAX_DEPTH)
			return fail_line(
				group->uplink_line,
				"the uplinks from '%s' lead into a loop, or up more than %d levels",
				node_names(cluster, node, 1).text, MAX_DEPTH);
	}
	return 0;
}

static int measure_group(struct cluster *cluster, const struct node_group *group, unsigned int *top)
{
	int err = 0;

	for (unsigned int node = group->first; node < group->first + group->names.count && !err;
	     node++) {
		if (!group->uplinks.count && *top != NO_NODE)
			return fail_line(
				group->line,
				"neither '%s' nor '%s' has an uplink; only the top of the network has none",
				node_names(cluster, *top, 1).text,
				node_names(cluster, node, 1).text);
		if (!group->uplinks.count)
			*top = node;
		err = climb(cluster, group, node);
	}
	return err;
}

static void order_nodes(struct cluster *cluster, unsigned int top)
{
	unsigned int ordered = 1;

	cluster->order[0] = top;
	for (unsigned int start = 0, depth = 1; start < ordered; depth++) {
		for (unsigned int end = ordered; start < end; start++) {
			struct node *parent = &cluster->nodes[cluster->order[start]];

			ordered += parent->children;
			parent->first_child = ordered;
		}
		/* Each run is filled from its end. */
		for (unsigned int node = cluster->count; node--;)
			if (cluster->nodes[node].depth == depth)
				cluster->order[--cluster->nodes[cluster->nodes[node].up]
							 .first_child] = node;
	}
}

int wire_cluster(struct cluster *cluster)
{
	struct entry *directory = calloc(cluster->count, sizeof(*directory));
	unsigned int top = NO_NODE;
	int err;

	cluster->nodes = calloc(cluster->count, sizeof(*cluster->nodes));
	cluster->order = calloc(cluster->count, sizeof(*cluster->order));
	err = directory && cluster->nodes && cluster->order ? list_nodes(cluster, directory) :
							      fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < cluster->group_count && !err; i++)
		err = plug_group(cluster, directory, &cluster->groups[i]);
	free(directory);
	for (unsigned int i = 0; i < cluster->group_count && !err; i++)
		err = measure_group(cluster, &cluster->groups[i], &top);
	if (!err)
		order_nodes(cluster, top);
	return err;
}
