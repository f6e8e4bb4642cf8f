// SPDX-License-Identifier: MIT
/*
 * Row-sparse allreduce, built from three collectives. The ranks compare their arguments, gather
 * their row ids, and then reduce a packed table: the whole table, less the stretches in which no
 * rank has a row. The result has the same bits as a dense allreduce would give.
 */
#include <inttypes.h>
#include <weir/rows.h>

#include "common/util.h"
#include "lib/base/sized.h"
#include "lib/collectives.h"

/* Pads a rank's list of ids to the length of the longest, and sorts after every real id. */
#define NO_ID UINT64_MAX

struct own_row {
	uint64_t id;
	size_t index; /* in the caller's arrays */
};

struct exchange {
	struct weir_comm *comm;
	const struct weir_rows *in;
	struct call call;    /* the call that reduces the packed table */
	struct own_row *own; /* by rising id */
	size_t longest;	     /* the most rows that any rank has */
	uint64_t *ids;	     /* the union of all ranks' ids, rising */
	size_t count;
	char *packed;
	struct weir_rows *result;
};

/* Works out where each row goes in the packed table. Rows must be given to it by rising id. */
struct packer {
	uint64_t width, block;
	uint64_t end; /* where the last block that was kept ends, in the whole table */
	uint64_t cut; /* how many elements before that have been left out */
};

/* Takes the turn of the next collective, so that the other ranks fail and do not wait. */
static int refuse(struct weir_comm *comm, int err)
{
	collective_refuse(comm, &(struct call){ .collective = WEIR_COLLECTIVE_ALLREDUCE }, err);
	return err;
}

/* Unlike calloc(), this returns NULL only if memory has run out. */
static void *allocate(size_t count, size_t bytes)
{
	return calloc(MAX(count, 1), MAX(bytes, 1));
}

static size_t row_bytes(const struct weir_rows *rows)
{
	return rows->width * types[rows->type].bytes;
}

static int compare_rows(const void *left, const void *right)
{
	const struct own_row *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

static int sort_own(struct exchange *x)
{
	const struct weir_rows *in = x->in;
	bool sorted = true;

	x->own = allocate(in->count, sizeof(*x->own));
	if (!x->own)
		return fail(ENOMEM, "out of memory");
	for (size_t i = 0; i < in->count; i++) {
		if (in->ids[i] >= in->table_rows)
			return fail(EINVAL, "there is no row %" PRId64 " in a table of %" PRIu64,
				    (int64_t)in->ids[i], in->table_rows);
		x->own[i] = (struct own_row){ in->ids[i], i };
		sorted &= !i || in->ids[i - 1] < in->ids[i];
	}
	if (sorted)
		return 0;
	qsort(x->own, in->count, sizeof(*x->own), compare_rows);
	for (size_t i = 1; i < in->count; i++)
		if (x->own[i].id == x->own[i - 1].id)
			return fail(EINVAL,
				    "row %" PRIu64 " is given twice; add up its parts first",
				    x->own[i].id);
	return 0;
}

static int prepare(struct exchange *x, enum weir_op op)
{
	const struct weir_rows *in = x->in;
	int err = sized_check_opts(in, sizeof(*in), "weir_rows");

	if (err)
		return err;
	x->call = (struct call){ .collective = WEIR_COLLECTIVE_ALLREDUCE,
				 .type = in->type,
				 .op = op,
				 .precision = x->comm->precision };
	err = call_prepare(&x->call, &x->comm->progress.session);
	if (err)
		return err;
	if (in->width > INT64_MAX / types[in->type].bytes / MAX(in->table_rows, 1) ||
	    in->table_rows > INT64_MAX)
		return fail(EINVAL, "a table of %" PRIu64 " rows of %zu has 2^63 bytes or more",
			    in->table_rows, in->width);
	if (in->count > in->table_rows)
		return fail(EINVAL, "%zu rows are more than the table's %" PRIu64, in->count,
			    in->table_rows);
	if (in->count && (!in->ids || (in->width && !in->values)))
		return fail(EINVAL, "%s is NULL", in->ids ? "values" : "ids");
	x->result = malloc(sizeof(*x->result));
	return x->result ? sort_own(x) : fail(ENOMEM, "out of memory");
}

/*
 * Fails unless all ranks gave the same arguments. The largest complement is that of the least
 * value, so a single allreduce of maxima finds each argument's least and greatest.
 */
static int agree(struct exchange *x)
{
	static const char *const names[] = { "table's size", "width", "type", "operation",
					     "precision" };
	struct {
		uint64_t most[ARRAY_SIZE(names)], not_least[ARRAY_SIZE(names)], longest;
	} all = { .most = { x->in->table_rows, x->in->width, x->call.type, x->call.op,
			    x->call.precision },
		  .longest = x->in->count };
	int err;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		all.not_least[i] = ~all.most[i];
	err = weir_allreduce(x->comm, &all, &all, sizeof(all) / sizeof(uint64_t), WEIR_U64,
			     WEIR_MAX);
	for (size_t i = 0; !err && i < ARRAY_SIZE(names); i++)
		if (all.most[i] != ~all.not_least[i])
			err = fail(EINVAL,
				   "the ranks disagree on the %s: some have %" PRIu64
				   ", and some %" PRIu64,
				   names[i], ~all.not_least[i], all.most[i]);
	x->longest = all.longest;
	return err;
}

/* Merges the sorted lists from[0..middle) and from[middle..end), and drops repeats. */
static void merge(const uint64_t *from, size_t middle, size_t end, uint64_t *to)
{
	size_t left = 0, right = middle;

	for (size_t i = 0; i < end; i++) {
		uint64_t a = left < middle ? from[left] : NO_ID;
		uint64_t b = right < end ? from[right] : NO_ID;

		to[i] = MIN(a, b);
		left += a <= b;
		right += b <= a;
	}
}

/* Merges the ranks' sorted lists in x->ids into one. The buffer's second half is scratch space. */
static void unite(struct exchange *x, size_t total)
{
	uint64_t *from = x->ids, *to = from + total;

	for (size_t run = x->longest; run < total; run *= 2) {
		uint64_t *merged = to;

		for (size_t at = 0; at < total; at += 2 * run)
			merge(from + at, MIN(run, total - at), MIN(2 * run, total - at), to + at);
		to = from;
		from = merged;
	}
	while (x->count < total && from[x->count] != NO_ID)
		x->count++;
	memmove(x->ids, from, x->count * sizeof(*from));
}

static int gather_ids(struct exchange *x)
{
	size_t ranks = weir_comm_size(x->comm);
	uint64_t *own;
	int err;

	x->ids = allocate(x->longest, 2 * ranks * sizeof(*x->ids));
	if (!x->ids)
		return refuse(x->comm, fail(ENOMEM, "out of memory"));
	own = x->ids + weir_comm_rank(x->comm) * x->longest;
	for (size_t i = 0; i < x->longest; i++)
		own[i] = i < x->in->count ? x->own[i].id : NO_ID;
	err = weir_allgather(x->comm, own, x->ids, x->longest, WEIR_U64);
	if (!err)
		unite(x, ranks * x->longest);
	return err;
}

/* Where a block shares a scale, cutting out a part of it would change the result's bits. */
static struct packer new_packer(const struct exchange *x)
{
	return (struct packer){ .width = x->in->width,
				.block = call_has_blocks(&x->call) ? CODEC_BLOCK : 1 };
}

static size_t place_row(struct packer *packer, uint64_t id)
{
	uint64_t start = id * packer->width, first = start & -packer->block;

	if (first > packer->end)
		packer->cut += first - packer->end;
	packer->end = (start + packer->width + packer->block - 1) & -packer->block;
	return start - packer->cut;
}

/*
 * A small call is summed without blocks or short lanes, whatever was asked for. So packing must not
 * make such a call small if the whole table's would not be.
 */
static size_t packed_count(const struct exchange *x)
{
	size_t least = SMALL_CALL_BYTES / types[x->in->type].bytes / weir_comm_size(x->comm) + 1;
	bool size_matters = call_has_blocks(&x->call) ||
			    (x->call.precision == WEIR_PRECISION_LEVEL && x->call.type != WEIR_F32);
	struct packer packer = new_packer(x);

	for (size_t i = 0; i < x->count; i++)
		place_row(&packer, x->ids[i]);
	return MIN(MAX(packer.end - packer.cut, size_matters ? least : 0),
		   x->in->table_rows * x->in->width);
}

static void pack(const struct exchange *x)
{
	size_t bytes = row_bytes(x->in), element = types[x->in->type].bytes;
	struct packer packer = new_packer(x);

	for (size_t i = 0, next = 0; bytes && next < x->in->count; i++) {
		size_t place = place_row(&packer, x->ids[i]);

		if (x->ids[i] == x->own[next].id)
			memcpy(x->packed + place * element,
			       x->in->values + x->own[next++].index * bytes, bytes);
	}
}

/* Closes the gaps between the rows. */
static void unpack(const struct exchange *x)
{
	size_t bytes = row_bytes(x->in), element = types[x->in->type].bytes;
	struct packer packer = new_packer(x);

	for (size_t i = 0; i < x->count; i++) {
		size_t offset = place_row(&packer, x->ids[i]) * element;

		if (offset != i * bytes)
			memmove(x->packed + i * bytes, x->packed + offset, bytes);
	}
}

static int reduce_values(struct exchange *x)
{
	struct call call = x->call;
	int err;

	call.count = packed_count(x);
	x->packed = allocate(call.count, types[x->in->type].bytes);
	if (!x->packed)
		return refuse(x->comm, fail(ENOMEM, "out of memory"));
	pack(x);
	call.in = call.out = x->packed;
	err = collective_run(x->comm, call);
	if (!err)
		unpack(x);
	return err;
}

static void *shrink(void *memory, size_t bytes)
{
	return realloc(memory, MAX(bytes, 1)) ?: memory;
}

static struct weir_rows *take_result(struct exchange *x)
{
	struct weir_rows *result = x->result;

	*result = *x->in;
	result->sz = sizeof(*result);
	result->count = x->count;
	result->ids = shrink(x->ids, x->count * sizeof(*x->ids));
	result->values = shrink(x->packed, x->count * row_bytes(result));
	x->result = NULL;
	x->ids = NULL;
	x->packed = NULL;
	return result;
}

int weir_allreduce_rows(struct weir_comm *comm, const struct weir_rows *in, struct weir_rows **out,
			enum weir_op op)
{
	struct exchange x = { .comm = comm, .in = in };
	int err = comm_check(comm);

	if (out)
		*out = NULL;
	if (err)
		return err;
	err = out ? prepare(&x, op) : fail(EINVAL, "out is NULL");
	err = err ? refuse(comm, err) : agree(&x) ?: gather_ids(&x) ?: reduce_values(&x);
	if (!err)
		*out = take_result(&x);
	free(x.own);
	free(x.ids);
	free(x.packed);
	free(x.result);
	return err;
}

void weir_rows_free(struct weir_rows *rows)
{
	if (!rows)
		return;
	free((void *)rows->ids);
	free((void *)rows->values);
	free(rows);
}
