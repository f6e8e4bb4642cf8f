/* SPDX-License-Identifier: MIT */
/* A command describes its result once, as a JSON object. Text is drawn from that. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* NULL text gives null. */
void put_text(json_object *object, const char *key, const char *text);
void put_number(json_object *object, const char *key, uint64_t number);
void put_real(json_object *object, const char *key, double number, int decimals);
void put_flag(json_object *object, const char *key, bool flag);
json_object *put_object(json_object *object, const char *key);
/* Returns the list that is there already, if one is. */
json_object *put_list(json_object *object, const char *key);

json_object *list_object(json_object *list);
void list_text(json_object *list, const char *text);
/* If it has more than most items, it keeps only the heaviest, and puts them in that order. */
void list_keep_heaviest(json_object *list, size_t most, double (*weigh)(json_object *item));

/* Something that the user should know. As text it goes to stderr. */
__attribute__((format(printf, 2, 3))) void put_note(json_object *result, const char *format, ...);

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

/* Whatever bytes a name has, it comes out as valid UTF-8 that cannot steer a terminal. */
void result_print(json_object *result, bool json);
/* INT_MAX unless out is the standard output and a terminal, so that a pipe gets whole lines. */
int terminal_columns(FILE *out);
/* As text, for a page of several parts. */
void result_write_fields(json_object *object, FILE *out);
