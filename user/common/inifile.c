// SPDX-License-Identifier: MIT
#include "common/inifile.h"

#include <ctype.h>
#include <stdio.h>

#include "common/number.h"
#include "common/spelling.h"
#include "common/util.h"

#define MAX_FILE_BYTES	(16 << 20)
#define MAX_KINDS	16
#define BYTE_ORDER_MARK "\ufeff"
#define NO_BREAK_SPACE	"\u00a0"
#define MAX_QUOTED_WORD 20

struct reader {
	struct inifile *file;
	const struct inifile_kind *kinds;
	const char *rest;
	char *words; /* of this line, with room for the whole text */
	unsigned int line;
	struct inifile_value *list; /* the last setting, if it is a list and so may go on */
	const char *list_key;
	bool list_is_empty;
	bool list_is_open; /* its last line ended with a comma or a backslash */
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* The length of the quotation that starts at text, with both marks, or 0. */
static size_t quoted_length(const char *text, const char *end)
{
	const char *close = strchr("\"'", *text) ? memchr(text + 1, *text, end - text - 1) : NULL;

	return close ? close - text + 1 : 0;
}

/*
 * Copies a line without its comment, and with one space between words and none around them. A
 * value in quotes stays as it is.
 */
static void copy_words(char *line, const char *text, const char *end)
{
	bool gap = true;
	size_t used = 0;

	while (text < end && !(gap && strchr("#;", *text))) {
		bool wide = starts_with(text, NO_BREAK_SPACE);
		size_t length = 1;

		if (wide || isspace((unsigned char)*text)) {
			text += 1 + wide;
			gap = true;
			continue;
		}
		if (used && strchr("=:", line[used - 1]))
			length = quoted_length(text, end) ?: 1;
		if (gap && used)
			line[used++] = ' ';
		memcpy(line + used, text, length);
		used += length;
		text += length;
		gap = false;
	}
	line[used] = '\0';
}

/* A mistyped line may hold a secret, so an error repeats only what looks like a word. */
static bool is_quotable(const char *typed)
{
	size_t length = 0;

	while (isalpha((unsigned char)typed[length]) || typed[length] == '-' ||
	       typed[length] == '_')
		length++;
	return !typed[length] && length <= MAX_QUOTED_WORD;
}

static int find_word(const char *typed, const char *const *words, const char *noun,
		     unsigned int line, unsigned int *index)
{
	struct spelling spelling = { .typed = typed };
	char list[ERROR_LEN / 2] = "";

	for (unsigned int i = 0; words[i]; i++) {
		size_t used = strlen(list);

		if (!strcasecmp(typed, words[i])) {
			*index = i;
			return 0;
		}
		spelling_offer(&spelling, words[i]);
		snprintf(list + used, sizeof(list) - used, "%s%s", i ? ", " : "", words[i]);
	}
	if (!spelling.nearest)
		return fail_line(line, "this section takes no %s", noun);
	return fail_line(line, "unknown %s '%s'; did you mean '%s'? The choices are: %s", noun,
			 is_quotable(typed) ? typed : "...", spelling.nearest, list);
}

/* Leaves out spaces and quotes around the text. */
static int store_value(struct inifile_value *value, const char *text, unsigned int line)
{
	size_t length;

	text += strspn(text, " ");
	length = strlen(text);
	length -= length && text[length - 1] == ' ';
	if (length > 1 && strchr("\"'", *text) && text[length - 1] == *text)
		value->text = strndup(text + 1, length - 2);
	else
		value->text = strndup(text, length);
	value->line = line;
	return value->text ? 0 : fail(ENOMEM, "out of memory");
}

/* A kind of section either needs a name, or takes none and may be in the file only once. */
static int check_name(const struct inifile *file, const struct inifile_section *section)
{
	const struct inifile_kind *kind = section->kind;
	unsigned int line = section->name.line;

	if (kind->named && !*section->name.text)
		return fail_line(line, "this section needs a name: [%s NAME]", kind->word);
	if (kind->named)
		return 0;
	if (*section->name.text)
		return fail_line(line, "[%s] takes no name", kind->word);
	for (const struct inifile_section *other = file->sections; other < section; other++)
		if (other->kind == kind)
			return fail_line(line, "[%s] is on line %u already", kind->word,
					 other->name.line);
	return 0;
}

static bool ends_line(const char *text)
{
	return !*text || *text == '#' || *text == ';';
}

/* The bracket that closes a heading, or NULL. Those of an IPv6 address may be within. */
static char *heading_end(char *line)
{
	char *end = line;

	for (int depth = 0; *end; end++) {
		depth += (*end == '[') - (*end == ']');
		if (!depth)
			break;
	}
	return *end && ends_line(end + 1) ? end : NULL;
}

static int add_section(struct reader *reader)
{
	char *start = reader->words + 1 + (reader->words[1] == ' ');
	char *end = heading_end(reader->words);
	const char *words[MAX_KINDS + 1] = { NULL };
	struct inifile *file = reader->file;
	struct inifile_section *section;
	char word[2 * MAX_QUOTED_WORD];
	unsigned int kind;
	int err;

	if (!end)
		return fail_line(reader->line,
				 "a heading must end with its ], and the line with it");
	*end = '\0';
	snprintf(word, sizeof(word), "%.*s", (int)strcspn(start, " "), start);
	for (unsigned int i = 0; i < MAX_KINDS && reader->kinds[i].word; i++)
		words[i] = reader->kinds[i].word;
	err = find_word(word, words, "section", reader->line, &kind);
	if (err)
		return err;
	section = reallocarray(file->sections, file->count + 1, sizeof(*section));
	if (!section)
		return fail(ENOMEM, "out of memory");
	file->sections = section;
	section += file->count++;
	*section = (struct inifile_section){ .kind = &reader->kinds[kind] };
	return store_value(&section->name, start + strlen(word), reader->line) ?:
		       check_name(file, section);
}

static int unclosed_quote(unsigned int line)
{
	return fail_line(line, "a value that starts with a quote must end with it");
}

/* Takes off, in place, the quotes around each item, and a comment that follows one or a comma. */
static int unquote_items(char *text, unsigned int line)
{
	const char *end = strchr(text, '\0');
	char *out = text;

	while (!ends_line(text)) {
		size_t quoted = quoted_length(text, end), gap;
		size_t length = quoted ? quoted - 2 : strcspn(text, ", ");

		if (strchr("\"'", *text) && (!quoted || !strchr(", #;\\", text[quoted])))
			return unclosed_quote(line);
		out = memmove(out, text + !!quoted, length) + length;
		text += quoted ?: length;
		gap = strspn(text, ", ");
		out = memmove(out, text, gap) + gap;
		text += gap;
		/* Before an item, a semicolon is more likely a mistaken comma than a comment. */
		if (*text == ';' && text[1] && text[1] != ' ')
			return fail_line(line, "a list is joined by commas, not by ';'");
	}
	*out = '\0';
	return 0;
}

/* Appends a line's items to the list that is being read. */
static int extend_list(struct reader *reader, char *text)
{
	struct inifile_value *list = reader->list;
	size_t length;
	char *joined;
	int err;

	reader->list_is_empty = !*text;
	err = unquote_items(text, reader->line);
	if (err)
		return err;
	length = strlen(text);
	reader->list_is_open = length && strchr(",\\", text[length - 1]);
	length -= length && text[length - 1] == '\\';
	if (asprintf(&joined, "%s%s%.*s", list->text ?: "", list->text && *list->text ? "," : "",
		     (int)length, text) < 0)
		return fail(ENOMEM, "out of memory");
	free(list->text);
	list->text = joined;
	list->line = list->line ?: reader->line;
	return 0;
}

/* A list may start on the line after its key, so only its end shows that it is empty. */
static int end_list(struct reader *reader)
{
	const struct inifile_value *list = reader->list;

	reader->list = NULL;
	if (list && reader->list_is_empty)
		return fail_line(list->line, "'%s' has no value", reader->list_key);
	return 0;
}

/* Stores the value of a setting that is not a list. */
static int set_value(struct inifile_value *value, char *text, unsigned int line)
{
	size_t quoted = quoted_length(text, strchr(text, '\0'));
	char *end = text + quoted;

	if (strchr("\"'", *text) && (!quoted || !ends_line(end)))
		return unclosed_quote(line);
	/* Quotes that start within a value do not hide a comment that starts with a semicolon. */
	while (!quoted && *end && !(isspace((unsigned char)*end) && end[1] == ';'))
		end++;
	while (isspace((unsigned char)end[-1]))
		end--;
	*end = '\0';
	return store_value(value, text, line);
}

/* How long the key is in a line KEY = VALUE or KEY: VALUE. 0 for any other line. */
static size_t key_length(const char *words)
{
	size_t length = strcspn(words, "=:");

	return words[length] && length ? length - (words[length - 1] == ' ') : 0;
}

static int add_setting(struct reader *reader)
{
	char *key = reader->words, *text = key + key_length(key);
	unsigned int index, line = reader->line;
	struct inifile_section *section;
	struct inifile_value *value;
	int err;

	if (text == key)
		return fail_line(line, "it is neither a [heading] nor KEY = VALUE");
	if (!reader->file->count)
		return fail_line(line, "a setting comes before any [heading]");
	text += 1 + (*text == ' ');
	text += *text == ' ';
	key[key_length(key)] = '\0';
	section = &reader->file->sections[reader->file->count - 1];
	err = find_word(key, section->kind->keys, "setting", line, &index);
	if (err)
		return err;
	value = &section->values[index];
	if (section->kind->lists >> index & 1) {
		reader->list = value;
		reader->list_key = section->kind->keys[index];
		return extend_list(reader, text);
	}
	if (value->text)
		return fail_line(line, "'%s' is set on line %u already", key, value->line);
	return *text ? set_value(value, text, line) : fail_line(line, "'%s' has no value", key);
}

/*
 * Whether an indented line continues a list. Headings and settings may be indented too, and items
 * may look like either: [::1]:53, get:xl. But no item is wholly in brackets, has an equals sign,
 * ends with a colon or starts with a key.
 */
static bool holds_items(const struct reader *reader)
{
	const struct inifile_kind *kind = reader->file->sections[reader->file->count - 1].kind;
	char *words = reader->words;
	size_t length = key_length(words);

	if (*words == '[')
		return !heading_end(words) && strstr(words, "]:");
	for (const char *const *key = kind->keys; *key; key++)
		if (strlen(*key) == length && !strncasecmp(words, *key, length))
			return false;
	return !strchr(words, '=') && !strstr(words, ": ");
}

static int read_line(struct reader *reader)
{
	const char *text = reader->rest, *end = text + strcspn(text, "\r\n");
	bool indented = isblank((unsigned char)*text) || starts_with(text, NO_BREAK_SPACE);
	char *words = reader->words;

	reader->rest = end + (starts_with(end, "\r\n") ? 2 : !!*end);
	reader->line++;
	copy_words(words, text, end);
	if (!*words)
		return 0;
	if (reader->list && (indented || reader->list_is_open) && holds_items(reader))
		return extend_list(reader, words);
	return end_list(reader) ?: *words == '[' ? add_section(reader) : add_setting(reader);
}

int inifile_parse(struct inifile *file, const struct inifile_kind *kinds, const char *text)
{
	struct reader reader = { .file = file, .kinds = kinds, .rest = text };
	int err = 0;

	*file = (struct inifile){ 0 };
	if (starts_with(text, BYTE_ORDER_MARK))
		reader.rest += strlen(BYTE_ORDER_MARK);
	reader.words = malloc(strlen(text) + 1);
	if (!reader.words)
		return fail(ENOMEM, "out of memory");
	while (*reader.rest && !err)
		err = read_line(&reader);
	free(reader.words);
	return err ?: end_list(&reader);
}

/* text has room for MAX_FILE_BYTES and one more. */
static int read_text(FILE *in, char *text)
{
	size_t length = fread(text, 1, MAX_FILE_BYTES + 1, in);

	if (ferror(in))
		return fail_errno("cannot read it");
	if (memchr(text, '\0', length))
		return fail(EINVAL, "it is UTF-16 or not text; save it as UTF-8");
	if (length > MAX_FILE_BYTES)
		return fail(EFBIG, "it is larger than %d MiB", MAX_FILE_BYTES >> 20);
	text[length] = '\0';
	return 0;
}

int inifile_load(struct inifile *file, const struct inifile_kind *kinds, const char *path)
{
	FILE *in = fopen(path, "re");
	char *text;
	int err;

	*file = (struct inifile){ 0 };
	if (!in)
		return fail_errno("cannot read it");
	text = malloc(MAX_FILE_BYTES + 1);
	err = text ? read_text(in, text) : fail(ENOMEM, "out of memory");
	err = err ?: inifile_parse(file, kinds, text);
	free(text);
	fclose(in);
	return err;
}

void inifile_free(struct inifile *file)
{
	for (unsigned int i = 0; i < file->count; i++) {
		free(file->sections[i].name.text);
		for (unsigned int key = 0; key < INIFILE_MAX_KEYS; key++)
			free(file->sections[i].values[key].text);
	}
	free(file->sections);
	*file = (struct inifile){ 0 };
}

const struct inifile_value *inifile_get(const struct inifile_section *section, const char *key)
{
	for (unsigned int i = 0; section->kind->keys[i]; i++)
		if (!strcmp(section->kind->keys[i], key) && section->values[i].text)
			return &section->values[i];
	return NULL;
}

int inifile_number(const struct inifile_section *section, const char *key, uint64_t min,
		   uint64_t max, unsigned int *number)
{
	const struct inifile_value *value = inifile_get(section, key);
	uint64_t parsed;

	if (!value)
		return 0;
	if (!parse_number(value->text, min, max, &parsed))
		return fail_line(value->line, "%s takes a number from %llu to %llu, not '%s'", key,
				 (unsigned long long)min, (unsigned long long)max, value->text);
	*number = parsed;
	return 0;
}

int inifile_rate(const struct inifile_section *section, const char *key, uint64_t *bits_per_s)
{
	const struct inifile_value *value = inifile_get(section, key);

	if (value && (!parse_bit_rate(value->text, bits_per_s) || !*bits_per_s))
		return fail_line(
			value->line,
			"%s takes bits a second, above 0, such as 500mbit or 2.5 Gbit/s, not '%s'",
			key, value->text);
	return 0;
}

int inifile_duration(const struct inifile_section *section, const char *key, uint64_t *ns)
{
	const struct inifile_value *value = inifile_get(section, key);

	if (value && !parse_duration(value->text, ns))
		return fail_line(value->line, "%s takes a time such as 5us or 0.2 ms, not '%s'",
				 key, value->text);
	return 0;
}

int inifile_flag(const struct inifile_section *section, const char *key, bool *flag)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off",
					     "on", "0",	  "1",	   NULL };
	unsigned int index = *flag;
	int err = inifile_choice(section, key, words, &index);

	*flag = index % 2;
	return err;
}

int inifile_choice(const struct inifile_section *section, const char *key, const char *const *words,
		   unsigned int *index)
{
	const struct inifile_value *value = inifile_get(section, key);

	return value ? find_word(value->text, words, key, value->line, index) : 0;
}
