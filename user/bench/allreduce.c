// SPDX-License-Identifier: MIT
#include "bench/allreduce.h"

#include "common/error.h"
#include "common/util.h"

union value {
	int32_t integer;
	float real;
};

/* Small whole numbers, whose sums are exact as floats too, so that any difference is an error. */
static int32_t base_value(size_t index)
{
	return (int32_t)((index * 2654435761U) >> 8 & 0xfff) - 0x800;
}

static union value as_value(const struct allreduce_trial *trial, int32_t number, int divisor)
{
	if (trial->type == WEIR_I32)
		return (union value){ .integer = number / divisor };
	return (union value){ .real = (float)((double)number / divisor) };
}

static uint32_t count_wrong(const struct allreduce_trial *trial, int size, const union value *out)
{
	int divisor = trial->op == WEIR_AVG ? size : 1;
	size_t wrong = 0;

	/* Rank r adds 2r, so the sum divides by the size and the average is exact too. */
	for (size_t i = 0; i < trial->count; i++)
		wrong += out[i].integer !=
			 as_value(trial, size * (base_value(i) + size - 1), divisor).integer;
	return MIN(wrong, INT32_MAX / (size_t)size);
}

static int repeat(struct weir_comm *comm, const struct allreduce_trial *trial, unsigned int times,
		  const union value *in, union value *out)
{
	int err = 0;

	for (unsigned int i = 0; i < times && !err; i++)
		err = weir_allreduce(comm, in, out, trial->count, trial->type, trial->op);
	return err;
}

static int barrier(struct weir_comm *comm)
{
	return weir_allreduce(comm, NULL, NULL, 0, WEIR_I32, WEIR_SUM);
}

static int measure(struct weir_comm *comm, const struct allreduce_trial *trial, union value *in,
		   union value *out, struct allreduce_score *score)
{
	uint32_t wrong;
	uint64_t start;
	float seconds;
	int err;

	for (size_t i = 0; i < trial->count; i++)
		in[i] = as_value(trial, base_value(i) + 2 * weir_comm_rank(comm), 1);
	err = repeat(comm, trial, trial->warmups, in, out);
	memset(out, 0xff, trial->count * sizeof(*out));
	err = err ?: barrier(comm);

	start = now_ns();
	err = err ?: repeat(comm, trial, trial->iterations, in, out);
	seconds = (float)((double)(now_ns() - start) / NS_PER_S / trial->iterations);

	/* Checking takes CPU time, which ranks on one host would take from those still timing. */
	err = err ?: weir_allreduce(comm, &seconds, &seconds, 1, WEIR_F32, WEIR_AVG);
	wrong = count_wrong(trial, weir_comm_size(comm), out);
	err = err ?: weir_allreduce(comm, &wrong, &wrong, 1, WEIR_I32, WEIR_SUM);
	*score = (struct allreduce_score){ seconds, wrong };
	return err;
}

int bench_allreduce(struct weir_comm *comm, const struct allreduce_trial *trial,
		    struct allreduce_score *score)
{
	union value *in = calloc(trial->count + 1, sizeof(*in));
	union value *out = calloc(trial->count + 1, sizeof(*out));
	int err = in && out ? measure(comm, trial, in, out, score) :
			      fail(ENOMEM, "no memory for two buffers of %zu values", trial->count);

	free(in);
	free(out);
	return err;
}
