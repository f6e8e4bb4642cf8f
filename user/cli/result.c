// SPDX-License-Identifier: MIT
#include "cli/result.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

#define NOTES	    "notes"
#define INDENT	    2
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

void put_note(json_object *result, const char *format, ...)
{
	char note[CELL_LEN];
	va_list args;

	va_start(args, format);
	vsnprintf(note, sizeof(note), format, args);
	va_end(args);
	list_text(put_list(result, NOTES), note);
}

struct cell {
	char text[CELL_LEN];
	size_t used;
};

static void append(struct cell *cell, const char *text)
{
	for (; *text && cell->used < CELL_LEN - 1; text++)
		cell->text[cell->used++] = iscntrl((unsigned char)*text) ? '?' : *text;
}

static const char *scalar_text(json_object *value)
{
	if (json_object_is_type(value, json_type_boolean))
		return json_object_get_boolean(value) ? "yes" : "no";
	return value ? json_object_get_string(value) : "-";
}

static size_t list_length(json_object *value)
{
	return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

/* A value on one line. Counters that are zero are left out of an object. */
static struct cell cell_of(json_object *value)
{
	struct cell cell = { 0 };

	if (json_object_is_type(value, json_type_object)) {
		json_object_object_foreach(value, key, member) {
			if (!strcmp(scalar_text(member), "0"))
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

static struct cell label_of(const char *key, bool capitals)
{
	struct cell cell = { 0 };

	append(&cell, key);
	for (char *c = cell.text; *c; c++)
		*c = (char)(capitals ? toupper(*c) : *c == '_' ? ' ' : *c);
	return cell;
}

static bool has_rows(json_object *value)
{
	return list_length(value) &&
	       json_object_is_type(json_object_array_get_idx(value, 0), json_type_object);
}

static bool fits_table(json_object *rows)
{
	for (size_t i = 0; i < list_length(rows); i++) {
		json_object_object_foreach(json_object_array_get_idx(rows, i), key, value)
			if (key && has_rows(value))
				return false;
	}
	return true;
}

/* With print false, only widens the columns to fit. */
static void table_line(json_object *row, bool heading, int *widths, int indent, bool print)
{
	int column = 0, last = MIN(json_object_object_length(row), MAX_COLUMNS) - 1;

	if (print)
		printf("%*s", indent, "");
	json_object_object_foreach(row, key, value) {
		struct cell cell = heading ? label_of(key, true) : cell_of(value);

		if (column > last)
			break;
		widths[column] = MAX(widths[column], (int)cell.used);
		if (print && column < last)
			printf("%-*s  ", widths[column], cell.text);
		else if (print)
			printf("%s\n", cell.text);
		column++;
	}
}

static void print_table(json_object *rows, int indent)
{
	int widths[MAX_COLUMNS] = { 0 };

	for (int print = false; print <= true; print++) {
		table_line(json_object_array_get_idx(rows, 0), true, widths, indent, print);
		for (size_t i = 0; i < list_length(rows); i++)
			table_line(json_object_array_get_idx(rows, i), false, widths, indent,
				   print);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the result, which is a few levels */
static void print_fields(json_object *object, int indent)
{
	/* A result that is just one list needs no title. */
	bool titled = indent || json_object_object_length(object) > 1;

	json_object_object_foreach(object, key, value) {
		int inner = titled ? indent + INDENT : indent;

		if (!has_rows(value)) {
			printf("%*s%s: %s\n", indent, "", label_of(key, false).text,
			       cell_of(value).text);
			continue;
		}
		if (titled)
			printf("%*s%s:\n", indent, "", label_of(key, false).text);
		if (fits_table(value)) {
			print_table(value, inner);
			continue;
		}
		for (size_t i = 0; i < list_length(value); i++) {
			printf("%s", i ? "\n" : "");
			print_fields(json_object_array_get_idx(value, i), inner);
		}
	}
}

void result_print(json_object *result, bool json)
{
	json_object *notes = json_object_object_get(result, NOTES);

	if (json) {
		puts(json_object_to_json_string_ext(result, JSON_C_TO_STRING_NOSLASHESCAPE));
	} else {
		for (size_t i = 0; i < list_length(notes); i++)
			fprintf(stderr, "weir: note: %s\n",
				cell_of(json_object_array_get_idx(notes, i)).text);
		json_object_object_del(result, NOTES);
		print_fields(result, 0);
	}
	fflush(stdout);
}
