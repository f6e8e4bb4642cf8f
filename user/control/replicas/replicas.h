/* SPDX-License-Identifier: MIT */
/*
 * Serving the requests of replicated memcached services that the XDP program leaves to the
 * controller. docs/services/replicas.md says what clients can count on. Use it from one thread,
 * which must not hold the state's lock.
 */
#pragma once

#include "control/state/state.h"

struct replicas_owner {
	void *context;
	/* A whole UDP payload for the client. A request may get any number of them. */
	void (*reply)(void *context, void *client, const void *datagram, size_t length);
	/*
	 * Once for each request that was taken. err is as for replicas_take(), or -ETIMEDOUT if an
	 * answer was lost, or -ECANCELED at the close.
	 */
	void (*finish)(void *context, void *client, int err);
	void (*log)(void *context, const char *sentence);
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
 * Copies a request, to be served after the earlier ones from that address. The owner may hear of
 * it before this returns. Fails with -EBADMSG if it is no whole request, -EHOSTUNREACH if no
 * replica is in use, and -ENOBUFS if too many wait.
 */
int replicas_take(struct replicas *replicas, __u32 service, const struct weir_endpoint *from,
		  void *client, const void *payload, size_t length);
