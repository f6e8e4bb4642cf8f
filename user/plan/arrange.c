// SPDX-License-Identifier: MIT
#include "plan/arrange.h"

#include <string.h>

void plan_arrange(struct weir_plan *plan, const bool *in_use)
{
	struct weir_group *fallback = &plan->groups[WEIR_DEFAULT_GROUP];

	plan->count = 0;
	memset(plan->order, 0, sizeof(plan->order));
	for (unsigned int group = 0; group < WEIR_MAX_GROUPS; group++) {
		plan->groups[group].first = plan->count;
		for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++)
			if (in_use[queue] && plan->queue_group[queue] == group)
				plan->order[plan->count++] = queue;
		plan->groups[group].count = plan->count - plan->groups[group].first;
	}

	if (!fallback->count)
		fallback->count = plan->count;
	for (unsigned int group = 0; group < WEIR_MAX_GROUPS; group++) {
		if (plan->groups[group].count)
			continue;
		plan->groups[group].first = fallback->first;
		plan->groups[group].count = fallback->count;
	}
}

void plan_dissolve(struct weir_plan *plan, unsigned int group)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++) {
		if (plan->type_group[type] != group)
			continue;
		plan->type_group[type] = WEIR_DEFAULT_GROUP;
		if (type >= WEIR_FIRST_WIDE_TYPE && type != WEIR_OTHER_TYPE)
			plan->wide_types[type - WEIR_FIRST_WIDE_TYPE] = 0;
	}
	for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++)
		if (plan->queue_group[queue] == group)
			plan->queue_group[queue] = WEIR_DEFAULT_GROUP;
	plan->groups[group] = (struct weir_group){ 0 };
}
