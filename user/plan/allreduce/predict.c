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

/* Each halves the range in which the hosts' best time lies. */
#define BISECTIONS 50

/*
 * A flow is a member's packets to its box, and as many back. It loads both directions alike, and
 * counts here as the share of the vector that it carries.
 */
struct node_load {
	double crossing;      /* flows on its uplink */
	double ending;	      /* flows that end at it */
	unsigned int level;   /* steps to the root, in the stripe at hand; 0 if not yet known */
	uint64_t distance_ns; /* to that root */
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
static uint64_t add_flow(struct model *model, unsigned int from, unsigned int to, double share)
{
	const struct node *nodes = model->cluster->nodes;
	uint64_t latency_ns = 0;

	model->loads[from].ending += share;
	model->loads[to].ending += share;
	while (from != to) {
		unsigned int *lower = nodes[from].depth > nodes[to].depth ? &from : &to;

		model->loads[*lower].crossing += share;
		latency_ns += nodes[*lower].group->latency_ns;
		*lower = nodes[*lower].up;
	}
	return latency_ns;
}

/*
 * Adds the flows from a host up to the root, stopping at the first box whose flows an earlier host
 * has added. A second pass gives the nodes on the way their levels and distances.
 */
static void add_branch(struct model *model, const unsigned int *parents, unsigned int host,
		       double share)
{
	struct node_load *loads = model->loads;
	unsigned int known = host, level = 0;
	uint64_t distance_ns = 0;

	for (; parents[known] != NO_NODE && !loads[known].level; known = parents[known], level++) {
		loads[known].distance_ns = add_flow(model, known, parents[known], share);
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

static void add_stripe(struct model *model, const unsigned int *parents, double share,
		       struct forecast *forecast)
{
	for (unsigned int node = 0; node < model->cluster->count; node++) {
		struct node_load *load = &model->loads[node];
		uint64_t first_ns;

		if (!node_is(model->cluster, node, NODE_HOST))
			continue;
		load->level = 0;
		add_branch(model, parents, node, share);
		forecast->levels = MAX(forecast->levels, load->level);
		forecast->round_trip_s =
			fmax(forecast->round_trip_s, 2 * (double)load->distance_ns / NS_PER_S);
		first_ns = load->distance_ns - model->loads[parents[node]].distance_ns;
		forecast->first_trip_s =
			fmax(forecast->first_trip_s, 2 * (double)first_ns / NS_PER_S);
	}
}

/*
 * The most of each call that a host can add, if a call may take that long for each of its bits.
 * Its link carries all of the vector but its own share, and that share for each of the other hosts.
 * Its CPUs take in the whole result, and its own share from every host.
 */
static double host_room(const struct cluster *cluster, unsigned int host, double s_per_bit)
{
	const struct node_group *group = cluster->nodes[host].group;
	double room = ((double)group->rate * cluster_efficiency(cluster) * s_per_bit - 1) /
		      MAX(cluster->hosts - 2, 1);

	if (group->limit)
		room = fmin(room, ((double)group->limit * s_per_bit - 1) / cluster->hosts);
	return fmax(room, 0);
}

static double room_of_all(const struct cluster *cluster, const unsigned int *hosts,
			  double s_per_bit)
{
	double room = 0;

	for (unsigned int i = 0; i < cluster->hosts; i++)
		room += host_room(cluster, hosts[i], s_per_bit);
	return room;
}

/*
 * Adds a flow from each host to each, its own included. The hosts divide their share so that they
 * all finish together, which leaves a slow one less or none. Returns the largest part.
 */
static double add_hosts(struct model *model, double share, struct forecast *forecast)
{
	const struct cluster *cluster = model->cluster;
	unsigned int hosts[WEIR_MAX_RANKS] = { 0 }, count = 0;
	double low = 0, high = 1e-15, largest = 0, scale;

	for (unsigned int node = 0; node < cluster->count; node++)
		if (node_is(cluster, node, NODE_HOST))
			hosts[count++] = node;
	while (room_of_all(cluster, hosts, high) < share)
		high *= 2;
	for (int step = 0; step < BISECTIONS; step++) {
		double middle = (low + high) / 2;

		*(room_of_all(cluster, hosts, middle) < share ? &low : &high) = middle;
	}
	scale = share / room_of_all(cluster, hosts, high);
	for (unsigned int adder = 0; adder < count; adder++) {
		double part = scale * host_room(cluster, hosts[adder], high);

		largest = fmax(largest, part);
		for (unsigned int i = 0; i < count; i++) {
			double trip_s = 2 * (double)add_flow(model, hosts[i], hosts[adder], part) /
					NS_PER_S;

			forecast->round_trip_s = fmax(forecast->round_trip_s, trip_s);
			forecast->first_trip_s = fmax(forecast->first_trip_s, trip_s);
		}
	}
	return largest;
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

static void clear_loads(struct model *model)
{
	memset(model->loads, 0, model->cluster->count * sizeof(*model->loads));
}

void weigh_stripes(struct model *model, struct placement *placement)
{
	bool has_tree = false;
	double total = 0;

	for (unsigned int stripe = 0; stripe < placement->stripes; stripe++) {
		struct forecast alone = { 0 };

		clear_loads(model);
		add_stripe(model, stripe_parents(model->cluster, placement, stripe), 1, &alone);
		for (enum node_kind kind = NODE_HOST; kind <= NODE_BOX; kind++)
			limit_by_nodes(model, kind, 1, &alone);
		placement->weights[stripe] = 1 / alone.seconds;
		total += placement->weights[stripe];
		has_tree |= alone.levels > 1;
	}
	for (unsigned int stripe = 0; stripe < placement->stripes; stripe++)
		placement->weights[stripe] =
			has_tree ? 1.0 / placement->stripes : placement->weights[stripe] / total;
}

struct forecast predict_weir(struct model *model, const struct placement *placement)
{
	const struct cluster *cluster = model->cluster;
	unsigned int stripes = placement->stripes + (placement->host_share ? cluster->hosts : 0);
	double bits = stripes * stripe_bits(model, stripes), largest = 0;
	bool fits_opening = model->bytes <= WEIR_MIN_PAYLOAD / cluster->ranks;
	struct forecast forecast = { 0 };

	clear_loads(model);
	if (placement->host_share)
		largest = add_hosts(model, placement->host_share, &forecast);
	for (unsigned int stripe = 0; stripe < placement->stripes; stripe++) {
		double share = stripe_share(placement, stripe);

		add_stripe(model, stripe_parents(cluster, placement, stripe), share, &forecast);
		largest = fmax(largest, share);
	}
	for (enum node_kind kind = NODE_HOST; kind <= NODE_BOX; kind++)
		limit_by_nodes(model, kind, bits, &forecast);
	limit_by_window(largest * bits / 8 / cluster_payload(cluster), threads_of(cluster),
			&forecast);
	/* The values wait for the rounds that agree their levels, unless the opening holds those.
	 */
	if (is_long(model, stripes))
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
