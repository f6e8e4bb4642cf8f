/* SPDX-License-Identifier: MIT */
/*
 * The memory that a host's ranks share with their reducer: a header, a mailbox for each rank, and
 * one for the results. A mailbox has a packet for every slot, and a ring of postings that say which
 * its owner has filled. A slot is filled again only after its round has ended, so no ring can
 * overflow, and nothing needs a lock. Under a quorum an opening may end without a rank, whose
 * posting then comes too late. Its packet is not read, since it may be filling that again.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/error.h"
#include "common/packet.h"
#include "lib/base/fork_safe_fd.h"

struct posting {
	__u16 slot;
	__u16 length;	 /* of the payload */
	__u16 openings;	 /* from a rank: how many openings' results it has read */
	bool is_absence; /* it has no call to make yet, and has filled no packet */
};

struct mailbox {
	_Atomic uint64_t posted; /* how many postings there have been */
	atomic_bool asleep;	 /* its owner sleeps, and must be woken by a byte on its socket */

	/* These are used only in a rank's mailbox. */
	atomic_uint cause; /* the enum weir_cause to report if its socket closes */
	atomic_uint timeout_ms;
	atomic_uint beats;   /* rises while its process runs */
	atomic_uint settled; /* see transport_settle() */
	_Alignas(WEIR_LINE) struct posting queue[];
};

struct region_header {
	_Atomic uint64_t beats; /* rises while the reducer's process runs */
	_Atomic uint64_t bytes_sent, bytes_received, retransmissions;
	unsigned int leader;
	atomic_int failure;
	char failure_text[ERROR_LEN];
};

struct region {
	struct region_header *header; /* the start of the memory */
	size_t bytes, mailbox_bytes, queue_bytes, packet_bytes;
	unsigned int slots, postings, rank_count;
};

/* Whether this process may make the memory for so many ranks, whatever terms the box sets. */
bool region_fits(unsigned int count, unsigned int stripes);
/* Close memory whether or not these two succeed. The advice ends the sentence of a failure. */
int region_allocate(struct fork_safe_fd *memory, size_t bytes, const char *advice);
int region_create(struct region *region, const struct session *session, unsigned int count,
		  struct fork_safe_fd *memory);
int region_map(struct region *region, const struct session *session, unsigned int count, int fd);
void region_unmap(struct region *region);

/* The index after the last rank's gives the mailbox of results. */
struct mailbox *region_mailbox(const struct region *region, unsigned int index);
struct weir_hdr *region_packet(const struct region *region, struct mailbox *mailbox,
			       unsigned int slot);

void region_post(const struct region *region, struct mailbox *mailbox, struct posting posting);
/* Gives the next posting, if there is one, and counts it in *seen. */
bool region_next(const struct region *region, struct mailbox *mailbox, uint64_t *seen,
		 struct posting *posting);

/* Wakes the mailbox's owner if it is asleep. Safe in a signal handler. */
void region_wake(struct mailbox *mailbox, int socket);
/* Reads the byte that woke this side. Returns false once the other end has closed. */
bool region_clear_wakeup(int socket);
