/* SPDX-License-Identifier: MIT */
/*
 * A service's replicas: which of them are current, and which of those is the first. That is kept in
 * the pinned queues. A replica is made stale there before any write is acknowledged without it, and
 * becomes current again by being flushed.
 */
#pragma once

#include "control/replicas/link.h"
#include "control/replicas/replicas.h"
#include "layout/replicas.h"

/* What all services share. */
struct replica_tools {
	struct state state; /* opened apart from the controller's, for a lock of its own */
	struct replicas_owner owner;
	int epoll_fd;
	const struct weir_board *board;
	struct service *service; /* a working copy, for a moment at a time */
	struct draft draft;
};

enum replica_news {
	NEWS_NONE,
	NEWS_FAILED, /* it is to be left out, unless it is the only current one */
	NEWS_UNSAFE, /* it is to be flushed in any case */
	NEWS_FLUSHED,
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
	enum replica_news news; /* which is yet to be pinned */
	const char *trouble;

	/* While it is stale. */
	struct replica_link link;
	uint64_t flush_at_ns;
	uint64_t awaited_until_ns;
	bool was_away; /* it has failed to answer, so old requests may still wait in its sockets */
	bool move_on;  /* to another of its queues */
	bool complained; /* of its refusal to flush */
};

#define NO_REPLICA (-1)

struct roster {
	struct replica_tools *tools;
	__u32 index;
	struct weir_service config;
	struct replica replicas[WEIR_MAX_REPLICAS];
	int places; /* how many of those have ever been used */
	int first;
	uint64_t version; /* rises when a replica ceases to be current, or to be the first */
	bool pinned;	  /* until it is, no write may go on */
	bool moves_flush;
	uint64_t flush_at_ns;
};

static inline bool is_current(const struct replica *replica)
{
	return replica->exists && !replica->stale;
}

void roster_init(struct roster *roster, struct replica_tools *tools, __u32 index);
void roster_free(struct roster *roster);

/* Takes in what commands and probes have changed, and pins what follows from it. */
void roster_update(struct roster *roster);
/* For a link that has FAILED or is UNSAFE. */
void roster_report(struct roster *roster, int replica, const struct replica_link *link);
/* Pins when a delayed flush is due, or with 0 that none is. */
void roster_set_flush(struct roster *roster, uint64_t at_ns);

/* Flushes stale replicas. Returns when to call again. */
uint64_t roster_recover(struct roster *roster, uint64_t now);
/* Whether a replica is about to become current, so that a write had better wait than miss it. */
bool roster_awaits(const struct roster *roster, uint64_t now);
bool roster_can_serve(const struct roster *roster);
