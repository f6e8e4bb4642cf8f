/* SPDX-License-Identifier: MIT */
/* A command describes its result once, as a JSON object. Text is drawn from that. */
#ifndef WEIR_CLI_RESULT_H
#define WEIR_CLI_RESULT_H

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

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

/* Something that the user should know. As text it goes to stderr. */
__attribute__((format(printf, 2, 3))) void put_note(json_object *result, const char *format, ...);

void result_print(json_object *result, bool json);

#endif
