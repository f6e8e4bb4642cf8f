/* SPDX-License-Identifier: MIT */
/* A socket to one replica, with one request at a time, which it repeats until it is answered. */
#pragma once

#include "control/replicas/message.h"
#include "layout/box.h"

enum replica_link_state {
	LINK_IDLE,
	LINK_WAITING,
	LINK_ANSWERED,
	LINK_UNANSWERED, /* no whole reply came, which says nothing against the replica */
	LINK_FAILED,	 /* the replica cannot be reached */
	LINK_UNSAFE,	 /* the replica may hold what it should not */
};

struct sending {
	bool once;   /* it must not be repeated */
	bool stores; /* a success has the item's new token */
	bool small;  /* a reply that would not fit into a request is of no use */
};

/* All zeros is a closed one. */
struct replica_link {
	enum replica_link_state state;
	struct message reply;
	bool repeated;	      /* the reply is not to the first copy of the request */
	const char *trouble;  /* says what FAILED or UNSAFE means, as in "it restarted" */
	uint64_t deadline_ns; /* while it waits */

	bool open;
	int fd;
	struct weir_path path;
	struct message request;
	struct sending sending;
	uint16_t first_id, next_id; /* each copy of a request has an id of its own */
	uint16_t settled_id;	    /* what became of the stores before this one is known */
	uint64_t highest_token;
	/* The reply so far. */
	bool heard;
	uint16_t reply_id, part_count, missing;
	struct message *parts;
};

/* Replies make epoll_fd readable, with the link as the event's ptr. */
void replica_link_send(struct replica_link *link, int epoll_fd, const struct weir_path *path,
		       struct slice request, struct sending sending);
void replica_link_receive(struct replica_link *link);
/* Repeats the request, or gives up, if that is due. Returns when to call again, or UINT64_MAX. */
uint64_t replica_link_tick(struct replica_link *link, uint64_t now);
/* Puts the reply aside, and waits a little for one to another copy of the request. */
void replica_link_await_other(struct replica_link *link);
void replica_link_close(struct replica_link *link);
