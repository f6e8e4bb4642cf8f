/* SPDX-License-Identifier: MIT */
/* Queues as users name them: one, or a range of one server's, which is a backend. */
#pragma once

#include "common/address.h"
#include "control/state/records.h"

/* Stands for the address in the name of an offloaded NIC's receive queue. */
#define RECEIVE_QUEUE_PREFIX "rx:"

struct address_text queue_text(const struct weir_queue *queue);

struct backend {
	struct weir_endpoint first;
	unsigned int last_port;
	unsigned int first_cpu, last_cpu; /* WEIR_ANY_CPU if none is named */
	bool receive_queues; /* the ports number a NIC's queues, and there is no address */
};

int backend_parse(const char *text, struct backend *backend);
/* Marks the backend's queues in chosen, of WEIR_MAX_QUEUES entries. Fails if one is missing. */
int backend_select(const struct service *service, const struct backend *backend, bool *chosen);

unsigned int backend_size(const struct backend *backend);
bool backend_shares_port(const struct backend *backend);
/* The backend's nth queue, as far as its name tells. */
struct weir_queue backend_queue(const struct backend *backend, unsigned int n);
bool queue_is_named(const struct weir_queue *queue, const struct weir_queue *name);
/* Marks the service's queues of that name, and returns one's index, or -1. */
int queues_mark_named(const struct service *service, const struct weir_queue *name, bool *chosen);
