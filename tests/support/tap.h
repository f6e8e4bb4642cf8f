/* SPDX-License-Identifier: MIT */
/*
 * The real weir_batch on a tap device, beside a box's XDP program and on the same state.
 * BPF_PROG_TEST_RUN can make no batch and shows no clone. A tap takes batches as a virtio device
 * does, runs the program before the write returns, and gives back all that the program sent.
 */
#pragma once

#include "support/box.h"

/* The most UDP payload that a batch can have, with either family and some options. */
#define TAP_MAX_BATCH 65024

/* What lies between the box and those that it sends to. */
enum tap_link {
	TAP_MEMORY, /* a veth: batches arrive whole, and are cut at their IP length */
	TAP_BRIDGE, /* a veth, beyond which a device splits each batch to its very end */
	TAP_WIRE,   /* the box's own device splits them so */
	TAP_LINKS
};

struct tap {
	const struct box *box;
	int fd;
	unsigned int ifindex;
	enum tap_link link;
	bool has_batches; /* a tap has had batches of UDP since Linux 6.2 */
};

struct tap_style {
	/* A batch's checksum must be deferred. Only of such a packet does the kernel vouch here. */
	struct frame_style frame;
	size_t step;	       /* the length of each datagram but the last, or 0 for just one */
	size_t surplus;	       /* so many of the last bytes lie beyond the IP length */
	bool headers_in_pages; /* as some drivers leave them. Not for a deferred checksum */
};

void tap_open(struct tap *tap, const struct box *box);
void tap_close(struct tap *tap);
void tap_set_link(struct tap *tap, enum tap_link link);

/* Sends to the box, from path->peer. Without has_batches, a batch's datagrams go one by one. */
void tap_send(const struct tap *tap, const struct weir_path *path, const void *payload,
	      size_t length, struct tap_style style);

/* Forgets what the box has sent, which a failed test may have left unread. */
void tap_discard(const struct tap *tap);

typedef void tap_receiver(void *context, const struct frame_view *datagram);

/*
 * Hands over each datagram that the box has sent, as a socket would get it, having checked its
 * headers and its UDP checksum. Returns how many frames they came in.
 */
size_t tap_receive(const struct tap *tap, tap_receiver *receiver, void *context);
