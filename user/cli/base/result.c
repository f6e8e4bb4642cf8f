// SPDX-License-Identifier: MIT
#include "cli/base/result.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/text.h"
#include "common/util.h"

#define NOTES	    "notes"
#define RATE	    "_per_s"
#define INDENT	    2
#define GAP	    2
#define MAX_COLUMNS 24
#define CELL_LEN    4096

void put_text(json_object *object, const char *key, const char *text)
{
	json_object_object_add(object, key, text ? json_object_new_string(text) : NULL);
}

void put_number(json_object *object, const char *key, uint64_t number)
{
	json_object_object_add(object, key, json_object_new_uint64(number));
}

void put_real(json_object *object, const char *key, double number, int decimals)
{
	char text[400];

	snprintf(text, sizeof(text), "%.*f", decimals, number);
	json_object_object_add(object, key,
			       __builtin_isfinite(number) ? json_object_new_double_s(number, text) :
							    NULL);
}

void put_us(json_object *object, const char *key, double ns)
{
	put_real(object, key, ns / NS_PER_US, 1);
}

void put_endpoint(json_object *object, const char *key, const struct weir_endpoint *endpoint)
{
	put_text(object, key, endpoint_text(endpoint).text);
}

void put_format(json_object *object, const char *key, const char *format, ...)
{
	char text[CELL_LEN];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	put_text(object, key, text);
}

void put_flag(json_object *object, const char *key, bool flag)
{
	json_object_object_add(object, key, json_object_new_boolean(flag));
}

json_object *put_object(json_object *object, const char *key)
{
	json_object *child = json_object_new_object();

	json_object_object_add(object, key, child);
	return child;
}

json_object *put_list(json_object *object, const char *key)
{
	json_object *list = json_object_object_get(object, key);

	if (!list) {
		list = json_object_new_array();
		json_object_object_add(object, key, list);
	}
	return list;
}

json_object *list_object(json_object *list)
{
	json_object *item = json_object_new_object();

	json_object_array_add(list, item);
	return item;
}

void list_text(json_object *list, const char *text)
{
	json_object_array_add(list, json_object_new_string(text));
}

void list_number(json_object *list, uint64_t number)
{
	json_object_array_add(list, json_object_new_uint64(number));
}

void take_note(void *result, const char *sentence)
{
	list_text(put_list(result, NOTES), sentence);
}

void put_note(json_object *result, const char *format, ...)
{
	char note[CELL_LEN];
	va_list args;

	va_start(args, format);
	vsnprintf(note, sizeof(note), format, args);
	va_end(args);
	take_note(result, note);
}

size_t list_length(json_object *list)
{
	return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

const char *text_at(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key));
}

uint64_t number_at(json_object *object, const char *key)
{
	return json_object_get_uint64(json_object_object_get(object, key));
}

struct weighed {
	double weight;
	size_t place;
	json_object *item;
};

static int heavier_first(const void *a, const void *b)
{
	const struct weighed *first = a, *second = b;

	if (first->weight != second->weight)
		return first->weight > second->weight ? -1 : 1;
	return first->place < second->place ? -1 : 1;
}

void list_keep_heaviest(json_object *list, size_t most, double (*weigh)(json_object *item))
{
	size_t length = list_length(list);
	struct weighed *items = length > most ? calloc(length, sizeof(*items)) : NULL;

	if (!items)
		return;
	for (size_t i = 0; i < length; i++) {
		json_object *item = json_object_array_get_idx(list, i);

		items[i] = (struct weighed){ weigh(item), i, item };
	}
	qsort(items, length, sizeof(*items), heavier_first);
	for (size_t i = 0; i < most; i++)
		json_object_array_add(list, json_object_get(items[i].item));
	json_object_array_del_idx(list, 0, length);
	free(items);
}

struct cell {
	char text[CELL_LEN];
	size_t used;
};

static void append(struct cell *cell, const char *text)
{
	char *end = cell->text + cell->used;

	snprintf(end, CELL_LEN - cell->used, "%s", text);
	cell->used += strlen(text_defuse(end));
}

static const char *scalar_text(json_object *value)
{
	if (json_object_is_type(value, json_type_boolean))
		return json_object_get_boolean(value) ? "yes" : "no";
	return value ? json_object_get_string(value) : "-";
}

static bool is_zero(json_object *value)
{
	return (json_object_is_type(value, json_type_int) ||
		json_object_is_type(value, json_type_double)) &&
	       json_object_get_double(value) == 0;
}

/* A value on one line. Counters that are zero are left out of an object. */
static struct cell cell_of(json_object *value)
{
	struct cell cell = { 0 };

	if (json_object_is_type(value, json_type_object)) {
		json_object_object_foreach(value, key, member) {
			if (is_zero(member))
				continue;
			append(&cell, cell.used ? " " : "");
			append(&cell, key);
			append(&cell, "=");
			append(&cell, scalar_text(member));
		}
	} else if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < list_length(value); i++) {
			append(&cell, i ? "," : "");
			append(&cell, scalar_text(json_object_array_get_idx(value, i)));
		}
	} else {
		append(&cell, scalar_text(value));
	}
	if (!cell.used)
		append(&cell, "none");
	return cell;
}

/* A key as a column's heading in capitals, or as a field's label. "_per_s" becomes "/s". */
static struct cell label_of(const char *key, bool capitals)
{
	size_t stem = strlen(key) - MIN(strlen(key), strlen(RATE));
	struct cell cell = { 0 };

	append(&cell, key);
	if (!strcmp(key + stem, RATE))
		memcpy(cell.text + stem, "/s", sizeof("/s"));
	for (char *c = cell.text; *c; c++)
		*c = (char)(capitals ? toupper(*c) : *c == '_' ? ' ' : *c);
	return cell;
}

static bool has_rows(json_object *value)
{
	return list_length(value) &&
	       json_object_is_type(json_object_array_get_idx(value, 0), json_type_object);
}

/* Rows that have tables of their own are printed one after another instead. */
static bool fits_table(json_object *rows)
{
	for (size_t i = 0; i < list_length(rows); i++) {
		json_object_object_foreach(json_object_array_get_idx(rows, i), key, value)
			if (key && has_rows(value))
				return false;
	}
	return true;
}

int terminal_columns(FILE *out)
{
	struct winsize size = { 0 };

	if (out == stdout)
		ioctl(fileno(out), TIOCGWINSZ, &size);
	return size.ws_col ?: INT_MAX;
}

/*
 * A table that is wider than the terminal is printed in parts, which each repeat the columns that
 * name a row.
 */
struct table {
	int widths[MAX_COLUMNS];
	int indent;
	int naming;	 /* how many columns name a row */
	int first, last; /* the other columns of this part */
};

/* Prints one row, or its keys as the heading. With out NULL it only widens the columns to fit. */
static void table_line(struct table *table, json_object *row, bool heading, FILE *out)
{
	int column = -1, last = MIN(json_object_object_length(row) - 1, table->last);

	if (out)
		fprintf(out, "%*s", table->indent, "");
	json_object_object_foreach(row, key, value) {
		struct cell cell = heading ? label_of(key, true) : cell_of(value);
		int width = text_width(cell.text);

		if (++column > last)
			break;
		if (column >= table->naming && column < table->first)
			continue;
		table->widths[column] = MAX(table->widths[column], width);
		if (out && column < last)
			fprintf(out, "%s%*s", cell.text, table->widths[column] - width + GAP, "");
		else if (out)
			fprintf(out, "%s\n", cell.text);
	}
}

static void table_lines(struct table *table, json_object *rows, FILE *out)
{
	table_line(table, json_object_array_get_idx(rows, 0), true, out);
	for_each_item(row, rows)
		table_line(table, row, false, out);
}

/* The last column of the part that starts at table->first. A part has one, however wide. */
static int last_that_fits(const struct table *table, int columns, int room)
{
	int last = table->first, used = table->indent + table->widths[last];

	for (int i = 0; i < table->naming; i++)
		used += table->widths[i] + GAP;
	while (last + 1 < columns && used + GAP + table->widths[last + 1] <= room)
		used += GAP + table->widths[++last];
	return last;
}

static void print_table(json_object *rows, int indent, FILE *out)
{
	json_object *top = json_object_array_get_idx(rows, 0);
	int columns = MIN(json_object_object_length(top), MAX_COLUMNS);
	struct table table = { .indent = indent, .last = columns - 1 };

	table_lines(&table, rows, NULL);
	/* A queue, a type or a group has its name within a service. */
	table.naming = MIN(text_at(top, "service") ? 2 : 1, columns - 1);
	for (table.first = table.naming; table.first < columns; table.first = table.last + 1) {
		table.last = last_that_fits(&table, columns, terminal_columns(out));
		fputs(table.first > table.naming ? "\n" : "", out);
		table_lines(&table, rows, out);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the result, which is a few levels */
static void print_fields(json_object *object, int indent, bool titled, FILE *out)
{
	json_object_object_foreach(object, key, value) {
		int inner = titled ? indent + INDENT : indent;

		if (!has_rows(value)) {
			fprintf(out, "%*s%s: %s\n", indent, "", label_of(key, false).text,
				cell_of(value).text);
			continue;
		}
		if (titled)
			fprintf(out, "%*s%s:\n", indent, "", label_of(key, false).text);
		if (fits_table(value)) {
			print_table(value, inner, out);
			continue;
		}
		for (size_t i = 0; i < list_length(value); i++) {
			fputs(i ? "\n" : "", out);
			print_fields(json_object_array_get_idx(value, i), inner, true, out);
		}
	}
}

void result_write_fields(json_object *object, FILE *out)
{
	print_fields(object, 0, true, out);
}

/* json-c leaves invalid UTF-8 and non-ASCII controls as they are, so they are escaped here. */
static void print_json(json_object *result)
{
	const char *text = json_object_to_json_string_ext(result, JSON_C_TO_STRING_NOSLASHESCAPE);

	for (struct character next; *text; text += next.length) {
		next = text_next(text);
		if (next.harmless)
			fwrite_unlocked(text, 1, next.length, stdout);
		else
			printf("\\u%04x", next.code);
	}
	putchar('\n');
}

void result_print(json_object *result, bool json)
{
	if (json) {
		print_json(result);
	} else {
		for_each_item(note, json_object_object_get(result, NOTES))
			fprintf(stderr, "weir: note: %s\n", cell_of(note).text);
		json_object_object_del(result, NOTES);
		/* A result that is just one list needs no title. */
		print_fields(result, 0, json_object_object_length(result) > 1, stdout);
	}
	fflush(stdout);
}
