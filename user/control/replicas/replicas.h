/* SPDX-License-Identifier: MIT */
/*
 * This folder runs the requests of replicated memcached services that the XDP program leaves to the
 * controller: writes, and reads of cas tokens. docs/services/replicas.md says what clients can
 * count on. Use it from one thread, which must not hold the state's lock.
 *
 *   replicas        queues each client's requests, and keeps writes to one key in order
 *   syntaxes        splits a request into commands (command.h), by text.c, meta.c or binary.c
 *   executor        runs one command on the first replica, and copies the result to the others
 *   replica_set     knows which replicas are current, and flushes the stale ones
 *   replica_socket  sends one request to one replica, and repeats it until it is answered
 *   message         byte strings for all of these
 */
#pragma once

#include "control/state/state.h"
#include "control/sys/logger.h"

struct replicas_owner {
	void *context;
	/* Sends a UDP payload to the client. A request may get any number of them. */
	void (*reply)(void *context, void *client, const void *datagram, size_t length);
	/* Called once for each request that was taken. err is 0, or as for replicas_take(), or
	 * -ETIMEDOUT if an answer was lost, or -ECANCELED at the close. */
	void (*finish)(void *context, void *client, int err);
	const struct logger *logger;
};

struct replicas;

/* Close it whether or not this succeeds. */
int replicas_open(struct replicas **opened, const struct state *state,
		  const struct replicas_owner *owner);
void replicas_close(struct replicas *replicas);

/* Whenever this descriptor is readable, call replicas_run(). */
int replicas_fd(const struct replicas *replicas);
void replicas_run(struct replicas *replicas);

/*
 * Copies a request, to be served after the earlier ones from that address. The owner's functions
 * may be called before this returns. Fails with -EBADMSG if it is no whole request, -EHOSTUNREACH
 * if no replica is in use, and -ENOBUFS if too many wait.
 */
int replicas_take(struct replicas *replicas, __u32 service, const struct weir_endpoint *from,
		  void *client, const void *payload, size_t length);
