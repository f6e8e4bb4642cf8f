/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What 'weir trace' and the programs share. It is part of the layout, and has that version. */
#ifndef WEIR_TRACE_LAYOUT_H
#define WEIR_TRACE_LAYOUT_H

#include "layout.h"

#define WEIR_TRACE_BYTES (4 << 20)

struct weir_tracer {
	/* 0: off. The tracer keeps it ahead of the clock, and a packet that finds it past clears
	 * it. */
	__u64 until_ns;
	__u64 lost; /* events that found the ring full */
	__u32 pid;
	__u32 drops_only;
	/* With either, only the events of those. */
	char job[WEIR_NAME_LEN];
	char service[WEIR_NAME_LEN];
};

enum weir_trace_kind {
	WEIR_TRACE_DROP,
	WEIR_TRACE_OPEN,
	WEIR_TRACE_CALL,
	WEIR_TRACE_QUORUM,
	WEIR_TRACE_RESULT,
	WEIR_TRACE_PARTIAL,
	WEIR_TRACE_RETRY,
	WEIR_TRACE_REQUEST,
	WEIR_TRACE_BOUNCE,
	WEIR_TRACE_REPLY,
	WEIR_TRACE_KINDS
};

enum weir_trace_subject {
	WEIR_SUBJECT_NONE,
	WEIR_SUBJECT_JOB,
	WEIR_SUBJECT_SERVICE,
};

/* Why a request got its queue. */
enum weir_choice {
	WEIR_CHOICE_NONE,
	WEIR_CHOICE_IDLE,
	WEIR_CHOICE_LEAST_WORK,
	WEIR_CHOICE_BORROWED,
	WEIR_CHOICE_REFUGE,
	WEIR_CHOICE_SILENT,
	WEIR_CHOICE_HASH,
	WEIR_CHOICE_TURN,
	WEIR_CHOICE_SHORTER,
	WEIR_CHOICE_DETOUR,
	WEIR_CHOICE_SAME_REQUEST,
	WEIR_CHOICE_IN_ORDER,
	WEIR_CHOICES
};

#define WEIR_NO_RANK 0xffffffff

/* Of an aggregation packet. Its token is left out. */
struct weir_traced_round {
	struct weir_call call;
	__u64 late; /* the ranks that a quorum went ahead without */
	__u32 seq;
	__u32 rank;
	__u16 slot;
	__u8 kind; /* 0: it has no header of this version */
	__u8 conflict;
};

struct weir_traced_queue {
	struct weir_endpoint peer; /* port 0: none */
	enum weir_queue_kind kind;
	__u32 cpu;
};

struct weir_traced_request {
	char group[WEIR_GROUP_NAME_LEN];
	__u64 id;
	__u64 wide_type;
	__u64 latency_ns;
	struct weir_endpoint client;
	struct weir_traced_queue queue, clone;
	enum weir_choice choice;
	enum weir_protocol protocol; /* none: the packet led to no request */
	__u16 outstanding;
	__u8 type;
	__u8 type_length;
};

struct weir_trace_event {
	__u64 time_ns;
	__u64 lost; /* the tracer's count at that time, which places each gap */
	char name[WEIR_NAME_LEN];
	enum weir_trace_kind kind;
	enum weir_trace_subject subject;
	__u32 reason; /* of a drop: its place in WEIR_DROP_REASONS */
	__u32 length;
	struct weir_endpoint from, to;
	union {
		struct weir_traced_round round;
		struct weir_traced_request request;
	};
};

#endif
