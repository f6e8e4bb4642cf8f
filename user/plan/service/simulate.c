// SPDX-License-Identifier: MIT
#include "plan/service/simulate.h"

#include <math.h>

#include "common/error.h"
#include "common/util.h"
#include "pick.h"

/* Latencies are counted in bins of about half a percent. */
#define BINS_PER_OCTAVE 128
#define OCTAVES		40
/* The first tenth of the requests fills the queues, and is not counted. */
#define WARM_UP_SHARE 10
/* With fewer requests than this, a type's p99 is too noisy, and its mean is judged. */
#define FEWEST_TO_SCORE 200

struct histogram {
	uint32_t bins[OCTAVES * BINS_PER_OCTAVE];
	uint64_t count;
	double total;
};

struct tally {
	struct histogram seen, unhindered;
};

struct reply_event {
	struct weir_reply reply;
	__u32 queue;
};

struct simulation {
	const struct scenario *scenario;
	uint64_t random;
	struct weir_plan plan;
	struct weir_board board;
	struct weir_ledger ledgers[WEIR_MAX_QUEUES];
	__u32 turns[WEIR_MAX_GROUPS];
	uint64_t busy_until[WEIR_MAX_QUEUES];
	unsigned int core_group[WEIR_MAX_QUEUES];

	struct reply_event *replies; /* a heap, by time */
	size_t pending;
	struct tally tallies[]; /* for each type, then for all */
};

/* A counter passed through a mixing function, so that a seed gives the same run everywhere. */
static uint64_t draw(struct simulation *sim)
{
	uint64_t value = sim->random += 0x9e3779b97f4a7c15ULL;

	value = (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
	value = (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
	return value ^ value >> 32;
}

/* Above 0, and at most 1. */
static double draw_uniform(struct simulation *sim)
{
	return (double)((draw(sim) >> 11) + 1) * 0x1p-53;
}

static unsigned int draw_type(struct simulation *sim)
{
	const struct workload *workload = sim->scenario->workload;
	double left = draw_uniform(sim);
	unsigned int type = 0;

	while (type + 1 < workload->count && (left -= workload->types[type].share) > 0)
		type++;
	return type;
}

static void record(struct histogram *histogram, uint64_t ns)
{
	unsigned int octave = MIN(63 - __builtin_clzll(ns | 1), OCTAVES - 1);
	uint64_t step = (ns * BINS_PER_OCTAVE >> octave) - BINS_PER_OCTAVE;

	histogram->bins[octave * BINS_PER_OCTAVE + MIN(step, BINS_PER_OCTAVE - 1)]++;
	histogram->count++;
	histogram->total += (double)ns;
}

static double percentile(const struct histogram *histogram, double fraction)
{
	double wanted = fraction * (double)histogram->count, seen = 0;
	unsigned int bin = 0;

	while ((seen += histogram->bins[bin]) < wanted)
		bin++;
	return ldexp(1 + (bin % BINS_PER_OCTAVE + 0.5) / BINS_PER_OCTAVE,
		     (int)(bin / BINS_PER_OCTAVE));
}

static void push_reply(struct simulation *sim, const struct reply_event *event)
{
	size_t at = sim->pending++;

	for (; at && sim->replies[(at - 1) / 2].reply.now > event->reply.now; at = (at - 1) / 2)
		sim->replies[at] = sim->replies[(at - 1) / 2];
	sim->replies[at] = *event;
}

static struct reply_event pop_reply(struct simulation *sim)
{
	struct reply_event *heap = sim->replies, first = heap[0], last = heap[--sim->pending];
	size_t at = 0;

	for (size_t child = 1; child < sim->pending; at = child, child = 2 * at + 1) {
		child += child + 1 < sim->pending &&
			 heap[child + 1].reply.now < heap[child].reply.now;
		if (last.reply.now <= heap[child].reply.now)
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

/* Orders a group's cores for its round robin, so that each server's are spread evenly. */
static void order_group(struct simulation *sim, unsigned int first, unsigned int count)
{
	const struct rack *rack = &sim->scenario->rack;
	double due[WEIR_MAX_QUEUES];

	for (unsigned int core = first; core < first + count; core++) {
		unsigned int start = MAX(core - core % rack->cores, first);
		unsigned int end = MIN(core - core % rack->cores + rack->cores, first + count), at;

		due[core] = (core - start + 0.5) / (end - start);
		for (at = core; at > first && due[sim->plan.order[at - 1]] > due[core]; at--)
			sim->plan.order[at] = sim->plan.order[at - 1];
		sim->plan.order[at] = core;
	}
}

static void make_plan(struct simulation *sim, const struct grouping *grouping)
{
	const struct scenario *scenario = sim->scenario;
	unsigned int type = 0, core = 0, cores = scenario->rack.servers * scenario->rack.cores;
	const struct grouping one = { 1, { scenario->workload->count }, { cores } };
	struct weir_plan *plan = &sim->plan;

	if (!weir_uses_groups(scenario->policy))
		grouping = &one;
	plan->round_trip_ns = 2 * scenario->rack.delay_ns;
	/* The order starts with a core of each server, which jsq2 takes for the whole server. */
	plan->count = scenario->policy == WEIR_POLICY_JSQ2 ? scenario->rack.servers : cores;
	for (unsigned int group = 0; group < grouping->count; group++) {
		plan->groups[group].first = core;
		plan->groups[group].count = grouping->cores[group];
		plan->groups[group].spare = cores - core - grouping->cores[group];
		order_group(sim, core, grouping->cores[group]);
		for (unsigned int i = 0; i < grouping->cores[group]; i++)
			sim->core_group[core++] = group;
		for (unsigned int i = 0; i < grouping->types[group]; i++, type++) {
			plan->type_group[type] = group;
			plan->costs[type] = workload_cost(&scenario->workload->types[type]);
		}
	}
}

static bool shares_queues(const struct scenario *scenario)
{
	return scenario->rack.cores > 1 &&
	       (scenario->policy == WEIR_POLICY_JSQ2 || scenario->policy == WEIR_POLICY_PALLAS);
}

/* The core of the queue's server that is first free for the group. Its own win a tie. */
static unsigned int first_free_core(const struct simulation *sim, unsigned int queue,
				    unsigned int group, uint64_t arrival)
{
	unsigned int cores = sim->scenario->rack.cores, best = WEIR_MAX_QUEUES;

	for (unsigned int core = queue - queue % cores; core < queue - queue % cores + cores;
	     core++)
		if (sim->core_group[core] >= group &&
		    (best == WEIR_MAX_QUEUES ||
		     MAX(sim->busy_until[core], arrival) < MAX(sim->busy_until[best], arrival)))
			best = core;
	return best;
}

/* Sends a request to a queue, schedules its reply, and returns its latency. */
static uint64_t dispatch(struct simulation *sim, unsigned int type, uint64_t work, uint64_t now)
{
	const struct scenario *scenario = sim->scenario;
	unsigned int group = weir_group_of(&sim->plan, type);
	uint64_t random = draw(sim), arrival = now + scenario->rack.delay_ns;
	const struct weir_pick pick = {
		now, type, random >> 32, random, sim->turns[group]++, false
	};
	unsigned int queue = weir_pick_queue(&sim->plan, &sim->board, scenario->policy, &pick);
	unsigned int core = queue;
	struct reply_event event = { .queue = queue };

	if (shares_queues(scenario)) {
		/* The queue is never overdue, so that only its count of requests matters. */
		sim->board.queues[queue].reply_due_ns = UINT64_MAX / 4;
		sim->board.queues[queue].outstanding++;
		core = first_free_core(sim, queue, group, arrival);
	} else {
		weir_note_request(&sim->board.queues[queue], &sim->ledgers[queue],
				  sim->plan.costs[type], sim->plan.round_trip_ns, now);
	}
	work *= core / scenario->rack.cores < scenario->rack.slow_servers ? 2 : 1;
	sim->busy_until[core] = MAX(sim->busy_until[core], arrival) + work;
	event.reply = (struct weir_reply){ sim->busy_until[core] + scenario->rack.delay_ns,
					   now,
					   sim->ledgers[queue].sent,
					   sim->plan.costs[type].mean_ns,
					   sim->plan.round_trip_ns,
					   false };
	push_reply(sim, &event);
	return event.reply.now - now;
}

/* Lets the box see the replies that have arrived by now. */
static void take_replies(struct simulation *sim, uint64_t now)
{
	while (sim->pending && sim->replies[0].reply.now <= now) {
		struct reply_event event = pop_reply(sim);
		struct weir_outlook *outlook = &sim->board.queues[event.queue];

		if (shares_queues(sim->scenario))
			outlook->outstanding--;
		else
			weir_note_reply(outlook, &sim->ledgers[event.queue], &event.reply);
	}
}

double rack_capacity(const struct rack *rack, const struct workload *workload)
{
	return (rack->servers - rack->slow_servers / 2.0) * rack->cores * NS_PER_S /
	       workload_mean_ns(workload);
}

static void count_request(struct tally *tally, uint64_t latency, uint64_t unhindered)
{
	record(&tally->seen, latency);
	record(&tally->unhindered, unhindered);
}

static void run(struct simulation *sim)
{
	const struct scenario *scenario = sim->scenario;
	const struct workload *workload = scenario->workload;
	const struct rack *rack = &scenario->rack;
	double gap = NS_PER_S / (scenario->load * rack_capacity(rack, workload)), now = NS_PER_S;

	for (unsigned int i = 0; i < scenario->requests; i++) {
		unsigned int index = draw_type(sim);
		const struct workload_type *type = &workload->types[index];
		uint64_t work = (uint64_t)(type->mean_ns *
					   (1 - type->variation * (1 + log(draw_uniform(sim)))));
		uint64_t latency;

		now -= gap * log(draw_uniform(sim));
		take_replies(sim, (uint64_t)now);
		latency = dispatch(sim, index, work, (uint64_t)now);
		if (i < scenario->requests / WARM_UP_SHARE)
			continue;
		count_request(&sim->tallies[index], latency, work + 2 * rack->delay_ns);
		count_request(&sim->tallies[workload->count], latency, work + 2 * rack->delay_ns);
	}
}

static struct latencies summarize(const struct tally *tally)
{
	if (!tally->seen.count)
		return (struct latencies){ NAN, NAN, NAN, NAN };
	return (struct latencies){ tally->seen.total / (double)tally->seen.count,
				   percentile(&tally->seen, 0.5), percentile(&tally->seen, 0.99),
				   percentile(&tally->unhindered, 0.99) };
}

static double slowdown(const struct tally *tally)
{
	if (tally->seen.count >= FEWEST_TO_SCORE)
		return percentile(&tally->seen, 0.99) / percentile(&tally->unhindered, 0.99);
	return tally->unhindered.total ? tally->seen.total / tally->unhindered.total : 1;
}

int simulate(const struct scenario *scenario, const struct grouping *grouping,
	     struct outcome *outcome)
{
	unsigned int types = scenario->workload->count;
	struct simulation *sim = calloc(1, sizeof(*sim) + (types + 1) * sizeof(struct tally));
	struct reply_event *replies = malloc(scenario->requests * sizeof(*replies));

	if (!sim || !replies) {
		free(sim);
		free(replies);
		return fail(ENOMEM, "no memory to simulate %u requests", scenario->requests);
	}
	sim->scenario = scenario;
	sim->random = scenario->seed;
	sim->replies = replies;
	make_plan(sim, grouping);
	run(sim);

	outcome->all = summarize(&sim->tallies[types]);
	outcome->score = 1;
	for (unsigned int i = 0; i < types; i++) {
		outcome->types[i] = summarize(&sim->tallies[i]);
		outcome->score = fmax(outcome->score, slowdown(&sim->tallies[i]));
	}
	free(sim);
	free(replies);
	return 0;
}
