// SPDX-License-Identifier: MIT
#include "doctor/measure_path.h"

#include <stdio.h>

#include "bench/collective.h"
#include "common/threads.h"

#define STANDARD_MTU 1500
/* In float32 values. A call starts small, in case the link is slow, and grows by steps. */
#define SMALL_COUNT 16UL
#define FIRST_COUNT (1UL << 16)
#define MOST_COUNT  (1UL << 20)
#define COUNT_STEP  4
/* Calls stop growing once fewer than this many would fit a path's time. */
#define LEAST_CALLS 64
/* Each series of calls is at most so many times all before it, so a lucky start cannot overrun. */
#define CALLS_STEP 8

struct rank {
	struct trial *trial;
	unsigned int number;
	int err;
	char why[ERROR_LEN];
};

unsigned int measure_standard_payload(const struct measured_box *target)
{
	return packet_payload_for(addr_family(&target->box->addr), STANDARD_MTU);
}

int measure_sample(const struct measured_box *target, struct sample *sample)
{
	struct timespec used;

	*sample = (struct sample){ .ns = now_ns() };
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	sample->process_ns = used.tv_sec * NS_PER_S + used.tv_nsec;
	facts_add_host(&sample->here, target->release, target->interface);
	return inquiry_get_facts(target->box, target->options, target->timeout_ns, &sample->box);
}

static int sample_run(const struct trial *trial, struct weir_comm *comm, struct sample *sample)
{
	struct weir_stats stats = { .sz = sizeof(stats) };
	int err = measure_sample(trial->target, sample) ?: weir_comm_stats(comm, &stats);

	sample->bytes_sent = stats.bytes_sent;
	return err;
}

/* The environment's precision, threads and standby would make reports differ, so none is used. */
static int open_rank(const struct trial *trial, unsigned int number, struct weir_comm **comm)
{
	const struct measured_box *target = trial->target;
	const unsigned int timeout_ms = howmany(target->timeout_ns, NS_PER_MS);
	struct options options = {
		.boxes = { { *target->box }, .count = 1 },
		.key = target->options->key,
		.has_key = true,
		.launch = trial->subset | WEIR_LAUNCH_UNIQUE,
		.subset = trial->subset,
		.rank = number,
		.size = trial->ranks,
		.timeout_ms = timeout_ms,
		.join_timeout_ms = timeout_ms,
		.threads = 1,
		.trial = { true, trial->path->sends_singly,
			   trial->path->has_standard_payload ? measure_standard_payload(target) :
							       0 },
	};

	memcpy(options.job, target->options->job, sizeof(options.job));
	return comm_open_with(comm, &options);
}

static int add_series(const struct trial *trial, struct weir_comm *comm, unsigned int calls,
		      struct tally *tally)
{
	const bool scatters = trial->path->collective == WEIR_COLLECTIVE_REDUCE_SCATTER;
	const struct collective_trial series = { .collective = trial->path->collective,
						 .count = tally->count /
							  (scatters ? trial->ranks : 1),
						 .type = WEIR_F32,
						 .op = WEIR_SUM,
						 .iterations = calls,
						 .density = 100,
						 .grain = 1 };
	struct collective_score score = { 0 };
	int err = bench_collective(comm, &series, &score);

	tally->calls += calls;
	tally->seconds += score.seconds * calls;
	tally->resent += score.retransmissions;
	tally->checked_calls++;
	tally->wrong += score.wrong;
	return err;
}

/* These calls also warm up, so only their sums count. */
static int find_size(const struct trial *trial, struct weir_comm *comm, struct tally *tally)
{
	for (bool grows = trial->time_ns; grows;) {
		int err = add_series(trial, comm, 1, tally);

		if (err)
			return err;
		grows = !trial->path->is_small && tally->count < MOST_COUNT &&
			tally->seconds * NS_PER_S * LEAST_CALLS < (double)trial->time_ns;
		*tally = (struct tally){ tally->count * (grows ? COUNT_STEP : 1),
					 .checked_calls = tally->checked_calls,
					 .wrong = tally->wrong };
	}
	return 0;
}

static unsigned int calls_to_come(const struct trial *trial, const struct tally *tally)
{
	const double left = (double)trial->time_ns / NS_PER_S - tally->seconds;

	if (left <= tally->seconds / CALLS_STEP)
		return 0;
	return (unsigned int)(tally->calls * MIN(left / tally->seconds, CALLS_STEP));
}

static int run_calls(struct trial *trial, bool leads, struct weir_comm *comm)
{
	struct tally tally = { .count = trial->path->is_small ? SMALL_COUNT : FIRST_COUNT };
	int err = find_size(trial, comm, &tally);

	if (!err && leads)
		err = sample_run(trial, comm, &trial->before);
	for (unsigned int calls = 1; calls && !err; calls = calls_to_come(trial, &tally))
		err = add_series(trial, comm, calls, &tally);
	if (err || !leads)
		return err;
	trial->session = *comm_session(comm);
	trial->tally = tally;
	return sample_run(trial, comm, &trial->after);
}

static void *run_rank(void *context)
{
	struct rank *rank = context;
	struct weir_comm *comm = NULL;

	rank->err = open_rank(rank->trial, rank->number, &comm) ?:
			    run_calls(rank->trial, !rank->number, comm);
	snprintf(rank->why, sizeof(rank->why), "%s", last_error());
	weir_comm_close(comm);
	return NULL;
}

int measure_path(struct trial *trial)
{
	struct rank first = { trial, .number = 0 }, second = { trial, .number = 1 };
	const bool has_second = trial->ranks > 1;
	pthread_t thread;
	int err;

	randombytes_buf(&trial->subset, sizeof(trial->subset));
	trial->subset |= 1;
	err = has_second ? thread_start(&thread, "weir-measure", run_rank, &second) : 0;
	if (err)
		return err;
	run_rank(&first);
	if (has_second)
		pthread_join(thread, NULL);
	/* A rank that fails leaves, so the other's error may be only that. */
	if (second.err && (!first.err || first.err == -ECONNRESET))
		first = second;
	return first.err ? fail(-first.err, "%s", first.why) : 0;
}
