// SPDX-License-Identifier: MIT
#include "lib/engine/call.h"

#include <stdio.h>

#include "common/error.h"
#include "common/util.h"

const char *const collective_names[COLLECTIVE_COUNT] = {
	[WEIR_COLLECTIVE_ALLREDUCE] = "allreduce",
	[WEIR_COLLECTIVE_REDUCE] = "reduce",
	[WEIR_COLLECTIVE_REDUCE_SCATTER] = "reduce-scatter",
	[WEIR_COLLECTIVE_ALLGATHER] = "allgather",
	[WEIR_COLLECTIVE_BROADCAST] = "broadcast",
	[WEIR_COLLECTIVE_BARRIER] = "barrier",
};

const char *call_name(const struct call *call)
{
	return call->catches_up ? "catching up" : collective_names[call->collective];
}

struct extent {
	uintptr_t start, end;
};

static struct extent extent_of(const struct call *call, const void *buffer, unsigned int segments)
{
	size_t count = (segments - 1) * call_whole_count(call) + call->count;
	size_t bytes = buffer ? count * types[call->type].bytes : 0;

	return (struct extent){ (uintptr_t)buffer, (uintptr_t)buffer + bytes };
}

static struct extent input_of(const struct call *call, unsigned int size)
{
	return extent_of(call, call->in,
			 call->collective == WEIR_COLLECTIVE_REDUCE_SCATTER ? size : 1);
}

static struct extent output_of(const struct call *call, unsigned int size)
{
	return extent_of(call, call->out, call->collective == WEIR_COLLECTIVE_ALLGATHER ? size : 1);
}

static bool overlap(struct extent a, struct extent b)
{
	return MAX(a.start, b.start) < MIN(a.end, b.end);
}

bool calls_interfere(const struct call *a, const struct call *b, unsigned int size)
{
	return a->parts || b->parts || overlap(output_of(a, size), input_of(b, size)) ||
	       overlap(output_of(a, size), output_of(b, size)) ||
	       overlap(input_of(a, size), output_of(b, size));
}

size_t call_input_bytes(const struct call *call, unsigned int size)
{
	return input_of(call, size).end - (uintptr_t)call->in;
}

size_t call_output_bytes(const struct call *call, unsigned int size)
{
	return output_of(call, size).end - (uintptr_t)call->out;
}

size_t call_overwritten_bytes(const struct call *call, unsigned int size)
{
	struct extent in = input_of(call, size);

	return overlap(in, output_of(call, size)) ? in.end - in.start : 0;
}

/* A call may be in place. If it has segments, the smaller buffer must then be this rank's one. */
static int check_overlap(const struct call *call, const struct session *session)
{
	struct extent in = input_of(call, session->size), out = output_of(call, session->size);
	size_t own = session->rank * call_whole_count(call) * types[call->type].bytes;
	bool scatters = call->collective == WEIR_COLLECTIVE_REDUCE_SCATTER;
	bool gathers = call->collective == WEIR_COLLECTIVE_ALLGATHER;

	if (!overlap(in, out) || in.start + (scatters ? own : 0) == out.start + (gathers ? own : 0))
		return 0;
	if (!scatters && !gathers)
		return fail(EINVAL, "the buffers overlap without being the same");
	return fail(EINVAL, "the buffers overlap, and %s is not this rank's part of %s",
		    scatters ? "out" : "in", scatters ? "in" : "out");
}

static int prepare_buffers(struct call *call, const struct session *session)
{
	bool is_root = call->root == (int)session->rank;
	bool reads = call->count && (call->collective != WEIR_COLLECTIVE_BROADCAST || is_root);
	bool writes = call->count && (call->collective != WEIR_COLLECTIVE_REDUCE || is_root) &&
		      (call->collective != WEIR_COLLECTIVE_BROADCAST || !is_root);
	const struct type *type = &types[call->type];

	if ((reads && !call->in) || (writes && !call->out))
		return fail(EINVAL, "the %s buffer is NULL",
			    reads && !call->in ? "input" : "output");
	call->in = reads ? call->in : NULL;
	call->out = writes ? call->out : NULL;
	if (call->count > PTRDIFF_MAX / type->bytes / call_segments(call, session->size))
		return fail(EINVAL, "a count of %zu is more than memory can hold", call->count);
	if ((uintptr_t)call->in % type->bytes || (uintptr_t)call->out % type->bytes)
		return fail(EINVAL, "a buffer is not aligned for %s", type->name);
	return check_overlap(call, session);
}

/* The result is WEIR_PRECISION_DEFAULT if and only if the call's values travel unscaled. */
static enum weir_precision effective_precision(const struct call *call, unsigned int size)
{
	if (!call_reduces(call) || !types[call->type].fraction_bits || call->op > WEIR_AVG)
		return WEIR_PRECISION_DEFAULT;
	if (call->type == WEIR_F64)
		return WEIR_PRECISION_ELEMENT;
	/* See codec/plain.h. A rank of a coded sum may have both terms, or neither. */
	if ((!call->precision || call->precision == WEIR_PRECISION_LEVEL) && size == 2 &&
	    types[call->type].bytes == sizeof(uint16_t) && !call->parts)
		return WEIR_PRECISION_DEFAULT;
	/* Neighbouring elements may be unrelated, so they share a scale only on request. */
	return call->precision ?: WEIR_PRECISION_LEVEL;
}

static int prepare_parts(struct call *call, const struct session *session)
{
	if (!session->quorum)
		return fail(
			EINVAL,
			"a coded sum needs a job with a quorum: see 'weir job add --quorum'. A subset has none");
	if (call->partitions < 1 || call->partitions > WEIR_MAX_RANKS)
		return fail(EINVAL, "%d partitions are not possible: there are 1 to %d",
			    (int)call->partitions, WEIR_MAX_RANKS);
	for (unsigned int i = 0; i < call->partitions; i++) {
		struct call one = *call;
		int err;

		one.in = call->parts[i];
		call->in = one.in ?: call->in;
		err = one.in ? prepare_buffers(&one, session) : 0;
		if (err)
			return fail(-err, "partition %u: %s", i, last_error());
	}
	return call->in ? 0 : fail(EINVAL, "this rank holds no partition");
}

/*
 * With a quorum the opening has no room for values, so even a small call takes data rounds. It gets
 * no blocks, so that its bits are the same as without a quorum.
 */
static int prepare_quorum(struct call *call, const struct session *session)
{
	int err = call->parts ? prepare_parts(call, session) : 0;

	if (call->op > WEIR_AVG)
		return fail(EINVAL, "only a sum or an average can do without some ranks");
	if (!call->parts && session->quorum)
		call->partitions = session->size;
	if (!err && call->partitions && call_has_blocks(call) &&
	    call->count <= SMALL_CALL_BYTES / call->partitions / types[call->type].bytes)
		call->precision = WEIR_PRECISION_ELEMENT;
	return err;
}

int call_prepare(struct call *call, const struct session *session)
{
	int err;

	if ((unsigned int)call->type >= TYPE_COUNT)
		return fail(EINVAL, "%d is not a type", call->type);
	if ((unsigned int)call->op >= OP_COUNT)
		return fail(EINVAL, "%d is not an operation", call->op);
	if (call->op >= WEIR_BAND && types[call->type].fraction_bits)
		return fail(EINVAL, "%s is for integers, not for %s", op_names[call->op],
			    types[call->type].name);
	if ((unsigned int)call->root >= session->size)
		return fail(EINVAL, "the root is %d, and the ranks go from 0 to %u", call->root,
			    session->size - 1);
	call->precision = effective_precision(call, session->size);
	err = call->quorum ? prepare_quorum(call, session) : 0;
	return err ?: prepare_buffers(call, session);
}

/*
 * Short lanes are rounded wherever they are added. So a coded sum has none, or its bits would
 * depend on which ranks were on time. A small call would save nothing by them.
 */
bool call_has_short_lanes(const struct call *call, unsigned int size)
{
	if (call->precision == WEIR_PRECISION_HALF)
		return !call->parts;
	return call->precision == WEIR_PRECISION_LEVEL &&
	       types[call->type].bytes == sizeof(uint16_t) && !call->parts &&
	       call->count * call_segments(call, size) * sizeof(uint16_t) > SMALL_CALL_BYTES / size;
}

struct call call_range(const struct call *call, size_t start, size_t count)
{
	struct call range = *call;

	range.in = call->in ? call->in + start * types[call->type].bytes : NULL;
	range.out = call->out ? call->out + start * types[call->type].bytes : NULL;
	range.count = count;
	range.whole_count = call_whole_count(call);
	return range;
}

struct weir_call call_describe(const struct call *call, unsigned int rank)
{
	return (struct weir_call){ .count = call_whole_count(call),
				   .type = call->type,
				   .op = call->op,
				   .collective =
					   call->parts ? WEIR_COLLECTIVE_CODED : call->collective,
				   .precision = call->precision,
				   .root = call->partitions ?: (unsigned int)call->root,
				   .rank = rank };
}

struct call_text {
	char text[160];
};

static struct call_text call_text(const struct weir_call *call, bool with_precision)
{
	const char *type = call->type < TYPE_COUNT ? types[call->type].name : "of an unknown type";
	const char *op = call->op < OP_COUNT ? op_names[call->op] : "unknown reduction";
	char root[sizeof(" over 65535 partitions")] = "", precision[32] = "";
	struct call_text out;

	if (call->collective == WEIR_COLLECTIVE_REDUCE ||
	    call->collective == WEIR_COLLECTIVE_BROADCAST)
		snprintf(root, sizeof(root), " %s root %u",
			 call->collective == WEIR_COLLECTIVE_REDUCE ? "at" : "from", call->root);
	else if (call->collective == WEIR_COLLECTIVE_CODED)
		snprintf(root, sizeof(root), " over %u partitions", call->partitions);
	else if (call->partitions)
		snprintf(root, sizeof(root), " with a quorum");
	if (with_precision && call->precision < PRECISION_COUNT)
		snprintf(precision, sizeof(precision), " in %s precision",
			 precision_names[call->precision]);
	if (call->collective <= WEIR_COLLECTIVE_REDUCE_SCATTER ||
	    call->collective == WEIR_COLLECTIVE_CODED)
		snprintf(out.text, sizeof(out.text), "the %s%s of %llu %s%s%s",
			 call->collective == WEIR_COLLECTIVE_REDUCE_SCATTER ? "scattered " : "", op,
			 call->count, type, root, precision);
	else if (call->collective < WEIR_COLLECTIVE_BARRIER)
		snprintf(out.text, sizeof(out.text), "the %s of %llu %s%s",
			 collective_names[call->collective], call->count, type, root);
	else
		snprintf(out.text, sizeof(out.text), "%s",
			 call->collective == WEIR_COLLECTIVE_BARRIER ? "a barrier" :
								       "an unknown collective");
	return out;
}

static const char *difference(const struct weir_call *a, const struct weir_call *b)
{
	if (a->collective != b->collective)
		return "collective";
	if (a->count != b->count)
		return "count";
	if (a->type != b->type)
		return "type";
	if (a->op != b->op)
		return "operation";
	if (a->root != b->root && a->collective == WEIR_COLLECTIVE_ALLREDUCE)
		return "quorum";
	if (a->root != b->root)
		return a->collective == WEIR_COLLECTIVE_CODED ? "partitions" : "root";
	return a->precision != b->precision ? "precision" : "call";
}

int call_explain_conflict(const struct weir_call calls[2])
{
	const struct weir_call *a = &calls[calls[0].rank > calls[1].rank];
	const struct weir_call *b = &calls[calls[0].rank <= calls[1].rank];
	const char *what = difference(a, b);
	bool precision = !strcmp(what, "precision");

	if ((a->op ^ b->op) & WEIR_OP_CONFIRMED)
		return fail(
			EINVAL,
			"only some of the ranks have a standby: rank %u has %s, and rank %u has %s",
			a->rank, a->op & WEIR_OP_CONFIRMED ? "one" : "none", b->rank,
			b->op & WEIR_OP_CONFIRMED ? "one" : "none");
	if (a->collective == WEIR_COLLECTIVE_INVALID || b->collective == WEIR_COLLECTIVE_INVALID)
		return fail(EINVAL, "rank %u made this call with a bad argument",
			    a->collective == WEIR_COLLECTIVE_INVALID ? a->rank : b->rank);
	return fail(EINVAL,
		    "the ranks disagree on the %s: rank %u asked for %s, and rank %u asked for %s",
		    what, a->rank, call_text(a, precision).text, b->rank,
		    call_text(b, precision).text);
}
