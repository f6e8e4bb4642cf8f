// SPDX-License-Identifier: MIT
#include "lib/call.h"

#include <stdio.h>

#include "common/error.h"
#include "common/util.h"

const char *call_type_name(unsigned int type)
{
	static const char *const names[] = { [WEIR_I32] = "int32", [WEIR_F32] = "float32" };

	return type < ARRAY_SIZE(names) ? names[type] : NULL;
}

const char *call_op_name(unsigned int op)
{
	static const char *const names[] = { [WEIR_SUM] = "sum", [WEIR_AVG] = "avg" };

	return op < ARRAY_SIZE(names) ? names[op] : NULL;
}

int call_check(const struct call *call)
{
	uintptr_t in = (uintptr_t)call->in, out = (uintptr_t)call->out;

	if (!call_type_name(call->type))
		return fail(EINVAL, "%d is not a type", call->type);
	if (!call_op_name(call->op))
		return fail(EINVAL, "%d is not an operation", call->op);
	if (!call->count)
		return 0;
	if (!in || !out)
		return fail(EINVAL, "the %s buffer is NULL", in ? "output" : "input");
	if (call->count > PTRDIFF_MAX / VALUE_BYTES)
		return fail(EINVAL, "a count of %zu is more than memory can hold", call->count);
	if (in % VALUE_BYTES || out % VALUE_BYTES)
		return fail(EINVAL, "a buffer is not aligned for %s", call_type_name(call->type));
	if (in != out && MAX(in, out) - MIN(in, out) < call->count * VALUE_BYTES)
		return fail(EINVAL, "the buffers overlap without being the same");
	return 0;
}

struct weir_call call_describe(const struct call *call)
{
	return (struct weir_call){ .count = call->count, .type = call->type, .op = call->op };
}

struct call_text {
	char text[96];
};

static struct call_text call_text(const struct weir_call *call)
{
	struct call_text out;

	snprintf(out.text, sizeof(out.text), "rank %u asked for the %s of %llu %s", call->rank,
		 call_op_name(call->op) ?: "unknown reduction", call->count,
		 call_type_name(call->type) ?: "of an unknown type");
	return out;
}

int call_explain_conflict(const struct weir_call calls[2])
{
	const struct weir_call *a = &calls[calls[0].rank > calls[1].rank];
	const struct weir_call *b = &calls[calls[0].rank <= calls[1].rank];
	const char *what = a->count != b->count ? "count" :
			   a->type != b->type	? "type" :
			   a->op != b->op	? "operation" :
						  "call";

	if (a->collective == WEIR_COLLECTIVE_INVALID || b->collective == WEIR_COLLECTIVE_INVALID)
		return fail(EINVAL, "rank %u made this call with a bad argument",
			    a->collective == WEIR_COLLECTIVE_INVALID ? a->rank : b->rank);
	return fail(EINVAL, "the ranks disagree on the %s: %s, and %s", what, call_text(a).text,
		    call_text(b).text);
}
