// SPDX-License-Identifier: MIT
#include "plan/allreduce/budget.h"

#include <math.h>

#include "common/util.h"
#include "wire.h"

#define UNLIMITED 1e8

int budget_init(struct budget *budget, const struct cluster *cluster)
{
	*budget = (struct budget){
		.cluster = cluster,
		.stripe_of = calloc(cluster->count, sizeof(*budget->stripe_of)),
		.offers = calloc(cluster->count, sizeof(*budget->offers)),
		.parts = calloc(cluster->count, sizeof(*budget->parts)),
		.ranking = calloc(cluster->count, sizeof(*budget->ranking)),
	};
	if (!budget->stripe_of || !budget->offers || !budget->parts || !budget->ranking)
		return fail(ENOMEM, "out of memory");
	for (unsigned int node = 0; node < cluster->count; node++)
		for (unsigned int stripe = 0; stripe < WEIR_MAX_STRIPES; stripe++)
			budget->offers[node][stripe] = -1;
	return 0;
}

void budget_free(struct budget *budget)
{
	free(budget->stripe_of);
	free(budget->offers);
	free(budget->parts);
	free(budget->ranking);
	*budget = (struct budget){ 0 };
}

static int by_score(const void *left, const void *right)
{
	const struct ranked *a = left, *b = right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return (a->node > b->node) - (a->node < b->node);
}

void rank_nodes(struct ranked *ranking, unsigned int count)
{
	qsort(ranking, count, sizeof(*ranking), by_score);
}

/* How many flows fit a capacity. The margin keeps rounding from losing one that fits exactly. */
static int flows_in(const struct budget *budget, double capacity)
{
	return (int)fmin(capacity / budget->rate * (1 + 1e-9), UNLIMITED);
}

/* The highest balance that the node's own box can have in the stripe; 0 if it cannot help. */
static int box_offer(const struct budget *budget, unsigned int node, unsigned int stripe)
{
	const struct node_group *group = budget->cluster->nodes[node].group;
	int ends = WEIR_MAX_RANKS + 1;

	if (group->kind != NODE_BOX || budget->stripe_of[node] != stripe)
		return 0;
	if (group->limit)
		ends = MIN(ends, flows_in(budget, (double)group->limit));
	return MAX(ends - 2, 0);
}

static int whole_balance(const struct budget *budget)
{
	return budget->spare_end ? -1 : -2;
}

/* Cuts the wishes down to the room, evenly. What a small one does not need goes to the others. */
static void divide_room(int *wishes, unsigned int count, int room)
{
	struct ranked ranking[WEIR_MAX_STRIPES];

	for (unsigned int i = 0; i < count; i++)
		ranking[i] = (struct ranked){ i, -wishes[i] };
	rank_nodes(ranking, count);
	for (unsigned int i = 0; i < count; i++) {
		int *wish = &wishes[ranking[i].node];

		*wish = MIN(*wish, room / (int)(count - i));
		room -= *wish;
	}
}

/*
 * Cuts a part's offers down to what its uplink can carry. Flows that must leave the part come
 * first, and false means that they do not fit. Ends that it offers to others get what is left.
 */
static bool cross_uplink(struct budget *budget, unsigned int node)
{
	const struct cluster *cluster = budget->cluster;
	const struct node *part = &cluster->nodes[node];
	int room = flows_in(budget, (double)part->group->rate * cluster_efficiency(cluster));
	int *offers = budget->offers[node], wishes[WEIR_MAX_STRIPES] = { 0 };

	for (unsigned int stripe = 0; stripe < budget->stripes; stripe++) {
		if (budget->tops[stripe] != NO_NODE)
			continue;
		if (part->hosts) {
			room -= MAX(-offers[stripe], 1);
			wishes[stripe] = MAX(offers[stripe] + 1, 0);
		} else if (offers[stripe]) {
			wishes[stripe] = offers[stripe] + 2;
		}
	}
	if (room < 0)
		return false;
	divide_room(wishes, budget->stripes, room);
	for (unsigned int stripe = 0; stripe < budget->stripes; stripe++)
		offers[stripe] = part->hosts ? MIN(offers[stripe], wishes[stripe] - 1) :
					       MAX(wishes[stripe] - 2, 0);
	return true;
}

/* Adds up the offers of the node's box and its children. Returns how many trees that completes. */
static unsigned int sum_offers(struct budget *budget, unsigned int node)
{
	const struct cluster *cluster = budget->cluster;
	unsigned int completed = 0;

	for (unsigned int stripe = 0; stripe < budget->stripes; stripe++) {
		int offer = box_offer(budget, node, stripe);

		for (unsigned int i = 0; i < cluster->nodes[node].children; i++)
			offer += budget->offers[node_child(cluster, node, i)][stripe];
		budget->offers[node][stripe] = offer;
		if (budget->tops[stripe] == NO_NODE && offer >= whole_balance(budget) &&
		    cluster->nodes[node].hosts == cluster->hosts) {
			budget->tops[stripe] = node;
			completed++;
		}
	}
	return completed;
}

bool budget_fits(struct budget *budget, double rate)
{
	const struct cluster *cluster = budget->cluster;
	unsigned int open = budget->stripes;

	budget->rate = rate;
	for (unsigned int stripe = 0; stripe < budget->stripes; stripe++)
		budget->tops[stripe] = NO_NODE;
	for (unsigned int i = cluster->count; i--;) {
		unsigned int node = cluster->order[i];

		if (node_is(cluster, node, NODE_HOST))
			continue;
		open -= sum_offers(budget, node);
		if (!open || !i || !cross_uplink(budget, node))
			break;
	}
	return !open;
}

/*
 * Divides the balance that the node's part must have among its box and its children. Each child
 * with hosts sums them as far as it can, which keeps traffic local. What is then missing comes from
 * the node's own box, then from children without hosts, and from the largest offers first.
 */
static void assign_children(struct budget *budget, unsigned int node, unsigned int stripe)
{
	const struct cluster *cluster = budget->cluster;
	struct part *parts = budget->parts;
	int missing = parts[node].balance;
	unsigned int count = 0;

	for (unsigned int i = 0; i < cluster->nodes[node].children; i++) {
		unsigned int child = node_child(cluster, node, i);
		int offer = budget->offers[child][stripe];

		if (cluster->nodes[child].hosts) {
			parts[child].balance = MIN(offer, -1);
			missing -= parts[child].balance;
			if (offer > -1)
				budget->ranking[count++] = (struct ranked){ child, offer };
		} else if (offer) {
			budget->ranking[count++] = (struct ranked){ child, UNLIMITED + offer };
		}
	}
	parts[node].own = MIN(box_offer(budget, node, stripe), missing);
	missing -= parts[node].own;
	rank_nodes(budget->ranking, count);
	for (unsigned int i = 0; i < count && missing; i++) {
		unsigned int child = budget->ranking[i].node;
		int least = cluster->nodes[child].hosts ? -1 : 0;

		parts[child].balance = MIN(budget->offers[child][stripe], least + missing);
		missing -= parts[child].balance - least;
	}
}

void budget_assign(struct budget *budget, unsigned int stripe)
{
	const struct cluster *cluster = budget->cluster;

	for (unsigned int node = 0; node < cluster->count; node++)
		budget->parts[node] = (struct part){ .balance = UNUSED_PART };
	budget->parts[budget->tops[stripe]].balance = whole_balance(budget);
	for (unsigned int i = 0; i < cluster->count; i++) {
		unsigned int node = cluster->order[i];

		if (budget->parts[node].balance != UNUSED_PART &&
		    !node_is(cluster, node, NODE_HOST))
			assign_children(budget, node, stripe);
	}
}
