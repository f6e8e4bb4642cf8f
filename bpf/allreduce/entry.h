/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What aggregation needs of its entry point. The same source is compiled twice: for XDP, where it
 * works on a frame in place (xdp_entry.h), and for TC, where it works on a copy of each packet of a
 * batch (tc_entry.h). An entry point defines packet_t and ENTRY_PAYLOAD, the largest that it can
 * add, which the verifier must know. It includes aggregate.h, and then defines these. Both use
 * XDP's verdicts.
 */
#pragma once

#include "net/frame.h"
#include "net/instance.h"

/* So many bytes from that offset in the UDP payload, or NULL. length must be a constant. */
static __always_inline void *packet_at(packet_t *ctx, const struct frame *frame, __u32 offset,
				       __u32 length);
/* Where the readable bytes end. */
static __always_inline const void *packet_end(packet_t *ctx);
/* Whether all of the payload is readable, and less than a line of padding after it. */
static __always_inline bool is_readable(packet_t *ctx, const struct frame *frame);
/* Whether the kernel vouches that the packet is as it was sent. */
static __always_inline bool is_verified(packet_t *ctx);
/* Makes the payload that long, with any bytes at its end. Returns false if that cannot be done. */
static __always_inline bool grow_packet(packet_t *ctx, struct frame *frame, __u32 length);

/* Whether it can add the packets of that run. If so, is_of_jumbo_run() then holds for this one. */
static __always_inline bool take_for_run(packet_t *ctx, const struct weir_job *job);
static __always_inline bool is_of_jumbo_run(packet_t *ctx);
/* Whether the interface has a later program, to which the packet can be passed up unchanged. */
static __always_inline bool has_program_behind(const struct frame *frame);

/* These two compute the changed packet's checksums, and send it. */
static __always_inline int send_along(packet_t *ctx, struct frame *frame,
				      const struct weir_path *path);
/* The members outside receivers get only the header. */
static __always_inline int send_to_members(packet_t *ctx, struct frame *frame,
					   const struct weir_hdr *hdr, const struct weir_job *job,
					   __u64 receivers);

/* Takes NULL for either, as a global function must. */
static __always_inline struct weir_hdr *header_of(packet_t *ctx, const struct frame *frame)
{
	return frame ? packet_at(ctx, frame, 0, sizeof(struct weir_hdr)) : NULL;
}
