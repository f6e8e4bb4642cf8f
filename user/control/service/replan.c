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

struct adapted {
	struct learner learner;
	struct regrouper regrouper;
	__u32 generation; /* of the service, when this last saw it */
	uint64_t rested_ns;
	uint64_t heard_ns;
	bool awaits_search; /* none has changed the service since its search began */
};

/* Makes room for a new wide type. Returns whether the plan has changed. */
static bool retire_stale_type(struct adapted *adapted, struct service *service)
{
	int type = learner_find_stale(&adapted->learner, &service->plan);

	if (type < 0)
		return false;
	learner_retire(&adapted->learner, &service->plan, type);
	adapted->awaits_search = false;
	return true;
}

static unsigned int count_searches(const struct replan *adapter)
{
	unsigned int count = 0;

	for (size_t i = 0; i < WEIR_MAX_SERVICES; i++)
		count += adapter->searches[i] != NULL;
	return count;
}

static int begin_search(struct replan *adapter, const struct service *service, uint64_t now)
{
	struct adapted *adapted = adapter->services[service->index];
	struct regrouping regrouping;
	struct weir_board board;
	int err;

	if (!policy_has_groups(service->config.policy) || now < adapted->rested_ns ||
	    count_searches(adapter) >= MAX_SEARCHES)
		return 0;
	err = map_get(service->state->board, 0, &board);
	if (err || !regroup_is_due(&adapted->regrouper, &adapted->learner, service->config.policy,
				   &board, &service->plan, now, &regrouping))
		return err;
	adapted->awaits_search = true;
	return search_start(&adapter->searches[service->index], &regrouping);
}

/* Returns 1 if it has changed the plan. */
static int end_search(struct replan *adapter, struct service *service, uint64_t now)
{
	struct adapted *adapted = adapter->services[service->index];
	struct search **search = &adapter->searches[service->index];
	int result = adapted->awaits_search ? search_result(*search) : 0;
	unsigned int share = MAX(SEARCH_SHARE, ALL_SEARCHES_SHARE * adapter->busy);

	if (result > 0)
		regroup_adopt(&(*search)->regrouping, &service->plan);
	adapted->rested_ns = now + (*search)->cpu_ns * (share - 1);
	search_free(search);
	return result;
}

static bool has_answer(const struct replan *adapter, __u32 index)
{
	return adapter->searches[index] && search_is_done(adapter->searches[index]);
}

static int adapt(struct replan *adapter, struct service *service, uint64_t now)
{
	struct adapted *adapted = adapter->services[service->index];
	bool changed = retire_stale_type(adapted, service);
	int err = 0;

	changed |= learner_price(&adapted->learner, &service->plan);
	if (adapted->generation != service->config.generation) {
		adapted->regrouper.judged_ns = 0;
		adapted->awaits_search = false;
	}
	if (!adapter->searches[service->index])
		err = begin_search(adapter, service, now);
	else if (has_answer(adapter, service->index))
		err = end_search(adapter, service, now);
	if (err < 0)
		return err;
	err = err || changed ? service_publish(service) : 0;
	adapted->generation = service->config.generation;
	return err;
}

/* Then a command has put another service or type in the place of one. */
static bool has_restarted(const struct weir_service_totals *before,
			  const struct weir_service_totals *now)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		if (now->types[type].requests < before->types[type].requests)
			return true;
	return false;
}

static int look_at(struct replan *adapter, const struct state *state, __u32 index, uint64_t now)
{
	struct adapted *adapted = adapter->services[index];
	struct weir_service_totals totals;
	int err = map_get(state->totals, index, &totals);
	struct service service;
	bool fresh = !adapted || has_restarted(&adapted->learner.seen, &totals);

	if (err)
		return err;
	if (!fresh) {
		bool quiet = !memcmp(&adapted->learner.seen, &totals, sizeof(totals));

		learner_update(&adapted->learner, &totals, now);
		if (!quiet)
			adapted->heard_ns = now;
		else if (!has_answer(adapter, index))
			return 0;
		return service_load(&service, state, index) ?: adapt(adapter, &service, now);
	}
	err = service_load(&service, state, index);
	free(adapted);
	adapted = adapter->services[index] = err ? NULL : calloc(1, sizeof(*adapted));
	if (!adapted)
		return err ?: fail(ENOMEM, "out of memory");
	learner_init(&adapted->learner, &totals, &service.plan, now);
	return 0;
}

static void forget(struct replan *adapter, __u32 index)
{
	free(adapter->services[index]);
	adapter->services[index] = NULL;
	if (has_answer(adapter, index))
		search_free(&adapter->searches[index]);
}

int replan_run(struct replan *adapter, const struct state *state, uint64_t now)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);
	unsigned int busy = 0;

	adapter->any = false;
	if (err)
		return err;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++) {
		if (!configs[i].protocol) {
			forget(adapter, i);
			continue;
		}
		adapter->any = true;
		/* One service's failure must not stop the others' learning. */
		err = look_at(adapter, state, i, now) ?: err;
		busy += adapter->services[i] && now - adapter->services[i]->heard_ns < BUSY_NS;
	}
	adapter->busy = busy;
	return err;
}

void replan_free(struct replan *adapter)
{
	for (size_t i = 0; i < WEIR_MAX_SERVICES; i++) {
		search_free(&adapter->searches[i]);
		free(adapter->services[i]);
	}
}
