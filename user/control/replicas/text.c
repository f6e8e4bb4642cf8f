// SPDX-License-Identifier: MIT
/*
 * The classic text commands. Stores and arithmetic are sent as meta commands, since all of those
 * can depend on a token. What is malformed is refused here as memcached would refuse it. A server
 * that disagreed on where a command ends would run its data, or swallow the next datagram.
 */
#include <ctype.h>
#include <string.h>

#include "common/util.h"
#include "control/replicas/syntaxes.h"

#define MAX_WORDS 8
#define END	  "END\r\n"

struct words {
	size_t count; /* MAX_WORDS: that many or more */
	struct slice at[MAX_WORDS];
};

static const struct store {
	const char *verb;
	char mode;
	enum guard guard;
} stores[] = {
	{ "set", 'S', GUARD_SET },	 { "cas", 'S', GUARD_NONE },
	{ "add", 'E', GUARD_NONE },	 { "replace", 'R', GUARD_REPLACE },
	{ "append", 'A', GUARD_CHANGE }, { "prepend", 'P', GUARD_CHANGE },
};

static struct words split(struct slice line)
{
	struct words words = { 0 };

	while (words.count < MAX_WORDS && (words.at[words.count] = take_word(&line)).length)
		words.count++;
	return words;
}

static const struct store *find_store(struct slice verb)
{
	for (size_t i = 0; i < ARRAY_SIZE(stores); i++)
		if (slice_is(verb, stores[i].verb))
			return &stores[i];
	return NULL;
}

static void write_line(const struct command *command, struct condition condition,
		       struct draft *draft)
{
	(void)condition;
	draft_print(draft, "%.*s\r\n", SLICE_ARGS(command->head));
}

static void answer_line(const struct command *command, uint32_t term, struct message *reply)
{
	(void)term;
	if (command->quiet)
		reply->length = 0;
}

static const struct syntax line_syntax = { write_line, answer_line, command_answer_alone };

static void write_retrieval(const struct command *command, struct condition condition,
			    struct draft *draft)
{
	(void)condition;
	draft_print(draft, "%.*s %s\r\n", SLICE_ARGS(command->head), command->key.text);
}

static void answer_retrieval(const struct command *command, uint32_t term, struct message *reply)
{
	struct slice rest = message_slice(reply);
	const struct words words = split(take_line(&rest));

	if (slice_is(words.at[0], "VALUE"))
		reply_add_term(reply, words.at[4], term);
	rest = message_slice(reply);
	take_bytes(&rest, rest.length - MIN(rest.length, strlen(END)));
	if (command->more && slice_is(rest, END))
		reply->length -= rest.length;
}

static const struct syntax retrieval_syntax = { write_retrieval, answer_retrieval,
						command_answer_alone };

static void write_store(const struct command *command, struct condition condition,
			struct draft *draft)
{
	const struct words words = split(command->head);

	draft_print(draft, "ms %s %zu c F%.*s T%.*s", command->key.text, command->value.length - 2,
		    SLICE_ARGS(words.at[2]), SLICE_ARGS(words.at[3]));
	meta_finish_store(command, find_store(words.at[0])->mode, condition, draft);
}

static void write_arithmetic(const struct command *command, struct condition condition,
			     struct draft *draft)
{
	const struct words words = split(command->head);

	draft_print(draft, "ma %s v c D%.*s", command->key.text, SLICE_ARGS(words.at[2]));
	meta_finish_store(command, slice_is(words.at[0], "incr") ? 'I' : 'D', condition, draft);
}

/* Translates the meta reply to a store or to arithmetic back into the classic one. */
static void answer_meta(const struct command *command, uint32_t term, struct message *reply)
{
	const struct slice whole = message_slice(reply);
	struct slice value = whole;

	take_line(&value);
	if (slice_starts(whole, "VA "))
		message_replace(reply, (struct slice){ whole.at, whole.length - value.length }, "");
	else if (slice_starts(whole, "HD"))
		message_replace(reply, whole, "STORED\r\n");
	else if (slice_starts(whole, "EX"))
		message_replace(reply, whole, "EXISTS\r\n");
	else if (slice_starts(whole, "NF") && command->guard != GUARD_REPLACE)
		message_replace(reply, whole, "NOT_FOUND\r\n");
	else if (meta_outcome(whole) == OUTCOME_DECLINED)
		message_replace(reply, whole, "NOT_STORED\r\n");
	answer_line(command, term, reply);
}

static const struct syntax store_syntax = { write_store, answer_meta, command_answer_alone };
static const struct syntax arithmetic_syntax = { write_arithmetic, answer_meta,
						 command_answer_alone };

/* Notes a closing noreply, and leaves it out of what the server is sent. */
static void take_noreply(struct command *command, struct words *words)
{
	const struct slice last = words->at[words->count - 1];

	command->quiet = slice_is(last, "noreply");
	if (!command->quiet)
		return;
	command->head.length = last.at - command->head.at;
	words->at[--words->count] = (struct slice){ 0 };
}

/* Each key is a command of its own, as memcached answers each in a message of its own. */
static bool next_retrieval(struct parser *parser, struct command *command)
{
	struct slice after;

	command->syntax = &retrieval_syntax;
	command->head = parser->verb;
	command->effect = slice_starts(parser->verb, "gat") ? EFFECT_WRITE : EFFECT_NONE;
	command_take_key(command, take_word(&parser->keys));
	after = parser->keys;
	command->more = take_word(&after).length;
	if (!command->more)
		parser->keys.length = 0;
	return true;
}

static bool parse_retrieval(struct parser *parser, struct command *command,
			    const struct words *words)
{
	bool touches = slice_starts(words->at[0], "gat");
	struct slice keys = command->head, word;
	int64_t time;

	if (words->count < 2)
		return command_refuse(command, "ERROR");
	if (touches && !slice_to_signed(words->at[1], &time))
		return command_refuse(command, "CLIENT_ERROR invalid exptime argument");
	if (touches && words->count == 2)
		return command_refuse(command, "END");
	take_bytes(&keys, words->at[touches].at + words->at[touches].length - keys.at);
	for (struct slice rest = keys; (word = take_word(&rest)).length;)
		if (word.length > WEIR_MAX_CACHE_KEY)
			return command_refuse(command, BAD_LINE);
	parser->verb = (struct slice){ words->at[0].at, keys.at - words->at[0].at };
	parser->keys = keys;
	return next_retrieval(parser, command);
}

static bool parse_store(struct parser *parser, struct command *command, struct words *words)
{
	bool cas = slice_is(words->at[0], "cas");
	size_t needed = cas ? 6 : 5;
	int64_t time, length;
	uint64_t flags;

	if (words->count != needed && words->count != needed + 1)
		return command_refuse(command, "ERROR");
	take_noreply(command, words);
	if (!key_from_bytes(words->at[1], &command->key) ||
	    !slice_to_unsigned(words->at[2], &flags) || !slice_to_signed(words->at[3], &time) ||
	    !slice_to_signed(words->at[4], &length) || length < 0 || length > INT32_MAX ||
	    (cas && !slice_to_unsigned(words->at[5], &command->token)))
		return command_refuse(command, BAD_LINE);
	command->syntax = &store_syntax;
	command->effect = EFFECT_WRITE;
	command->guard = find_store(words->at[0])->guard;
	command->stores = true;
	command->has_token = cas;
	return command_take_value(parser, command, length);
}

static bool parse_arithmetic(struct command *command, struct words *words)
{
	uint64_t delta;

	if (words->count != 3 && words->count != 4)
		return command_refuse(command, "ERROR");
	take_noreply(command, words);
	if (!slice_to_unsigned(words->at[2], &delta))
		return command_refuse(command, "CLIENT_ERROR invalid numeric delta argument");
	command->syntax = &arithmetic_syntax;
	command->effect = EFFECT_WRITE;
	command->guard = GUARD_CHANGE;
	command->stores = true;
	return command_take_key(command, words->at[1]);
}

/* delete and touch, whose other words the server checks. */
static bool parse_keyed(struct command *command, struct words *words)
{
	if (words->count < 2 || words->count > 4)
		return command_refuse(command, "ERROR");
	if (words->count > 2)
		take_noreply(command, words);
	/* A second noreply would keep the server from answering. */
	if (words->count > 2 && slice_is(words->at[words->count - 1], "noreply"))
		return command_refuse(command, BAD_LINE);
	command->effect = EFFECT_WRITE;
	return command_take_key(command, words->at[1]);
}

static bool parse_flush(struct command *command, struct words *words)
{
	if (words->count > 3)
		return command_refuse(command, "ERROR");
	take_noreply(command, words);
	if (words->count > 1 && !slice_to_signed(words->at[1], &command->delay))
		return command_refuse(command, "CLIENT_ERROR invalid exptime argument");
	command->effect = EFFECT_FLUSH;
	command->head = words->at[0];
	return true;
}

static bool is_among(struct slice word, const char *list)
{
	for (struct slice rest = slice_of(list), each; (each = take_word(&rest)).length;)
		if (each.length == word.length && !memcmp(each.at, word.at, word.length))
			return true;
	return false;
}

bool text_parse(struct parser *parser, struct command *command)
{
	struct words words;

	if (parser->keys.length)
		return next_retrieval(parser, command);
	command->syntax = &line_syntax;
	command->head = take_line(&parser->rest);
	if (!command->head.at)
		return false;
	words = split(command->head);
	/* Sent at the start of a datagram, another byte could make it a binary request. */
	if (!words.count || !islower((unsigned char)*words.at[0].at))
		return command_refuse(command, "ERROR");
	if (is_among(words.at[0], "get gets gat gats bget"))
		return parse_retrieval(parser, command, &words);
	if (is_among(words.at[0], "mg ms md ma"))
		return meta_parse(parser, command);
	if (find_store(words.at[0]))
		return parse_store(parser, command, &words);
	if (is_among(words.at[0], "incr decr"))
		return parse_arithmetic(command, &words);
	if (is_among(words.at[0], "delete touch"))
		return parse_keyed(command, &words);
	if (slice_is(words.at[0], "flush_all"))
		return parse_flush(command, &words);
	command->effect = is_among(words.at[0], "mn me version") ? EFFECT_NONE : EFFECT_UNKNOWN;
	return true;
}
