// SPDX-License-Identifier: MIT
#include "control/replicas/command.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define TERM_SHIFT 48
#define BASE64	   sodium_base64_VARIANT_ORIGINAL

/* The value 0 means that there is no token, and stays 0. */
uint64_t token_for_client(uint64_t token, uint32_t term)
{
	return token ? token ^ (uint64_t)term << TERM_SHIFT : 0;
}

uint64_t token_for_server(uint64_t token, uint32_t term)
{
	if (!token)
		return 0;
	return token >> TERM_SHIFT == term ? token_for_client(token, term) ?: NO_SUCH_TOKEN :
					     NO_SUCH_TOKEN;
}

bool key_from_bytes(struct slice bytes, struct weir_cache_key *key)
{
	*key = (struct weir_cache_key){ 0 };
	if (bytes.length > WEIR_MAX_CACHE_KEY)
		return false;
	memcpy(key->text, bytes.at, bytes.length);
	if (strcspn(key->text, " \n") == bytes.length)
		return true;
	if (sodium_base64_encoded_len(bytes.length, BASE64) > sizeof(key->text))
		return false;
	sodium_bin2base64(key->text, sizeof(key->text), (const unsigned char *)bytes.at,
			  bytes.length, BASE64);
	key->base64 = true;
	return true;
}

bool key_hash(const struct weir_cache_key *key, uint64_t *hash)
{
	/* Keys that collide only take turns, so this need not be secret. */
	static const unsigned char seed[crypto_shorthash_KEYBYTES];
	const unsigned char *bytes = (const unsigned char *)key->text;
	unsigned char decoded[WEIR_MAX_CACHE_KEY];
	size_t length = strlen(key->text);

	if (key->base64 && sodium_base642bin(decoded, sizeof(decoded), key->text, length, NULL,
					     &length, NULL, BASE64))
		return false;
	return !crypto_shorthash((unsigned char *)hash, key->base64 ? decoded : bytes, length,
				 seed);
}

void command_answer_alone(const struct command *command, struct message *answer)
{
	const char *line = command->error ?: "OK";

	message_free(answer);
	if (!command->quiet && message_reset(answer, strlen(line) + 2))
		snprintf(answer->bytes, answer->length + 1, "%s\r\n", line);
}

void reply_add_term(struct message *reply, struct slice word, uint32_t term)
{
	char text[sizeof("18446744073709551615")];
	uint64_t token;

	if (!slice_to_unsigned(word, &token))
		return;
	snprintf(text, sizeof(text), "%" PRIu64, token_for_client(token, term));
	message_replace(reply, word, text);
}

bool command_refuse(struct command *command, const char *error)
{
	command->effect = EFFECT_REFUSED;
	command->error = error;
	return true;
}

bool command_take_key(struct command *command, struct slice word)
{
	return key_from_bytes(word, &command->key) || command_refuse(command, BAD_LINE);
}

bool command_take_value(struct parser *parser, struct command *command, int64_t length)
{
	command->value = take_bytes(&parser->rest, length + 2);
	return command->value.length == (size_t)length + 2;
}
