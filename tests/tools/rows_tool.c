// SPDX-License-Identifier: MIT
/* A rank that compares weir_allreduce_rows() with the dense call, and exits at the first fault. */

#include <weir/rows.h>

#include "support/vectors.h"
#include "tools/tool.h"

struct trial {
	struct vectors vectors;
	size_t table_rows, width;
	unsigned int percent; /* of the rows, on each rank */
};

static struct weir_comm *world;
static int rank, size;

static bool has_row(const struct trial *trial, int holder, uint64_t id)
{
	return vectors_mix(vectors_mix(trial->vectors.seed + holder) + id) % 100 < trial->percent;
}

static bool anyone_has_row(const struct trial *trial, uint64_t id)
{
	for (int holder = 0; holder < size; holder++)
		if (has_row(trial, holder, id))
			return true;
	return false;
}

/* Copies this rank's rows out of table, falling on odd ranks, and clears its other rows. */
static struct weir_rows pick_rows(const struct trial *trial, char *table)
{
	size_t bytes = trial->width * vectors_width(trial->vectors.type), count = 0;
	uint64_t *ids = malloc(trial->table_rows * sizeof(*ids));
	char *values = malloc(trial->table_rows * bytes);

	CHECK(ids && values);
	for (size_t i = 0; i < trial->table_rows; i++) {
		uint64_t id = rank % 2 ? trial->table_rows - 1 - i : i;

		if (has_row(trial, rank, id)) {
			memcpy(values + count * bytes, table + id * bytes, bytes);
			ids[count++] = id;
		} else {
			memset(table + id * bytes, 0, bytes);
		}
	}
	return (struct weir_rows){ sizeof(struct weir_rows),
				   trial->table_rows,
				   trial->width,
				   trial->vectors.type,
				   count,
				   ids,
				   values };
}

static void compare_with_dense(const struct trial *trial)
{
	const struct vectors *v = &trial->vectors;
	struct buffers dense = vectors_prepare(v, rank, false);
	struct weir_rows own = pick_rows(trial, dense.in), *sum;
	size_t bytes = trial->width * vectors_width(v->type), next = 0;

	CHECK(!weir_comm_set_precision(world, v->precision));
	CHECK(!weir_comm_use_quorum(world, 0));
	CHECK(!weir_allreduce(world, dense.in, dense.out, v->count, v->type, v->op));
	CHECK(!weir_comm_use_quorum(world, 1));
	CHECK(!weir_allreduce_rows(world, &own, &sum, v->op));
	for (uint64_t id = 0; id < trial->table_rows; id++) {
		if (!anyone_has_row(trial, id))
			continue;
		CHECK(next < sum->count && sum->ids[next] == id);
		CHECK(!memcmp(sum->values + next++ * bytes, dense.out + id * bytes, bytes));
	}
	CHECK(next == sum->count);
	weir_rows_free(sum);
	free((void *)own.ids);
	free((void *)own.values);
	vectors_release(&dense);
}

/* Tables and unions fall on both sides of a small call's limit. */
static void every_shape(void)
{
	static const size_t heights[] = { 1, 3, 17, 84, 86, 300 };
	static const size_t widths[] = { 1, 1, 5, 16, 32, 33, 96 };
	static const unsigned int percents[] = { 0, 1, 3, 30, 100 };

	for (uint64_t seed = 0; seed < 1000; seed++) {
		uint64_t dice = vectors_mix(seed);
		struct trial trial = { .table_rows = heights[seed % ARRAY_SIZE(heights)],
				       .width = widths[seed % ARRAY_SIZE(widths)],
				       .percent = percents[seed % ARRAY_SIZE(percents)] };

		trial.vectors = (struct vectors){
			.seed = seed,
			.pattern = (dice >> 8) % PATTERN_COUNT,
			.type = dice & 1 ? WEIR_F32 : (dice >> 16) % VECTOR_TYPES,
			.op = (dice >> 24) % (dice & 6 ? WEIR_AVG + 1 : WEIR_MAX + 1),
			.count = trial.table_rows * trial.width,
			.size = size,
			.precision = (dice >> 32) % (WEIR_PRECISION_LEVEL + 1),
		};
		compare_with_dense(&trial);
	}
	CHECK(!weir_comm_set_precision(world, WEIR_PRECISION_DEFAULT));
}

static const uint64_t far_ids[] = { (1ULL << 50) - 1, 7 };
static const float far_values[] = { 1, 2, 3, 4, 5, 6 };
static const struct weir_rows far = {
	sizeof(far), 1ULL << 50, 3, WEIR_F32, 2, far_ids, far_values
};

static void a_table_larger_than_memory(void)
{
	struct weir_rows *sum;
	const float *values;

	CHECK(!weir_allreduce_rows(world, &far, &sum, WEIR_SUM));
	values = sum->values;
	CHECK(sum->count == 2 && sum->ids[0] == far_ids[1] && sum->ids[1] == far_ids[0]);
	CHECK(values[0] == 4.0f * (float)size && values[5] == 3.0f * (float)size);
	weir_rows_free(sum);
}

/* The last rank gives odd, and the others good rows. */
static void fails(const struct weir_rows *odd, const char *own_words, const char *others_words)
{
	struct weir_rows unset, *sum = &unset;
	bool is_odd = rank == size - 1;

	CHECK(weir_allreduce_rows(world, is_odd ? odd : &far, &sum, WEIR_SUM) == -EINVAL && !sum);
	CHECK(strstr(weir_last_error(), is_odd ? own_words : others_words));
}

#define WITH(field, value)           \
	({                           \
		odd = far;           \
		odd.field = (value); \
		&odd;                \
	})

static void bad_arguments(void)
{
	static const uint64_t twice[] = { 7, 7 };
	const char *bad = "with a bad argument";
	struct weir_rows odd;

	fails(NULL, "is NULL", bad);
	fails(WITH(sz, 8), "sz is 8", bad);
	fails(WITH(ids, NULL), "ids is NULL", bad);
	fails(WITH(values, NULL), "values is NULL", bad);
	fails(WITH(ids, twice), "row 7 is given twice", bad);
	fails(WITH(table_rows, 8), "there is no row", bad);
	fails(WITH(table_rows, 1), "more than the table's 1", bad);
	fails(WITH(width, 1 << 20), "2^63 bytes", bad);
	fails(WITH(type, 99), "not a type", bad);
	CHECK(weir_allreduce_rows(world, &far, NULL, WEIR_SUM) == -EINVAL);
	if (size > 1) {
		fails(WITH(width, 2), "on the width", "on the width");
		fails(WITH(type, WEIR_I32), "on the type", "on the type");
		fails(WITH(table_rows, 1ULL << 51), "table's size", "table's size");
	}
}

int main(void)
{
	CHECK(!weir_comm_open(&world, NULL));
	rank = weir_comm_rank(world);
	size = weir_comm_size(world);
	every_shape();
	bad_arguments();
	a_table_larger_than_memory();
	weir_comm_close(world);
	puts("ok");
	return 0;
}
