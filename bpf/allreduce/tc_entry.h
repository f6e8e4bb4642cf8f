/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Aggregation's entry point for TC: see entry.h. Most of a batch is in pages that a program cannot
 * address, so each of its packets is copied out into a segment. Sending only records there where
 * the segment is to go. tc_send.h sends them once the whole batch has been handled.
 */
#pragma once

#include "layout.h"

struct segment {
	struct weir_path path;
	__u16 length;
	__u8 verified, in_memory;
	__u8 sender;	 /* the seat that the packet came with */
	__u8 to_members; /* of the job in its header, and not along path */
	__u8 of_jumbo_run;
	__u8 may_grow;
	__u64 receivers;
	/* Only length bytes of these are its own: the next segment begins there. */
	weir_word words[(sizeof(struct weir_hdr) + WEIR_MAX_PAYLOAD) / sizeof(weir_word)];
};

/*
 * The verifier follows each loop to its end, so its time grows with the largest payload. A box that
 * must start quickly lowers this to what its interfaces carry.
 */
const volatile __u32 max_payload = WEIR_MAX_PAYLOAD;

typedef struct segment packet_t;
#define ENTRY_PAYLOAD max_payload

#include "allreduce/aggregate.h"
#include "allreduce/samples.h"

/*
 * A CPU's segments lie end to end, since a batch has either many packets or long ones. A batch has
 * 64 KiB at most. The rest is for headers that grow, and they stop at three quarters of the room.
 */
#define SEGMENT_ROOM (128 * 1024)

struct segments {
	__u64 headers[(MAX_OFFSET + 1 + WEIR_LINE) / sizeof(__u64)]; /* see write_headers() */
	__u32 starts[WEIR_MAX_BATCH];
	__u64 room[(SEGMENT_ROOM + sizeof(struct segment)) / sizeof(__u64)];
};

/* A per-CPU map takes no value this large, so the loader gives this an entry for each CPU. */
MAP(weir_segments, ARRAY, __u32, struct segments, 1);

static __always_inline struct segment *segment_in(struct segments *all, __u32 index)
{
	return (void *)all->room + (all->starts[index % WEIR_MAX_BATCH] & (SEGMENT_ROOM - 8));
}

static __always_inline struct segment *segment_at(__u32 index)
{
	struct segments *all = lookup(&weir_segments, bpf_get_smp_processor_id());

	return all ? segment_in(all, index) : NULL;
}

/* Places a segment behind the batch's earlier ones, which must have their final lengths. */
static __always_inline struct segment *new_segment(__u32 index)
{
	struct segments *all = lookup(&weir_segments, bpf_get_smp_processor_id());
	struct segment *segment;
	__u32 start = 0;

	if (!all)
		return NULL;
	if (index)
		start = all->starts[(index - 1) % WEIR_MAX_BATCH] +
			offsetof(struct segment, words) + segment_in(all, index - 1)->length;
	all->starts[index % WEIR_MAX_BATCH] = start;
	segment = segment_in(all, index);
	segment->may_grow = start < SEGMENT_ROOM / 4 * 3;
	return segment;
}

static __always_inline void *packet_at(packet_t *ctx, const struct frame *frame, __u32 offset,
				       __u32 length)
{
	__u64 at = offset;

	/* The verifier must see the bound on the very register that is added. */
	barrier_var(at);
	if (!ctx || at > sizeof(ctx->words) - length || at + length > frame->shape.payload_len)
		return NULL;
	return (void *)ctx->words + at;
}

static __always_inline const void *packet_end(packet_t *ctx)
{
	return (void *)ctx->words + ctx->length;
}

static __always_inline bool is_readable(packet_t *ctx, const struct frame *frame)
{
	return ctx->length == frame->shape.payload_len;
}

static __always_inline bool is_verified(packet_t *ctx)
{
	return ctx->verified;
}

static __always_inline bool grow_packet(packet_t *ctx, struct frame *frame, __u32 length)
{
	if (!ctx || !ctx->may_grow || length > sizeof(ctx->words))
		return false;
	frame->shape.payload_len = ctx->length = length;
	return true;
}

static __always_inline bool take_for_run(packet_t *ctx, const struct weir_job *job)
{
	ctx->of_jumbo_run = weir_is_jumbo(job->payload);
	return true;
}

static __always_inline bool is_of_jumbo_run(packet_t *ctx)
{
	return weir_is_jumbo(max_payload) && ctx->of_jumbo_run;
}

static __always_inline bool has_program_behind(const struct frame *frame)
{
	(void)frame;
	return false;
}

static __always_inline void seal(packet_t *ctx, const struct frame *frame)
{
	struct weir_hdr *hdr = (struct weir_hdr *)ctx->words;

	if (hdr->prefix.kind == WEIR_KIND_RESULT)
		hdr->by_tc = true;
	else if (hdr->prefix.kind == WEIR_KIND_ECHO && ctx->in_memory)
		hdr->flags |= WEIR_FLAG_IN_MEMORY;
	update_check(ctx, frame);
}

static __always_inline int send_along(packet_t *ctx, struct frame *frame,
				      const struct weir_path *path)
{
	note_answer(ctx, frame, path->ifindex);
	seal(ctx, frame);
	ctx->to_members = false;
	ctx->receivers = ~0ULL;
	ctx->path = *path;
	return XDP_TX;
}

static __always_inline int send_to_members(packet_t *ctx, struct frame *frame,
					   const struct weir_hdr *hdr, const struct weir_job *job,
					   __u64 receivers)
{
	(void)job;
	seal(ctx, frame);
	ctx->to_members = true;
	ctx->receivers = ctx->length > sizeof(*hdr) ? receivers : ~0ULL;
	return XDP_TX;
}
