/* SPDX-License-Identifier: MIT */
/*
 * A station is a socket, the requests read from it that wait, and the workers that serve them. It
 * decides who runs what. Every server mode is an arrangement of stations.
 */
#pragma once

#include <pthread.h>

#include "lib/rpc/rpc_assembly.h"

#define RPC_TYPES 256

/* Each line's own limit, so that a flood of one group's requests leaves room for the others. */
#define RPC_LINE_PARTS 8192

struct rpc_worker {
	struct weir_rpc_server *server;
	struct rpc_worker_pool *station;
	unsigned int index, group;
	pthread_t thread;
	struct private_fd wake;
	uint8_t *reply;
	struct rpc_message *request; /* NULL while it is idle; under the station's lock */
};

/* One group's waiting requests, oldest first. */
struct rpc_line {
	struct rpc_message *first, *last;
	unsigned int parts;
};

struct rpc_worker_pool {
	struct private_fd socket;
	bool bounces;
	struct rpc_worker *workers; /* in the order of their groups, which is cheapest first */
	unsigned int worker_count;
	uint8_t group_of[RPC_TYPES];

	pthread_mutex_t lock;	     /* over the rest */
	struct rpc_worker *listener; /* the one idle worker that a datagram wakes */
	struct rpc_line lines[RPC_TYPES];
	uint8_t queue_tier;
	bool bounce_due; /* a waiting request may be above queue_tier */
	struct weir_rpc_stats stats;
	struct rpc_assembly assembly;
	struct rpc_datagram batch[RPC_BATCH];
};

/* Gives worker->request, waiting for it once if need be. NULL: woken with none, so ask again. */
const struct rpc_message *rpc_worker_pool_next(struct rpc_worker *worker);
/* Answers the worker's request with length bytes of worker->reply, and frees it. */
void rpc_worker_pool_finish(struct rpc_worker *worker, size_t length, uint64_t took_ns);

void rpc_worker_pool_add_stats(struct rpc_worker_pool *station, struct weir_rpc_stats *sum);
/* Frees the requests that were never started. The workers must have ended. */
void rpc_worker_pool_clear(struct rpc_worker_pool *station);
