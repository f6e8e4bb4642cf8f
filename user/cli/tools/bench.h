/* SPDX-License-Identifier: MIT */
/* The benchmarks, a file each. bench.c lists their options. */
#pragma once

#include "cli/base/command.h"

int run_bench_collective(const struct args *args, json_object *result);
int run_bench_rpc(const struct args *args, json_object *result);
