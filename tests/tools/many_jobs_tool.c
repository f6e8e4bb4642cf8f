// SPDX-License-Identifier: MIT
/*
 * One rank of many jobs at once, which are named WEIR_JOB and a number. It takes steps from its
 * input, and answers each with a line: "ok OPEN_JOBS MICROSECONDS" or "error CODE TEXT".
 *
 *   open:N      joins so many more
 *   sum:COUNT   makes a checked allreduce in each, all at once
 *   peak        answers with KiB of memory in place of the time
 */

#include "layout.h"
#include "tools/tool.h"

static struct weir_comm *comms[WEIR_MAX_JOBS + 1];
static unsigned int count;

static int open_more(const char *prefix, unsigned long more)
{
	char name[2 * WEIR_NAME_LEN];
	int err = 0;

	for (; more && count < ARRAY_SIZE(comms) && !err; more--) {
		snprintf(name, sizeof(name), "%s%u", prefix, count);
		setenv("WEIR_JOB", name, 1);
		err = open_comm(&comms[count]);
		count += !err;
	}
	return err;
}

static int sum_all(size_t length)
{
	uint32_t *values = calloc(MAX(count * length, 1), sizeof(*values));
	struct weir_work *works[ARRAY_SIZE(comms)] = { NULL };
	int err = 0;

	CHECK(values);
	for (size_t i = 0; i < count * length; i++)
		values[i] = i;
	for (size_t job = 0; job < count && !err; job++)
		err = weir_iallreduce(comms[job], values + job * length, values + job * length,
				      length, WEIR_U32, WEIR_SUM, &works[job]);
	for (size_t job = 0; job < count && works[job]; job++)
		err = weir_wait(works[job]) ?: err;
	for (size_t i = 0; i < count * length && !err; i++)
		CHECK(values[i] == (uint32_t)(i * weir_comm_size(comms[0])));
	free(values);
	return err;
}

int main(void)
{
	char step[STEP_LEN], prefix[WEIR_NAME_LEN], *fields[MAX_FIELDS];

	snprintf(prefix, sizeof(prefix), "%s", getenv("WEIR_JOB") ?: "");
	while (fgets(step, sizeof(step), stdin)) {
		const char *name = split_step(step, fields);
		uint64_t start = now_ns();
		int err = 0;

		if (!strcmp(name, "open"))
			err = open_more(prefix, number(fields[1], 1));
		else if (!strcmp(name, "sum"))
			err = sum_all(number(fields[1], 1));
		report(err, "ok %u %llu\n", count,
		       strcmp(name, "peak") ? (now_ns() - start) / NS_PER_US : peak_kib());
	}
	while (count)
		weir_comm_close(comms[--count]);
	return 0;
}
