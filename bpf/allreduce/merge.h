/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Fan-out a burst at a time. Copying each result for each member is most of a box's work. So a
 * job's results all get the same headers, and are passed up to a UDP port of the box's own, which
 * makes GRO merge a burst of them into one packet. The TC relay takes that packet before the socket
 * does, and clones it for each member. The clones share the payload, and the outgoing device splits
 * them into the original packets again.
 */
#pragma once

#include "allreduce/jobs.h"
#include "net/forward.h"

/* A merged result's mark has this for its CPU, the job for its stamp and that job's cookie. */
#define MARK_MERGED 0xffff

/* Readies a result to be passed up. Returns 0, with the frame unchanged, if it cannot be merged. */
__global int pass_to_merge(struct xdp_md *ctx, struct frame *frame, __u32 job_index)
{
	const struct weir_config *config = lookup(&weir_config, 0);
	const struct weir_job *job = lookup(&weir_jobs, job_index);
	struct mark *mark = bytes_at(BYTES(ctx), 0, sizeof(*mark));

	if (!frame || !config || !job || !mark || !config->merge_port ||
	    frame->shape.udp != frame->shape.ip + ip_header_length(&frame->shape))
		return 0;
	frame->back.local.port = config->merge_port;
	frame->back.peer = frame->back.local;
	frame_write(BYTES(ctx), &frame->shape, &frame->back);
	*mark = (struct mark){ job_index, MARK_MERGED, MARK_MAGIC, job->merge_cookie };
	return 1;
}

/* Parses what GRO has made. Returns 0 if it is not a running job's result. */
__global int parse_merged(struct __sk_buff *skb, struct frame *frame)
{
	const struct weir_job *job;
	const struct mark *mark;

	bpf_skb_pull_data(skb, ETH_HLEN + sizeof(struct ipv6hdr) + sizeof(struct udphdr));
	mark = find_mark(BYTES(skb));
	job = mark ? lookup(&weir_jobs, mark->stamp) : NULL;
	if (!frame || !job || job->state != WEIR_JOB_RUNNING || mark->cookie != job->merge_cookie ||
	    !frame_parse(BYTES(skb), frame))
		return 0;
	/* A packet that was not merged still has its checksum, which gives the payload's sum. */
	frame->shape.checksummed = true;
	frame->shape.payload_sum = sum_fold((__u16)~frame->udp_check +
					    (__u16)~headers_sum(&frame->shape, &frame->back));
	return 1;
}
