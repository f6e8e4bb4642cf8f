/* SPDX-License-Identifier: MIT */
/* A socket to one replica, with one request at a time, which it repeats until it is answered. */
#pragma once

#include "control/replicas/message.h"
#include "layout/box.h"

enum replica_socket_state {
	SOCKET_IDLE,
	SOCKET_WAITING,
	SOCKET_ANSWERED,
	SOCKET_UNANSWERED, /* no whole reply came, which says nothing against the replica */
	SOCKET_FAILED,	   /* the replica cannot be reached */
	SOCKET_UNSAFE,	   /* the replica may hold what it should not */
};

struct sending {
	bool once;   /* it must not be repeated */
	bool stores; /* a success has the item's new token */
	bool small;  /* a reply that would not fit into a request is of no use */
};

/* All zeros is a closed one. */
struct replica_socket {
	enum replica_socket_state state;
	struct message reply;
	bool repeated;	      /* the reply is not to the first copy of the request */
	const char *reason;   /* for FAILED or UNSAFE, as in "it has restarted" */
	uint64_t deadline_ns; /* while it waits */

	bool open;
	int fd;
	struct weir_path path;
	struct message request;
	struct sending sending;
	uint16_t first_id, next_id; /* each copy of a request has an id of its own */
	uint16_t settled_id;	    /* the outcome of every store with a lower id is known */
	uint64_t highest_token;
	/* The reply so far. */
	bool heard;
	uint16_t reply_id, part_count, missing;
	struct message *parts;
};

/* Replies make epoll_fd readable, with sock as the event's ptr. */
void replica_socket_send(struct replica_socket *sock, int epoll_fd, const struct weir_path *path,
			 struct slice request, struct sending sending);
void replica_socket_receive(struct replica_socket *sock);
/* Repeats the request, or gives up, if that is due. Returns when to call again, or UINT64_MAX. */
uint64_t replica_socket_tick(struct replica_socket *sock, uint64_t now);
/* Puts the reply aside, and waits a little for one to another copy of the request. */
void replica_socket_await_other(struct replica_socket *sock);
void replica_socket_close(struct replica_socket *sock);
