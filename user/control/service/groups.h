/* SPDX-License-Identifier: MIT */
/* Groups that the user sets by hand: these types go to those queues. */
#pragma once

#include "control/service/services.h"

/* Marks in chosen, of WEIR_MAX_TYPES entries, the types of a list that is joined by commas. */
int types_select(struct service *service, const char *list, bool *chosen);

static inline bool group_is_by_hand(const struct weir_plan *plan, unsigned int group)
{
	return group != WEIR_DEFAULT_GROUP && plan->groups[group].name[0] &&
	       !plan->groups[group].learned;
}

/* These change only the copy, which is yet to be published. The first returns an index. */
int group_create(struct service *service, const char *name);
/* A list is joined by commas. That of queues may be "none". */
int group_take_types(struct service *service, unsigned int group, const char *list);
int group_take_queues(struct service *service, unsigned int group, const char *list);

int group_delete(struct service *service, const char *name);
