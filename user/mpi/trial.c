// SPDX-License-Identifier: MIT
#include "mpi/trial.h"

#include <stdlib.h>

#include "common/util.h"
#include "mpi/agree.h"
#include "mpi/progress.h"

#define STEP_BYTES(step) ((size_t)1 << (LEAST_STEP_BITS + BITS_PER_STEP * (step)))
#define MOST_BYTES	 STEP_BYTES(STEPS - 1)
#define PACE_BYTES	 (256UL << 10)

/* Weir wins if it takes at most this much of MPI's time. The rest is room for noise. */
#define WINNING_PERCENT 87
/* A sample is a series of calls, which should take about so long. */
#define SAMPLE_NS  ((int64_t)NS_PER_MS)
#define MOST_CALLS 16
/* Each contender has so many samples, or the fewer if a sample is one long call. */
#define ROUNDS	       5
#define ROUNDS_OF_LONG 3
/*
 * Larger calls follow the last step that was timed. That is one which is long enough to be bound by
 * bandwidth, and large enough for MPI to use its algorithm for large calls; or else a very long
 * one.
 */
#define LONG_CALL_NS	  (4 * (int64_t)NS_PER_MS)
#define LARGE_CALL_BYTES  (1UL << 20)
#define VERY_LONG_CALL_NS (30 * (int64_t)NS_PER_MS)

enum contender {
	BY_MPI,
	BY_WEIR
};

struct trial {
	struct channel *channel;
	struct operation operation;
	void *in, *out;
	int *counts;
	size_t bytes; /* of each buffer */
	int err;
};

static int begin(struct trial *trial, struct channel *channel, size_t bytes)
{
	*trial = (struct trial){ .channel = channel,
				 .in = malloc(bytes),
				 .out = malloc(bytes),
				 .counts = calloc(channel->opts.size, sizeof(*trial->counts)),
				 .bytes = bytes };
	if (!trial->in || !trial->out || !trial->counts) {
		trial->err = fail(ENOMEM, "no memory to compare Weir with MPI");
	} else {
		/* These are ordinary numbers as floats and as doubles too. Weir would skip zeros.
		 */
		for (size_t i = 0; i < bytes / sizeof(float); i++)
			((float *)trial->in)[i] = 1 + (float)(i % UINT8_MAX) / UINT8_MAX;
		memcpy(trial->out, trial->in, bytes);
	}
	return trial->err = agree_on_outcome(channel->comm, trial->err);
}

static int end(const struct trial *trial)
{
	free(trial->in);
	free(trial->out);
	free(trial->counts);
	return trial->err;
}

static void aim(struct trial *trial, enum collective collective, enum data_kind kind, size_t bytes)
{
	const MPI_Datatype datatypes[DATA_KINDS] = { MPI_UNSIGNED, MPI_FLOAT, MPI_DOUBLE };
	const int count = (int)(bytes / (kind == DOUBLE_SUMS ? sizeof(double) : sizeof(float)));
	struct operation *operation = &trial->operation;

	*operation = (struct operation){ .arguments = {
						 .collective = collective,
						 .comm = trial->channel->comm,
						 .sent = { trial->in, count, datatypes[kind] },
						 .received = { trial->out, count, datatypes[kind] },
						 .op = MPI_SUM } };
	for (int rank = 0; rank < trial->channel->opts.size; rank++)
		trial->counts[rank] = count;
	operation_describe(&operation->arguments, &operation->what);
	operation_place(operation);
}

static int call_mpi(const struct trial *trial, enum mode mode)
{
#define CALL(name, iname, ...)                                      \
	(mode == BLOCKING		  ? mpi.name(__VA_ARGS__) : \
	 mpi.iname(__VA_ARGS__, &request) ?:                        \
					    mpi.Wait(&request, MPI_STATUS_IGNORE))
	const struct arguments *arguments = &trial->operation.arguments;
	const int count = (int)arguments->received.count;
	MPI_Datatype type = arguments->received.datatype;
	void *in = trial->in, *out = trial->out;
	MPI_Comm comm = arguments->comm;
	MPI_Request request;

	switch (arguments->collective) {
	case BARRIER:
		return CALL(Barrier, Ibarrier, comm);
	case BCAST:
		return CALL(Bcast, Ibcast, out, count, type, 0, comm);
	case ALLGATHER:
		return CALL(Allgather, Iallgather, in, count, type, out, count, type, comm);
	case ALLREDUCE:
		return CALL(Allreduce, Iallreduce, in, out, count, type, MPI_SUM, comm);
	case REDUCE:
		return CALL(Reduce, Ireduce, in, out, count, type, MPI_SUM, 0, comm);
	case REDUCE_SCATTER:
		return CALL(Reduce_scatter, Ireduce_scatter, in, out, trial->counts, type, MPI_SUM,
			    comm);
	default:
		return CALL(Reduce_scatter_block, Ireduce_scatter_block, in, out, count, type,
			    MPI_SUM, comm);
	}
#undef CALL
}

/* A non-blocking call is tested until it is done, which is the slowest way to end it. */
static int call_weir(struct trial *trial, enum mode mode)
{
	struct submission submission;
	int err;

	if (mode == BLOCKING)
		return operation_run(&trial->operation, trial->channel->weir);
	err = operation_stage(&trial->operation);
	if (!err) {
		submission.operation = &trial->operation;
		channel_submit(trial->channel, &submission);
		while (!submission_is_done(&submission))
			progress_yield();
		err = submission_wait(&submission);
	}
	return operation_finish(&trial->operation, err);
}

/* The time of a call, on the slowest rank. Agreeing on it also starts the next sample together. */
static int64_t sample(struct trial *trial, enum contender contender, enum mode mode, int calls)
{
	const uint64_t start = now_ns();
	int64_t ns;
	int err = trial->err;

	for (int i = 0; !err && i < calls; i++)
		if (contender == BY_WEIR)
			err = call_weir(trial, mode);
		else if (call_mpi(trial, mode))
			err = fail(EIO, "MPI failed while it was being compared with Weir");
	ns = err ? INT64_MAX : (int64_t)(now_ns() - start) / calls + 1;
	if (!trial->err)
		agree_on_largest(trial->channel->comm, &ns, 1);
	if (!trial->err && ns == INT64_MAX)
		trial->err = agree_on_outcome(trial->channel->comm, err);
	return ns;
}

/*
 * Noise only adds time, and a wrong choice of Weir costs more than a wrong choice of MPI. So MPI
 * counts with its best sample, and Weir with its second best. call_ns is the time of the slower at
 * the step before, and becomes that at this one.
 */
static bool weir_wins(struct trial *trial, enum mode mode, int64_t *call_ns)
{
	const int calls = (int)MIN(SAMPLE_NS / *call_ns + 1, MOST_CALLS);
	int64_t mpi_best = INT64_MAX, best = INT64_MAX, second = INT64_MAX;

	for (int round = 0; round < (calls > 1 ? ROUNDS : ROUNDS_OF_LONG); round++) {
		const int64_t mpi_ns = sample(trial, BY_MPI, mode, calls);
		const int64_t ns = sample(trial, BY_WEIR, mode, calls);

		mpi_best = MIN(mpi_best, mpi_ns);
		second = MIN(second, MAX(best, ns));
		best = MIN(best, ns);
		if (round && best > mpi_best)
			break;
	}
	*call_ns = MAX(best, mpi_best);
	return !trial->err && second * 100 <= mpi_best * WINNING_PERCENT;
}

static void find_steps(struct trial *trial, enum collective collective, enum data_kind kind,
		       const uint16_t *among, uint16_t *steps)
{
	const bool has_parts = collective == ALLGATHER || collective == REDUCE_SCATTER ||
			       collective == REDUCE_SCATTER_BLOCK;
	const bool has_root = collective == BCAST || collective == REDUCE;
	const size_t parts = has_parts ? trial->channel->opts.size : 1;
	int64_t call_ns = SAMPLE_NS / ROUNDS;
	bool won[2] = { false }, is_last = false;

	for (int step = 0; step < STEPS; step++) {
		const size_t bytes = STEP_BYTES(step);

		if ((has_root && bytes < EAGER_BYTES) || (among && !(among[false] >> step & 1)))
			continue;
		if (!is_last && parts * bytes <= trial->bytes) {
			int64_t other_ns = call_ns;

			aim(trial, collective, kind, bytes);
			won[false] = weir_wins(trial, BLOCKING, &call_ns);
			won[true] = won[false] && weir_wins(trial, NON_BLOCKING, &other_ns);
			is_last = collective == BARRIER || call_ns > VERY_LONG_CALL_NS ||
				  (call_ns > LONG_CALL_NS && parts * bytes >= LARGE_CALL_BYTES);
		}
		steps[false] |= won[false] << step;
		steps[true] |= won[true] << step;
	}
}

int trial_find_wins(struct channel *channel, const struct wins *among, struct wins *wins)
{
	struct trial trial;

	*wins = (struct wins){ 0 };
	begin(&trial, channel, MOST_BYTES);
	for (int collective = 0; collective < CARRIED_COLLECTIVES; collective++) {
		const bool sums =
			collective != BARRIER && collective != BCAST && collective != ALLGATHER;

		for (int kind = 0; !trial.err && kind < (sums ? DATA_KINDS : 1); kind++)
			find_steps(&trial, collective, kind,
				   among ? among->steps[collective][kind] : NULL,
				   wins->steps[collective][kind]);
	}
	return end(&trial);
}

int trial_find_pace(struct channel *channel, int rounds, struct pace *pace)
{
	struct trial trial;

	if (!begin(&trial, channel, PACE_BYTES))
		aim(&trial, ALLREDUCE, PLAIN_DATA, PACE_BYTES);
	for (int round = 0; round < rounds; round++)
		for (int contender = BY_MPI; contender <= BY_WEIR; contender++) {
			const int64_t ns = sample(&trial, contender, BLOCKING, 1);

			pace->ns[contender] = MIN(pace->ns[contender] ?: ns, ns);
		}
	return end(&trial);
}

size_t wins_least_bytes(const struct wins *wins, enum collective collective, enum mode mode)
{
	unsigned int steps = 0;

	for (int kind = 0; collective < CARRIED_COLLECTIVES && kind < DATA_KINDS; kind++)
		steps |= wins->steps[collective][kind][mode != BLOCKING];
	return !steps ? SIZE_MAX : steps & 1 ? 0 : STEP_BYTES(__builtin_ctz(steps));
}
