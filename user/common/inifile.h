/* SPDX-License-Identifier: MIT */
/*
 * INI files as people write them: sections [KIND] or [KIND NAME], with settings KEY = VALUE.
 * Line endings, a byte order mark, spaces, quotes and the case of kinds and keys do not matter.
 * A comment starts at a # or ; that begins a word, or follows a heading or a closing quote. A list
 * goes on in an indented line, after a comma or a backslash, or where its key is repeated. An error
 * names its line.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define INIFILE_MAX_KEYS 16

/* A list of kinds ends with one that has no word. */
struct inifile_kind {
	const char *word;
	bool named; /* if not, the file may have only one such section */
	const char *keys[INIFILE_MAX_KEYS + 1];
	uint64_t lists; /* a bit for each key whose value is items with commas between */
};

struct inifile_value {
	char *text; /* NULL if the file does not give it */
	unsigned int line;
};

struct inifile_section {
	const struct inifile_kind *kind;
	struct inifile_value name;
	struct inifile_value values[INIFILE_MAX_KEYS];
};

struct inifile {
	struct inifile_section *sections;
	unsigned int count;
};

/* Free the file whether or not these succeed. After a mistake it has what came before that. */
int inifile_parse(struct inifile *file, const struct inifile_kind *kinds, const char *text);
int inifile_load(struct inifile *file, const struct inifile_kind *kinds, const char *path);
void inifile_free(struct inifile *file);

/* NULL if the section does not set the key. */
const struct inifile_value *inifile_get(const struct inifile_section *section, const char *key);
/* These leave the result alone if the section does not set the key. */
int inifile_number(const struct inifile_section *section, const char *key, uint64_t min,
		   uint64_t max, unsigned int *number);
int inifile_rate(const struct inifile_section *section, const char *key, uint64_t *bits_per_s);
int inifile_duration(const struct inifile_section *section, const char *key, uint64_t *ns);
int inifile_flag(const struct inifile_section *section, const char *key, bool *flag);
/* words ends with NULL. */
int inifile_choice(const struct inifile_section *section, const char *key, const char *const *words,
		   unsigned int *index);

#define fail_line(line, format, ...) fail(EINVAL, "line %u: " format, line, ##__VA_ARGS__)
