/* SPDX-License-Identifier: MIT */
/* Running the program weir_resume, which does the slow path's scheduling: see bpf/resume.h. */
#ifndef WEIR_CONTROL_RESUME_H
#define WEIR_CONTROL_RESUME_H

#include <stddef.h>

#include "counters.h"
#include "layout/kernel_path.h"

#define MAX_UDP_PAYLOAD (65535 - 8)

/* With room for any payload. */
struct resumed {
	struct weir_resume head;
	__u8 payload[MAX_UDP_PAYLOAD];
};

/*
 * length bytes of payload follow in, and as many follow out afterwards. The two may be the same.
 * Returns the verdict.
 */
int resume_run(int program, const struct weir_resume *in, size_t length, struct weir_resume *out);

void resume_count_drops(int program, size_t offset, __u32 count);
#define RESUME_DROP(program, reason, count) \
	resume_count_drops(program, offsetof(struct weir_drops, reason), count)

#endif
