/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A notice is a result cut down to its header, for a member that does not receive the round's
 * values, as in a reduce. The XDP program may not resize a frame, so it only computes the notice's
 * checksums, and the program that sends the copy cuts it.
 */
#pragma once

#include "net/frame.h"

struct notice {
	__u64 seats; /* that get one */
	__u32 check;
	__u32 payload_sum;
};

/* The frame must have been cut after the header, and is to be addressed next. */
static __always_inline bool become_notice(struct bytes bytes, struct shape *shape,
					  const struct notice *notice)
{
	struct weir_hdr *hdr = bytes_at(bytes, shape->udp + sizeof(struct udphdr), sizeof(*hdr));

	if (!hdr)
		return false;
	hdr->check = notice->check;
	shape->payload_len = sizeof(*hdr);
	shape->payload_sum = notice->payload_sum;
	return write_lengths(bytes, shape);
}

static __always_inline bool gets_notice(const struct notice *notice, __u32 seat)
{
	return notice->seats >> seat % WEIR_MAX_RANKS & 1;
}
