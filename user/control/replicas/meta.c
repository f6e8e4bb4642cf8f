// SPDX-License-Identifier: MIT
/* The meta commands mg, ms, md and ma, and their replies. */
#include <inttypes.h>
#include <string.h>

#include "control/replicas/syntaxes.h"

/* memcached takes 19 words, and would run the data of a longer store. The box adds up to three. */
#define MAX_FLAGS 13

/* The flag's argument. Its at is NULL if the flag is absent. */
static struct slice find_flag(struct slice flags, char flag)
{
	for (struct slice word; (word = take_word(&flags)).length;)
		if (*take_bytes(&word, 1).at == flag)
			return word;
	return (struct slice){ NULL, 0 };
}

static bool has_any_flag(struct slice flags, const char *list)
{
	for (; *list; list++)
		if (find_flag(flags, *list).at)
			return true;
	return false;
}

struct slice meta_flag(struct slice reply, char flag)
{
	struct slice flags = take_line(&reply), code = take_word(&flags);

	if (code.length != 2)
		return (struct slice){ NULL, 0 };
	return find_flag(flags, flag);
}

enum outcome meta_outcome(struct slice reply)
{
	struct slice line = take_line(&reply), code = take_word(&line);

	if (slice_is(code, "EX"))
		return OUTCOME_OTHER_TOKEN;
	if (slice_is(code, "NS") || slice_is(code, "NF") || slice_is(code, "EN") ||
	    slice_is(code, "NOT_FOUND"))
		return OUTCOME_DECLINED;
	return !code.length || memmem(code.at, code.length, "ERROR", strlen("ERROR")) ?
		       OUTCOME_ERROR :
		       OUTCOME_DONE;
}

/* g, s, d or a. */
static char letter_of(const struct command *command)
{
	struct slice line = command->head;

	return take_word(&line).at[1];
}

static struct slice flags_of(const struct command *command)
{
	struct slice line = command->head;

	for (int words = letter_of(command) == 's' ? 3 : 2; words; words--)
		take_word(&line);
	return line;
}

/* 0 if it names none. */
static char mode_of(struct slice flags)
{
	struct slice mode = find_flag(flags, 'M');

	return mode.length ? *mode.at : 0;
}

void meta_finish_store(const struct command *command, char mode, struct condition condition,
		       struct draft *draft)
{
	if (condition.absent || mode)
		draft_print(draft, " M%c", condition.absent ? 'E' : mode);
	if (condition.compare)
		draft_print(draft, " C%" PRIu64, condition.token);
	draft_print(draft, "\r\n");
	draft_add(draft, command->value);
}

static void write_meta(const struct command *command, struct condition condition,
		       struct draft *draft)
{
	const struct slice flags = flags_of(command);
	char letter = letter_of(command);

	draft_print(draft, "m%c %s", letter, command->key.text);
	if (letter == 's')
		draft_print(draft, " %zu", command->value.length - 2);
	/* With I, a store goes ahead though its token is old, which would undo a guard. */
	for (struct slice rest = flags, word; (word = take_word(&rest)).length;)
		if (!strchr(command->guard ? "qCMI" : "qCM", *word.at))
			draft_print(draft, " %.*s", SLICE_ARGS(word));
	if (command->stores && !has_any_flag(flags, "c"))
		draft_print(draft, " c");
	meta_finish_store(command, mode_of(flags), condition, draft);
}

static void answer_meta(const struct command *command, uint32_t term, struct message *reply)
{
	const struct slice whole = message_slice(reply), token = meta_flag(whole, 'c');
	enum outcome usual = letter_of(command) == 'g' ? OUTCOME_DECLINED : OUTCOME_DONE;

	if (command->guard == GUARD_REPLACE && slice_starts(whole, "NF"))
		message_replace(reply, (struct slice){ whole.at, 2 }, "NS");
	if (command->quiet && meta_outcome(whole) == usual)
		reply->length = 0;
	else if (token.at && has_any_flag(flags_of(command), "c"))
		text_tag_token(reply, token, term);
	else if (token.at)
		message_replace(reply, (struct slice){ token.at - 2, token.length + 2 }, "");
}

/* q does not hide errors. */
static void answer_alone(const struct command *command, struct message *answer)
{
	text_answer_alone(&(struct command){ .error = command->error }, answer);
}

static const struct syntax meta_syntax = { write_meta, answer_meta, answer_alone };

/* Checks what the box rewrites or relies on. The server checks the rest. Returns an error or NULL.
 */
static const char *read_flags(struct command *command, struct slice flags)
{
	const struct slice token = find_flag(flags, 'C'), mode = find_flag(flags, 'M');
	uint64_t hash;
	int count = 0;

	for (struct slice rest = flags, word; (word = take_word(&rest)).length; count++)
		if (count == MAX_FLAGS)
			return "CLIENT_ERROR options flags too long";
		else if (find_flag(rest, *word.at).at)
			return "CLIENT_ERROR duplicate flag";
	/* It would set an item's token, and guards count on tokens that only rise. */
	if (has_any_flag(flags, "E"))
		return "CLIENT_ERROR invalid flag";
	if (token.at && !slice_to_unsigned(token, &command->token))
		return "CLIENT_ERROR bad token in command line format";
	if (mode.at && mode.length != 1)
		return "CLIENT_ERROR incorrect length for M token";
	command->has_token = token.at;
	command->quiet = has_any_flag(flags, "q");
	command->key.base64 = has_any_flag(flags, "b");
	return key_hash(&command->key, &hash) ? NULL : "CLIENT_ERROR error decoding key";
}

static enum guard guard_of(const struct command *command, char letter, char mode)
{
	/* These take the token 0 for none. */
	if (letter == 'a' || mode == 'A' || mode == 'P')
		return command->token ? GUARD_NONE : GUARD_CHANGE;
	if (command->has_token)
		return GUARD_NONE;
	if (mode == 'R')
		return GUARD_REPLACE;
	return !mode || mode == 'S' ? GUARD_SET : GUARD_NONE;
}

bool meta_parse(struct parser *parser, struct command *command)
{
	const struct slice flags = flags_of(command);
	struct slice line = command->head, key;
	char letter = letter_of(command);
	const char *error;
	int64_t length;

	command->syntax = &meta_syntax;
	take_word(&line);
	key = take_word(&line);
	if (!key.length)
		return text_refuse(command, "ERROR");
	if (!key_from_bytes(key, &command->key))
		return text_refuse(command, BAD_LINE);
	if (letter == 's') {
		if (!slice_to_signed(take_word(&line), &length) || length < 0 || length > INT32_MAX)
			return text_refuse(command, BAD_LINE);
		if (!text_take_value(parser, command, length))
			return false;
	}
	error = read_flags(command, flags);
	if (error)
		return text_refuse(command, error);
	command->effect = letter != 'g' || has_any_flag(flags, "NRT") ? EFFECT_WRITE : EFFECT_NONE;
	command->stores = letter == 's' || letter == 'a';
	if (command->stores)
		command->guard = guard_of(command, letter, mode_of(flags));
	return true;
}
