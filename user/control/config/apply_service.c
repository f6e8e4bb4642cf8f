// SPDX-License-Identifier: MIT
#include "control/config/apply_service.h"

#include "control/datapath/route.h"
#include "control/service/backends.h"
#include "control/service/groups.h"
#include "control/service/queues.h"
#include "plan/service/arrange.h"
#include "plan/service/types.h"

/* Whether two queues have the same port and range of CPUs. Their sockets may differ. */
static bool same_port(const struct weir_queue *a, const struct weir_queue *b)
{
	return endpoint_equal(&a->path.peer, &b->path.peer) && a->sockets == b->sockets &&
	       a->cpu - a->socket == b->cpu - b->socket;
}

int service_find_queue(const struct service *service, const struct weir_queue *like)
{
	for_each_queue(i, service)
		if (same_port(&service->queues[i], like) &&
		    service->queues[i].socket == like->socket)
			return (int)i;
	return -1;
}

bool service_has_queue(const struct service *service, const struct weir_queue *like)
{
	for_each_queue(i, service)
		if (same_port(&service->queues[i], like))
			return true;
	return false;
}

/* Takes the settings that can change while requests are in flight. */
static void take_settings(struct weir_service *config, const struct weir_service *wanted)
{
	config->policy = wanted->policy;
	config->replicated = wanted->replicated;
	config->timeout_ms = wanted->timeout_ms;
	config->allow = wanted->allow;
	memcpy(config->writes, wanted->writes, sizeof(config->writes));
	memcpy(config->wide_writes, wanted->wide_writes, sizeof(config->wide_writes));
	memcpy(config->idempotent, wanted->idempotent, sizeof(config->idempotent));
}

bool service_can_become(const struct service *service, const struct service *wanted)
{
	struct weir_service config = service->config;

	take_settings(&config, &wanted->config);
	return !memcmp(&config, &wanted->config, offsetof(struct weir_service, address_absent));
}

static const char *group_name(const struct weir_plan *plan, unsigned int group)
{
	return group_is_by_hand(plan, group) ? plan->groups[group].name : "";
}

/* Types go by their names, since a large raw type has another index in each plan. */
static bool types_are_grouped_as(const struct service *service, const struct service *other)
{
	struct weir_plan plan = service->plan;

	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++) {
		const char *name = group_name(&other->plan, other->plan.type_group[type]);
		bool chosen[WEIR_MAX_TYPES] = { false };

		if (*name &&
		    types_parse(&service->config, &plan,
				type_text(&other->config, &other->plan, type).text, chosen))
			return false;
		for (unsigned int i = 0; i < WEIR_MAX_TYPES && *name; i++)
			if (chosen[i] && strcmp(name, group_name(&plan, plan.type_group[i])) != 0)
				return false;
	}
	return true;
}

static bool same_groups(const struct service *service, const struct service *wanted)
{
	for_each_queue(i, wanted) {
		int index = service_find_queue(service, &wanted->queues[i]);

		if (index >= 0 &&
		    strcmp(group_name(&service->plan, service->plan.queue_group[index]),
			   group_name(&wanted->plan, wanted->plan.queue_group[i])) != 0)
			return false;
	}
	return types_are_grouped_as(service, wanted) && types_are_grouped_as(wanted, service);
}

static int copy_group(struct service *service, const struct service *wanted, unsigned int original)
{
	const struct weir_plan *plan = &wanted->plan;
	int group = group_create(service, plan->groups[original].name), err = MIN(group, 0);

	for (unsigned int type = 0; type < WEIR_MAX_TYPES && !err; type++)
		if (plan->type_group[type] == original)
			err = group_take_types(service, group,
					       type_text(&wanted->config, plan, type).text);
	if (err)
		return err;
	for_each_queue(i, wanted) {
		int index = service_find_queue(service, &wanted->queues[i]);

		if (index >= 0 && plan->queue_group[i] == original)
			service->plan.queue_group[index] = group;
	}
	return 0;
}

static int copy_groups(struct service *service, const struct service *wanted)
{
	int err = 0;

	for (unsigned int group = 0; group < WEIR_MAX_GROUPS; group++)
		if (group != WEIR_DEFAULT_GROUP)
			plan_dissolve(&service->plan, group);
	for (unsigned int group = 0; group < WEIR_MAX_GROUPS && !err; group++)
		if (group_is_by_hand(&wanted->plan, group))
			err = copy_group(service, wanted, group);
	return err;
}

/* Returns the index of a queue that is yet to be saved. */
static int prepare_queue(struct service *service, const struct weir_queue *like)
{
	struct weir_path path = { .peer = like->path.peer };
	struct weir_queue queue = *like;

	/* The source address depends on the services that there are by now. */
	if (queue.kind == WEIR_QUEUE_REMOTE && !route_resolve(service->state, &path))
		queue.path = path;
	queue.service = service->index;
	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (service->queues[i].state == WEIR_QUEUE_UNUSED)
			return queue_prepare(service, i, &queue) ?: i;
	return fail(ENOSPC, "all %d queues are in use", WEIR_MAX_QUEUES);
}

/* Returns how many queues it adds, drains or puts back into use. */
static int take_queues(struct service *service, const struct service *wanted)
{
	bool missing[WEIR_MAX_QUEUES] = { false };
	int changes = 0;

	for_each_queue(i, service) {
		struct weir_queue *queue = &service->queues[i], before = *queue;
		int index = service_find_queue(wanted, queue);

		queue->state = index < 0 ? WEIR_QUEUE_DRAINED : wanted->queues[index].state;
		queue->server = index < 0 ? queue->server : wanted->queues[index].server;
		changes += queue->state != before.state;
	}
	for_each_queue(i, wanted)
		missing[i] = !service_has_queue(service, &wanted->queues[i]);
	for_each_queue(i, wanted) {
		int index = missing[i] ? prepare_queue(service, &wanted->queues[i]) : 0;

		if (index < 0)
			return index;
		changes += missing[i];
	}
	return changes;
}

static int save(struct service *service)
{
	bool owned[WEIR_MAX_QUEUES] = { false };
	int err;

	for_each_queue(i, service)
		owned[i] = true;
	err = queues_mark_stale(service) ?: queues_save(service, owned);
	err = err ?: service_sync_locals(service);
	return err < 0 ? err : service_publish(service);
}

int apply_service(struct service *service, const struct service *wanted)
{
	const struct weir_service before = service->config;
	int changes = take_queues(service, wanted), err = 0;

	if (changes < 0)
		return changes;
	take_settings(&service->config, &wanted->config);
	changes += memcmp(&before, &service->config, sizeof(before)) != 0;
	if (service->config.policy != before.policy)
		plan_unlearn(&service->plan);
	if (!same_groups(service, wanted)) {
		err = copy_groups(service, wanted);
		changes++;
	}
	return err || !changes ? err : save(service);
}

int service_delete_unwanted(struct service *service, const struct service *wanted)
{
	bool unwanted[WEIR_MAX_QUEUES] = { false }, any = false;

	for_each_queue(i, service)
		any |= unwanted[i] = service_find_queue(wanted, &service->queues[i]) < 0;
	return any ? backend_delete_queues(service, unwanted) : 0;
}
