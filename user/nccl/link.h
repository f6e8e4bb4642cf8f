/* SPDX-License-Identifier: MIT */
/*
 * One end of a link, which carries messages one way and in order.
 *
 * The first stream has each message's length, and usually its bytes too. It moves when the caller
 * tests a request. Where one TCP stream or one core cannot fill the network, a link has further
 * streams, and threads that move them. Both ends then cut a long message into the same pieces.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* NCCL's limits for its own sockets. */
#define LINK_MOST_THREADS 16
#define LINK_MOST_STREAMS 64

struct link_shape {
	unsigned int threads, further_streams; /* both are 0, or neither */
};

struct link;
struct message;

/* NULL if memory runs out. */
struct link *link_new(struct link_shape shape, bool sends);
/* Takes the descriptor of the next stream, and says whether the link now has them all. */
bool link_add_stream(struct link *link, int fd);
unsigned int link_streams(const struct link *link);

/* A receiver gives the room that it has. NULL if too many messages are in flight. */
struct message *link_post(struct link *link, void *data, uint32_t size);
/* -EINPROGRESS until the message has gone or come. Then it gives its size, and frees it. */
int link_test(struct message *message, uint32_t *size);

/* Fails any messages in flight, and returns once no thread uses their memory. */
void link_cancel(struct link *link);
void link_free(struct link *link);
