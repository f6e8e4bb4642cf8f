/* SPDX-License-Identifier: MIT */
/* Adding, draining and deleting a server's queues. */
#pragma once

#include "control/service/queue_names.h"
#include "control/service/services.h"

/* How long a server gets to answer ARP, and how often that is looked at. */
#define RESOLVE_PATIENCE_NS (1500 * NS_PER_MS)
#define RESOLVE_POLL_MS	    5

/*
 * Queues that exist already are put back into use. Returns 1, with last_error() saying why, if the
 * server does not answer yet; the controller then takes it into use when it does.
 */
int backend_add(struct service *service, const struct backend *backend);
int backend_drain(struct service *service, const struct backend *backend);
/* Drains first, and waits for the replies that are still to come. */
int backend_delete(struct service *service, const struct backend *backend);
int backend_delete_queues(struct service *service, const bool *chosen);

/*
 * For a service that is only described, as by a file, and is in no map. Adds the queues to that
 * server, or with 0 to a new one. Returns the server's number.
 */
int backend_define(struct service *service, const struct backend *backend, int server);
