/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the programs notice of an interface's faults. They only count. The controller weighs the
 * counts, and moves the interface to its next path: see user/control/daemon/path_watch.h.
 */
#pragma once

#include "net/instance.h"

/* The controller makes an entry for each attached interface. */
MAP(weir_evidence, PERCPU_HASH, __u32, struct weir_evidence, WEIR_MAX_PORTS);

/* A driver that puts the start of a frame into its first buffer puts far more there than this. */
#define LEAST_FIRST_BUFFER 128
/* The Ethernet, IPv4 and UDP headers. A driver that splits other traffic's off leaves as many. */
#define LEAST_HEADERS 42

/* NULL unless the interface, or its bond, is attached and has been seen by a controller. */
static __always_inline struct weir_evidence *evidence_for(__u32 ifindex)
{
	return lookup(&weir_evidence, attached_index(ifindex));
}

/*
 * Counts a frame that goes on in later buffers after fewer than so many bytes, and returns whether
 * this is one. Only the driver decides that, so no sender can make such a frame.
 */
__global int note_if_hidden(struct xdp_md *ctx, __u32 least)
{
	const struct bytes bytes = BYTES(ctx);
	const __u64 first = bytes.end - bytes.start;
	struct weir_evidence *evidence;

	if (first >= least || first == bpf_xdp_get_buff_len(ctx))
		return false;
	evidence = evidence_for(ctx->ingress_ifindex);
	if (evidence)
		evidence->hidden++;
	return true;
}
