// SPDX-License-Identifier: MIT
/* weir bench allreduce, and the other collectives */
#include "bench/collective.h"
#include "cli/base/command.h"

#define MAX_ITERATIONS 100000000

struct sweep {
	uint64_t min_bytes, max_bytes;
	unsigned int factor;
	enum weir_precision precision;
	struct collective_trial trial;
	struct weir_comm_opts opts;
};

static int parse_sweep(const struct args *args, struct sweep *sweep)
{
	const char *type_names[TYPE_COUNT];
	int err = arg_size(args, "min-bytes", &sweep->min_bytes);

	for (size_t i = 0; i < TYPE_COUNT; i++)
		type_names[i] = types[i].name;
	while (strcmp(collective_names[sweep->trial.collective],
		      strchr(args->command->name, ' ') + 1) != 0)
		sweep->trial.collective++;
	err = err ?: arg_size(args, "max-bytes", &sweep->max_bytes);
	err = err ?: arg_number(args, "factor", 2, 1 << 20, &sweep->factor);
	err = err ?: arg_number(args, "iterations", 1, MAX_ITERATIONS, &sweep->trial.iterations);
	err = err ?: arg_number(args, "warmups", 0, MAX_ITERATIONS, &sweep->trial.warmups);
	err = err ?: arg_number(args, "density", 0, 100, &sweep->trial.density);
	err = err ?: arg_number(args, "grain", 1, UINT32_MAX, &sweep->trial.grain);
	err = err ?: arg_choice(args, "type", type_names, TYPE_COUNT, &sweep->trial.type);
	err = err ?: arg_choice(args, "op", op_names, OP_COUNT, &sweep->trial.op);
	if (!err)
		err = arg_choice(args, "precision", precision_names, PRECISION_COUNT,
				 &sweep->precision);
	if (err)
		return err;
	sweep->trial.in_place = arg_text(args, "in-place");
	if (!arg_text(args, "max-bytes"))
		sweep->max_bytes = MAX(sweep->max_bytes, sweep->min_bytes);
	if (!arg_text(args, "min-bytes"))
		sweep->min_bytes = MIN(sweep->max_bytes, sweep->min_bytes);
	if (sweep->trial.op >= WEIR_BAND && types[sweep->trial.type].fraction_bits)
		return fail_usage("--op %s is for integers", op_names[sweep->trial.op]);
	if (sweep->min_bytes < types[sweep->trial.type].bytes ||
	    sweep->min_bytes > sweep->max_bytes)
		return fail_usage("sizes start at %u bytes, and -b cannot be above -e",
				  types[sweep->trial.type].bytes);
	return 0;
}

static int parse_member(const struct args *args, struct weir_comm_opts *opts)
{
	unsigned int rank = 0, size = 0;
	uint64_t timeout_ns = 0;
	int err = arg_number(args, "rank", 0, WEIR_MAX_SIZE - 1, &rank);

	err = err ?: arg_number(args, "size", 1, WEIR_MAX_SIZE, &size);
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

/* To keep up, a ring would need links this many times as fast as the result's own rate. */
static double ring_factor(enum weir_collective collective, int size)
{
	if (collective == WEIR_COLLECTIVE_REDUCE || collective == WEIR_COLLECTIVE_BROADCAST)
		return 1;
	return (collective == WEIR_COLLECTIVE_ALLREDUCE ? 2.0 : 1.0) * (size - 1) / size;
}

/* As in nccl-tests, a size is that of the larger buffer. */
static unsigned int segments_of(const struct collective_trial *trial, int size)
{
	return call_segments(&(struct call){ .collective = trial->collective }, size);
}

static void describe_score(json_object *row, const struct collective_trial *trial, int size,
			   const struct collective_score *score)
{
	size_t bytes = trial->count * types[trial->type].bytes * segments_of(trial, size);
	double gbit_per_s = (double)bytes * 8 / score->seconds / 1e9;

	put_number(row, "bytes", bytes);
	put_number(row, "count", trial->count);
	put_real(row, "time_us", score->seconds * 1e6, 1);
	put_real(row, "algbw_gbit_s", gbit_per_s, 4);
	put_real(row, "busbw_gbit_s", gbit_per_s * ring_factor(trial->collective, size), 4);
	put_number(row, "retransmissions", score->retransmissions);
	put_number(row, "wrong", score->wrong);
}

static int run_sweep(struct weir_comm *comm, struct sweep *sweep, json_object *result)
{
	struct collective_trial *trial = &sweep->trial;
	uint64_t bytes = sweep->min_bytes, wrong = 0;
	int size = weir_comm_size(comm);

	if (trial->collective == WEIR_COLLECTIVE_BARRIER)
		bytes = 0;
	put_number(result, "ranks", size);
	put_text(result, "type", types[trial->type].name);
	put_text(result, "op", op_names[trial->op]);
	do {
		struct collective_score score;
		int err;

		trial->count = bytes / types[trial->type].bytes / segments_of(trial, size);
		err = bench_collective(comm, trial, &score);
		if (err)
			return err;
		describe_score(list_object(put_list(result, "sizes")), trial, size, &score);
		wrong += score.wrong;
	} while (bytes && !__builtin_mul_overflow(bytes, sweep->factor, &bytes) &&
		 bytes <= sweep->max_bytes);
	return wrong ? fail(EIO, "%llu values came back wrong", (unsigned long long)wrong) : 0;
}

static int run_bench_collective(const struct args *args, json_object *result)
{
	struct sweep sweep = {
		.min_bytes = 64,
		.max_bytes = 16 << 20,
		.factor = 4,
		.trial = { .type = WEIR_F32,
			   .op = WEIR_SUM,
			   .warmups = 1,
			   .iterations = 10,
			   .density = 100,
			   .grain = 32 },
	};
	int err = parse_sweep(args, &sweep) ?: parse_member(args, &sweep.opts);
	scoped_object *unprinted = json_object_new_object();
	struct weir_comm *comm;

	err = err ?: weir_comm_open(&comm, &sweep.opts);
	if (err)
		return err;
	if (arg_text(args, "precision"))
		weir_comm_set_precision(comm, sweep.precision);
	/* As text, only rank 0 prints the table, since launchers merge all ranks' output. */
	err = run_sweep(comm, &sweep, weir_comm_rank(comm) && !args->json ? unprinted : result);
	weir_comm_close(comm);
	return err;
}

/* clang-format off */
#define COLLECTIVE(collective) { \
	.name = "bench " collective, \
	.usage = "[-b SIZE] [-e SIZE] [-f FACTOR] [-n N]", \
	.summary = "Time " collective ", as one rank of a job", \
	.details = "Start it on every worker; it needs no privileges. The key comes from WEIR_KEY_FILE\n" \
		   "or WEIR_KEY. A size is that of the larger buffer, and rank 0 is the root. It prints\n" \
		   "the table; with --json, every rank does.", \
	.options = { \
		{ "min-bytes", "SIZE", "the first size (default 64)", 'b' }, \
		{ "max-bytes", "SIZE", "the last size (default 16M)", 'e' }, \
		{ "factor", "FACTOR", "from one size to the next (default 4)", 'f' }, \
		{ "iterations", "N", "timed calls for each size (default 10)", 'n' }, \
		{ "warmups", "N", "untimed calls before them (default 1)", 'w' }, \
		{ "type", "TYPE", "float32 (the default), bfloat16, int8 and so on", 'd' }, \
		{ "op", "OP", "sum (the default), avg, min, max, band, bor, bxor", 'o' }, \
		{ "precision", "PRECISION", "level, element, block or half (default WEIR_PRECISION, or level)", 0 }, \
		{ "in-place", NULL, "write the result over the input, as training does", 0 }, \
		{ "density", "PERCENT", "of the grains have values, and the rest zeros (default 100)", 0 }, \
		{ "grain", "N", "values that are zero or not together (default 32)", 0 }, \
		{ "addr", "HOST[:PORT]", "the box (default WEIR_ADDR)", 0 }, \
		{ "job", "JOB", "the job (default WEIR_JOB)", 0 }, \
		{ "rank", "RANK", "default: from torchrun, mpirun or srun", 0 }, \
		{ "size", "N", "how many ranks there are; the same default", 0 }, \
		{ "timeout", "TIME", "for joining, and for each call", 0 }, \
	}, \
	.run = run_bench_collective, \
}
/* clang-format on */

const struct command bench_collective_commands[] = {
	COLLECTIVE("allreduce"),
	COLLECTIVE("reduce"),
	COLLECTIVE("reduce-scatter"),
	COLLECTIVE("allgather"),
	COLLECTIVE("broadcast"),
	COLLECTIVE("barrier"),
	{ 0 },
};
