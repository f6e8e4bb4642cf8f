// SPDX-License-Identifier: MIT
/* weir group */
#include "cli/cmd/cmd.h"
#include "control/service/groups.h"
#include "control/service/queues.h"
#include "plan/service/types.h"

static void describe_group(const struct service *service, unsigned int index, json_object *row)
{
	const struct weir_plan *plan = &service->plan;
	const struct weir_group *group = &plan->groups[index];
	json_object *types, *queues;

	put_text(row, "name", group->name);
	types = put_list(row, "types");
	if (index == WEIR_DEFAULT_GROUP)
		list_text(types, "*");
	for (unsigned int type = 0; type < WEIR_MAX_TYPES && index != WEIR_DEFAULT_GROUP; type++)
		if (plan->type_group[type] == index)
			list_text(types, type_text(&service->config, plan, type).text);
	put_number(row, "cores", group->count);
	/* These are the queues that its requests really go to, which may be another group's. */
	queues = put_list(row, "queues");
	for (unsigned int i = group->first; i < group->first + group->count; i++)
		list_text(queues, queue_text(&service->queues[plan->order[i]]).text);
}

int describe_groups(const struct service *service, json_object *list)
{
	for (unsigned int i = 0; i < WEIR_MAX_GROUPS; i++)
		if (service->plan.groups[i].name[0])
			describe_group(service, i, service_row(service, list));
	return 0;
}

static int check_given(const struct args *args)
{
	return arg_required(args, "types") ?: arg_required(args, "queues");
}

int group_from_args(const struct args *args, struct service *service)
{
	int group = group_create(service, args->words[1]), err = MIN(group, 0);

	err = err ?: check_given(args);
	err = err ?: group_take_types(service, group, arg_text(args, "types"));
	return as_usage(err ?: group_take_queues(service, group, arg_text(args, "queues")));
}

static int add(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	struct service service;
	int err = check_given(args) ?: open_service(args, &state, &service);

	err = err ?: group_from_args(args, &service);
	err = err ?: service_publish(&service);
	if (err)
		return err;
	if (service.config.policy == WEIR_POLICY_HASH || service.config.policy == WEIR_POLICY_JSQ2)
		put_note(result, "the service's policy ignores groups");
	return describe_groups(&service, put_list(result, "groups"));
}

static int list(const struct args *args, json_object *result)
{
	return list_for_services(args, describe_groups, put_list(result, "groups"));
}

static int del(const struct args *args, json_object *result)
{
	struct service service;
	scoped_state state;
	int err = open_service(args, &state, &service) ?: group_delete(&service, args->words[1]);

	return err ?: describe_groups(&service, put_list(result, "groups"));
}

const struct command group_commands[] = {
	{
		.name = "group add",
		.usage = "SERVICE GROUP --types TYPE,... --queues ADDR:PORT[-PORT],...",
		.summary = "Reserve queues for some request types",
		.details = "All other types share the queues that are in no group, or all queues if there are\n"
			   "none such. A raw type is a number. A memcached type is a command, such as get or\n"
			   "set, and perhaps a size: get:s is one key, get:m 2 or more, get:l 8 and get:xl 64.",
		.words = { 2, 2 },
		.options = {
			{ "types", "TYPE,...", "the types that the group serves", 0 },
			{ "queues", "ADDR:PORT[-PORT],...", "the queues that serve them, or none", 0 },
		},
		.run = add,
	},
	{
		.name = "group list",
		.usage = "[SERVICE]",
		.summary = "List the groups",
		.words = { 0, 1 },
		.run = list,
	},
	{
		.name = "group del",
		.usage = "SERVICE GROUP",
		.summary = "Give a group's types and queues back to the default group",
		.words = { 2, 2 },
		.run = del,
	},
	{ 0 },
};
