/* SPDX-License-Identifier: MIT */
/* What the tools that test the NCCL plugin share: loading it, its log, handles, and vectors. */
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>

#include "nccl/interface.h"
#include "support/vectors.h"
#include "tools/tool.h"

/* The steps that NCCL has in flight on a channel. */
#define NCCL_STEPS 8

/* NCCL's number for an average, which only programs use. */
#define NCCL_AVERAGE 4

/* By NCCL's numbers. */
static const enum weir_type weir_types[] = { WEIR_I8,  WEIR_U8,	 WEIR_I32, WEIR_U32, WEIR_I64,
					     WEIR_U64, WEIR_F16, WEIR_F32, WEIR_F64, WEIR_BF16 };

static _Thread_local char last_warning[2048];

static inline __attribute__((format(printf, 5, 6))) void keep_warning(enum nccl_log_level level,
								      unsigned long parts,
								      const char *file, int line,
								      const char *format, ...)
{
	va_list args;

	CHECK(parts && file && line);
	va_start(args, format);
	if (level == NCCL_WARNING)
		vsnprintf(last_warning, sizeof(last_warning), format, args);
	va_end(args);
}

/* A table of the library that NCCL_NET_PLUGIN names, which is opened as NCCL opens it. */
static inline const void *load_table(const char *name)
{
	void *library = dlopen(getenv("NCCL_NET_PLUGIN"), RTLD_NOW | RTLD_LOCAL);

	CHECK(library && dlsym(library, name));
	return dlsym(library, name);
}

/* Answers a step with "error CODE WARNING" if NCCL's code is a failure, and says whether it is. */
static inline bool has_failed(enum nccl_result result)
{
	if (result)
		report(0, "error %d %s\n", result, last_warning);
	return result;
}

/* Handles pass through files in the folder HANDLES, in place of NCCL's own bootstrap network. */
static inline void publish_handle(const char *name, unsigned int rank, const void *handle)
{
	char path[PATH_MAX];
	scoped_fd file = -1;

	snprintf(path, sizeof(path), "%s/%s.%u", getenv("HANDLES"), name, rank);
	file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	CHECK(write(file, handle, NCCL_HANDLE_BYTES) == NCCL_HANDLE_BYTES);
}

static inline void await_handle(const char *name, unsigned int rank, void *handle)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s.%u", getenv("HANDLES"), name, rank);
	for (;; sleep_ms(2)) {
		scoped_fd file = open(path, O_RDONLY | O_CLOEXEC);

		if (read(file, handle, NCCL_HANDLE_BYTES) == NCCL_HANDLE_BYTES)
			return;
	}
}

/* For a step NAME:TYPE:OP:BYTES. The variable SEED chooses the values. */
static inline struct vectors vectors_of_step(const char *name, char **fields, unsigned int size)
{
	static const enum weir_op ops[] = {
		[NCCL_MAX] = WEIR_MAX, [NCCL_MIN] = WEIR_MIN, [NCCL_AVERAGE] = WEIR_AVG
	};
	struct vectors vectors = { .seed = number(getenv("SEED"), 1),
				   .type = weir_types[number(fields[1], 0)],
				   .op = ops[number(fields[2], 0)],
				   .size = size,
				   .precision = WEIR_PRECISION_LEVEL };

	vectors.count = number(fields[3], 0) / vectors_width(vectors.type);
	if (!strcmp(name, "gather"))
		vectors.collective = WEIR_COLLECTIVE_ALLGATHER;
	else if (!strcmp(name, "scatter"))
		vectors.collective = WEIR_COLLECTIVE_REDUCE_SCATTER;
	else
		vectors.collective = WEIR_COLLECTIVE_ALLREDUCE;
	return vectors;
}

static inline void report_result(const struct vectors *vectors, unsigned int rank,
				 const struct buffers *buffers)
{
	CHECK(vectors_check(vectors, rank, buffers));
	report(0, "ok %llx\n", (unsigned long long)vectors_hash(buffers->out, buffers->out_bytes));
}

/* The steps are the arguments, or else the lines of the input. */
static inline int run_steps(int argc, char **argv, void (*run)(const char *name, char **fields))
{
	char *fields[MAX_FIELDS], line[STEP_LEN];

	for (int i = 1; i < argc; i++)
		run(split_step(argv[i], fields), fields);
	while (argc == 1 && fgets(line, sizeof(line), stdin))
		run(split_step(line, fields), fields);
	return 0;
}
