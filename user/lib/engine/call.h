/* SPDX-License-Identifier: MIT */
/* A call's arguments: checking them, and describing them so that the box can compare ranks. */
#pragma once

#include "common/packet.h"
#include "lib/base/types.h"

struct call {
	const void *in;
	void *out;
	size_t count;
	enum weir_type type;
	enum weir_op op;
	enum weir_collective collective;
	int root;
	enum weir_precision precision;
	bool quorum;		  /* it may go ahead without stragglers, if its job has a quorum */
	const void *const *parts; /* a coded sum's input: a buffer or NULL for each partition */
	unsigned int partitions;  /* once prepared, 0 if and only if the call waits for all ranks */
	struct weir_coverage *coverage; /* where to say who contributed, or NULL */
	size_t whole_count; /* if it is a range of a larger call, that one's count; else 0 */
	bool catches_up;    /* it takes a result from the backlog, and makes no new call */
};

/* If all ranks' floats together fit in this, the opening gathers them and each rank adds them. */
#define SMALL_CALL_BYTES WEIR_MIN_PAYLOAD

#define COLLECTIVE_COUNT (WEIR_COLLECTIVE_BARRIER + 1)

extern const char *const collective_names[COLLECTIVE_COUNT];

const char *call_name(const struct call *call);

/* Checks the arguments, clears the buffers that this rank does not use, and fixes the precision. */
int call_prepare(struct call *call, const struct session *session);
/* How much of a prepared call's input its own result overwrites: all of it, or 0. */
size_t call_overwritten_bytes(const struct call *call, unsigned int size);
size_t call_input_bytes(const struct call *call, unsigned int size);
size_t call_output_bytes(const struct call *call, unsigned int size);
/* Whether one prepared call writes memory that the other uses. */
bool calls_interfere(const struct call *a, const struct call *b, unsigned int size);
/* Whether a prepared call sends scaled floats in 16-bit lanes. */
bool call_has_short_lanes(const struct call *call, unsigned int size);

/* The same call on so many elements of each segment, from that one on. */
struct call call_range(const struct call *call, size_t start, size_t count);

struct weir_call call_describe(const struct call *call, unsigned int rank);
/* Fails with a sentence that says how two ranks' calls differ. */
int call_explain_conflict(const struct weir_call calls[2]);

static inline bool call_reduces(const struct call *call)
{
	return call->collective <= WEIR_COLLECTIVE_REDUCE_SCATTER;
}

static inline bool call_has_blocks(const struct call *call)
{
	return call->precision == WEIR_PRECISION_BLOCK || call->precision == WEIR_PRECISION_HALF;
}

/* The count that the caller gave, which is also how far apart the segments begin. */
static inline size_t call_whole_count(const struct call *call)
{
	return call->whole_count ?: call->count;
}

/* How many segments of count elements the call moves. */
static inline unsigned int call_segments(const struct call *call, unsigned int size)
{
	return call->collective == WEIR_COLLECTIVE_REDUCE_SCATTER ||
			       call->collective == WEIR_COLLECTIVE_ALLGATHER ?
		       size :
		       1;
}
