// SPDX-License-Identifier: MIT
#include "control/service/groups.h"

#include <stdio.h>

#include "control/service/queues.h"
#include "plan/service/arrange.h"
#include "plan/service/types.h"

typedef int item_parser(struct service *service, const char *item, bool *chosen);

static int parse_type(struct service *service, const char *item, bool *chosen)
{
	return types_parse(&service->config, &service->plan, item, chosen);
}

static int parse_queues(struct service *service, const char *item, bool *chosen)
{
	struct backend backend;

	return backend_parse(item, &backend) ?: backend_select(service, &backend, chosen);
}

static int parse_list(struct service *service, const char *list, item_parser *parse, bool *chosen)
{
	char *copy = strdup(list), *rest = NULL;
	const char *item = copy ? strtok_r(copy, ", ", &rest) : NULL;
	int err = item ? 0 : fail(EINVAL, "a list of types or queues is empty");

	for (; item && !err; item = strtok_r(NULL, ", ", &rest))
		err = parse(service, item, chosen);
	free(copy);
	return err;
}

/* Returns the group's index, or -1. The empty name finds a free one. */
static int group_find(const struct weir_plan *plan, const char *name)
{
	for (int i = 0; i < WEIR_MAX_GROUPS; i++)
		if (!strcmp(plan->groups[i].name, name))
			return i;
	return -1;
}

static int already_grouped(const struct weir_plan *plan, const char *what, unsigned int group)
{
	return fail(EEXIST, "%s is already in the group '%s'; delete that group first", what,
		    plan->groups[group].name);
}

int types_select(struct service *service, const char *list, bool *chosen)
{
	return parse_list(service, list, parse_type, chosen);
}

int group_create(struct service *service, const char *name)
{
	struct weir_plan *plan = &service->plan;
	int group;

	/* Learned groups are dropped, and the controller divides what is left anew. */
	plan_unlearn(plan);
	group = group_find(plan, "");
	if (*name && group_find(plan, name) >= 0)
		return fail(EEXIST, "'%s' already has a group '%s'", service->config.name, name);
	if (group < 0)
		return fail(ENOSPC, "'%s' already has %d groups, which is the most",
			    service->config.name, WEIR_MAX_GROUPS);
	return name_copy(plan->groups[group].name, WEIR_GROUP_NAME_LEN, name, "group") ?: group;
}

int group_take_types(struct service *service, unsigned int group, const char *list)
{
	struct weir_plan *plan = &service->plan;
	bool chosen[WEIR_MAX_TYPES] = { false };
	int err = types_select(service, list, chosen);

	for (unsigned int i = 0; i < WEIR_MAX_TYPES && !err; i++) {
		if (chosen[i] && plan->type_group[i] != WEIR_DEFAULT_GROUP)
			return already_grouped(plan, type_text(&service->config, plan, i).text,
					       plan->type_group[i]);
		if (chosen[i])
			plan->type_group[i] = group;
	}
	return err;
}

int group_take_queues(struct service *service, unsigned int group, const char *list)
{
	struct weir_plan *plan = &service->plan;
	bool chosen[WEIR_MAX_QUEUES] = { false };
	int err = strcasecmp(list, "none") ? parse_list(service, list, parse_queues, chosen) : 0;

	for (unsigned int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		if (chosen[i] && plan->queue_group[i] != WEIR_DEFAULT_GROUP)
			return already_grouped(plan, queue_text(&service->queues[i]).text,
					       plan->queue_group[i]);
		if (chosen[i])
			plan->queue_group[i] = group;
	}
	return err;
}

int group_delete(struct service *service, const char *name)
{
	int group = *name ? group_find(&service->plan, name) : -1;

	if (group < 0)
		return fail(ENOENT, "'%s' has no group '%s'; 'weir group list' shows them",
			    service->config.name, name);
	if (group == WEIR_DEFAULT_GROUP)
		return fail(EINVAL,
			    "the default group holds what no other does, and cannot be deleted");
	if (service->plan.groups[group].learned)
		return fail(EINVAL, "'%s' is learned; add a group to take its types out of it",
			    name);
	plan_unlearn(&service->plan);
	plan_dissolve(&service->plan, group);
	return service_publish(service);
}
