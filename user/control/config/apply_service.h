/* SPDX-License-Identifier: MIT */
/* Making a service in the maps like one that is described, while it serves. */
#pragma once

#include "control/service/services.h"

/* Returns the index of the service's queue that is like that of another service, or -1. */
int service_find_queue(const struct service *service, const struct weir_queue *like);
/* The same, but a socket that was deleted from among those of one port still counts. */
bool service_has_queue(const struct service *service, const struct weir_queue *like);

/* Whether apply_service() can do it. If not, the service must be deleted and added. */
bool service_can_become(const struct service *service, const struct service *wanted);
/*
 * Adds the queues that it lacks, and then switches settings, queues and groups in one step. Queues
 * that are not wanted are left drained. If it is as wanted already, nothing is written.
 */
int apply_service(struct service *service, const struct service *wanted);
/* Deletes the queues that are not wanted, once their replies have come. */
int service_delete_unwanted(struct service *service, const struct service *wanted);
