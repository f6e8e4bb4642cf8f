/* SPDX-License-Identifier: MIT */
/* Parsing commands and reading replies in memcached's three syntaxes: text, meta and binary. */
#pragma once

#include "control/replicas/command.h"

struct parser parser_start(struct slice request);
/* Returns false at the end. What is then left in rest is no whole command. */
bool parser_next(struct parser *parser, struct command *command);

/* These two take a server's reply in any syntax. The token is 0 if it has none. */
enum outcome reply_outcome(struct slice reply);
uint64_t reply_token(struct slice reply);

/* The rest is each syntax's share of that. These three return as parser_next() does. */
bool text_parse(struct parser *parser, struct command *command);
bool binary_parse(struct parser *parser, struct command *command);
/* For a line, already in head, that starts with mg, ms, md or ma. */
bool meta_parse(struct parser *parser, struct command *command);

/* Ends a meta store's line with the flags for its mode and its condition, and adds its value. */
void meta_finish_store(const struct command *command, char mode, struct condition condition,
		       struct draft *draft);
/* The argument of a flag in a meta reply. Its at is NULL if the flag is absent. */
struct slice meta_flag(struct slice reply, char flag);
enum outcome meta_outcome(struct slice reply);

/* The flags of the mg whose reply item_read() takes. */
#define ITEM_FLAGS " v f t c u"

/* An item as one replica has it, on its way to the others. */
struct item {
	struct slice value, flags; /* in that reply; the value with its line's end */
	int64_t expiry;
};

/* Fails if there is no item, or it is marked for renewal, which only one replica may offer. */
bool item_read(struct slice reply, struct item *item);
/* Writes the command that stores it. Fails if that does not fit. */
bool item_write(const struct item *item, const struct weir_cache_key *key,
		struct condition condition, struct draft *draft);

bool binary_is_request(struct slice bytes);
bool binary_is_reply(struct slice bytes);
enum outcome binary_outcome(struct slice reply);
uint64_t binary_token(struct slice reply);
