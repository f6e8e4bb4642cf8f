// SPDX-License-Identifier: MIT
/* weir bench allreduce */
#include "bench/allreduce.h"
#include "cli/bench.h"
#include "cli/result.h"
#include "common/util.h"
#include "lib/call.h"

#define MAX_ITERATIONS 100000000

struct sweep {
	uint64_t min_bytes, max_bytes;
	unsigned int factor;
	struct allreduce_trial trial;
	struct weir_comm_opts opts;
};

static int parse_sweep(const struct args *args, struct sweep *sweep)
{
	const char *const types[] = { call_type_name(WEIR_I32), call_type_name(WEIR_F32) };
	const char *const ops[] = { call_op_name(WEIR_SUM), call_op_name(WEIR_AVG) };
	int err = arg_size(args, "min-bytes", &sweep->min_bytes);

	err = err ?: arg_size(args, "max-bytes", &sweep->max_bytes);
	err = err ?: arg_number(args, "factor", 2, 1 << 20, &sweep->factor);
	err = err ?: arg_number(args, "iterations", 1, MAX_ITERATIONS, &sweep->trial.iterations);
	err = err ?: arg_number(args, "warmups", 0, MAX_ITERATIONS, &sweep->trial.warmups);
	err = err ?: arg_choice(args, "type", types, ARRAY_SIZE(types), &sweep->trial.type);
	err = err ?: arg_choice(args, "op", ops, ARRAY_SIZE(ops), &sweep->trial.op);
	if (err)
		return err;
	if (!arg_text(args, "max-bytes"))
		sweep->max_bytes = MAX(sweep->max_bytes, sweep->min_bytes);
	if (!arg_text(args, "min-bytes"))
		sweep->min_bytes = MIN(sweep->max_bytes, sweep->min_bytes);
	if (sweep->min_bytes < VALUE_BYTES || sweep->min_bytes > sweep->max_bytes)
		return fail_usage("sizes start at %d bytes, and -b cannot be above -e",
				  VALUE_BYTES);
	return 0;
}

static int parse_member(const struct args *args, struct weir_comm_opts *opts)
{
	unsigned int rank = 0, size = 0;
	uint64_t timeout_ns = 0;
	int err = arg_number(args, "rank", 0, WEIR_MAX_RANKS - 1, &rank);

	err = err ?: arg_number(args, "size", 1, WEIR_MAX_RANKS, &size);
	err = err ?: arg_duration(args, "timeout", &timeout_ns);
	if (!err && !arg_text(args, "rank") != !arg_text(args, "size"))
		return fail_usage("give both --rank and --size, or neither");
	*opts = (struct weir_comm_opts){
		.sz = sizeof(*opts),
		.addr = arg_text(args, "addr"),
		.job = arg_text(args, "job"),
		.rank = (int)rank,
		.size = (int)size,
		.timeout_ms = MIN(howmany(timeout_ns, NS_PER_MS), UINT32_MAX),
	};
	opts->join_timeout_ms = opts->timeout_ms;
	return err;
}

static void describe_score(json_object *row, size_t count, int size,
			   const struct allreduce_score *score)
{
	double gbit_per_s = (double)count * VALUE_BYTES * 8 / score->seconds / 1e9;

	put_number(row, "bytes", count * VALUE_BYTES);
	put_number(row, "count", count);
	put_real(row, "time_us", score->seconds * 1e6, 1);
	put_real(row, "algbw_gbit_s", gbit_per_s, 4);
	/* The link rate that a ring would need to be as fast. */
	put_real(row, "busbw_gbit_s", gbit_per_s * 2 * (size - 1) / size, 4);
	put_number(row, "wrong", score->wrong);
}

static int run_sweep(struct weir_comm *comm, struct sweep *sweep, json_object *result)
{
	uint64_t bytes = sweep->min_bytes, wrong = 0;
	int size = weir_comm_size(comm);

	put_number(result, "ranks", size);
	put_text(result, "type", call_type_name(sweep->trial.type));
	put_text(result, "op", call_op_name(sweep->trial.op));
	do {
		struct allreduce_score score;
		int err;

		sweep->trial.count = bytes / VALUE_BYTES;
		err = bench_allreduce(comm, &sweep->trial, &score);
		if (err)
			return err;
		describe_score(list_object(put_list(result, "sizes")), sweep->trial.count, size,
			       &score);
		wrong += score.wrong;
	} while (!__builtin_mul_overflow(bytes, sweep->factor, &bytes) &&
		 bytes <= sweep->max_bytes);
	return wrong ? fail(EIO, "%llu values came back wrong", (unsigned long long)wrong) : 0;
}

int run_bench_allreduce(const struct args *args, json_object *result)
{
	struct sweep sweep = {
		.min_bytes = 64,
		.max_bytes = 16 << 20,
		.factor = 4,
		.trial = { .type = WEIR_F32, .op = WEIR_SUM, .warmups = 1, .iterations = 10 },
	};
	int err = parse_sweep(args, &sweep) ?: parse_member(args, &sweep.opts);
	json_object *unprinted;
	struct weir_comm *comm;

	err = err ?: weir_comm_open(&comm, &sweep.opts);
	if (err)
		return err;
	unprinted = json_object_new_object();
	err = run_sweep(comm, &sweep, weir_comm_rank(comm) && !args->json ? unprinted : result);
	json_object_put(unprinted);
	weir_comm_close(comm);
	return err;
}
