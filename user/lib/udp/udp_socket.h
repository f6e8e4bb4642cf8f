/* SPDX-License-Identifier: MIT */
/* A worker's UDP socket to a box. It sends with segmentation offload and receives with GRO. */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

#include "common/address.h"
#include "lib/base/fork_safe_fd.h"

/* The most packets that udp_socket_send() takes at once. */
#define UDP_SOCKET_BATCH 128
/* The size that it asks for, for each of its two buffers. The kernel may give less. */
#define UDP_SOCKET_BUFFER_BYTES (4 << 20)

typedef void udp_socket_receiver(void *context, void *packet, size_t length);

struct udp_socket {
	struct fork_safe_fd socket;
	struct weir_endpoint box;
	unsigned int segments;	    /* how many packets one segmented send may hold */
	unsigned int batch_slots;   /* see batches.h; 0 if batches may be cut anywhere */
	unsigned int most_messages; /* that the next udp_socket_receive() reads */
	bool takes_turns; /* with other sockets, so each reading takes only about a batch */
	bool marked;	  /* a packet has come with an ECN mark. The caller clears this */
	bool muted;	  /* udp_sockets_wait() and udp_sockets_check() leave it out */
	bool readable;	  /* as udp_sockets_check() found */
	bool owns_buffers;
	void *buffers;
	int last_errno; /* the network's latest error, kept to explain a silence */
};

int udp_socket_open(struct udp_socket *udp, const struct weir_endpoint *box);
/* The same with the receive buffers of another socket, which one thread reads in turn with it. */
int udp_socket_open_beside(struct udp_socket *udp, const struct weir_endpoint *box,
			   const struct udp_socket *other);
void udp_socket_close(struct udp_socket *udp);

/* The largest payload that the route allows. The path may allow less. */
unsigned int udp_socket_max_payload(const struct udp_socket *udp);
/* How many packets of that payload size can wait in the socket's SO_RCVBUF or SO_SNDBUF. */
unsigned int udp_socket_capacity(const struct udp_socket *udp, int buffer, unsigned int payload);

/* What cannot be sent is lost, as it might be anywhere on the way. */
void udp_socket_send(struct udp_socket *udp, const struct iovec *packets, size_t count);
/* Unlike udp_socket_send(), this is safe in any thread and in a signal handler. */
void udp_socket_send_one(const struct udp_socket *udp, const void *packet, size_t length);

/* Passes on the packets that have arrived, and says whether there were any. */
bool udp_socket_receive(struct udp_socket *udp, udp_socket_receiver *receiver, void *context);
/* Waits for a packet, the deadline or wake_fd, which may be -1. Says whether that is readable. */
bool udp_sockets_wait(const struct udp_socket *sockets, unsigned int count, int wake_fd,
		      uint64_t deadline_ns);

/* Finds the sockets that may have packets, with fewer system calls than trying each would take. */
void udp_sockets_check(struct udp_socket *sockets, unsigned int count);

static inline bool udp_socket_wait(const struct udp_socket *udp, int wake_fd, uint64_t deadline_ns)
{
	return udp_sockets_wait(udp, 1, wake_fd, deadline_ns);
}
