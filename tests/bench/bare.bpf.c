// SPDX-License-Identifier: MIT
/* The least that a box could do for bare_bench: it neither adds nor checks. */
#include "bare.h"
#include "net/frame.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Sends back the packets that ask for it, and drops the others. */
SEC("xdp.frags")
int reflect(struct xdp_md *ctx)
{
	struct frame frame = {};
	const __u16 *wish;

	if (!frame_parse(BYTES(ctx), &frame) || frame.back.local.port != WEIR_PORT)
		return XDP_PASS;
	wish = bytes_at(BYTES(ctx), payload_offset(&frame), sizeof(*wish));
	if (!wish || *wish != BARE_SEND_BACK)
		return XDP_DROP;
	/* GRO merges only packets that have a checksum. */
	frame.shape.checksummed = true;
	return frame_write(BYTES(ctx), &frame.shape, &frame.back) ? XDP_TX : XDP_DROP;
}
