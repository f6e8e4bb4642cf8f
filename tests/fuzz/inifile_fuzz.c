// SPDX-License-Identifier: MIT
/* The INI reader. All that it keeps, and any error, must name a line that the text has. */
#include <stdio.h>

#include "common/inifile.h"
#include "fuzz/fuzz.h"

static const struct inifile_kind kinds[] = {
	{ "one", false, { "number", "rate", "time", "choice" } },
	{ "many", true, { "number", "rate", "time", "choice" } },
	{ 0 },
};

static unsigned int lines;

static void check_failure(int err)
{
	require(is_explained(err));
	if (err && !strncmp(last_error(), "line ", strlen("line ")))
		require(strtoul(last_error() + strlen("line "), NULL, 10) - 1 < lines);
}

static void check_value(const struct inifile_value *value)
{
	require(value->line >= 1 && value->line <= lines && !strpbrk(value->text, "\r\n"));
}

static void check_section(const struct inifile_section *section)
{
	static const char *const words[] = { "this", "that", NULL };
	unsigned int number = 1, choice = 0;
	uint64_t value;

	check_value(&section->name);
	require(section->kind->named == !!*section->name.text);
	for (const char *const *key = section->kind->keys; *key; key++)
		if (inifile_get(section, *key))
			check_value(inifile_get(section, *key));
	check_failure(inifile_number(section, "number", 1, 1000, &number));
	check_failure(inifile_rate(section, "rate", &value));
	check_failure(inifile_duration(section, "time", &value));
	check_failure(inifile_choice(section, "choice", words, &choice));
	require(number >= 1 && number <= 1000 && words[choice]);
}

void fuzz(struct input *input)
{
	const char *text = input_text(input);
	struct inifile file;
	int err = inifile_parse(&file, kinds, text);

	lines = 1;
	for (; *text; text++)
		lines += *text == '\n' || (*text == '\r' && text[1] != '\n');
	check_failure(err);
	for (unsigned int i = 0; i < file.count && !err; i++)
		check_section(&file.sections[i]);
	inifile_free(&file);
}
