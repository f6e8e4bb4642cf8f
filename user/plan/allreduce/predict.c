// SPDX-License-Identifier: MIT
#include "plan/allreduce/predict.h"

#include <math.h>
#include <net/ethernet.h>

#include "common/util.h"
#include "join.h"
#include "layout.h"

#define IPV4_HEADER 20
#define IPV6_HEADER 40
#define TCP_HEADER  32 /* with timestamps */
/* A job is planned to take at most half of the pool, and so leave as much to others. */
#define MOST_SLOTS (WEIR_MAX_SLOTS / 2.0)
/* As many as a job's default slots allow. */
#define MOST_THREADS 8
/*
 * In the default precision a float32 takes four bytes, and a fifth for its level. A vector of more
 * packets than the usual window compresses the levels, and takes at most 4.3 if it is a gradient.
 */
#define SHORT_PAYLOAD_PER_BYTE 1.25
#define LONG_PAYLOAD_PER_BYTE  1.075

/* A flow is a member's packets to its box, and as many back. It loads both directions alike. */
struct node_load {
	unsigned int crossing; /* flows on its uplink */
	unsigned int ending;   /* flows that end at it */
	unsigned int level;    /* steps to the root, in the stripe at hand; 0 if not yet known */
	uint64_t distance_ns;  /* to that root */
};

int model_init(struct model *model, const struct cluster *cluster, uint64_t bytes)
{
	*model = (struct model){ cluster, bytes, calloc(cluster->count, sizeof(*model->loads)) };
	return model->loads ? 0 : fail(ENOMEM, "out of memory");
}

void model_free(struct model *model)
{
	free(model->loads);
	model->loads = NULL;
}

static bool is_long(const struct model *model, unsigned int stripes)
{
	return model->bytes >
	       (uint64_t)stripes * WEIR_USUAL_WINDOW * cluster_payload(model->cluster);
}

double stripe_bits(const struct model *model, unsigned int stripes)
{
	return 8 * (is_long(model, stripes) ? LONG_PAYLOAD_PER_BYTE : SHORT_PAYLOAD_PER_BYTE) *
	       (double)model->bytes / stripes;
}

/* Counts a flow on each link between two nodes, and returns the latency of that path. */
static uint64_t add_flow(struct model *model, unsigned int from, unsigned int to)
{
	const struct node *nodes = model->cluster->nodes;
	uint64_t latency_ns = 0;

	model->loads[from].ending++;
	model->loads[to].ending++;
	while (from != to) {
		unsigned int *lower = nodes[from].depth > nodes[to].depth ? &from : &to;

		model->loads[*lower].crossing++;
		latency_ns += nodes[*lower].group->latency_ns;
		*lower = nodes[*lower].up;
	}
	return latency_ns;
}

/*
 * Adds the flows from a host up to the root, stopping at the first box whose flows an earlier host
 * has added. A second pass gives the nodes on the way their levels and distances.
 */
static void add_branch(struct model *model, const unsigned int *parents, unsigned int host)
{
	struct node_load *loads = model->loads;
	unsigned int known = host, level = 0;
	uint64_t distance_ns = 0;

	for (; parents[known] != NO_NODE && !loads[known].level; known = parents[known], level++) {
		loads[known].distance_ns = add_flow(model, known, parents[known]);
		distance_ns += loads[known].distance_ns;
	}
	level += loads[known].level;
	distance_ns += loads[known].distance_ns;
	for (unsigned int at = host; at != known; at = parents[at]) {
		uint64_t step_ns = loads[at].distance_ns;

		loads[at].level = level--;
		loads[at].distance_ns = distance_ns;
		distance_ns -= step_ns;
	}
}

static void add_stripe(struct model *model, const unsigned int *parents, struct forecast *forecast)
{
	for (unsigned int node = 0; node < model->cluster->count; node++) {
		struct node_load *load = &model->loads[node];
		uint64_t first_ns;

		if (!node_is(model->cluster, node, NODE_HOST))
			continue;
		load->level = 0;
		add_branch(model, parents, node);
		forecast->levels = MAX(forecast->levels, load->level);
		forecast->round_trip_s =
			fmax(forecast->round_trip_s, 2 * (double)load->distance_ns / NS_PER_S);
		first_ns = load->distance_ns - model->loads[parents[node]].distance_ns;
		forecast->first_trip_s =
			fmax(forecast->first_trip_s, 2 * (double)first_ns / NS_PER_S);
	}
}

/*
 * Makes this the bottleneck if it is slower than all before. At a tie the earlier one stays, and
 * since hosts come first, a host's link is named if nothing is slower.
 */
static void limit_by(struct forecast *forecast, double seconds, enum bottleneck bottleneck,
		     unsigned int node)
{
	if (seconds <= forecast->seconds * (1 + 1e-9))
		return;
	forecast->seconds = seconds;
	forecast->bottleneck = bottleneck;
	forecast->node = node;
}

static void limit_by_nodes(const struct model *model, enum node_kind kind, double bits,
			   struct forecast *forecast)
{
	double frame_bits = bits / cluster_efficiency(model->cluster);

	for (unsigned int node = 0; node < model->cluster->count; node++) {
		const struct node_group *group = model->cluster->nodes[node].group;
		const struct node_load *load = &model->loads[node];

		if (group->kind != kind)
			continue;
		forecast->boxes += kind == NODE_BOX && load->ending;
		if (load->crossing)
			limit_by(forecast, load->crossing * frame_bits / (double)group->rate,
				 BOTTLENECK_LINK, node);
		if (group->limit)
			limit_by(forecast, load->ending * bits / (double)group->limit,
				 BOTTLENECK_LIMIT, node);
	}
}

/* The fewest that any host's link calls for. The hosts are taken to have the CPUs for them. */
static double threads_of(const struct cluster *cluster)
{
	double threads = MOST_THREADS;

	for (unsigned int i = 0; i < cluster->group_count; i++)
		if (cluster->groups[i].kind == NODE_HOST)
			threads = fmin(threads, ceil((double)cluster->groups[i].rate /
						     (WEIR_THREAD_MBIT * 1e6)));
	return threads;
}

/*
 * A slot carries one packet in each round trip. Workers ask for more slots if their own box is far
 * away, but they do not know how far the root is.
 */
static void limit_by_window(double packets, double threads, struct forecast *forecast)
{
	const double step = 1 + WEIR_USUAL_WINDOW;
	double asked = WEIR_USUAL_WINDOW +
		       floor(fmin(threads, 2) * forecast->first_trip_s * 1e6 / step) * step;
	double window = fmin(threads * asked, MOST_SLOTS - 1);
	double needed = packets * forecast->round_trip_s / forecast->seconds;

	forecast->slots = 1 + (unsigned int)fmin(window, ceil(fmin(needed, packets)));
	if (packets > window)
		limit_by(forecast, packets / window * forecast->round_trip_s, BOTTLENECK_WINDOW,
			 NO_NODE);
}

struct forecast predict_weir(struct model *model, const struct placement *placement)
{
	const struct cluster *cluster = model->cluster;
	double bits = stripe_bits(model, placement->stripes);
	bool fits_opening = model->bytes <= WEIR_MIN_PAYLOAD / cluster->ranks;
	struct forecast forecast = { 0 };

	memset(model->loads, 0, cluster->count * sizeof(*model->loads));
	for (unsigned int stripe = 0; stripe < placement->stripes; stripe++)
		add_stripe(model, stripe_parents(cluster, placement, stripe), &forecast);
	for (enum node_kind kind = NODE_HOST; kind <= NODE_BOX; kind++)
		limit_by_nodes(model, kind, bits, &forecast);
	limit_by_window(bits / 8 / cluster_payload(cluster), threads_of(cluster), &forecast);
	/* The values wait for the rounds that agree their levels, unless the opening holds those.
	 */
	if (is_long(model, placement->stripes))
		forecast.seconds += 2 * forecast.round_trip_s;
	else if (model->bytes / sizeof(float) > cluster_payload(cluster))
		forecast.seconds = fmax(forecast.seconds, forecast.round_trip_s);
	/* Add the opening, and the last packet's way there and back. */
	forecast.seconds += (fits_opening ? 1 : 2) * forecast.round_trip_s;
	return forecast;
}

/*
 * How many times the vector crosses each link of a ring of n hosts: it is cut into n parts, and the
 * ring takes 2(n - 1) steps. A host's ranks count as one.
 */
static double ring_passes(const struct cluster *cluster)
{
	return 2.0 * (cluster->hosts - 1) / cluster->hosts;
}

/* The bits of TCP frames that a ring puts on a link, for each bit of the vector. */
static double ring_load(const struct cluster *cluster)
{
	return ring_passes(cluster) * (cluster->mtu + ETH_HLEN) /
	       (cluster->mtu - (cluster->ipv6 ? IPV6_HEADER : IPV4_HEADER) - TCP_HEADER);
}

/*
 * In its best order a ring visits each switch's hosts together, and so crosses each link between
 * hosts once each way.
 */
double predict_ring(const struct model *model)
{
	const struct cluster *cluster = model->cluster;
	double slowest = INFINITY, lap_s = 0;

	for (const struct node *node = cluster->nodes; node < cluster->nodes + cluster->count;
	     node++) {
		if (!node->hosts || node->hosts == cluster->hosts)
			continue;
		slowest = fmin(slowest, (double)node->group->rate);
		lap_s += 2 * (double)node->group->latency_ns / NS_PER_S;
	}
	return 8 * (double)model->bytes * ring_load(cluster) / slowest +
	       ring_passes(cluster) * lap_s;
}

double predict_gain(const struct cluster *cluster, double share)
{
	return ring_load(cluster) * cluster_efficiency(cluster) / LONG_PAYLOAD_PER_BYTE *
	       fmin(share, 1);
}
