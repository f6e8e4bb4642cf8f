// SPDX-License-Identifier: MIT
#include "control/datapath/resume.h"

#include <bpf/bpf.h>

#include "common/error.h"

/* size is that of in with its payload, and becomes that of out. */
static int run_program(int program, const struct weir_resume *in, struct weir_resume *out,
		       size_t *size)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = in, .data_size_in = *size, .data_out = out,
		    .data_size_out = *size);

	if (bpf_prog_test_run_opts(program, &run))
		return fail_errno("cannot run the slow path's program");
	*size = run.data_size_out;
	return (int)run.retval;
}

int resume_run(int program, const struct weir_resume *in, size_t length, struct resumed *out)
{
	size_t size = sizeof(*in) + length;
	int verdict = run_program(program, in, &out->head, &size);

	out->length = size - sizeof(*in);
	return verdict;
}

int resume_do(int program, struct weir_resume *task)
{
	return run_program(program, task, task, &(size_t){ sizeof(*task) });
}

void resume_count_drops(int program, size_t offset, __u32 count)
{
	struct weir_resume task = { .task = WEIR_RESUME_COUNT,
				    .reason = offset / sizeof(__u64),
				    .count = count };

	if (count)
		resume_do(program, &task);
}
