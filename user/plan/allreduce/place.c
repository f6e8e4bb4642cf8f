// SPDX-License-Identifier: MIT
#include "plan/allreduce/place.h"

#include <math.h>

#include "common/util.h"
#include "plan/allreduce/build_trees.h"
#include "wire.h"

/* Each stripe and each level must save this share of the time, to be worth setting up. */
#define SETUP_COST 0.01
/* A later candidate replaces an earlier one only if it costs less than this share of it. */
#define BETTER 0.995
/* So many of the boxes with the most capacity are each tried as the only box. */
#define SOLO_BOXES     256
#define RATE_PRECISION 1e-3

struct search {
	struct model *model;
	const struct cluster *cluster;
	struct budget budget;
	struct ranked *boxes;
	struct placement trial, *best;
	double best_cost;
	unsigned int most_stripes;
};

/* Keeps the trial placement if it is the best so far, and returns its predicted time. */
static double keep_if_best(struct search *search)
{
	struct placement trial = search->trial;
	struct forecast forecast;
	double cost;

	weigh_stripes(search->model, &trial);
	forecast = predict_weir(search->model, &trial);
	cost = forecast.seconds * (1 + SETUP_COST * (trial.stripes - 1 + forecast.levels - 1));
	if (forecast.levels <= WEIR_MAX_DEPTH && cost < BETTER * search->best_cost) {
		search->trial = *search->best;
		*search->best = trial;
		search->best_cost = cost;
	}
	return forecast.seconds;
}

/* Scores a box by the sum of its links' rates, or by its limit if that is lower. */
static struct ranked box_capacity(const struct cluster *cluster, unsigned int box)
{
	const struct node_group *group = cluster->nodes[box].group;
	double rate = (double)group->rate;

	for (unsigned int i = 0; i < cluster->nodes[box].children; i++)
		rate += (double)cluster->nodes[node_child(cluster, box, i)].group->rate;
	return (struct ranked){ box, group->limit ? fmin(rate, (double)group->limit) : rate };
}

/* Tries a stripe for each of the boxes, with every host a direct member of each. */
static double try_flat(struct search *search, const struct ranked *boxes, unsigned int count)
{
	const struct cluster *cluster = search->cluster;

	search->trial.stripes = count;
	for (unsigned int stripe = 0; stripe < count; stripe++) {
		unsigned int *parents = stripe_parents(cluster, &search->trial, stripe);

		search->trial.roots[stripe] = boxes[stripe].node;
		for (unsigned int node = 0; node < cluster->count; node++)
			parents[node] =
				node_is(cluster, node, NODE_HOST) ? boxes[stripe].node : NO_NODE;
	}
	return keep_if_best(search);
}

/* Tries the largest boxes alone, and then stripes over those that were fastest alone. */
static void search_flat(struct search *search)
{
	const struct cluster *cluster = search->cluster;
	struct ranked *boxes = search->boxes;
	unsigned int count = 0;

	for (unsigned int node = 0; node < cluster->count; node++)
		if (node_is(cluster, node, NODE_BOX))
			boxes[count++] = box_capacity(cluster, node);
	rank_nodes(boxes, count);
	count = MIN(count, SOLO_BOXES);
	for (unsigned int i = 0; i < count; i++)
		boxes[i].score = -try_flat(search, &boxes[i], 1);
	rank_nodes(boxes, count);
	for (unsigned int stripes = 2; stripes <= search->most_stripes; stripes++)
		try_flat(search, boxes, stripes);
}

/*
 * Gives each box that hangs from the node to the stripe with the least capacity there so far, and
 * at a tie to the one with the least overall. So each stripe has boxes near all hosts.
 */
static void assign_boxes_on(struct search *search, unsigned int node, double *overall)
{
	const struct cluster *cluster = search->cluster;
	double here[WEIR_MAX_STRIPES] = { 0 };
	unsigned int count = 0;

	for (unsigned int i = 0; i < cluster->nodes[node].children; i++)
		if (node_is(cluster, node_child(cluster, node, i), NODE_BOX))
			search->boxes[count++] =
				box_capacity(cluster, node_child(cluster, node, i));
	if (node_is(cluster, node, NODE_BOX) && cluster->nodes[node].up == NO_NODE)
		search->boxes[count++] = box_capacity(cluster, node);
	rank_nodes(search->boxes, count);
	for (const struct ranked *box = search->boxes; box < search->boxes + count; box++) {
		unsigned int least = 0;

		for (unsigned int stripe = 1; stripe < search->budget.stripes; stripe++)
			if (here[stripe] < here[least] ||
			    (here[stripe] == here[least] && overall[stripe] < overall[least]))
				least = stripe;
		search->budget.stripe_of[box->node] = least;
		here[least] += box->score;
		overall[least] += box->score;
	}
}

static void assign_boxes(struct search *search, unsigned int stripes)
{
	double overall[WEIR_MAX_STRIPES] = { 0 };

	search->budget.stripes = stripes;
	for (unsigned int i = 0; i < search->cluster->count; i++)
		if (!node_is(search->cluster, search->cluster->order[i], NODE_HOST))
			assign_boxes_on(search, search->cluster->order[i], overall);
}

/* The least that any link or limit allows, in bits of payload a second. */
static double narrowest(const struct cluster *cluster, bool hosts_only)
{
	double rate = INFINITY;

	for (unsigned int i = 0; i < cluster->group_count; i++) {
		const struct node_group *group = &cluster->groups[i];

		if (hosts_only && group->kind != NODE_HOST)
			continue;
		if (group->rate)
			rate = fmin(rate, (double)group->rate * cluster_efficiency(cluster));
		if (group->limit)
			rate = fmin(rate, (double)group->limit);
	}
	return rate;
}

/* Bisects for the highest rate of a flow that the budget allows. low must fit. */
static double highest_rate(struct budget *budget, double low, double high)
{
	if (budget_fits(budget, high))
		return high;
	while (high > low * (1 + RATE_PRECISION)) {
		double middle = sqrt(low * high);

		*(budget_fits(budget, middle) ? &low : &high) = middle;
	}
	return low;
}

/*
 * The trees with the highest rate can be tall, which lengthens the round trip. So lower rates, at
 * which boxes take more members, are tried too. The search ends where the rate alone would lose to
 * the best placement, or where no link or limit holds a box back any more.
 */
static int search_trees(struct search *search)
{
	const struct cluster *cluster = search->cluster;
	struct budget *budget = &search->budget;
	double bits = stripe_bits(search->model, budget->stripes);
	double always_fits = narrowest(cluster, false) / cluster->count / budget->stripes;
	double low = fmax(always_fits, bits / search->best_cost);
	double rate = narrowest(cluster, true) / budget->stripes;

	if (rate < low || !budget_fits(budget, low))
		return 0;
	rate = highest_rate(budget, low, rate);
	while (rate >= bits / search->best_cost && budget_fits(budget, rate)) {
		int err = build_trees(budget, &search->trial);
		double achieved;

		if (err && err != -ENOSPC)
			return err;
		achieved = err ? rate : bits / keep_if_best(search);
		if (rate <= always_fits)
			break;
		/* Rates far above what the round trip allows are skipped. */
		rate = fmax(fmin(rate / 2, 4 * achieved), always_fits);
	}
	return 0;
}

/* The hosts' own links limit any placement, so past some number of stripes none can be better. */
static bool could_win(const struct search *search, unsigned int stripes)
{
	double least_s = stripe_bits(search->model, 1) / narrowest(search->cluster, true);

	return stripes <= search->most_stripes &&
	       least_s * (1 + SETUP_COST * (stripes - 1)) < BETTER * search->best_cost;
}

static int search_all(struct search *search)
{
	const struct cluster *cluster = search->cluster;
	bool needs_tree = cluster->hosts > WEIR_MAX_RANKS;
	int err;

	if (!needs_tree)
		search_flat(search);
	if (cluster->hosts < 3)
		return 0;
	err = budget_init(&search->budget, cluster);
	for (unsigned int stripes = 1; could_win(search, stripes) && !err; stripes++) {
		assign_boxes(search, stripes);
		for (int spare = false; spare <= needs_tree && !err; spare++) {
			search->budget.spare_end = spare;
			err = search_trees(search);
		}
	}
	budget_free(&search->budget);
	return err;
}

/* Every box but the root takes a seat at another, so each box adds 63 seats for hosts. */
static int check_boxes(const struct cluster *cluster)
{
	unsigned int needed = MAX(howmany(cluster->hosts - 1, WEIR_MAX_RANKS - 1), 1);

	if (!cluster->boxes && needed == 1)
		return fail(ENOSPC, "it has no [box NAME] section");
	if (cluster->boxes < needed)
		return fail(
			ENOSPC,
			"%u hosts need at least %u boxes, as a box has at most %d members; add %u more",
			cluster->hosts, needed, WEIR_MAX_RANKS, needed - cluster->boxes);
	return 0;
}

/* Each stripe needs a box of its own, and at least one packet of the vector. */
static unsigned int most_stripes(const struct model *model)
{
	double packets = ceil((double)model->bytes / cluster_payload(model->cluster));

	return (unsigned int)fmin(MIN(model->cluster->boxes, WEIR_MAX_STRIPES), packets);
}

int place_allreduce(struct model *model, struct placement *placement)
{
	const struct cluster *cluster = model->cluster;
	size_t entries = (size_t)MAX(most_stripes(model), 1) * cluster->count;
	struct search search = {
		.model = model,
		.cluster = cluster,
		.boxes = calloc(cluster->count, sizeof(*search.boxes)),
		.trial.parents = calloc(entries, sizeof(*placement->parents)),
		.best = placement,
		.best_cost = INFINITY,
		.most_stripes = most_stripes(model),
	};
	int err = check_boxes(cluster);

	*placement = (struct placement){ .parents = calloc(entries, sizeof(*placement->parents)) };
	if (!search.boxes || !search.trial.parents || !placement->parents)
		err = fail(ENOMEM, "out of memory");
	err = err ?: search_all(&search);
	if (!err && !placement->stripes)
		err = fail(ENOSPC, "no tree of at most %d levels was found", WEIR_MAX_DEPTH);
	placement_free(&search.trial);
	free(search.boxes);
	return err;
}

void placement_free(struct placement *placement)
{
	free(placement->parents);
	*placement = (struct placement){ 0 };
}
