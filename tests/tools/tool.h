/* SPDX-License-Identifier: MIT */
/*
 * What the tools share. They are the programs that the network tests run as ranks, and they use
 * only the public API. Most take steps, written NAME:FIELD:..., and answer each with a line.
 */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/weir.h>

#include "common/util.h"

#define MAX_FIELDS 6
#define STEP_LEN   128

static inline unsigned long number(const char *text, unsigned long fallback)
{
	return text ? strtoul(text, NULL, 10) : fallback;
}

/* Ends the tool unless the condition holds. A test shows the line that it prints. */
#define CHECK(condition) ((condition) ? (void)0 : die(__LINE__, #condition))

static inline _Noreturn void die(int line, const char *condition)
{
	printf("wrong: line %d: not %s; last error: %s\n", line, condition, weir_last_error());
	exit(3);
}

/* The variables TIMEOUT_MS and JOIN_TIMEOUT_MS set the options. */
static inline int open_comm(struct weir_comm **comm)
{
	const struct weir_comm_opts opts = {
		.sz = sizeof(opts),
		.timeout_ms = number(getenv("TIMEOUT_MS"), 30000),
		.join_timeout_ms = number(getenv("JOIN_TIMEOUT_MS"), 60000),
	};

	return weir_comm_open(comm, &opts);
}

/* Cuts a step at its colons, and gives its name. The fields that it lacks are NULL. */
static inline const char *split_step(char *step, char **fields)
{
	step[strcspn(step, "\n")] = '\0';
	for (int i = 0; i < MAX_FIELDS; i++)
		fields[i] = strsep(&step, ":");
	return fields[0];
}

/* Answers a step with "error CODE TEXT", or else with the format's line. Says which it was. */
static inline __attribute__((format(printf, 2, 3))) bool report(int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (err)
		printf("error %d %s\n", -err, weir_last_error());
	else
		vprintf(format, args);
	va_end(args);
	fflush(stdout);
	return !err;
}

/* Prints a line, and waits until the test sends a byte or closes the input. */
static inline void pause_after(const char *line)
{
	report(0, "%s\n", line);
	getchar();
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
	CHECK(kib);
	fclose(status);
	return kib;
}
