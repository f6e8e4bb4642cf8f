/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The aggregation packets that workers and the XDP program exchange. docs/reference/wire-format.md
 * describes them. Every field is little-endian.
 *
 * This folder holds every format that two of Weir's parts share, so that none is written twice.
 * wire.h, join.h and rpc_wire.h go over the network; layout.h and layout/ are the pinned maps;
 * pick.h is code that both the XDP program and the simulator run; weir/ is the public C API.
 */
#ifndef WEIR_WIRE_H
#define WEIR_WIRE_H

#include <linux/types.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Weir needs a little-endian machine"
#endif

#define WEIR_PORT	  9347
#define WEIR_MAGIC	  0x5257 /* "WR" */
#define WEIR_WIRE_VERSION 2

/* The seats of a job at one box. Each is for a rank, a host's ranks, or a box below. */
#define WEIR_MAX_RANKS 64
/* The ranks of a whole job. Lanes count them in 16 bits. */
#define WEIR_MAX_SIZE 65535
#define WEIR_NAME_LEN 64 /* with the closing NUL */

/* A packet is a whole number of lines: the header, then the payload. */
#define WEIR_LINE 64
/* A job's payload size is a multiple of the step. */
#define WEIR_PAYLOAD_STEP 128
#define WEIR_MIN_PAYLOAD  1024
#define WEIR_XDP_PAYLOAD  3328 /* the most that fits one XDP buffer */
#define WEIR_MAX_PAYLOAD  8832 /* the most at MTU 9000 */

/* Only TC can add a run whose payload is jumbo. */
static inline __attribute__((always_inline)) int weir_is_jumbo(__u32 payload)
{
	return payload > WEIR_XDP_PAYLOAD;
}

/* The bytes that a slot has for a round's sums, in a run with that payload size. */
static inline __attribute__((always_inline)) __u32 weir_slot_bytes(__u32 payload)
{
	return weir_is_jumbo(payload) ? WEIR_MAX_PAYLOAD : WEIR_XDP_PAYLOAD;
}

/* The most packets in a batch: as many as GRO merges, and as one segmented send takes. */
#define WEIR_MAX_BATCH 64

/* Every call opens in this slot, whatever its arguments. */
#define WEIR_OPENING_SLOT 0

enum weir_kind {
	/* From a worker. */
	WEIR_KIND_OPEN = 1,
	WEIR_KIND_DATA = 2,
	WEIR_KIND_POLL = 3,
	WEIR_KIND_PROBE = 4,
	WEIR_KIND_HEARTBEAT = 5,
	WEIR_KIND_LEAVE = 6,
	WEIR_KIND_ABORT = 7,
	/* From the XDP program. In a tree, a box gets these from its parent. */
	WEIR_KIND_RESULT = 64,
	WEIR_KIND_STATUS = 65,
	WEIR_KIND_ECHO = 66,
	/* Between a worker and the controller: see join.h. */
	WEIR_KIND_JOIN = 128,
	WEIR_KIND_ANSWER = 129,
};

/* How payloads combine: by wrapping sums, unsigned maxima, or bit by bit. */
enum weir_lanes {
	WEIR_LANES_ADD32 = 0,
	WEIR_LANES_ADD64 = 1,
	WEIR_LANES_MAX8 = 2,
	WEIR_LANES_MAX16 = 3,
	WEIR_LANES_MAX32 = 4,
	WEIR_LANES_MAX64 = 5,
	WEIR_LANES_ADD8 = 6,
	WEIR_LANES_ADD16 = 7,
	WEIR_LANES_OR = 8,
	WEIR_LANES_XOR = 9,
	WEIR_LANES_WIDEN16 = 10, /* a sum of several terms, divided by 2^weir_narrowing(terms) */
	WEIR_LANES_MAX2 = 11,
	WEIR_LANES_FLOATING = 12, /* a signed term, or a sum as weir_lane_of_sum() gives it */
	WEIR_LANES_COUNT
};

/* The sums of widened lanes take twice their bytes, so they may fill only half of a slot's. */
#define WEIR_MAX_WIDENED (WEIR_MAX_PAYLOAD / 2)

/*
 * By how many bits the sum of so many terms can outgrow a lane. Whoever adds widened lanes shifts
 * each packet's back by its own terms' bits, sums in 32, and narrows by the bits of all the terms.
 */
static inline __attribute__((always_inline)) __u32 weir_narrowing(__u32 terms)
{
	__u32 bits = 0;

	/* Without branches, which the verifier would follow one by one. */
#pragma GCC unroll 16
	for (int i = 0; i < 16; i++) {
		bits += ((1U << i) - terms) >> 31;
		/* Or clang spills the terms in half words, which keeps Linux 6.1 from pruning. */
		__asm__("" : "+r"(bits), "+r"(terms));
	}
	return bits;
}

/*
 * Widened lanes lose a bit for each doubling of the terms, even where only one term is not zero.
 * Floating lanes keep a sum's 11 highest bits instead, but cost a box far more to round. A worker's
 * packet of at most one term holds signed integers. Any other packet holds sums, each as the IEEE
 * float16 of the sum times 2^-24. The payload is limited since the verifier follows every lane.
 */
#define WEIR_MAX_FLOATING 1024

/* Rounds a 32-bit sum to the nearest, with ties to even. These two have no branches either. */
static inline __attribute__((always_inline)) __u64 weir_lane_of_sum(__s64 sum)
{
	const __u64 sign = sum >> 63, size = (sum ^ sign) - sign;
	__u64 dropped, fixed;

	/* A binary search leaves at most 15 bits, and a constant has the lengths of 0 to 15. */
	dropped = ((1ULL << 23) - 1 - size) >> 32 & 12;
	dropped += ((1ULL << 19) - 1 - (size >> dropped)) >> 32 & 8;
	dropped += ((1ULL << 15) - 1 - (size >> dropped)) >> 32 & 4;
	dropped += 0x4444444433332210ULL >> (size >> dropped >> 11 << 2) & 15;
	fixed = size << 32 >> dropped;
	/* Not sign & 0x8000: for a mask of all or no bits, some verifiers follow both cases apart.
	 */
	return ((__u64)sum >> 63 << 15) + (dropped << 10) +
	       ((fixed + 0x7fffffff + (fixed >> 32 & 1)) >> 32);
}

/* Reads the lane's low 16 bits, and returns the sum in two's complement. */
static inline __attribute__((always_inline)) __u64 weir_sum_of_lane(__u64 lane)
{
	const __u64 sign = -(lane >> 15 & 1), exponent = lane >> 10 & 31;
	const __u64 dropped = exponent - ((exponent + 31) >> 5);

	return ((((lane & 0x7fff) - (dropped << 10)) << dropped) ^ sign) - sign;
}

#define WEIR_FLAG_CONFLICT 0x01 /* opening or result: the ranks described different calls */
#define WEIR_FLAG_READY	   0x02 /* status: complete, so fetch the result; result: sent again */
#define WEIR_FLAG_UNKNOWN  0x04 /* status: the sender is no member of a job here */
#define WEIR_FLAG_MARKED   0x08 /* partial sum or result: one of its packets bore an ECN mark */
#define WEIR_FLAG_QUORUM   0x10 /* opening or result: the call may go ahead without some ranks */
#define WEIR_FLAG_STANDBY  0x20 /* opening: an absence, for ranks with no call to make yet */
#define WEIR_FLAG_MOVED	   0x40 /* status: some member has gone to its standby */
#define WEIR_FLAG_DETACHED 0x80 /* status: the poll reached the controller, and no XDP program */
/* These share a bit with flags of other kinds of packet. */
#define WEIR_FLAG_IN_MEMORY 0x01 /* echo: the probe reached TC with its UDP checksum unfinished */
#define WEIR_FLAG_LOST_BOX                                                                     \
	0x10		      /* poll or status: ranks that seem dead have only lost their box \
			       */
#define WEIR_FLAG_PACKED 0x20 /* result or status: the datagram is a row of headers */

/*
 * Every member sends a packet in every round, and gets one back. The round's direction, in the
 * header's route field, says whose packets carry values; the others are just a header. The low six
 * bits are a seat or, with WEIR_ROUTE_ALL, the member's flags. A member knows only its own seat. So
 * it names that if it speaks for the call's root, and else any other, and the box keeps the former.
 */
#define WEIR_ROUTE_ALL	0x00
#define WEIR_ROUTE_TO	0x40 /* only that seat gets values */
#define WEIR_ROUTE_FROM 0x80 /* only that seat sends values, and only the others get them */
#define WEIR_ROUTE_KIND (WEIR_ROUTE_TO | WEIR_ROUTE_FROM)
/* Only as an audience: the values are for a rank elsewhere in the tree. */
#define WEIR_ROUTE_NONE WEIR_ROUTE_KIND

static inline __attribute__((always_inline)) __u8 weir_member_flags(__u8 route)
{
	return route & WEIR_ROUTE_KIND ? 0 : route;
}

static inline __attribute__((always_inline)) __u64 weir_senders(__u8 route)
{
	return route & WEIR_ROUTE_FROM ? 1ULL << route % WEIR_MAX_RANKS : ~0ULL;
}

static inline __attribute__((always_inline)) __u64 weir_receivers(__u8 route)
{
	if (route >= WEIR_ROUTE_NONE)
		return 0;
	if (route & WEIR_ROUTE_FROM)
		return ~weir_senders(route);
	return route & WEIR_ROUTE_TO ? 1ULL << route % WEIR_MAX_RANKS : ~0ULL;
}

enum weir_collective {
	WEIR_COLLECTIVE_ALLREDUCE = 0,
	WEIR_COLLECTIVE_REDUCE = 1,
	WEIR_COLLECTIVE_REDUCE_SCATTER = 2,
	WEIR_COLLECTIVE_ALLGATHER = 3,
	WEIR_COLLECTIVE_BROADCAST = 4,
	WEIR_COLLECTIVE_BARRIER = 5,
	WEIR_COLLECTIVE_CODED = 6, /* an allreduce over partitions */
	/*
	 * A call with bad arguments. It still opens, or the ranks' later calls would pair wrongly.
	 */
	WEIR_COLLECTIVE_INVALID = 255,
};

/* Set in a call's op by a rank that has a standby, and so confirms its calls in slot 1. */
#define WEIR_OP_CONFIRMED 0x80

/* What all ranks must agree on. The box only compares it. */
struct weir_call {
	__u64 count;
	__u8 type;
	__u8 op;
	__u8 collective;
	__u8 precision;
	union {
		__u16 root;
		__u16 partitions; /* of an allreduce that may go ahead with a quorum; else 0 */
	};
	__u16 rank; /* whose description this is. Only this field may differ */
};

struct weir_opening {
	struct weir_call call;
	/*
	 * With a quorum, the ranks that have made the call. The payload has a mask of partitions
	 * for each: those that it holds, or in the result those that it is assigned.
	 */
	__u64 arrived;
	__u32 dense; /* ORed. Zero blocks are skipped only if at most 20 bits are set */
	union {
		__u32 window; /* in the result: the most data slots that the call may use; 0: all */
		__u32 has_report; /* from a member: its payload's last lines are one */
	};
};

/*
 * What the members of a job with several stripes have measured, from which they all work out the
 * stripes' shares. To the box it is bytes of an opening, of which it keeps the maxima.
 */
struct weir_report {
	__u32 rate; /* in bytes a millisecond, from rank 0's member; 0 until it has seen enough */
	__u8 overlaps; /* an earlier call still has rounds to make */
	__u8 reserved[3];
	struct {
		__u8 is_slow;	 /* its rounds queue about as long as any stripe's */
		__u8 link_queue; /* from its own host: that link's queue, where 128 is those rounds'
				  */
	} stripes[];
};

/* Masks of seats. */
struct weir_status {
	__u64 missing; /* yet to contribute to the polled round */
	__u64 left;
	__u64 aborted;
	__u64 dead;
};

enum weir_cause {
	WEIR_CAUSE_ABORTED,
	WEIR_CAUSE_DEAD,
	WEIR_CAUSE_LEFT,
	WEIR_CAUSE_MISSING, /* only in a trail */
	WEIR_CAUSES,
	/* Only in an abort. */
	WEIR_CAUSE_MOVED,    /* it has gone to its standby */
	WEIR_CAUSE_SILENT,   /* from a box: it counts as dead until the box says otherwise */
	WEIR_CAUSE_WELL,     /* from a box: none of its ranks is silent */
	WEIR_CAUSE_LOST_BOX, /* from a box: as silent, where what it has lost is a box below it */
};

static inline __attribute__((always_inline)) int weir_is_silence(__u32 cause)
{
	return cause == WEIR_CAUSE_SILENT || cause == WEIR_CAUSE_LOST_BOX;
}

/* In an abort: what has become of the sender, or of a rank that it speaks for. */
struct weir_trouble {
	__u16 cause;
	__u16 rank;
};

/* Some ranks that a call waits for: how many (0 for none), and one of them. */
struct weir_culprit {
	__u16 rank;
	__u16 count;
};

#define WEIR_MAX_DEPTH 47

/*
 * A poll's payload in a job whose seats are not ranks. The poll climbs the tree. Each box records
 * the seat that it came from and the ranks that the round lacks, and the answer comes down through
 * those seats.
 */
struct weir_trail {
	struct weir_culprit culprits[WEIR_CAUSES];
	__u8 depth;
	__u8 seats[WEIR_MAX_DEPTH];
};

_Static_assert(sizeof(struct weir_trail) == WEIR_LINE, "a trail is one line");

#define WEIR_SCALED_BLOCKS 31

/* A chunk's exponents. The box keeps each byte's maximum, so that all ranks scale alike. */
struct weir_scales {
	__u8 nonfinite;
	__u8 exps[WEIR_SCALED_BLOCKS];
};

#define WEIR_META_WORDS 4

union weir_meta {
	struct weir_opening opening;
	struct weir_call calls[2]; /* a conflict: two that differ */
	struct weir_trouble trouble;
	__u32 settled; /* in a heartbeat: how many of the run's calls the member has ended */
	struct weir_scales scales; /* data and its result: for the slot's next chunk */
	struct weir_status status;
	__u64 words[WEIR_META_WORDS];
};

/* Compares two openings' calls, but for their ranks. */
static inline __attribute__((always_inline)) int weir_calls_agree(const union weir_meta *a,
								  const union weir_meta *b)
{
	return !((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]) << 16);
}

/* The start of every packet, in every version. */
struct weir_prefix {
	__u16 magic;
	__u8 version;
	__u8 kind;
};

struct weir_hdr {
	struct weir_prefix prefix;
	__u32 check;
	__u64 token; /* the member's; in a result, the job's */
	__u32 epoch;
	__u32 seq;
	__u16 job;
	__u16 slot;
	union {
		__u8 seat;
		__u8 audience; /* in a result: the direction that says who here gets its values */
	};
	__u8 lanes;
	union {
		__u8 flags; /* from the box */
		__u8 route; /* from a member */
	};
	union {
		__u8 tag;   /* echoed in a status or an echo */
		__u8 terms; /* that widened lanes sum. Over 64 ranks, they have one each */
		__u8 by_tc; /* in a result: 1 from a box that is faster if batches line up */
	};
	union weir_meta meta;
};

_Static_assert(sizeof(struct weir_hdr) == WEIR_LINE, "the header is one line");

/*
 * In XDP a packet's words are not aligned, which x86-64 and arm64 allow. Saying so here would make
 * clang read them a byte at a time.
 */
typedef __u64 __attribute__((may_alias)) weir_word;

#define WEIR_LINE_WORDS (WEIR_LINE / 8)
/* In place of the check, on a path that never leaves memory. Elsewhere it fails like any other. */
#define WEIR_UNCHECKED	0
#define WEIR_CHECK_SEED 0x5765697220763031ULL

/* A macro, so that it also takes vectors of several lines' values. */
#define WEIR_CHECK_DIGEST(sum, sums, skew)             \
	(((sum)*0x2c1b3c6d ^ (sum)*0x2c1b3c6d >> 32) + \
	 ((skew)*0x297a2d39 ^ (skew)*0x297a2d39 >> 29) + (sums))

static inline __attribute__((always_inline)) __u64 weir_check_step(__u64 state, __u64 digest)
{
	state = (state + digest) * 0x5bd1e995;
	return state ^ state >> 31;
}

/*
 * Takes one line into the integrity check. A plain sum misses two flips of the same bit in
 * different words. The running sum of sums catches those in the low bits, and the shifted XOR those
 * in the high bits, where sums overflow.
 */
static inline __attribute__((always_inline)) __u64 weir_check_line(__u64 state,
								   const weir_word *line)
{
	__u64 sum = 0, sums = 0, skew = 0;

#pragma GCC unroll 8
	for (int i = 0; i < WEIR_LINE_WORDS; i++) {
		__u64 word = line[i];

		sum += word;
		sums += sum;
		skew ^= word >> i;
		/* Keeps the compiler from loading all words first: BPF has too few registers. */
		__asm__("" : "+r"(sum), "+r"(sums), "+r"(skew));
	}
	return weir_check_step(state, WEIR_CHECK_DIGEST(sum, sums, skew));
}

static inline __attribute__((always_inline)) __u32 weir_check_finish(__u64 state)
{
	return (state * 0x9e3779b97f4a7c15ULL) >> 32;
}

#endif
