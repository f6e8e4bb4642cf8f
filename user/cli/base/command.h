/* SPDX-License-Identifier: MIT */
/*
 * How a command line becomes a call and a printed result. For 'weir job add train --ranks 4':
 *
 *   1. main.c finds the struct command named "job add" in the tables of COMMAND_TABLES.
 *   2. command.c parses the rest into a struct args, by that command's table of options.
 *      The same table gives its --help.
 *   3. The command's run() reads its options with arg_*(), calls user/control, user/plan,
 *      user/doctor or user/bench to do the work, and describes the outcome in a JSON object.
 *   4. result.c prints that object, as JSON or else as fields and tables. If run() failed,
 *      main.c prints the error's sentence instead, and picks the exit status.
 *
 * A file ends with the table of its commands, and the folders group the files by purpose:
 *
 *   cmd/      interfaces, tenants, jobs and services, a file for each noun
 *   config/   the configuration file, whose sections stand for those same commands
 *   serve/    the controller's process, with its HTTP pages and its reloading
 *   run/      a command beside a temporary box
 *   monitor/  top, trace and doctor
 *   tools/    bench and plan
 */
#pragma once

#include <limits.h>

#include "cli/base/result.h"
#include "common/error.h"
#include "common/text.h"
#include "common/util.h"

/* Each NAME is an array NAME_commands[] that ends with { 0 }. 'weir --help' has this order. */
/* clang-format off */
#define COMMAND_TABLES(X) \
	X(run) X(attach) X(status) X(top) X(doctor) X(trace) X(serve) X(drain) X(apply) X(showconf) \
	X(job) X(tenant) X(service) X(backend) X(group) X(type) \
	X(plan_rpc) X(plan_allreduce) X(bench_collective) X(bench_rpc)
/* clang-format on */

#define MAX_OPTIONS 16

/* An error code beyond errno's, for a mistake in the command line. The exit status is 2. */
#define EUSAGE		4096
#define fail_usage(...) fail(EUSAGE, __VA_ARGS__)
/* Another, for a result that is bad news: it is printed, and the exit status is 1. */
#define EFINDINGS 4097

struct option_spec {
	const char *name;
	const char *value; /* what to call it in the help; NULL for a flag */
	const char *help;
	char letter; /* of its short form, or 0 */
};

struct args {
	const struct command *command;
	const char *const *words; /* the arguments that are not options */
	int count;
	const char *values[MAX_OPTIONS]; /* in the order of the table; NULL if not given */
	/*
	 * If set, it gets each value that is read, so that a file's mistake can be given its line.
	 */
	const char **last_read;
	bool json;
	bool help;
};

struct command {
	const char *name; /* one word, or a noun and a verb */
	const char *usage;
	const char *summary;
	const char *details;
	struct {
		int min, max;
	} words;
	bool wraps; /* its words are another program's command line, options and all */
	struct option_spec options[MAX_OPTIONS];
	/* Describes the outcome in result, which is printed unless this fails. */
	int (*run)(const struct args *args, json_object *result);
	/* If set, it draws the result as text, where fields and tables will not do. */
	void (*print)(json_object *result);
};

/* argv[0] is the last word of the command's name, and is skipped. */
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

/* Makes a usage error of the EINVAL with which a parser outside the CLI refuses an argument. */
static inline int as_usage(int err)
{
	return err == -EINVAL ? -EUSAGE : err;
}

#define DECLARE_COMMANDS(name) extern const struct command name##_commands[];
COMMAND_TABLES(DECLARE_COMMANDS)
