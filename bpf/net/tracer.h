/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Whether 'weir trace' is listening, and sending it the events that it wants. */
#pragma once

#include "net/frame.h"
#include "trace_layout.h"

#define DROP_REASONS	   (sizeof(struct weir_drops) / sizeof(__u64))
#define REASON(reason)	   (offsetof(struct weir_drops, reason) / sizeof(__u64))
#define MOVED(name, draft) (counters->packets.name != (draft)->before.packets.name)

/* The event of the packet that a CPU is handling. */
struct weir_draft {
	struct weir_counters before;
	struct weir_trace_event event;
	__u32 service;
	__u16 job;
	__u8 errand; /* the index of the packet's scratch area */
	__u8 detour; /* the queue that the policy named was down */
};

MAPPABLE_ARRAY(weir_tracer, struct weir_tracer, 1);
MAP(weir_drafts, PERCPU_ARRAY, __u32, struct weir_draft, 1);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, WEIR_TRACE_BYTES);
} weir_trace SEC(".maps");

/* All that tracing costs while it is off. */
static __always_inline bool is_traced(void)
{
	const struct weir_tracer *tracer = lookup(&weir_tracer, 0);

	return __builtin_expect(tracer && tracer->until_ns, false);
}

/* Returns an empty draft. Returns NULL, and turns tracing off, if 'weir trace' has gone. */
static __always_inline struct weir_draft *start_draft(void)
{
	struct weir_tracer *tracer = lookup(&weir_tracer, 0);
	struct weir_draft *draft = lookup(&weir_drafts, 0);
	__u64 now = bpf_ktime_get_ns(), until;

	if (!tracer || !draft)
		return NULL;
	until = *(volatile __u64 *)&tracer->until_ns;
	if (now > until) {
		__sync_val_compare_and_swap(&tracer->until_ns, until, 0);
		return NULL;
	}
	__builtin_memset(&draft->event, 0, sizeof(draft->event));
	draft->event.time_ns = now;
	draft->errand = 0;
	draft->detour = false;
	return draft;
}

/* Records that the chosen queue was down, which trace.h could not work out afterwards. */
static __always_inline void note_detour(void)
{
	struct weir_draft *draft = lookup(&weir_drafts, 0);

	if (draft)
		draft->detour = true;
}

/* memcpy() would go a byte at a time. */
static __always_inline void copy_name(char *to, const char *from, const __u32 size)
{
#pragma unroll
	for (__u32 i = 0; i < size / sizeof(weir_word); i++)
		((weir_word *)to)[i] = ((const weir_word *)from)[i];
}

static __always_inline bool same_name(const char *a, const char *b)
{
	__u64 difference = 0;

#pragma unroll
	for (__u32 i = 0; i < WEIR_NAME_LEN / sizeof(weir_word); i++)
		difference |= ((const weir_word *)a)[i] ^ ((const weir_word *)b)[i];
	return !difference;
}

static __always_inline bool is_wanted(const struct weir_tracer *tracer,
				      const struct weir_trace_event *event)
{
	if (tracer->drops_only && event->kind != WEIR_TRACE_DROP)
		return false;
	if (!tracer->job[0] && !tracer->service[0])
		return true;
	return event->name[0] &&
	       same_name(event->name,
			 event->subject == WEIR_SUBJECT_JOB ? tracer->job : tracer->service);
}

__global int emit(struct weir_trace_event *event, enum weir_trace_kind kind)
{
	struct weir_tracer *tracer = lookup(&weir_tracer, 0);

	if (!tracer || !event)
		return 0;
	event->kind = kind;
	event->lost = tracer->lost;
	if (is_wanted(tracer, event) && bpf_ringbuf_output(&weir_trace, event, sizeof(*event), 0))
		__sync_fetch_and_add(&tracer->lost, 1);
	return 0;
}

static __always_inline void describe_addresses(struct weir_draft *draft, const struct frame *frame)
{
	draft->event.from = frame->back.peer;
	draft->event.to = frame->back.local;
	draft->event.length = frame->shape.payload_len;
}

/* The index of the drop counter that rose, or DROP_REASONS if the packet was not dropped. */
__global int find_reason(const struct weir_drops *before, const struct weir_drops *after)
{
	if (!before || !after)
		return DROP_REASONS;
#pragma unroll
	for (__u32 i = 0; i < DROP_REASONS; i++)
		if (((const __u64 *)before)[i] != ((const __u64 *)after)[i])
			return (int)i;
	return DROP_REASONS;
}

/* Reports the packet as dropped if handling it raised a drop counter. */
static __always_inline void trace_new_drop(struct weir_draft *draft,
					   const struct weir_counters *counters)
{
	draft->event.reason = find_reason(&draft->before.drops, &counters->drops);
	if (draft->event.reason != DROP_REASONS)
		emit(&draft->event, WEIR_TRACE_DROP);
}
