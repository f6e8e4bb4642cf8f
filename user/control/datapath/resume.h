/* SPDX-License-Identifier: MIT */
/* Running the program weir_resume, which does the slow path's scheduling: see bpf/resume.h. */
#pragma once

#include <stddef.h>

#include "counters.h"
#include "layout/slow_path.h"

#define MAX_UDP_PAYLOAD (65535 - 8)

/* With room for any payload. */
struct resumed {
	size_t length; /* of the payload */
	struct weir_resume head;
	__u8 payload[MAX_UDP_PAYLOAD];
};

/*
 * Runs it on in, which length bytes of payload follow, and which may be out's own head. Returns the
 * verdict.
 */
int resume_run(int program, const struct weir_resume *in, size_t length, struct resumed *out);
/* For a task with no payload, whose results replace it. */
int resume_do(int program, struct weir_resume *task);

void resume_count_drops(int program, size_t offset, __u32 count);
#define RESUME_DROP(program, reason, count) \
	resume_count_drops(program, offsetof(struct weir_drops, reason), count)
