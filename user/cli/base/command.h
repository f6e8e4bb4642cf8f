/* SPDX-License-Identifier: MIT */
/* What a command is, and how it reads its arguments. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

#define MAX_OPTIONS 16

/* Not an errno: it makes the exit status 2. */
#define EUSAGE		4096
#define fail_usage(...) fail(EUSAGE, __VA_ARGS__)
/* Nor is this: the exit status is 1, and the result is printed all the same. */
#define EFINDINGS 4097

struct option_spec {
	const char *name;
	const char *value; /* what to call it in the help; NULL for a flag */
	const char *help;
	char letter;
};

struct args {
	const struct command *command;
	const char *const *words;
	int count;
	const char *values[MAX_OPTIONS];
	/* If set, it gets the value of each option that is asked for, which places a mistake. */
	const char **last_read;
	bool json;
	bool help;
};

struct command {
	const char *name; /* one word, or a noun and a verb */
	const char *usage;
	const char *summary;
	const char *details;
	int min_words, max_words; /* -1: any number */
	struct option_spec options[MAX_OPTIONS];
	/* Describes the outcome in result, which is printed unless this fails. */
	int (*run)(const struct args *args, json_object *result);
	/* If set, it draws the result as text, where fields and tables will not do. */
	void (*print)(json_object *result);
};

/* argv[0] is skipped. */
int args_parse(struct args *args, const struct command *command, int argc, char **argv);
void command_print_help(const struct command *command);

/* NULL if the option was not given. */
const char *arg_text(const struct args *args, const char *name);
int arg_required(const struct args *args, const char *name);
/* These leave value alone if the option was not given. */
int arg_number(const struct args *args, const char *name, uint64_t min, uint64_t max,
	       unsigned int *value);
int arg_size(const struct args *args, const char *name, uint64_t *bytes);
int arg_duration(const struct args *args, const char *name, uint64_t *ns);
/* names has count entries, of which some may be NULL. */
int arg_choice(const struct args *args, const char *name, const char *const *names, size_t count,
	       unsigned int *value);

/* For a parser that is not the CLI's own. */
static inline int as_usage(int err)
{
	return err == -EINVAL ? -EUSAGE : err;
}

/* Each list ends with an entry that has no name. */
extern const struct command attach_commands[], status_commands[], top_commands[], serve_commands[],
	drain_commands[], job_commands[], tenant_commands[], service_commands[], backend_commands[],
	group_commands[], type_commands[], plan_commands[], plan_allreduce_commands[],
	bench_commands[], apply_commands[], showconf_commands[], trace_commands[],
	doctor_commands[];
