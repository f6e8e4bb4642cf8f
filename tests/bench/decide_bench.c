// SPDX-License-Identifier: MIT
/*
 * Usage: decide_bench OBJECT
 * Times decide.bpf.c in the kernel, for several numbers of queues, whose loads are drawn at random.
 * It prints rows for scripts/benchmarks/results.py.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <stdio.h>

#include "bench/decide.h"
#include "common/util.h"
#include "control/state/map.h"
#include "plan/service/arrange.h"
#include "support/samples.h"

#define DECISIONS 20000
#define CHEAP_NS  10000
#define COSTLY_NS 100000
#define NOW	  NS_PER_S

static const struct row {
	const char *name;
	enum weir_policy policy;
	double busy; /* the share of the queues that have a request */
} rows[] = {
	{ "auto", WEIR_POLICY_AUTO, 0.8 },     { "auto_all_busy", WEIR_POLICY_AUTO, 1 },
	{ "pallas", WEIR_POLICY_PALLAS, 0.8 }, { "jsq2", WEIR_POLICY_JSQ2, 0.8 },
	{ "hash", WEIR_POLICY_HASH, 0.8 },
};

/* Half the requests are cheap, and their group has a tenth of the queues. */
static void make_plan(struct weir_plan *plan, unsigned int queues)
{
	bool in_use[WEIR_MAX_QUEUES] = { false };

	*plan = (struct weir_plan){ .type_group[0] = 1, .groups[1].learned = true };
	plan->costs[0].mean_ns = CHEAP_NS;
	plan->costs[1].mean_ns = COSTLY_NS;
	for (unsigned int i = 0; i < queues; i++) {
		in_use[i] = true;
		plan->queue_group[i] = i <= queues / 10;
	}
	plan_arrange(plan, in_use);
}

static void draw_loads(struct weir_board *board, double busy, unsigned short *seed)
{
	for (size_t i = 0; i < WEIR_MAX_QUEUES; i++) {
		__u64 free_at = NOW + 1 + (__u64)(erand48(seed) * COSTLY_NS);

		board->queues[i] = (struct weir_outlook){ .free_at_ns = free_at,
							  .reply_due_ns = free_at,
							  .outstanding = erand48(seed) < busy };
	}
}

static int run_ns(const struct bpf_object *object, struct trial *trial, __u32 policy)
{
	char frame[64] = { 0 };
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = sizeof(frame),
		    .repeat = DECISIONS);

	trial->policy = policy;
	if (map_set(bpf_object__find_map_fd_by_name(object, "trials"), 0, trial) ||
	    bpf_prog_test_run_opts(bpf_program__fd(bpf_object__next_program(object, NULL)), &run) ||
	    run.retval != XDP_PASS)
		errx(EXIT_FAILURE, "the program chose no queue");
	return (int)run.duration;
}

static int median_ns(const struct bpf_object *object, struct trial *trial, const struct row *row)
{
	unsigned short seed[3] = { 1, 2, 3 };
	struct weir_board board;
	double times[SAMPLES];

	for (int i = 0; i < SAMPLES; i++) {
		draw_loads(&board, row->busy, seed);
		if (map_set(bpf_object__find_map_fd_by_name(object, "weir_board"), 0, &board))
			errx(EXIT_FAILURE, "cannot write the board");
		times[i] = run_ns(object, trial, row->policy) - run_ns(object, trial, NO_DECISION);
	}
	return (int)median_of(times);
}

int main(int argc, char **argv)
{
	static const unsigned int sizes[] = { 16, 80, WEIR_MAX_QUEUES };
	struct bpf_object *object = argc == 2 ? bpf_object__open(argv[1]) : NULL;
	static struct trial trial = { .now = NOW };

	if (!object || bpf_object__load(object))
		errx(EXIT_FAILURE, "cannot load the object that the one argument names");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		make_plan(&trial.plan, sizes[i]);
		printf("{\"queues\": %u", sizes[i]);
		for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++)
			printf(", \"%s_ns\": [%d]", row->name, median_ns(object, &trial, row));
		puts("}");
	}
	bpf_object__close(object);
	return EXIT_SUCCESS;
}
