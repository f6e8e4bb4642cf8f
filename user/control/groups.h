/* SPDX-License-Identifier: MIT */
/* Groups that the user sets by hand: these types go to those queues. */
#ifndef WEIR_CONTROL_GROUPS_H
#define WEIR_CONTROL_GROUPS_H

#include "control/services.h"

/* Marks in chosen, of WEIR_MAX_TYPES entries, the types of a list that is joined by commas. */
int types_select(struct service *service, const char *list, bool *chosen);

/* types and queues are lists joined by commas. */
int group_add(struct service *service, const char *name, const char *types, const char *queues);
int group_delete(struct service *service, const char *name);

#endif
