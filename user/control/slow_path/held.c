// SPDX-License-Identifier: MIT
#include "control/slow_path/held.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HELD_BYTES (64 << 20)

_Static_assert(offsetof(struct held_request, payload) ==
		       offsetof(struct held_request, head) + sizeof(struct weir_resume),
	       "the program takes the two as one packet");

static int compare_clients(const void *one, const void *other)
{
	const struct weir_path *a = &((const struct held_client *)one)->back;
	const struct weir_path *b = &((const struct held_client *)other)->back;

	return memcmp(&a->peer, &b->peer, sizeof(a->peer)) ?:
		       memcmp(&a->local, &b->local, sizeof(a->local));
}

void held_init(struct held *held)
{
	*held = (struct held){ 0 };
	TAILQ_INIT(&held->turns);
}

void held_free(struct held *held)
{
	while (!TAILQ_EMPTY(&held->turns))
		held_remove_first(held, TAILQ_FIRST(&held->turns));
	tdestroy(held->clients, free);
	held_init(held);
}

static struct held_client *find(const struct held *held, const struct weir_path *back)
{
	const struct held_client wanted = { .back = *back };
	struct held_client **found = tfind(&wanted, &held->clients, compare_clients);

	return found ? *found : NULL;
}

static struct held_client *find_or_add(struct held *held, const struct weir_path *back)
{
	struct held_client *client = find(held, back);

	if (client)
		return client;
	client = malloc(sizeof(*client));
	if (!client)
		return NULL;
	*client = (struct held_client){ .back = *back };
	STAILQ_INIT(&client->requests);
	if (tsearch(client, &held->clients, compare_clients))
		return client;
	free(client);
	return NULL;
}

bool held_add(struct held *held, const struct weir_resume *head, const void *payload, size_t length)
{
	const size_t size = sizeof(struct held_request) + length;
	struct held_request *request = held->bytes + size <= MAX_HELD_BYTES ? malloc(size) : NULL;
	struct held_client *client = request ? find_or_add(held, &head->path) : NULL;

	if (!client) {
		free(request);
		return false;
	}
	*request = (struct held_request){ .length = length, .head = *head };
	memcpy(request->payload, payload, length);
	if (STAILQ_EMPTY(&client->requests))
		TAILQ_INSERT_TAIL(&held->turns, client, turn);
	STAILQ_INSERT_TAIL(&client->requests, request, next);
	held->bytes += size;
	return true;
}

bool held_admit(struct held *held, const struct weir_path *back)
{
	struct held_client *client = find(held, back);
	struct held_request *request = client ? STAILQ_FIRST(&client->requests) : NULL;

	if (!request || !request->asked_ns)
		return false;
	request->head.admitted = true;
	client->run_at = 0;
	return true;
}

void held_remove_first(struct held *held, struct held_client *client)
{
	struct held_request *request = STAILQ_FIRST(&client->requests);

	STAILQ_REMOVE_HEAD(&client->requests, next);
	held->bytes -= sizeof(*request) + request->length;
	free(request);
	if (STAILQ_EMPTY(&client->requests))
		TAILQ_REMOVE(&held->turns, client, turn);
}

void held_release(struct held *held, struct held_client *client)
{
	if (!held_is_idle(client))
		return;
	tdelete(client, &held->clients, compare_clients);
	free(client);
}
