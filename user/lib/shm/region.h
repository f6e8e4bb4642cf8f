/* SPDX-License-Identifier: MIT */
/*
 * The memory that a host's ranks share with their hub. Each has a tray: a packet for every slot,
 * and a queue of the slots that it has filled. A rank's tray holds its contributions, and the hub's
 * the results. A slot is filled again only after all have answered it, so no queue overflows and
 * nothing needs a lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/error.h"
#include "common/packet.h"
#include "lib/base/fork_safe_fd.h"

struct posting {
	__u16 slot;
	__u16 length; /* of the payload */
};

struct mailbox {
	_Atomic uint64_t posted;
	atomic_bool asleep;	/* its owner needs a byte on its socket to see anything new */
	atomic_uint cause;	/* a rank's: an enum weir_cause, should its socket close */
	atomic_uint timeout_ms; /* a rank's */
	atomic_uint beats;	/* a guest's: rises while its process runs */
	atomic_uint settled;	/* a rank's: see the transport's settle() */
	_Alignas(WEIR_LINE) struct posting queue[];
};

struct region_header {
	_Atomic uint64_t beats; /* rises while the hub's process runs */
	_Atomic uint64_t bytes_sent, bytes_received, retransmissions;
	unsigned int leader;
	atomic_int failure;
	char failure_text[ERROR_LEN];
};

struct region {
	struct region_header *bulletin; /* the start of the memory */
	size_t bytes, tray_bytes, queue_bytes, packet_bytes;
	unsigned int slots, places;
};

/* Whether this process may make the memory for so many ranks, whatever terms the box sets. */
bool region_fits(unsigned int places, unsigned int stripes);
/* Close memory whether or not this succeeds. */
int region_create(struct region *commons, const struct session *session, unsigned int places,
		  struct private_fd *memory);
int region_map(struct region *commons, const struct session *session, unsigned int places, int fd);
void region_unmap(struct region *commons);

/* The hub's place is the one after the last rank's. */
struct mailbox *region_tray(const struct region *commons, unsigned int place);
struct weir_hdr *region_packet(const struct region *commons, struct mailbox *tray,
			       unsigned int slot);

void region_post(const struct region *commons, struct mailbox *tray, struct posting posting);
/* Gives the posting after those that *seen counts, if there is one. */
bool region_next(const struct region *commons, struct mailbox *tray, uint64_t *seen,
		 struct posting *posting);

/* Safe in a signal handler. */
void region_wake(struct mailbox *tray, int socket);
/* Reads the bytes that woke it. Returns false once the other end has closed. */
bool region_drain(int socket);
