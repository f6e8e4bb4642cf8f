// SPDX-License-Identifier: MIT
#include "nccl/calls.h"

#include <stdbool.h>

#include "common/util.h"
#include "nccl/host.h"

static const struct element {
	enum weir_type type;
	size_t bytes;
} elements[] = {
	[NCCL_I8] = { WEIR_I8, 1 },	[NCCL_U8] = { WEIR_U8, 1 },   [NCCL_I32] = { WEIR_I32, 4 },
	[NCCL_U32] = { WEIR_U32, 4 },	[NCCL_I64] = { WEIR_I64, 8 }, [NCCL_U64] = { WEIR_U64, 8 },
	[NCCL_F16] = { WEIR_F16, 2 },	[NCCL_F32] = { WEIR_F32, 4 }, [NCCL_F64] = { WEIR_F64, 8 },
	[NCCL_BF16] = { WEIR_BF16, 2 },
};

static const enum weir_op ops[] = {
	[NCCL_SUM] = WEIR_SUM,
	[NCCL_MAX] = WEIR_MAX,
	[NCCL_MIN] = WEIR_MIN,
};

/* A window of an allgather or a reduce-scatter, as this rank sees it. */
struct window {
	char *data;
	size_t own_offset, own_bytes;
	int owner; /* the rank whose part holds all of it, or -1 */
};

struct call {
	LIST_ENTRY(call) link;
	struct weir_work *work;
	size_t bytes;
	/* If own is not NULL, it gets this rank's part of the sums at the end. */
	void *own;
	size_t own_offset, own_bytes;
	_Alignas(uint64_t) char sums[];
};

static bool is_supported(enum nccl_type type, enum nccl_op op)
{
	return (size_t)type < ARRAY_SIZE(elements) && (size_t)op < ARRAY_SIZE(ops) &&
	       op != NCCL_PRODUCT;
}

enum nccl_result calls_support(enum nccl_type type, enum nccl_op op, int *supported)
{
	*supported = is_supported(type, op);
	return NCCL_SUCCESS;
}

static int check_reduction(enum nccl_type type, enum nccl_op op)
{
	if (!is_supported(type, op))
		return fail(EINVAL, "Weir does not carry operation %d on NCCL's type %d", op, type);
	return 0;
}

static int find_window(const struct group *group, int segment_count,
		       const struct nccl_segment *segments, size_t rank_bytes, size_t offset,
		       size_t bytes, struct window *window)
{
	const size_t own = weir_comm_rank(group->comm) * rank_bytes, end = offset + bytes;
	const size_t own_start = MIN(MAX(own, offset), end);
	const size_t own_end = MIN(MAX(own + rank_bytes, offset), end);

	/* No NCCL that loads this interface gives more than one. */
	if (segment_count != 1 || segments->size != bytes || !rank_bytes)
		return fail(EINVAL, "a window of %zu bytes must be in one segment", bytes);
	*window = (struct window){
		.data = segments->address,
		.own_offset = own_start - offset,
		.own_bytes = own_end - own_start,
		.owner =
			offset % rank_bytes + bytes <= rank_bytes ? (int)(offset / rank_bytes) : -1,
	};
	return 0;
}

static int new_call(struct call **call, size_t bytes, size_t room_for_sums)
{
	*call = malloc(sizeof(**call) + room_for_sums);
	if (!*call)
		return fail(ENOMEM, "out of memory");
	**call = (struct call){ .bytes = bytes };
	return 0;
}

/* Hands a call to NCCL. If it could not start, the other ranks must not be left waiting for it. */
static enum nccl_result submit(struct group *group, struct call *call, int err, void **request)
{
	*request = err ? NULL : call;
	if (err) {
		free(call);
		weir_comm_abort(group->comm);
	} else {
		LIST_INSERT_HEAD(&group->calls, call, link);
	}
	return host_result(err);
}

enum nccl_result calls_allreduce(void *group, void *in, void *out, int count, enum nccl_type type,
				 enum nccl_op op, void *in_region, void *out_region, void **request)
{
	struct call *call = NULL;
	int err = check_reduction(type, op) ?: new_call(&call, count * elements[type].bytes, 0);

	(void)in_region, (void)out_region;
	if (!err)
		err = weir_iallreduce(((struct group *)group)->comm, in, out, count,
				      elements[type].type, ops[op], &call->work);
	return submit(group, call, err, request);
}

/* A window with several ranks' parts is ORed together, with zeros in place of the others' parts. */
static int start_allgather(struct group *group, struct call *call, const struct window *window,
			   const void *own)
{
	if (window->owner < 0)
		memset(window->data, 0, call->bytes);
	memcpy(window->data + window->own_offset, own, window->own_bytes);
	if (window->owner < 0)
		return weir_iallreduce(group->comm, window->data, window->data, call->bytes,
				       WEIR_U8, WEIR_BOR, &call->work);
	return weir_ibroadcast(group->comm, window->data, call->bytes, WEIR_U8, window->owner,
			       &call->work);
}

/* From 2.24 on, NCCL makes this call and the next even if a plugin's table has NULL for them. */
enum nccl_result calls_allgather(void *group, void *own, int segment_count,
				 struct nccl_segment *segments, size_t rank_bytes,
				 size_t window_offset, size_t window_bytes, void *own_region,
				 void **request)
{
	struct call *call = NULL;
	struct window window;
	int err = find_window(group, segment_count, segments, rank_bytes, window_offset,
			      window_bytes, &window);

	(void)own_region;
	err = err ?: new_call(&call, window_bytes, 0);
	err = err ?: start_allgather(group, call, &window, own);
	return submit(group, call, err, request);
}

/* A window with several ranks' parts is summed whole, and each keeps its own. */
static int start_reduce_scatter(struct group *group, struct call *call, const struct window *window,
				void *own, struct element element, enum weir_op op)
{
	const size_t count = call->bytes / element.bytes;

	if (window->owner >= 0)
		return weir_ireduce(group->comm, window->data, window->own_bytes ? own : NULL,
				    count, element.type, op, window->owner, &call->work);
	call->own = own;
	call->own_offset = window->own_offset;
	call->own_bytes = window->own_bytes;
	return weir_iallreduce(group->comm, window->data, call->sums, count, element.type, op,
			       &call->work);
}

enum nccl_result calls_reduce_scatter(void *group, int segment_count, struct nccl_segment *segments,
				      void *own, size_t rank_bytes, size_t window_offset,
				      size_t window_bytes, enum nccl_type type, enum nccl_op op,
				      void *own_region, void **request)
{
	struct call *call = NULL;
	struct window window;
	int err = find_window(group, segment_count, segments, rank_bytes, window_offset,
			      window_bytes, &window);

	(void)own_region;
	err = err ?: check_reduction(type, op);
	err = err ?: new_call(&call, window_bytes, window.owner < 0 ? window_bytes : 0);
	err = err ?: start_reduce_scatter(group, call, &window, own, elements[type], ops[op]);
	return submit(group, call, err, request);
}

enum nccl_result calls_test(void *request, int *done, int *size)
{
	struct call *call = request;
	const int err = weir_test(call->work);

	*done = !err;
	if (err)
		return host_result(err == -EINPROGRESS ? 0 : err);
	if (call->own)
		memcpy(call->own, call->sums + call->own_offset, call->own_bytes);
	if (size)
		*size = (int)call->bytes;
	weir_wait(call->work);
	LIST_REMOVE(call, link);
	free(call);
	return NCCL_SUCCESS;
}

void calls_cancel(struct group *group)
{
	for (struct call *call = LIST_FIRST(&group->calls), *next; call; call = next) {
		next = LIST_NEXT(call, link);
		if (weir_test(call->work) == -EINPROGRESS)
			weir_comm_abort(group->comm);
		weir_wait(call->work);
		free(call);
	}
	LIST_INIT(&group->calls);
}
