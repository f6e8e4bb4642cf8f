/* SPDX-License-Identifier: MIT */
/*
 * A command describes its result once, as a JSON object, and its text is drawn from that: a list of
 * objects becomes a table, and anything else a line "key: value". put_*() add a member to an
 * object, list_*() add an item to a list, and *_at() read a member.
 */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "common/address.h"

/* NULL text gives null. */
void put_text(json_object *object, const char *key, const char *text);
void put_number(json_object *object, const char *key, uint64_t number);
void put_real(json_object *object, const char *key, double number, int decimals);
/* Takes nanoseconds, and gives microseconds. */
void put_us(json_object *object, const char *key, double ns);
void put_endpoint(json_object *object, const char *key, const struct weir_endpoint *endpoint);
__attribute__((format(printf, 3, 4))) void put_format(json_object *object, const char *key,
						      const char *format, ...);
void put_flag(json_object *object, const char *key, bool flag);
json_object *put_object(json_object *object, const char *key);
/* Returns the list that is there already, if one is. */
json_object *put_list(json_object *object, const char *key);

json_object *list_object(json_object *list);
void list_text(json_object *list, const char *text);
void list_number(json_object *list, uint64_t number);
/* If it has more than most items, it keeps only the heaviest, and puts them in that order. */
void list_keep_heaviest(json_object *list, size_t most, double (*weigh)(json_object *item));

/* Adds something that the user should know beside the result. As text it goes to stderr. */
__attribute__((format(printf, 2, 3))) void put_note(json_object *result, const char *format, ...);

/* The same with the signature of a logger's function. */
void take_note(void *result, const char *sentence);

/* These give 0 or NULL for what is absent, also in an object that is NULL. */
size_t list_length(json_object *list);
const char *text_at(json_object *object, const char *key);
uint64_t number_at(json_object *object, const char *key);

/* NOLINTBEGIN(bugprone-macro-parentheses): item is declared here */
#define for_each_item(item, list)                                                         \
	for (json_object * item, *item##_list = (list); item##_list; item##_list = NULL)  \
		for (size_t item##_index = 0;                                             \
		     item##_index < list_length(item##_list) &&                           \
		     (item = json_object_array_get_idx(item##_list, item##_index), true); \
		     item##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void release_object(json_object *const *object)
{
	json_object_put(*object);
}

#define scoped_object __attribute__((cleanup(release_object))) json_object

/* Whatever bytes a name has, it comes out as valid UTF-8 with no terminal controls. */
void result_print(json_object *result, bool json);
/* INT_MAX unless out is the standard output and a terminal, so that a pipe gets whole lines. */
int terminal_columns(FILE *out);
/* Writes an object as text, for a caller that puts a page together from several. */
void result_write_fields(json_object *object, FILE *out);
