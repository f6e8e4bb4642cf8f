// SPDX-License-Identifier: MIT
/*
 * The box for bare_bench.c's workers. It neither adds nor checks, so its speed bounds that of any
 * program that handles each packet in XDP.
 */
#include "bare.h"
#include "net/frame.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Sends back the packets that ask for it, and drops the others. */
SEC("xdp.frags")
int reflect(struct xdp_md *ctx)
{
	struct frame frame = {};
	const __u16 *mark;

	if (!frame_parse(BYTES(ctx), &frame) || frame.back.local.port != WEIR_PORT)
		return XDP_PASS;
	mark = bytes_at(BYTES(ctx), payload_offset(&frame), sizeof(*mark));
	if (!mark || *mark != BARE_SEND_BACK)
		return XDP_DROP;
	/* GRO merges only packets that have a checksum. */
	frame.shape.checksummed = true;
	return frame_write(BYTES(ctx), &frame.shape, &frame.back) ? XDP_TX : XDP_DROP;
}
