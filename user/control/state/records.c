// SPDX-License-Identifier: MIT
#include "control/state/records.h"

#include <ctype.h>

int jobs_read(const struct state *state, struct weir_job *jobs)
{
	return map_get_range(state->jobs, 0, WEIR_MAX_JOBS, jobs);
}

int tenants_read(const struct state *state, struct weir_tenant *tenants)
{
	return map_get_range(state->tenants, 0, WEIR_MAX_TENANTS, tenants);
}

bool jobs_exist(const struct state *state)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	struct weir_job jobs[WEIR_MAX_JOBS];
	bool any = jobs_read(state, jobs) || tenants_read(state, tenants);

	for (int i = 0; i < WEIR_MAX_TENANTS && !any; i++)
		any = tenants[i].name[0];
	for (int i = 0; i < WEIR_MAX_JOBS && !any; i++)
		any = jobs[i].state != WEIR_JOB_UNUSED;
	return any;
}

bool port_aggregates_at_tc(const struct state *state, __u32 ifindex)
{
	struct weir_port record;

	return !map_get(state->ports, ifindex, &record) &&
	       (record.at_tc || record.passes == WEIR_PASS_ALL);
}

bool port_is_at_tc(const struct state *state, __u32 ifindex)
{
	struct weir_port record;

	return !map_get(state->ports, ifindex, &record) && record.at_tc;
}

bool services_exist(const struct state *state)
{
	struct weir_service services[WEIR_MAX_SERVICES];
	bool any = services_read(state, services);

	for (int i = 0; i < WEIR_MAX_SERVICES && !any; i++)
		any = services[i].protocol != WEIR_PROTOCOL_NONE;
	return any;
}

int run_load(struct run *run, const struct state *state, __u32 index)
{
	__u32 first = index * WEIR_MAX_RANKS, seats;
	int err;

	*run = (struct run){ .state = state, .index = index };
	err = map_get(state->jobs, index, &run->job);
	if (err || !run->job.members)
		return err;
	seats = WEIR_MAX_RANKS - __builtin_clzll(run->job.members);
	return map_get_range(state->members, first, seats, run->members) ?:
		       map_get_range(state->presence, first, seats, run->presence);
}

int run_save_job(const struct run *run)
{
	return map_set(run->state->jobs, run->index, &run->job);
}

int run_save_member(const struct run *run, unsigned int seat)
{
	return map_set(run->state->members, run->index * WEIR_MAX_RANKS + seat,
		       &run->members[seat]);
}

int services_read(const struct state *state, struct weir_service *configs)
{
	/* A temporary box has no such map. */
	if (state->settings.temporary) {
		memset(configs, 0, WEIR_MAX_SERVICES * sizeof(*configs));
		return 0;
	}
	return map_get_range(state->services, 0, WEIR_MAX_SERVICES, configs);
}

bool services_share(const struct state *state, const struct weir_addr *addr)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);

	for (__u32 i = 0; i < WEIR_MAX_SERVICES && !err; i++)
		if (configs[i].shared && addr_equal(&configs[i].listen.addr, addr))
			return true;
	return false;
}

__u32 service_plan_index(const struct service *service)
{
	return 2 * service->index + service->config.plan;
}

int service_load(struct service *service, const struct state *state, __u32 index)
{
	int err;

	*service = (struct service){ .state = state, .index = index };
	err = map_get(state->services, index, &service->config);
	err = err ?: map_get(state->plans, service_plan_index(service), &service->plan);
	return err ?: map_get_range(state->queues, 0, WEIR_MAX_QUEUES, service->queues);
}

bool service_load_next(struct service *service, const struct state *state, __u32 *next, int *err)
{
	struct weir_service configs[WEIR_MAX_SERVICES];

	*err = services_read(state, configs);
	while (!*err && *next < WEIR_MAX_SERVICES && !configs[*next].protocol)
		++*next;
	if (*err || *next == WEIR_MAX_SERVICES)
		return false;
	*err = service_load(service, state, (*next)++);
	return !*err;
}

int name_copy(char *field, size_t size, const char *name, const char *noun)
{
	size_t length = 0;

	while (isalnum((unsigned char)name[length]) ||
	       (length && name[length] && strchr("._-", name[length])))
		length++;
	if (!length || name[length] || length >= size)
		return fail(
			EINVAL,
			"'%s' cannot name a %s: use up to %zu letters, digits, '.', '_' and '-', starting with a letter or a digit",
			name, noun, size - 1);
	memset(field, 0, size);
	memcpy(field, name, length);
	return 0;
}
