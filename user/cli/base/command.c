// SPDX-License-Identifier: MIT
/* Parses a command's arguments by its table of options, and prints its help from the same table. */
#include <getopt.h>

#include "cli/base/command.h"
#include "common/number.h"
#include "common/spelling.h"

/* getopt_long() returns this plus the option's place in the table. */
#define FIRST_CODE 256
#define JSON_CODE  (FIRST_CODE + MAX_OPTIONS)
#define HELP_CODE  (JSON_CODE + 1)

static int option_count(const struct command *command)
{
	int count = 0;

	while (count < MAX_OPTIONS && command->options[count].name)
		count++;
	return count;
}

/* A word that differs in most of its letters is no typing mistake, so nothing is suggested. */
static bool is_close(const struct spelling *spelling)
{
	const size_t length = strlen(spelling->typed);

	return length && (2 * (size_t)spelling->edits <= length ||
			  !strncmp(spelling->nearest, spelling->typed, length));
}

/* The long option that getopt_long() has just read, as it was typed, with any "=VALUE". */
static const char *typed_option(char **argv)
{
	return argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];
}

/*
 * Refuses anything but an option's whole name. getopt_long() would take any prefix, and a script
 * that used one would break when a later release added a similar option.
 */
static int check_name(const struct option *table, const char *typed)
{
	char name[64];
	struct spelling spelling = { .typed = name };

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(typed + 2, "="), typed + 2);
	for (; table->name; table++) {
		if (!strcmp(table->name, name))
			return 0;
		spelling_offer(&spelling, table->name);
	}
	if (!is_close(&spelling))
		return fail_usage("unknown option --%s; --help lists this command's options", name);
	return fail_usage("unknown option --%s. Did you mean '--%s'?", name, spelling.nearest);
}

static int take_option(struct args *args, int code, char **argv)
{
	const struct option_spec *specs = args->command->options;

	if (code == ':')
		return fail_usage("%s needs a value", argv[optind - 1]);
	if (code == '?' && optopt < FIRST_CODE)
		return fail_usage("unknown option -%c", optopt);
	if (code == '?')
		return fail_usage("%s takes no value", argv[optind - 1]);
	args->help |= code == 'h' || code == HELP_CODE;
	for (int i = 0; i < option_count(args->command); i++) {
		if (code != FIRST_CODE + i && code != specs[i].letter)
			continue;
		if (args->values[i] && specs[i].value)
			return fail_usage("--%s is given twice", specs[i].name);
		args->values[i] = optarg ?: "";
	}
	return 0;
}

int args_parse(struct args *args, const struct command *command, int argc, char **argv)
{
	struct option table[MAX_OPTIONS + 3] = { { "help", no_argument, NULL, HELP_CODE },
						 { "json", no_argument, NULL, JSON_CODE } };
	char letters[2 * MAX_OPTIONS + 4] = "+:h", *end = letters + strlen(letters);
	int code, err = 0;

	args->command = command;
	for (int i = 0; i < option_count(command); i++) {
		const struct option_spec *spec = &command->options[i];

		table[2 + i] = (struct option){ spec->name, !!spec->value, NULL, FIRST_CODE + i };
		if (spec->letter)
			*end++ = spec->letter;
		if (spec->letter && spec->value)
			*end++ = ':';
	}
	while (!err &&
	       (code = getopt_long(argc, argv, letters + !command->wraps, table, NULL)) != -1) {
		int meant = code == '?' || code == ':' ? optopt : code;

		/* | | Only long options have names to check. optopt is 0 for an unknown one. */
		if (!meant || meant >= FIRST_CODE)
			err = check_name(table, typed_option(argv));
		err = err ?: take_option(args, code, argv);
	}
	if (err || args->help)
		return err;

	args->words = (const char *const *)argv + optind;
	args->count = argc - optind;
	if (args->count < command->words.min)
		return fail_usage("too few arguments");
	if (args->count > command->words.max)
		return fail_usage("unexpected argument '%s'", args->words[command->words.max]);
	return 0;
}

static void print_option(const struct option_spec *spec)
{
	char form[64];

	snprintf(form, sizeof(form), "%c%c%c --%s %s", spec->letter ? '-' : ' ',
		 spec->letter ?: ' ', spec->letter ? ',' : ' ', spec->name, spec->value ?: "");
	printf("  %-30s %s\n", form, spec->help);
}

void command_print_help(const struct command *command)
{
	printf("Usage: weir %s %s\n\n%s.\n", command->name, command->usage, command->summary);
	if (command->details)
		printf("\n%s\n", command->details);
	printf("\nOptions:\n");
	for (int i = 0; i < option_count(command); i++)
		print_option(&command->options[i]);
	print_option(&(struct option_spec){ "json", NULL, "print the result, or the error, as JSON",
					    0 });
	print_option(&(struct option_spec){ "help", NULL, "show this help", 'h' });
}

const char *arg_text(const struct args *args, const char *name)
{
	const char *text = NULL;

	for (int i = 0; i < option_count(args->command); i++)
		if (!strcmp(args->command->options[i].name, name))
			text = args->values[i];
	if (args->last_read)
		*args->last_read = text;
	return text;
}

int arg_required(const struct args *args, const char *name)
{
	return arg_text(args, name) ? 0 : fail_usage("--%s is required", name);
}

int arg_number(const struct args *args, const char *name, uint64_t min, uint64_t max,
	       unsigned int *value)
{
	const char *text = arg_text(args, name);
	uint64_t number;

	if (!text)
		return 0;
	if (!parse_number(text, min, max, &number))
		return fail_usage("--%s takes a number from %llu to %llu, not '%s'", name,
				  (unsigned long long)min, (unsigned long long)max, text);
	*value = number;
	return 0;
}

int arg_size(const struct args *args, const char *name, uint64_t *bytes)
{
	const char *text = arg_text(args, name);

	if (text && !parse_size(text, bytes))
		return fail_usage("--%s takes a size such as 64, 4K or 16M, not '%s'", name, text);
	return 0;
}

int arg_duration(const struct args *args, const char *name, uint64_t *ns)
{
	const char *text = arg_text(args, name);

	if (text && !parse_duration(text, ns))
		return fail_usage("--%s takes a time such as 20ms, 5s or 2min, not '%s'", name,
				  text);
	return 0;
}

int arg_choice(const struct args *args, const char *name, const char *const *names, size_t count,
	       unsigned int *value)
{
	const char *text = arg_text(args, name);
	struct spelling spelling = { .typed = text };
	char list[256] = "";
	size_t used = 0;

	if (!text)
		return 0;
	for (unsigned int i = 0; i < count; i++) {
		if (!names[i])
			continue;
		if (!strcasecmp(text, names[i])) {
			*value = i;
			return 0;
		}
		spelling_offer(&spelling, names[i]);
		used += snprintf(list + used, sizeof(list) - used, "%s%s", used ? ", " : "",
				 names[i]);
	}
	if (!is_close(&spelling))
		return fail_usage("--%s takes one of %s; not '%s'", name, list, text);
	return fail_usage("--%s takes one of %s; not '%s'. Did you mean '%s'?", name, list, text,
			  spelling.nearest);
}
