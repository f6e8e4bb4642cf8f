// SPDX-License-Identifier: MIT
#include "plan/service/arrange.h"

#include <string.h>

#include "common/util.h"

/* Appends the group's queues to the order. Its tier is the bit length of its highest cost. */
static void place_group(struct weir_plan *plan, unsigned int index, const bool *in_use)
{
	struct weir_group *group = &plan->groups[index];

	group->first = plan->count;
	for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++)
		if (in_use[queue] && plan->queue_group[queue] == index)
			plan->order[plan->count++] = queue;
	group->count = plan->count - group->first;
	group->spare = group->tier = 0;
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		if (plan->type_group[type] == index && plan->costs[type].mean_ns)
			group->tier =
				MAX(group->tier, 32 - __builtin_clz(plan->costs[type].mean_ns));
}

void plan_arrange(struct weir_plan *plan, const bool *in_use)
{
	struct weir_group *fallback = &plan->groups[WEIR_DEFAULT_GROUP];
	unsigned int pooled;

	plan->count = 0;
	memset(plan->order, 0, sizeof(plan->order));
	/* Learned groups are numbered by cost, and the default one is the costliest. */
	for (unsigned int group = 1; group < WEIR_MAX_GROUPS; group++)
		if (plan->groups[group].learned)
			place_group(plan, group, in_use);
	place_group(plan, WEIR_DEFAULT_GROUP, in_use);
	pooled = plan->count;
	for (unsigned int group = 1; group < WEIR_MAX_GROUPS; group++)
		if (!plan->groups[group].learned)
			place_group(plan, group, in_use);

	if (!fallback->count) {
		fallback->first = 0;
		fallback->count = pooled ?: plan->count;
	}
	for (struct weir_group *group = plan->groups; group < plan->groups + WEIR_MAX_GROUPS;
	     group++) {
		if (!group->count) {
			group->first = fallback->first;
			group->count = fallback->count;
		} else if (group->learned) {
			group->spare = pooled - group->first - group->count;
		}
	}
}

void plan_dissolve(struct weir_plan *plan, unsigned int group)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++) {
		if (plan->type_group[type] != group)
			continue;
		plan->type_group[type] = WEIR_DEFAULT_GROUP;
		if (type >= WEIR_FIRST_WIDE_TYPE && type != WEIR_OTHER_TYPE &&
		    !plan->costs[type].mean_ns)
			plan->wide_types[type - WEIR_FIRST_WIDE_TYPE] = 0;
	}
	for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++)
		if (plan->queue_group[queue] == group)
			plan->queue_group[queue] = WEIR_DEFAULT_GROUP;
	plan->groups[group] = (struct weir_group){ 0 };
}

void plan_unlearn(struct weir_plan *plan)
{
	for (unsigned int group = 0; group < WEIR_MAX_GROUPS; group++)
		if (plan->groups[group].learned)
			plan_dissolve(plan, group);
}
