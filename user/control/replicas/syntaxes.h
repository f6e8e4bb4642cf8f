/* SPDX-License-Identifier: MIT */
/* What command.c needs of the three syntaxes, and they of each other. */
#pragma once

#include "control/replicas/command.h"

#define BAD_LINE "CLIENT_ERROR bad command line format"

/* As parser_next(). */
bool text_parse(struct parser *parser, struct command *command);
bool binary_parse(struct parser *parser, struct command *command);
/* For a line, already in head, that starts with mg, ms, md or ma. */
bool meta_parse(struct parser *parser, struct command *command);

/* Both return true, for a parser to pass on. The second refuses a key that is too long. */
bool text_refuse(struct command *command, const char *error);
bool text_take_key(struct command *command, struct slice word);
/* Takes a store's data from the parser. Returns false if it is not all there. */
bool text_take_value(struct parser *parser, struct command *command, int64_t length);
void text_answer_alone(const struct command *command, struct message *answer);
/* Puts the term into the token that this word of the reply is. */
void text_tag_token(struct message *reply, struct slice word, uint32_t term);

/* The flags that make a meta store of that mode conditional, and the line's end, and the value. */
void meta_finish_store(const struct command *command, char mode, struct condition condition,
		       struct draft *draft);
/* The word of a meta reply that starts with that flag, without it. Its at is NULL if none does. */
struct slice meta_flag(struct slice reply, char flag);
enum outcome meta_outcome(struct slice reply);

bool binary_is_request(struct slice bytes);
bool binary_is_reply(struct slice bytes);
enum outcome binary_outcome(struct slice reply);
uint64_t binary_token(struct slice reply);
