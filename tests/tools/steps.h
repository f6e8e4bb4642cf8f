/* SPDX-License-Identifier: MIT */
/* What the tools share that a test drives step by step. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/weir.h>

#define MAX_FIELDS 6
#define STEP_LEN   128

static inline unsigned long number(const char *text, unsigned long fallback)
{
	return text ? strtoul(text, NULL, 10) : fallback;
}

static inline __attribute__((noreturn)) void die(const char *why)
{
	printf("wrong: %s\n", why);
	exit(3);
}

/* TIMEOUT_MS and JOIN_TIMEOUT_MS set the options. */
static inline int open_comm(struct weir_comm **comm)
{
	const struct weir_comm_opts opts = {
		.sz = sizeof(opts),
		.timeout_ms = number(getenv("TIMEOUT_MS"), 30000),
		.join_timeout_ms = number(getenv("JOIN_TIMEOUT_MS"), 60000),
	};

	return weir_comm_open(comm, &opts);
}

/* Those that the step lacks are NULL. */
static inline void split_step(char *step, char **fields)
{
	step[strcspn(step, "\n")] = '\0';
	for (int i = 0; i < MAX_FIELDS; i++)
		fields[i] = strsep(&step, ":");
}

static inline void report_error(int err)
{
	printf("error %d %s\n", -err, weir_last_error());
}

/* Not from getrusage(), whose peak starts at the size of the process that started this one. */
static inline unsigned long peak_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	unsigned long kib = 0;
	char line[128];

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmHWM:", strlen("VmHWM:")))
			kib = strtoul(line + strlen("VmHWM:"), NULL, 10);
	if (!kib)
		die("cannot read the peak of memory");
	fclose(status);
	return kib;
}
