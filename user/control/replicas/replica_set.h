/* SPDX-License-Identifier: MIT */
/*
 * A service's replicas: which of them are current, and which of those is the first. That is saved
 * in the pinned queues. A replica is made stale there before any write is acknowledged without it,
 * and becomes current again by being flushed.
 */
#pragma once

#include "control/replicas/replica_socket.h"
#include "control/state/state.h"
#include "control/sys/logger.h"
#include "layout/replicas.h"

/* What all services share. */
struct replica_env {
	struct state state; /* opened apart from the controller's, for a lock of its own */
	const struct logger *logger;
	int epoll_fd;
	const struct weir_board *board;
	struct service *service; /* a working copy, for a moment at a time */
	struct draft draft;
};

enum replica_event {
	EVENT_NONE,
	EVENT_FAILED, /* it is to be left out, unless it is the only current one */
	EVENT_UNSAFE, /* it is to be flushed in any case */
	EVENT_FLUSHED,
};

/* How well a queue can serve. A replica is as good as its best. */
enum fitness {
	FITNESS_DRAINED,
	FITNESS_DOWN,
	FITNESS_UP,
};

struct replica {
	bool exists, stale;
	__u32 server;
	enum fitness fitness;
	unsigned int queue; /* the one that the box asks */
	struct weir_path path;
	enum replica_event event; /* for the next update to act on */
	const char *reason;

	/* While it is stale. */
	struct replica_socket sock;
	uint64_t flush_at_ns;	   /* when to try again */
	uint64_t awaited_until_ns; /* writes wait for its flush until then */
	bool was_silent; /* it has failed to answer, so old requests may still wait in its sockets
			  */
	bool try_next_queue; /* the one in use has failed */
	bool refusal_logged; /* its refusal to flush has been logged */
};

#define NO_REPLICA (-1)

struct replica_set {
	struct replica_env *env;
	__u32 index;
	struct weir_service config;
	struct replica replicas[WEIR_MAX_REPLICAS];
	int places; /* how many of those have ever been used */
	int first;
	uint64_t version; /* rises when a replica ceases to be current, or to be the first */
	bool saved;	  /* the pinned state agrees with this; until then no write may go on */
	bool moves_flush; /* the next update saves flush_at_ns */
	uint64_t flush_at_ns;
};

static inline bool is_current(const struct replica *replica)
{
	return replica->exists && !replica->stale;
}

void replica_set_init(struct replica_set *set, struct replica_env *env, __u32 index);
void replica_set_free(struct replica_set *set);

/* Takes in what commands and probes have changed, and saves what follows from it. */
void replica_set_update(struct replica_set *set);
/* For a replica whose socket is FAILED or UNSAFE. */
void replica_set_report(struct replica_set *set, int replica, const struct replica_socket *sock);
/* Saves when a delayed flush is due, or with 0 that none is. */
void replica_set_delay_flush(struct replica_set *set, uint64_t at_ns);

/* Flushes stale replicas. Returns when to call again. */
uint64_t replica_set_recover(struct replica_set *set, uint64_t now);
/* Whether a replica is about to become current, so that a write had better wait than miss it. */
bool replica_set_awaits(const struct replica_set *set, uint64_t now);
bool replica_set_can_serve(const struct replica_set *set);
