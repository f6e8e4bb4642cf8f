// SPDX-License-Identifier: MIT
#include "control/replicas/command.h"

#include <sodium.h>
#include <string.h>

#include "control/replicas/syntaxes.h"

#define TERM_SHIFT 48
#define BASE64	   sodium_base64_VARIANT_ORIGINAL

struct parser parser_start(struct slice request)
{
	return (struct parser){ .rest = request, .binary = binary_is_request(request) };
}

bool parser_next(struct parser *parser, struct command *command)
{
	const struct slice before = parser->rest;

	*command = (struct command){ 0 };
	if (parser->binary ? binary_parse(parser, command) : text_parse(parser, command))
		return true;
	parser->rest = before;
	return false;
}

enum outcome reply_outcome(struct slice reply)
{
	return binary_is_reply(reply) ? binary_outcome(reply) : meta_outcome(reply);
}

uint64_t reply_token(struct slice reply)
{
	uint64_t token;

	if (reply_outcome(reply) != OUTCOME_DONE)
		return 0;
	if (binary_is_reply(reply))
		return binary_token(reply);
	return slice_to_unsigned(meta_flag(reply, 'c'), &token) ? token : 0;
}

/* 0 is no token, and stays so. */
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
