// SPDX-License-Identifier: MIT
#include "plan/allreduce/build_trees.h"

#include "common/util.h"
#include "wire.h"

struct port {
	unsigned int node, next;
};

struct port_list {
	unsigned int head, tail, count;
};

struct knot {
	struct port_list free; /* of the node's part; of its own box while that part is woven */
	unsigned int flows;
	unsigned int peers; /* the XOR of the flows' other ends, so the last one left is known */
};

struct loom {
	struct budget *budget;
	struct knot *knots; /* by node */
	struct port *ports;
	unsigned int port_count;
};

static void append(struct loom *loom, struct port_list *list, struct port_list more)
{
	if (!more.count)
		return;
	if (list->count)
		loom->ports[list->tail].next = more.head;
	else
		list->head = more.head;
	list->tail = more.tail;
	list->count += more.count;
}

static struct port_list make_ports(struct loom *loom, unsigned int node, unsigned int count)
{
	struct port_list list = { loom->port_count, loom->port_count + count - 1, count };

	for (; count--; loom->port_count++)
		loom->ports[loom->port_count] = (struct port){ node, loom->port_count + 1 };
	return list;
}

static struct port_list take_first(const struct loom *loom, struct port_list *list)
{
	struct port_list first = { list->head, list->head, 1 };

	list->head = loom->ports[list->head].next;
	list->count--;
	return first;
}

/* Makes a flow of the first port of each list. */
static void tie(struct loom *loom, struct port_list *left, struct port_list *right)
{
	unsigned int a = loom->ports[take_first(loom, left).head].node;
	unsigned int b = loom->ports[take_first(loom, right).head].node;

	loom->knots[a].flows++;
	loom->knots[a].peers ^= b;
	loom->knots[b].flows++;
	loom->knots[b].peers ^= a;
}

/* Ranks the hubs, which are trees with several free ports, and lists the ports of the others. */
static unsigned int find_hubs(struct loom *loom, unsigned int node, struct port_list *loose)
{
	const struct cluster *cluster = loom->budget->cluster;
	const struct part *parts = loom->budget->parts;
	struct ranked *hubs = loom->budget->ranking;
	unsigned int count = 0;

	if (parts[node].own) {
		loom->knots[node].free = make_ports(loom, node, parts[node].own + 2);
		hubs[count++] = (struct ranked){ node, parts[node].own };
	}
	for (unsigned int i = 0; i < cluster->nodes[node].children; i++) {
		unsigned int child = node_child(cluster, node, i);

		if (parts[child].balance >= 0)
			hubs[count++] = (struct ranked){ child, parts[child].balance };
		else
			append(loom, loose, loom->knots[child].free);
	}
	rank_nodes(hubs, count);
	return count;
}

/* Breadth first from the widest hub, which keeps the tree low. Its first port is kept for last. */
static struct port_list weave_part(struct loom *loom, unsigned int node)
{
	const struct ranked *hubs = loom->budget->ranking;
	struct port_list loose = { 0 }, queue, left;
	unsigned int count = find_hubs(loom, node, &loose);

	if (!count)
		return loose;
	queue = loom->knots[hubs[0].node].free;
	left = take_first(loom, &queue);
	for (unsigned int i = 1; i < count; i++) {
		struct port_list hub = loom->knots[hubs[i].node].free;

		tie(loom, &queue, &hub);
		append(loom, &queue, hub);
	}
	while (queue.count && loose.count)
		tie(loom, &queue, &loose);
	append(loom, &left, queue);
	append(loom, &left, loose);
	return left;
}

/* Returns a node near the tree's middle. */
static unsigned int weave_parts(struct loom *loom, unsigned int top)
{
	const struct cluster *cluster = loom->budget->cluster;
	struct port_list *last = &loom->knots[top].free;
	unsigned int middle;

	for (unsigned int i = cluster->count; i--;) {
		unsigned int node = cluster->order[i];

		if (node_is(cluster, node, NODE_HOST))
			loom->knots[node].free = make_ports(loom, node, 1);
		else if (loom->budget->parts[node].balance != UNUSED_PART)
			loom->knots[node].free = weave_part(loom, node);
	}
	middle = loom->ports[last->head].node;
	if (last->count == 2)
		tie(loom, last, last);
	return middle;
}

static bool can_be_root(const struct loom *loom, unsigned int node)
{
	return loom->knots[node].flows > 1 && loom->knots[node].flows <= WEIR_MAX_RANKS;
}

static unsigned int choose_root(const struct loom *loom, unsigned int middle)
{
	const struct cluster *cluster = loom->budget->cluster;

	if (can_be_root(loom, middle))
		return middle;
	for (unsigned int i = 0; i < cluster->count; i++)
		if (can_be_root(loom, cluster->order[i]))
			return cluster->order[i];
	return NO_NODE;
}

/* Takes off leaves until only the root is left. A leaf's one peer is its parent. */
static void hang_from(struct loom *loom, unsigned int root, unsigned int *parents)
{
	struct knot *knots = loom->knots;
	unsigned int count = loom->budget->cluster->count;

	for (unsigned int node = 0; node < count; node++)
		parents[node] = NO_NODE;
	for (unsigned int node = 0; node < count; node++) {
		for (unsigned int at = node; at != root && knots[at].flows == 1; at = parents[at]) {
			parents[at] = knots[at].peers;
			knots[at].flows = 0;
			knots[parents[at]].flows--;
			knots[parents[at]].peers ^= at;
		}
	}
}

static int weave_stripe(struct loom *loom, unsigned int stripe, struct placement *placement)
{
	struct budget *budget = loom->budget;
	unsigned int root;

	memset(loom->knots, 0, budget->cluster->count * sizeof(*loom->knots));
	loom->port_count = 0;
	budget_assign(budget, stripe);
	root = choose_root(loom, weave_parts(loom, budget->tops[stripe]));
	if (root == NO_NODE)
		return fail(ENOSPC, "every box is too full to be the root");
	hang_from(loom, root, stripe_parents(budget->cluster, placement, stripe));
	placement->roots[stripe] = root;
	return 0;
}

int build_trees(struct budget *budget, struct placement *placement)
{
	size_t count = budget->cluster->count;
	struct loom loom = {
		.budget = budget,
		.knots = calloc(count, sizeof(*loom.knots)),
		.ports = calloc(2 * count, sizeof(*loom.ports)),
	};
	int err = loom.knots && loom.ports ? 0 : fail(ENOMEM, "out of memory");

	placement->stripes = budget->stripes;
	for (unsigned int stripe = 0; stripe < budget->stripes && !err; stripe++)
		err = weave_stripe(&loom, stripe, placement);
	free(loom.knots);
	free(loom.ports);
	return err;
}
