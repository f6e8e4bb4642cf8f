/* SPDX-License-Identifier: MIT */
/*
 * A socket, the requests read from it that wait, and the workers that serve them. A server has one
 * such pool for each worker, or one for all. With reservations the workers are in groups, from the
 * cheapest types to the costliest, and a worker may also run the types of cheaper groups.
 */
#pragma once

#include <pthread.h>

#include "lib/rpc/rpc_assembly.h"

#define RPC_TYPES 256

/* The limit is for each group, so that a flood of one's requests leaves room for the others. */
#define RPC_WAITING_PARTS 8192

struct rpc_worker {
	struct weir_rpc_server *server;
	struct rpc_worker_pool *pool;
	unsigned int index, group;
	pthread_t thread;
	struct fork_safe_fd wake;
	uint8_t *reply;
	struct rpc_message *request; /* NULL while it is idle; under the pool's lock */
};

/* One group's waiting requests, oldest first. */
struct rpc_wait_list {
	struct rpc_message *first, *last;
	unsigned int parts;
};

struct rpc_worker_pool {
	struct fork_safe_fd socket;
	bool bounces;
	struct rpc_worker *workers; /* in the order of their groups, which is cheapest first */
	unsigned int worker_count;
	uint8_t group_of[RPC_TYPES];

	pthread_mutex_t lock;	   /* for all below */
	struct rpc_worker *reader; /* the one idle worker that a datagram wakes */
	struct rpc_wait_list waiting[RPC_TYPES];
	uint8_t queue_tier; /* the cost that the box last said this queue is meant for */
	bool bounce_due;    /* a waiting request may be above queue_tier */
	struct weir_rpc_stats stats;
	struct rpc_assembly assembly;
	struct rpc_datagram batch[RPC_BATCH];
};

/* Returns the worker's next request, waiting once if need be. After NULL, ask again. */
const struct rpc_message *rpc_worker_pool_next(struct rpc_worker *worker);
/* Answers the worker's request with length bytes of worker->reply, and frees it. */
void rpc_worker_pool_finish(struct rpc_worker *worker, size_t length, uint64_t took_ns);

void rpc_worker_pool_add_stats(struct rpc_worker_pool *pool, struct weir_rpc_stats *sum);
/* Frees the requests that were never started. The workers must have ended. */
void rpc_worker_pool_clear(struct rpc_worker_pool *pool);
