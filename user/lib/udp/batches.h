/* SPDX-License-Identifier: MIT */
/*
 * Cutting packets into batches for a box that aggregates at TC. Such a box is fast when one batch
 * completes all of its rounds, since it can then send them as one batch too. So all members cut
 * theirs at the same slots: every so many data slots, a new batch begins.
 */
#pragma once

#include <sys/uio.h>

#include "common/packet.h"
#include "common/util.h"

/* The box copies a batch into one allocation, which this keeps within 64 KiB with its headers. */
#define BATCH_BYTES   64000
#define BATCH_PACKETS 64

/* How many slots that is. The batches of a window are as nearly equal as they can be. */
static inline unsigned int slots_in_batch(const struct session *session)
{
	size_t packet = sizeof(struct weir_hdr) + session->payload;

	return howmany(session->window,
		       howmany(session->window, MIN(BATCH_BYTES / packet, BATCH_PACKETS)));
}

/*
 * Whether next may follow a packet in its batch. Rounds with a direction go in shorter batches: the
 * box packs their headers into one packet, for the members that receive no values.
 */
static inline bool batch_continues(const struct iovec *packet, const struct iovec *next,
				   unsigned int batch_slots)
{
	const struct weir_hdr *a = packet->iov_base, *b = next->iov_base;
	unsigned int place = a->slot % batch_slots;

	if (a->prefix.kind != WEIR_KIND_DATA)
		return packet->iov_len == sizeof(*a);
	return place && b->prefix.kind == WEIR_KIND_DATA && b->slot == a->slot + 1 &&
	       b->route == a->route && next->iov_len == packet->iov_len &&
	       (!a->route || place % (WEIR_MIN_PAYLOAD / WEIR_LINE));
}
