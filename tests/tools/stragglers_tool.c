// SPDX-License-Identifier: MIT
/*
 * A rank of a job with a quorum. It answers each step on its input with a line: "ok VALUE
 * CONTRIBUTORS PARTITIONS GRANTED" or "error CODE TEXT". VALUE is a result's hash.
 *
 *   allreduce:TYPE:OP:COUNT  quorum:TYPE:OP:COUNT  coded:TYPE:OP:COUNT:PARTITIONS:HELD
 *   catch-up:TYPE:OP:COUNT   behind  barrier  use-quorum:USE  precision:PRECISION
 *
 * All fields are numbers. In any job, partition p and rank p have the same input to the nth call.
 * Every other call is non-blocking, and in place. Results are checked against their coverage.
 */
#include "common/ranks.h"
#include "support/vectors.h"
#include "tools/tool.h"

struct outcome {
	uint64_t value;
	struct weir_coverage coverage;
};

static struct weir_comm *comm;
static uint64_t calls;
static enum weir_precision precision;

static int sum_coded(const struct vectors *v, char **fields, void *out,
		     struct weir_coverage *coverage, struct weir_work **work)
{
	struct buffers buffers[WEIR_MAX_RANKS] = { 0 };
	const void *in[WEIR_MAX_RANKS] = { NULL };
	const struct weir_partitions partitions = { sizeof(partitions), (int)v->size, in };
	int err;

	for_each_rank(partition, number(fields[5], 0)) {
		buffers[partition] = vectors_prepare(v, partition, true);
		in[partition] = buffers[partition].in;
	}
	if (work)
		err = weir_iallreduce_coded(comm, &partitions, out, v->count, v->type, v->op, coverage, work) ?:
			      weir_wait(*work);
	else
		err = weir_allreduce_coded(comm, &partitions, out, v->count, v->type, v->op,
					   coverage);
	for (int i = 0; i < WEIR_MAX_RANKS; i++)
		vectors_release(&buffers[i]);
	return err;
}

/* Blocks if work is NULL. */
static int call(const struct vectors *v, char **fields, const struct buffers *b,
		struct weir_coverage *coverage, struct weir_work **work)
{
	if (!strcmp(fields[0], "allreduce"))
		return weir_allreduce(comm, b->in, b->out, v->count, v->type, v->op);
	if (!strcmp(fields[0], "catch-up"))
		return weir_catch_up(comm, b->out, v->count, v->type, coverage);
	if (!strcmp(fields[0], "coded"))
		return sum_coded(v, fields, b->out, coverage, work);
	if (!work)
		return weir_allreduce_quorum(comm, b->in, b->out, v->count, v->type, v->op,
					     coverage);
	return weir_iallreduce_quorum(comm, b->in, b->out, v->count, v->type, v->op, coverage, work) ?:
		       weir_wait(*work);
}

static int reduce(char **fields, struct outcome *outcome)
{
	struct vectors vectors = { .seed = calls,
				   .type = number(fields[1], 0),
				   .op = number(fields[2], 0),
				   .count = number(fields[3], 0),
				   .size = number(fields[4], weir_comm_size(comm)),
				   .precision = precision };
	struct buffers buffers = vectors_prepare(&vectors, weir_comm_rank(comm), calls % 2);
	struct weir_work *work;
	int err = call(&vectors, fields, &buffers, &outcome->coverage, calls % 2 ? &work : NULL);

	vectors.absent = all_ranks(vectors.size) & ~outcome->coverage.partitions;
	CHECK(err || !outcome->coverage.partitions || vectors_check(&vectors, 0, &buffers));
	outcome->value = vectors_hash(buffers.out, buffers.out_bytes);
	vectors_release(&buffers);
	calls += !err;
	return err;
}

static int run_step(char *step, struct outcome *outcome)
{
	char *fields[MAX_FIELDS];

	split_step(step, fields);
	if (!strcmp(fields[0], "use-quorum"))
		return weir_comm_use_quorum(comm, (int)number(fields[1], 0));
	if (!strcmp(fields[0], "precision"))
		return weir_comm_set_precision(comm, precision = number(fields[1], 0));
	if (!strcmp(fields[0], "barrier"))
		return weir_barrier(comm);
	if (strcmp(fields[0], "behind") != 0)
		return reduce(fields, outcome);
	outcome->value = weir_comm_behind(comm);
	return 0;
}

int main(void)
{
	int err = open_comm(&comm);
	char step[STEP_LEN];

	report(err, "ok %d 0 0 0\n", err ? 0 : weir_comm_quorum(comm));
	while (comm && fgets(step, sizeof(step), stdin)) {
		struct outcome outcome = { .coverage.sz = sizeof(outcome.coverage) };
		int failure = run_step(step, &outcome);

		report(failure, "ok %lu %lu %lu %lu\n", outcome.value,
		       outcome.coverage.contributors, outcome.coverage.partitions,
		       outcome.coverage.granted);
	}
	weir_comm_close(comm);
	return err != 0;
}
