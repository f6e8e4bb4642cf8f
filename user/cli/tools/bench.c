// SPDX-License-Identifier: MIT
/* weir bench */
#include "cli/tools/bench.h"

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
		{ "precision", "PRECISION", "element, block or half (default WEIR_PRECISION, or element)", 0 }, \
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

const struct command bench_commands[] = {
	COLLECTIVE("allreduce"),
	COLLECTIVE("reduce"),
	COLLECTIVE("reduce-scatter"),
	COLLECTIVE("allgather"),
	COLLECTIVE("broadcast"),
	COLLECTIVE("barrier"),
	{
		.name = "bench rpc",
		.usage = "ADDR:PORT --workload WORKLOAD (--rate N | --load PERCENT --cores N)",
		.summary = "Send requests of the weir protocol at random times, and time their replies",
		.details = "It needs no privileges, and never waits for a reply before sending. Latency runs from\n"
			   "when a request was due until its reply reached this host; of that, 'sent late' is the\n"
			   "generator's own delay. A percentile that falls on a lost request is shown as '-'.\n"
			   "\n"
			   "A workload is [NAME=]TIME:SHARE,... as in get=12us:90,scan=650us:10, or one of\n"
			   "normal-bimodal, port-bimodal, trimodal, tpcc, normal-rocksdb and port-rocksdb. Types\n"
			   "are numbered from 1, the cheapest first. Each request tells weir-timers how long to take.\n"
			   "\n"
			   "After a shift, the cheapest type has recovered once its p99 stays for four windows\n"
			   "within twice that of the last quarter, if that is within four times what it was.",
		.min_words = 1,
		.max_words = 1,
		.options = {
			{ "workload", "WORKLOAD", "the types, with their times and shares", 0 },
			{ "rate", "N", "requests a second", 0 },
			{ "load", "PERCENT", "or how busy to keep the cores", 0 },
			{ "cores", "N", "how many serve in all, for --load", 0 },
			{ "scale", "FACTOR", "multiply the workload's times", 0 },
			{ "vary", "PERCENT", "from fixed times (0, the default) to exponential (100)", 0 },
			{ "duration", "TIME", "for how long to measure (default 5s)", 0 },
			{ "warmup", "TIME", "unmeasured load before that (default 1s)", 0 },
			{ "flows", "N", "sockets to send from (default 4000)", 0 },
			{ "shift-to", "WORKLOAD", "change the workload halfway, at the same load", 0 },
			{ "bursts", "X:LENGTH:PERIOD", "send X times as fast for part of each period", 0 },
			{ "no-payload", NULL, "send only headers, for a real server", 0 },
			{ "seed", "N", "the same seed gives the same requests (default 1)", 0 },
		},
		.run = run_bench_rpc,
	},
	{ 0 },
};
