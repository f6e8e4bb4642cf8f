/* SPDX-License-Identifier: MIT */
/*
 * What the ranks of one host say to their leader before the job runs. They meet at an abstract Unix
 * socket, and such a name belongs to a network namespace: just the ranks that share a NIC find it.
 */
#pragma once

#include <sys/un.h>

#include "common/error.h"
#include "common/packet.h"
#include "lib/base/fork_safe_fd.h"
#include "lib/base/options.h"

enum host_message_kind {
	HOST_MESSAGE_HELLO,	/* a guest's first, and its answer to the next two */
	HOST_MESSAGE_ROLL_CALL, /* the job's members have changed, and all must show that they run
				 */
	HOST_MESSAGE_NEWS,	/* why the sender's join has not succeeded, so far or for good */
	HOST_MESSAGE_ALONE,	/* the rank must join for itself */
	HOST_MESSAGE_WELCOME,	/* it brings the shared memory's descriptor */
};

struct host_message {
	enum host_message_kind kind;
	unsigned int rank;	/* the sender's */
	unsigned int roll_call; /* its number; in a hello, the latest's */
	int err;		/* news; 0 while there is hope */
	char text[ERROR_LEN / 2];
	unsigned int place, places; /* welcome */
	struct session session;
};

/*
 * The nth name of those that the ranks of one launch share, if they have one user and one layout of
 * all this. Returns its length.
 */
socklen_t host_message_address(const struct options *options, unsigned int nth,
			       struct sockaddr_un *address);
bool host_message_peer_is_own_user(int socket);

/* fd may be -1. */
bool host_message_send(int socket, const struct host_message *note, int fd);
/* Passes last_error() on. */
void host_message_send_news(int socket, unsigned int rank, int err);
/*
 * Fails with -EAGAIN, or -EPIPE once the peer has gone. The byte that wakes a rank reads as a
 * hello. fd, unless NULL, is opened if one came.
 */
int host_message_receive(int socket, struct host_message *note, struct private_fd *fd);
