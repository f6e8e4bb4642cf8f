/* SPDX-License-Identifier: MIT */
/*
 * Cutting packets into batches for a box that aggregates at TC. Such a box is fast when one batch
 * completes all of its rounds, since it can then send them as one batch too. So all members cut
 * theirs at the same slots: every so many data slots, a new batch begins.
 *
 * A loss splits a batch, and its parts would then stay apart for good. So a round waits while a
 * slot of its batch has a lower round number in flight. All members order rounds alike by that
 * number, so they never wait for each other in a circle.
 */
#pragma once

#include <sys/uio.h>

#include "common/packet.h"
#include "common/util.h"

/* The box copies a batch into one allocation, which this keeps within 64 KiB with its headers. */
#define BATCH_BYTES 64000

/* How many slots that is, if so many are in use. Their batches are as nearly equal as can be. */
static inline unsigned int slots_in_batch(unsigned int slots, size_t payload, unsigned int most)
{
	return howmany(slots, howmany(slots, MIN(BATCH_BYTES / (sizeof(struct weir_hdr) + payload),
						 most)));
}

struct batch_cut {
	unsigned int next, next_zeros, end; /* slots */
	__u32 last_seq;			    /* later rounds wait */
};

/*
 * The slots of the batch that has that one. It is halved until the congestion window has room for
 * two, so that the link stays busy, and members whose windows differ still share most cuts.
 */
static inline struct batch_cut batch_around(unsigned int slot, unsigned int batch_slots,
					    unsigned int slots, unsigned int limit)
{
	unsigned int first = slot - (slot - 1) % batch_slots, end = MIN(first + batch_slots, slots);

	while (end - first > MAX(limit / 2, 1)) {
		unsigned int middle = (first + end) / 2;

		*(slot < middle ? &end : &first) = middle;
	}
	return (struct batch_cut){ .next = first, .next_zeros = first, .end = end };
}

/* Whether next may follow a packet in its batch. */
static inline bool batch_continues(const struct iovec *packet, const struct iovec *next,
				   unsigned int batch_slots)
{
	const struct weir_hdr *a = packet->iov_base, *b = next->iov_base;
	unsigned int place = a->slot % batch_slots;

	if (a->prefix.kind != WEIR_KIND_DATA)
		return packet->iov_len == sizeof(*a);
	return place && b->prefix.kind == WEIR_KIND_DATA && b->slot > a->slot &&
	       b->slot <= a->slot - place + batch_slots && b->route == a->route &&
	       next->iov_len == packet->iov_len;
}
