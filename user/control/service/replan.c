// SPDX-License-Identifier: MIT
#include "control/service/replan.h"

#include "control/service/search.h"
#include "control/service/services.h"
#include "control/state/map.h"

/* Searches take at most one part in this many of a core: one service's, and all together. */
#define SEARCH_SHARE	   5
#define ALL_SEARCHES_SHARE 2
/* Each may take 10 MB. */
#define MAX_SEARCHES 4
#define BUSY_NS	     NS_PER_S

/* What the controller has learned of one service. */
struct learning {
	struct learner learner;
	struct regrouper regrouper;
	__u32 generation; /* of the service, when this last saw it */
	uint64_t next_search_ns;
	uint64_t traffic_ns;
	bool awaits_search; /* the service is unchanged since its search began */
};

/* Makes room for a new wide type. Returns whether the plan has changed. */
static bool retire_stale_type(struct learning *learning, struct service *service)
{
	int type = learner_find_stale(&learning->learner, &service->plan);

	if (type < 0)
		return false;
	learner_retire(&learning->learner, &service->plan, type);
	learning->awaits_search = false;
	return true;
}

static unsigned int count_searches(const struct replan *replan)
{
	unsigned int count = 0;

	for (size_t i = 0; i < WEIR_MAX_SERVICES; i++)
		count += replan->searches[i] != NULL;
	return count;
}

static int begin_search(struct replan *replan, const struct service *service, uint64_t now)
{
	struct learning *learning = replan->services[service->index];
	struct regrouping regrouping;
	struct weir_board board;
	int err;

	if (!weir_uses_groups(service->config.policy) || now < learning->next_search_ns ||
	    count_searches(replan) >= MAX_SEARCHES)
		return 0;
	err = map_get(service->state->board, 0, &board);
	if (err || !regroup_is_due(&learning->regrouper, &learning->learner, service->config.policy,
				   &board, &service->plan, now, &regrouping))
		return err;
	learning->awaits_search = true;
	return search_start(&replan->searches[service->index], &regrouping);
}

/* Returns 1 if it has changed the plan. */
static int end_search(struct replan *replan, struct service *service, uint64_t now)
{
	struct learning *learning = replan->services[service->index];
	struct search **search = &replan->searches[service->index];
	int result = learning->awaits_search ? search_result(*search) : 0;
	unsigned int share = MAX(SEARCH_SHARE, ALL_SEARCHES_SHARE * replan->busy);

	if (result > 0)
		regroup_adopt(&(*search)->regrouping, &service->plan);
	learning->next_search_ns = now + (*search)->cpu_ns * (share - 1);
	search_free(search);
	return result;
}

static bool search_has_ended(const struct replan *replan, __u32 index)
{
	return replan->searches[index] && search_is_done(replan->searches[index]);
}

static int update_plan(struct replan *replan, struct service *service, uint64_t now)
{
	struct learning *learning = replan->services[service->index];
	bool changed = retire_stale_type(learning, service);
	int err = 0;

	changed |= learner_apply(&learning->learner, &service->plan);
	if (learning->generation != service->config.generation) {
		learning->regrouper.judged_ns = 0;
		learning->awaits_search = false;
	}
	if (!replan->searches[service->index])
		err = begin_search(replan, service, now);
	else if (search_has_ended(replan, service->index))
		err = end_search(replan, service, now);
	if (err < 0)
		return err;
	err = err || changed ? service_publish(service) : 0;
	learning->generation = service->config.generation;
	return err;
}

/* Totals fall only when a command has put another service or type in the place of one. */
static bool has_restarted(const struct weir_service_totals *before,
			  const struct weir_service_totals *now)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		if (now->types[type].requests < before->types[type].requests)
			return true;
	return false;
}

static int learn_from(struct replan *replan, const struct state *state, __u32 index, uint64_t now)
{
	struct learning *learning = replan->services[index];
	struct weir_service_totals totals;
	int err = map_get(state->totals, index, &totals);
	struct service service;
	bool fresh = !learning || has_restarted(&learning->learner.seen, &totals);

	if (err)
		return err;
	if (!fresh) {
		bool quiet = !memcmp(&learning->learner.seen, &totals, sizeof(totals));

		learner_update(&learning->learner, &totals, now);
		if (!quiet)
			learning->traffic_ns = now;
		else if (!search_has_ended(replan, index))
			return 0;
		return service_load(&service, state, index) ?: update_plan(replan, &service, now);
	}
	err = service_load(&service, state, index);
	free(learning);
	learning = replan->services[index] = err ? NULL : calloc(1, sizeof(*learning));
	if (!learning)
		return err ?: fail(ENOMEM, "out of memory");
	learner_init(&learning->learner, &totals, &service.plan, now);
	return 0;
}

static void forget(struct replan *replan, __u32 index)
{
	free(replan->services[index]);
	replan->services[index] = NULL;
	if (search_has_ended(replan, index))
		search_free(&replan->searches[index]);
}

int replan_run(struct replan *replan, const struct state *state, uint64_t now)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);
	unsigned int busy = 0;

	replan->any = false;
	if (err)
		return err;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++) {
		if (!configs[i].protocol) {
			forget(replan, i);
			continue;
		}
		replan->any = true;
		/* One service's failure must not stop the others' learning. */
		err = learn_from(replan, state, i, now) ?: err;
		busy += replan->services[i] && now - replan->services[i]->traffic_ns < BUSY_NS;
	}
	replan->busy = busy;
	return err;
}

void replan_free(struct replan *replan)
{
	for (size_t i = 0; i < WEIR_MAX_SERVICES; i++) {
		search_free(&replan->searches[i]);
		free(replan->services[i]);
	}
}
