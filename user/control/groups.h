/* SPDX-License-Identifier: MIT */
/* Groups that the user sets by hand: these types go to those queues. */
#ifndef WEIR_CONTROL_GROUPS_H
#define WEIR_CONTROL_GROUPS_H

#include "control/services.h"

/* types and queues are lists joined by commas. */
int group_add(struct service *service, const char *name, const char *types, const char *queues);
int group_delete(struct service *service, const char *name);

#endif
