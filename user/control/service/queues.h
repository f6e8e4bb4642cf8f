/* SPDX-License-Identifier: MIT */
/* One queue's entries in the maps. */
#pragma once

#include "control/service/queue_names.h"

/* Makes an unused queue the service's. It exists once saved, and gets requests once published. */
int queue_prepare(struct service *service, unsigned int index, const struct weir_queue *queue);
int queue_save(const struct service *service, unsigned int index);

/* These change all the chosen queues in one step. chosen has WEIR_MAX_QUEUES entries. */
int queues_save(const struct service *service, const bool *chosen);
int queues_destroy(struct service *service, const bool *chosen);
/* Removes the queues of services that are gone, and all that unused queues have left. */
int queues_sweep(const struct state *state);

/* The requests that are waiting for a reply and have not timed out. */
int queue_outstanding(const struct state *state, unsigned int index);
__u64 served_total(const struct weir_served *served);
