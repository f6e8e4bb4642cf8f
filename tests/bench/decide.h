/* SPDX-License-Identifier: MIT */
/* What decide_bench.c tells decide.bpf.c to decide. */
#ifndef WEIR_BENCH_DECIDE_H
#define WEIR_BENCH_DECIDE_H

#include "pick.h"

/* The policy of a run that decides nothing, whose time is subtracted from the others'. */
#define NO_DECISION WEIR_POLICIES

struct trial {
	struct weir_plan plan;
	__u64 now;
	__u32 policy;
};

#endif
