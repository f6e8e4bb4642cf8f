/* SPDX-License-Identifier: MIT */
/* The diverted requests that the controller holds, in each client's order. It does no I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "layout/slow_path.h"

struct held_request {
	STAILQ_ENTRY(held_request) next;
	size_t length;
	uint64_t asked_ns; /* when the firewall was asked about it, or 0 */
	struct weir_resume head;
	__u8 payload[];
};

/* A client's socket, as one service sees it. */
struct held_client {
	struct weir_path back; /* only its endpoints, until a request has been run */
	__u32 service;
	unsigned int writes; /* no longer held, but still being replicated */
	uint64_t run_at;     /* when to try its first request */
	STAILQ_HEAD(, held_request) requests;
	TAILQ_ENTRY(held_client) turn;
};

struct held {
	void *clients; /* a search tree */
	size_t bytes;
	TAILQ_HEAD(, held_client) turns; /* the clients that have requests */
};

void held_init(struct held *held);
void held_free(struct held *held);

/* Copies a request in behind its client's others. Returns false if there is no room. */
bool held_add(struct held *held, const struct weir_resume *head, const void *payload,
	      size_t length);
/* Notes that the firewall has let a client in. Returns false if no request was waiting for that. */
bool held_admit(struct held *held, const struct weir_path *back);
void held_remove_first(struct held *held, struct held_client *client);

static inline bool held_is_idle(const struct held_client *client)
{
	return STAILQ_EMPTY(&client->requests) && !client->writes;
}

/* Frees the client if it is idle. */
void held_release(struct held *held, struct held_client *client);
