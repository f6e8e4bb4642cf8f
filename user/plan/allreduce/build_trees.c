// SPDX-License-Identifier: MIT
#include "plan/allreduce/build_trees.h"

#include "common/util.h"
#include "wire.h"

/* A free end of a flow at a node, in a list that is linked by indexes. */
struct flow_end {
	unsigned int node, next;
};

struct end_list {
	unsigned int head, tail, count;
};

struct tree_node {
	struct end_list free; /* of its part, or of its own box until the part is connected */
	unsigned int flows;
	unsigned int peers; /* the XOR of the flows' other ends, so the last one left is known */
};

struct builder {
	struct budget *budget;
	struct tree_node *nodes; /* by node */
	struct flow_end *ends;
	unsigned int end_count;
};

static void append(struct builder *builder, struct end_list *list, struct end_list more)
{
	if (!more.count)
		return;
	if (list->count)
		builder->ends[list->tail].next = more.head;
	else
		list->head = more.head;
	list->tail = more.tail;
	list->count += more.count;
}

static struct end_list make_ends(struct builder *builder, unsigned int node, unsigned int count)
{
	struct end_list list = { builder->end_count, builder->end_count + count - 1, count };

	for (; count--; builder->end_count++)
		builder->ends[builder->end_count] =
			(struct flow_end){ node, builder->end_count + 1 };
	return list;
}

static struct end_list take_first(const struct builder *builder, struct end_list *list)
{
	struct end_list first = { list->head, list->head, 1 };

	list->head = builder->ends[list->head].next;
	list->count--;
	return first;
}

/* Makes a flow of the first end of each list. */
static void add_flow(struct builder *builder, struct end_list *left, struct end_list *right)
{
	unsigned int a = builder->ends[take_first(builder, left).head].node;
	unsigned int b = builder->ends[take_first(builder, right).head].node;

	builder->nodes[a].flows++;
	builder->nodes[a].peers ^= b;
	builder->nodes[b].flows++;
	builder->nodes[b].peers ^= a;
}

/*
 * Sorts the node's box and those children that have several free ends into budget->ranking, the
 * widest first, and returns how many they are. The other children's ends are added to single.
 */
static unsigned int find_wide_trees(struct builder *builder, unsigned int node,
				    struct end_list *single)
{
	const struct cluster *cluster = builder->budget->cluster;
	const struct part *parts = builder->budget->parts;
	struct ranked *wide = builder->budget->ranking;
	unsigned int count = 0;

	if (parts[node].own) {
		builder->nodes[node].free = make_ends(builder, node, parts[node].own + 2);
		wide[count++] = (struct ranked){ node, parts[node].own };
	}
	for (unsigned int i = 0; i < cluster->nodes[node].children; i++) {
		unsigned int child = node_child(cluster, node, i);

		if (parts[child].balance >= 0)
			wide[count++] = (struct ranked){ child, parts[child].balance };
		else
			append(builder, single, builder->nodes[child].free);
	}
	rank_nodes(wide, count);
	return count;
}

/*
 * Connects the part breadth first from its widest tree, which keeps the result low, and returns the
 * ends left free. The widest tree's first end is kept for the way out of the part.
 */
static struct end_list connect_part(struct builder *builder, unsigned int node)
{
	const struct ranked *wide = builder->budget->ranking;
	struct end_list single = { 0 }, queue, left;
	unsigned int count = find_wide_trees(builder, node, &single);

	if (!count)
		return single;
	queue = builder->nodes[wide[0].node].free;
	left = take_first(builder, &queue);
	for (unsigned int i = 1; i < count; i++) {
		struct end_list tree = builder->nodes[wide[i].node].free;

		add_flow(builder, &queue, &tree);
		append(builder, &queue, tree);
	}
	while (queue.count && single.count)
		add_flow(builder, &queue, &single);
	append(builder, &left, queue);
	append(builder, &left, single);
	return left;
}

/* Connects every part up to top, and returns a node near the middle of the tree. */
static unsigned int connect_parts(struct builder *builder, unsigned int top)
{
	const struct cluster *cluster = builder->budget->cluster;
	struct end_list *last = &builder->nodes[top].free;
	unsigned int middle;

	for (unsigned int i = cluster->count; i--;) {
		unsigned int node = cluster->order[i];

		if (node_is(cluster, node, NODE_HOST))
			builder->nodes[node].free = make_ends(builder, node, 1);
		else if (builder->budget->parts[node].balance != UNUSED_PART)
			builder->nodes[node].free = connect_part(builder, node);
	}
	middle = builder->ends[last->head].node;
	if (last->count == 2)
		add_flow(builder, last, last);
	return middle;
}

static bool can_be_root(const struct builder *builder, unsigned int node)
{
	return builder->nodes[node].flows > 1 && builder->nodes[node].flows <= WEIR_MAX_RANKS;
}

static unsigned int choose_root(const struct builder *builder, unsigned int middle)
{
	const struct cluster *cluster = builder->budget->cluster;

	if (can_be_root(builder, middle))
		return middle;
	for (unsigned int i = 0; i < cluster->count; i++)
		if (can_be_root(builder, cluster->order[i]))
			return cluster->order[i];
	return NO_NODE;
}

/* Gives the flows their direction, by taking off leaves: a leaf's one peer is its parent. */
static void set_parents(struct builder *builder, unsigned int root, unsigned int *parents)
{
	struct tree_node *nodes = builder->nodes;
	unsigned int count = builder->budget->cluster->count;

	for (unsigned int node = 0; node < count; node++)
		parents[node] = NO_NODE;
	for (unsigned int node = 0; node < count; node++) {
		for (unsigned int at = node; at != root && nodes[at].flows == 1; at = parents[at]) {
			parents[at] = nodes[at].peers;
			nodes[at].flows = 0;
			nodes[parents[at]].flows--;
			nodes[parents[at]].peers ^= at;
		}
	}
}

static int build_stripe(struct builder *builder, unsigned int stripe, struct placement *placement)
{
	struct budget *budget = builder->budget;
	unsigned int root;

	memset(builder->nodes, 0, budget->cluster->count * sizeof(*builder->nodes));
	builder->end_count = 0;
	budget_assign(budget, stripe);
	root = choose_root(builder, connect_parts(builder, budget->tops[stripe]));
	if (root == NO_NODE)
		return fail(ENOSPC, "every box is too full to be the root");
	set_parents(builder, root, stripe_parents(budget->cluster, placement, stripe));
	placement->roots[stripe] = root;
	return 0;
}

int build_trees(struct budget *budget, struct placement *placement)
{
	size_t count = budget->cluster->count;
	struct builder builder = {
		.budget = budget,
		.nodes = calloc(count, sizeof(*builder.nodes)),
		.ends = calloc(2 * count, sizeof(*builder.ends)),
	};
	int err = builder.nodes && builder.ends ? 0 : fail(ENOMEM, "out of memory");

	placement->stripes = budget->stripes;
	for (unsigned int stripe = 0; stripe < budget->stripes && !err; stripe++)
		err = build_stripe(&builder, stripe, placement);
	free(builder.nodes);
	free(builder.ends);
	return err;
}
