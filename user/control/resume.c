// SPDX-License-Identifier: MIT
#include "control/resume.h"

#include <bpf/bpf.h>

#include "common/error.h"

int resume_run(int program, const struct weir_resume *in, size_t length, struct weir_resume *out)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = in, .data_size_in = sizeof(*in) + length,
		    .data_out = out, .data_size_out = sizeof(*out) + length);

	if (bpf_prog_test_run_opts(program, &run))
		return fail_errno("cannot run the slow path's program");
	return (int)run.retval;
}

void resume_count_drops(int program, size_t offset, __u32 count)
{
	struct weir_resume task = { .task = WEIR_RESUME_COUNT,
				    .reason = offset / sizeof(__u64),
				    .count = count };

	if (count)
		resume_run(program, &task, 0, &task);
}
