// SPDX-License-Identifier: MIT
/* The meta commands mg, ms, md and ma, and their replies. */
#include <inttypes.h>
#include <string.h>

#include "common/util.h"
#include "control/replicas/syntaxes.h"

/* memcached reads 19 words, and would run a longer store's data as commands. The box adds three. */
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

/* The letter after the flag M, or 0. */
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
	/* The box sets C and M itself. I would let a store with an old token pass its guard. */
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
		reply_add_term(reply, token, term);
	else if (token.at)
		message_replace(reply, (struct slice){ token.at - 2, token.length + 2 }, "");
}

/* q does not hide errors. */
static void answer_alone(const struct command *command, struct message *answer)
{
	command_answer_alone(&(struct command){ .error = command->error }, answer);
}

static const struct syntax meta_syntax = { write_meta, answer_meta, answer_alone };

/* Checks the flags that the box rewrites or relies on. Returns an error for the client, or NULL. */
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
	/* E sets an item's token, and guards rely on tokens that only rise. */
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
	/* For arithmetic, append and prepend, memcached reads the token 0 as none. */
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
		return command_refuse(command, "ERROR");
	if (!key_from_bytes(key, &command->key))
		return command_refuse(command, BAD_LINE);
	if (letter == 's') {
		if (!slice_to_signed(take_word(&line), &length) || length < 0 || length > INT32_MAX)
			return command_refuse(command, BAD_LINE);
		if (!command_take_value(parser, command, length))
			return false;
	}
	error = read_flags(command, flags);
	if (error)
		return command_refuse(command, error);
	command->effect = letter != 'g' || has_any_flag(flags, "NRT") ? EFFECT_WRITE : EFFECT_NONE;
	command->stores = letter == 's' || letter == 'a';
	if (command->stores)
		command->guard = guard_of(command, letter, mode_of(flags));
	return true;
}

bool item_read(struct slice reply, struct item *item)
{
	int64_t left;

	*item = (struct item){ .value = reply, .flags = meta_flag(reply, 'f') };
	if (!slice_starts(take_line(&item->value), "VA ") || item->value.length < 2 ||
	    meta_flag(reply, 'W').at || meta_flag(reply, 'X').at || meta_flag(reply, 'Z').at ||
	    !slice_to_signed(meta_flag(reply, 't'), &left) || !left || left > INT32_MAX)
		return false;
	/* An item that never expires has -1 left, and is stored with 0. */
	item->expiry = left > MAX_RELATIVE_TIME ? left + time(NULL) : MAX(left, 0);
	return item->expiry <= INT32_MAX;
}

bool item_write(const struct item *item, const struct weir_cache_key *key,
		struct condition condition, struct draft *draft)
{
	draft_print(draft, "ms %s %zu c F%.*s T%" PRId64 "%s", key->text, item->value.length - 2,
		    SLICE_ARGS(item->flags), item->expiry, key->base64 ? " b" : "");
	meta_finish_store(&(struct command){ .value = item->value }, 0, condition, draft);
	return draft->length <= MAX_DRAFT_LEN;
}
