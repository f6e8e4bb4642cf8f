// SPDX-License-Identifier: MIT
#include "plan/service/regroup.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"
#include "outlook.h"

/*
 * The groups are judged again once this share of the work has moved between types, or the load has
 * changed by so much. That is never sooner, and never later, than these times after the last.
 */
#define SHIFT	   0.08
#define LOAD_SHIFT 0.2
#define SOONEST_NS (30 * NS_PER_MS)
#define LATEST_NS  (2 * NS_PER_S)
/* New groups must cut the score to this share of the present one, so that groups do not flap. */
#define CLEAR_GAIN 0.85
/* At a light load any groups do well, so the search assumes a load within these bounds. */
#define LEAST_LOAD	0.6
#define MOST_LOAD	0.9
#define MOST_GROUP_LOAD 0.97
#define REQUESTS	5000
/*
 * Strikes count a queue's silences. One may be a lost reply or a stall, but by the second the queue
 * has also failed a test, and counts as dead.
 */
#define DEAD_STRIKES 2
/* A dead queue counts again once it has been back this long, so that flapping moves no cores. */
#define RETURN_WAIT_NS NS_PER_S

static bool is_pooled(const struct weir_plan *plan, unsigned int group)
{
	return group == WEIR_DEFAULT_GROUP || plan->groups[group].learned;
}

static void find_pool(const struct weir_plan *plan, struct queue_pool *pool)
{
	*pool = (struct queue_pool){ .groups = { WEIR_DEFAULT_GROUP }, .group_count = 1 };
	for (unsigned int group = WEIR_MAX_GROUPS - 1;
	     group && pool->group_count < MAX_LEARNED_GROUPS; group--)
		if (plan->groups[group].learned || !plan->groups[group].name[0])
			pool->groups[pool->group_count++] = group;
	for (unsigned int i = 0; i < plan->count; i++)
		if (is_pooled(plan, plan->queue_group[plan->order[i]]))
			pool->queues[pool->queue_count++] = plan->order[i];
}

static bool is_dead(const struct weir_outlook *queue, uint64_t now)
{
	return weir_is_out(queue, now) || queue->strikes >= DEAD_STRIKES + weir_excused(queue) ||
	       queue->trials >= WEIR_FEWEST_FAILURES;
}

/* Dead queues do not count as cores, but stay in a group, so that they get requests on return. */
static void leave_out_dead(struct regrouper *regrouper, const struct weir_board *board,
			   struct queue_pool *pool, uint64_t now)
{
	unsigned int live = 0;

	for (unsigned int i = 0; i < pool->queue_count; i++) {
		unsigned int queue = pool->queues[i];

		if (is_dead(&board->queues[queue], now))
			regrouper->dead_until_ns[queue] = now + RETURN_WAIT_NS;
		if (now >= regrouper->dead_until_ns[queue])
			pool->queues[live++] = queue;
	}
	pool->queue_count = live;
}

/* room has each group's new size. A queue stays where it is while its group has room. */
static void move_queues(struct weir_plan *plan, const struct queue_pool *pool, unsigned int *room)
{
	bool must_move[WEIR_MAX_QUEUES];
	unsigned int group = 0;

	for (unsigned int i = 0; i < pool->queue_count; i++) {
		unsigned int *own = &room[plan->queue_group[pool->queues[i]]];

		must_move[i] = !*own;
		*own -= !must_move[i];
	}
	for (unsigned int i = 0; i < pool->queue_count; i++) {
		if (!must_move[i])
			continue;
		while (group < WEIR_MAX_GROUPS - 1 && !room[group])
			group++;
		room[group]--;
		plan->queue_group[pool->queues[i]] = group;
	}
}

void regroup_adopt(const struct regrouping *regrouping, struct weir_plan *plan)
{
	const struct queue_pool *pool = &regrouping->pool;
	const struct grouping *grouping = &regrouping->best;
	const unsigned int *indexes = regrouping->indexes;
	unsigned int room[WEIR_MAX_GROUPS] = { 0 };

	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		if (is_pooled(plan, plan->type_group[type]))
			plan->type_group[type] = WEIR_DEFAULT_GROUP;
	for (unsigned int i = 1; i < pool->group_count; i++)
		plan->groups[pool->groups[i]] = (struct weir_group){ 0 };

	for (unsigned int nth = 0; nth < grouping->count; nth++) {
		unsigned int group = pool->groups[grouping->count - 1 - nth];

		room[group] = grouping->cores[nth];
		for (unsigned int i = 0; i < grouping->types[nth]; i++)
			plan->type_group[*indexes++] = group;
		if (group == WEIR_DEFAULT_GROUP)
			continue;
		/* No name that a user gives has a colon. */
		snprintf(plan->groups[group].name, WEIR_GROUP_NAME_LEN, "learned:%u", nth + 1);
		plan->groups[group].learned = true;
	}
	move_queues(plan, pool, room);
	/* A drained or dead queue may be left in a group that is gone. */
	for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++)
		if (!plan->groups[plan->queue_group[queue]].name[0])
			plan->queue_group[queue] = WEIR_DEFAULT_GROUP;
}

/*
 * Reads the plan's present groups as a grouping that can be simulated. Returns false if they are
 * not ranges of the workload's types by cost, each with a core.
 */
static bool read_grouping(const struct weir_plan *plan, const struct queue_pool *pool,
			  const struct workload *workload, const unsigned int *indexes,
			  struct grouping *grouping)
{
	unsigned int type = 0;

	*grouping = (struct grouping){ 0 };
	for (unsigned int i = pool->group_count; i--;) {
		unsigned int group = pool->groups[i], nth = grouping->count;

		if (!is_pooled(plan, group))
			continue;
		for (; type < workload->count && plan->type_group[indexes[type]] == group; type++)
			grouping->types[nth]++;
		for (unsigned int queue = 0; queue < pool->queue_count; queue++)
			grouping->cores[nth] += plan->queue_group[pool->queues[queue]] == group;
		if (!grouping->cores[grouping->count++])
			return false;
	}
	return type == workload->count;
}

/* Whether a group has more work than its cores can do, which a short simulation can miss. */
static bool starves_a_group(const struct grouping *grouping, const struct scenario *scenario,
			    double rate)
{
	const struct workload_type *type = scenario->workload->types + scenario->workload->count;
	double load =
		rate * workload_mean_ns(scenario->workload) / NS_PER_S / scenario->rack.servers;
	/* When the whole service is overloaded, a group is owed only its share. */
	double limit = load < 1 ? fmax(MOST_GROUP_LOAD, (1 + load) / 2) : 1.25 * load;
	double work = 0, cores = 0;

	/* Under auto a group may also use the cores of those that cost more. */
	for (unsigned int nth = grouping->count; nth-- && grouping->count > 1;) {
		if (scenario->policy != WEIR_POLICY_AUTO)
			work = cores = 0;
		cores += grouping->cores[nth];
		for (unsigned int i = 0; i < grouping->types[nth]; i++) {
			type--;
			work += rate * type->share * type->mean_ns / NS_PER_S;
		}
		if (work / cores > limit)
			return true;
	}
	return false;
}

static bool is_due(struct regrouper *regrouper, const struct workload *workload,
		   const unsigned int *indexes, double load, unsigned int cores, uint64_t now)
{
	double work[WEIR_MAX_TYPES] = { 0 }, mean = workload_mean_ns(workload), moved = 0;
	uint64_t age = now - regrouper->judged_ns;

	for (unsigned int i = 0; i < workload->count; i++)
		work[indexes[i]] = workload->types[i].share * workload->types[i].mean_ns / mean;
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++)
		moved += fabs(work[i] - regrouper->work[i]) / 2;
	if (age < SOONEST_NS || (age < LATEST_NS && cores == regrouper->cores && moved < SHIFT &&
				 fabs(load - regrouper->load) < LOAD_SHIFT))
		return false;
	memcpy(regrouper->work, work, sizeof(work));
	regrouper->load = load;
	regrouper->cores = cores;
	regrouper->judged_ns = now;
	return true;
}

bool regroup_is_due(struct regrouper *regrouper, const struct learner *learner,
		    enum weir_policy policy, const struct weir_board *board,
		    const struct weir_plan *plan, uint64_t now, struct regrouping *regrouping)
{
	struct workload *workload = &regrouping->workload;
	struct queue_pool *pool = &regrouping->pool;
	bool wanted[WEIR_MAX_TYPES];
	double load;

	find_pool(plan, pool);
	leave_out_dead(regrouper, board, pool, now);
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		wanted[type] = is_pooled(plan, plan->type_group[type]);
	regrouping->rate = learner_workload(learner, wanted, workload, regrouping->indexes);
	if (!workload->count || !pool->queue_count)
		return false;
	load = regrouping->rate * workload_mean_ns(workload) / NS_PER_S / pool->queue_count;
	load = fmin(fmax(load, LEAST_LOAD), MOST_LOAD);
	if (!is_due(regrouper, workload, regrouping->indexes, load, pool->queue_count, now))
		return false;
	regrouping->scenario = (struct scenario){
		.rack = { pool->queue_count, 1, plan->round_trip_ns / 2, 0 },
		.policy = policy,
		.load = load,
		.requests = MAX(REQUESTS, 40 * pool->queue_count),
		.seed = 1,
	};
	regrouping->has_current =
		read_grouping(plan, pool, workload, regrouping->indexes, &regrouping->current);
	return true;
}

int regroup_search(struct regrouping *regrouping)
{
	struct scenario scenario = regrouping->scenario;
	struct outcome outcome = { .score = INFINITY };
	struct grouping *best = &regrouping->best;
	double score;
	int err;

	scenario.workload = &regrouping->workload;
	err = grouping_choose(&scenario, regrouping->pool.group_count, best, &score);
	if (!err && starves_a_group(best, &scenario, regrouping->rate))
		err = grouping_choose(&scenario, 1, best, &score);
	if (!err && regrouping->has_current &&
	    !starves_a_group(&regrouping->current, &scenario, regrouping->rate))
		err = simulate(&scenario, &regrouping->current, &outcome);
	return err ?: score <= outcome.score * CLEAR_GAIN;
}
