// SPDX-License-Identifier: MIT
/*
 * Finds the command, runs it, and prints its result or its error. base/command.h has the whole way.
 */
#include <sys/resource.h>

#include "cli/base/command.h"
#include "cli/base/version.h"

#define EXIT_USAGE 2

#define TABLE(name) name##_commands,

static const struct command *const tables[] = { COMMAND_TABLES(TABLE) };

/* Whether the command's first word is noun. NULL matches every command. */
static bool has_noun(const struct command *command, const char *noun)
{
	size_t length = strcspn(command->name, " ");

	return !noun || (strlen(noun) == length && !strncmp(command->name, noun, length));
}

/* verb may be NULL. */
static const struct command *find_command(const char *noun, const char *verb, bool *noun_known)
{
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		for (const struct command *command = tables[i]; command->name; command++) {
			const char *space = strchr(command->name, ' ');

			if (!has_noun(command, noun))
				continue;
			*noun_known = true;
			if (!space || (verb && !strcmp(space + 1, verb)))
				return command;
		}
	}
	return NULL;
}

static void print_overview(const char *noun)
{
	printf("Usage: weir %s [ARGUMENT...] [--json]\n\n", noun ? "NOUN VERB" : "COMMAND");
	if (!noun)
		printf("Weir adds up gradients and shards RPC requests in the kernel, with XDP.\n\n");
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		for (const struct command *command = tables[i]; command->name; command++)
			if (has_noun(command, noun))
				printf("  %s %s\n      %s\n", command->name, command->usage,
				       command->summary);
	printf("\n'weir COMMAND --help' describes one command. State is pinned under WEIR_PIN_DIR\n"
	       "(default /sys/fs/bpf/weir). Exit status: 0 done, 1 failed, 2 bad usage.\n"
	       "'weir --version' names the build, and the versions of its formats.\n");
}

static bool is_help(const char *word)
{
	return word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"));
}

/*
 * A benchmark's flows, a server's sockets and libxdp on many interfaces can each need more than the
 * usual limit of 1024 descriptors.
 */
static void allow_many_files(void)
{
	struct rlimit files;

	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

/* words ends with NULL, and has no --json in front of the command. */
static int dispatch(struct args *args, int count, char **words, json_object *result)
{
	const struct command *command;
	bool noun_known = false;
	int skip, err;

	if (!count)
		return fail_usage("no command given");
	if (!strcmp(words[0], "--version")) {
		describe_version(result);
		return 0;
	}
	args->help = is_help(words[0]);
	if (args->help && count == 1) {
		print_overview(NULL);
		return 0;
	}
	words += args->help;
	count -= args->help;

	command = find_command(words[0], words[1], &noun_known);
	if (!noun_known)
		return fail_usage("unknown command '%s'", words[0]);
	if (!command && (args->help || is_help(words[1]))) {
		args->help = true;
		print_overview(words[0]);
		return 0;
	}
	if (!command)
		return words[1] && words[1][0] != '-' ?
			       fail_usage("unknown command '%s %s'", words[0], words[1]) :
			       fail_usage("'%s' needs a second word", words[0]);

	skip = strchr(command->name, ' ') != NULL;
	err = args_parse(args, command, count - skip, words + skip);
	if (!err && args->help)
		command_print_help(command);
	/* Another program must get the limit that its user set. */
	if (!command->wraps)
		allow_many_files();
	return err || args->help ? err : command->run(args, result);
}

static void report_failure(const struct args *args, int err)
{
	const char *sentence = last_error();

	if (args->json && err != -EFINDINGS) {
		scoped_object *failure = json_object_new_object();

		put_text(failure, "error", sentence);
		result_print(failure, true);
	}
	fprintf(stderr, "weir: %s\n", sentence);
	if (err == -EUSAGE && args->command)
		fprintf(stderr, "Usage: weir %s %s\n", args->command->name, args->command->usage);
	else if (err == -EUSAGE)
		fprintf(stderr, "'weir --help' lists the commands.\n");
}

static int print_result(const struct args *args, json_object *result)
{
	if (!args->json && !args->help && args->command && args->command->print)
		args->command->print(result);
	else if (json_object_object_length(result))
		result_print(result, args->json);
	return fflush(stdout) || ferror(stdout) ? fail(EIO, "cannot write the output") : 0;
}

int main(int argc, char **argv)
{
	scoped_object *result = json_object_new_object();
	struct args args = { 0 };
	int first = 1, err;

	/* Look for --json before parsing, so that usage errors come as JSON too. */
	for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
		args.json |= !strcmp(argv[i], "--json");
	while (first < argc && !strcmp(argv[first], "--json"))
		first++;

	err = dispatch(&args, argc - first, argv + first, result);
	if (!err || err == -EFINDINGS)
		err = print_result(&args, result) ?: err;
	if (err)
		report_failure(&args, err);
	return !err ? EXIT_SUCCESS : err == -EUSAGE ? EXIT_USAGE : EXIT_FAILURE;
}
