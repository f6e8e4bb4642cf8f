/* SPDX-License-Identifier: MIT */
/*
 * The messages between a host's ranks and their leader. They meet at an abstract Unix socket. Such
 * a name belongs to a network namespace, so exactly the ranks that share a NIC can find it.
 */
#pragma once

#include <sys/un.h>

#include "common/error.h"
#include "common/packet.h"
#include "lib/base/fork_safe_fd.h"
#include "lib/base/options.h"

enum host_message_kind {
	HOST_MESSAGE_HELLO,  /* a rank's first message, and its answer to the next two */
	HOST_MESSAGE_CHECK,  /* the job's members have changed, so all must show that they run */
	HOST_MESSAGE_REPORT, /* why the sender's join has not succeeded, so far or for good */
	HOST_MESSAGE_ALONE,  /* the rank must join for itself */
	HOST_MESSAGE_LEAD,  /* the group is full. The rank leads the next, with the listening socket
			     */
	HOST_MESSAGE_START, /* the run has started. The shared memory's descriptor comes with it */
};

struct host_message {
	enum host_message_kind kind;
	unsigned int rank;    /* the sender's */
	unsigned int check;   /* a check's number; in a hello, that of the latest check */
	unsigned int threads; /* in a hello: as in struct options */
	int err;	      /* in a report; 0 while the join goes on */
	char text[ERROR_LEN / 2];
	unsigned int index, count; /* in a start: the rank's mailbox, and how many ranks have one */
	struct session session;
};

/*
 * Makes the nth socket name of a launch, and returns its length. Ranks get the same names only if
 * they have the same user, key and boxes, and a library with the same layout of shared memory.
 */
socklen_t host_message_address(const struct options *options, unsigned int nth,
			       struct sockaddr_un *address);
bool host_message_peer_is_own_user(int socket);

/* Passes a descriptor along with it, unless fd is -1. */
bool host_message_send(int socket, const struct host_message *message, int fd);
/* Sends last_error(). */
void host_message_send_report(int socket, unsigned int rank, int err);
/*
 * Fails with -EAGAIN, or with -EPIPE once the peer has gone. The single byte that wakes a reducer
 * reads as a hello. A descriptor that came with the message goes to fd, unless that is NULL.
 */
int host_message_receive(int socket, struct host_message *message, struct fork_safe_fd *fd);
