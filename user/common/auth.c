// SPDX-License-Identifier: MIT
#include "common/auth.h"

#include <ctype.h>
#include <sodium.h>
#include <stdio.h>

#include "common/error.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int auth_init(void)
{
	return sodium_init() < 0 ? fail(EIO, "cannot start libsodium") : 0;
}

/* Returns false if nothing is left after trimming. */
static bool digest(const char *text, size_t length, struct key *key)
{
	const unsigned char *start = (const unsigned char *)text, *end = start + length;

	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		start += strlen(BYTE_ORDER_MARK);
	while (start < end && isspace(*start))
		start++;
	while (start < end && isspace(end[-1]))
		end--;
	crypto_generichash(key->digest, sizeof(key->digest), start, end - start, NULL, 0);
	return start < end;
}

int key_from_text(const char *text, struct key *key)
{
	return digest(text, strlen(text), key) ? 0 : fail(EINVAL, "the key is empty");
}

/*
 * Recognises a key that PowerShell saved, which would silently differ from the same text in UTF-8.
 * The test is narrow, since any other bytes may be a binary key.
 */
static bool is_utf16(const char *text, size_t length)
{
	bool little = !strncmp(text, "\xff\xfe", 2);

	if (!little && strncmp(text, "\xfe\xff", 2) != 0)
		return false;
	for (size_t high = 2 + little; high < length; high += 2)
		if (text[high])
			return false;
	return true;
}

int key_from_file(const char *path, struct key *key)
{
	char text[KEY_TEXT_MAX + 2] = { 0 };
	FILE *file = fopen(path, "re");
	size_t length;
	int err = 0;

	if (!file)
		return fail_errno("cannot open the key file %s", path);
	length = fread(text, 1, KEY_TEXT_MAX + 1, file);
	if (ferror(file))
		err = fail_errno("cannot read the key file %s", path);
	else if (length > KEY_TEXT_MAX)
		err = fail(EINVAL, "the key file %s is longer than %d bytes", path, KEY_TEXT_MAX);
	else if (is_utf16(text, length))
		err = fail(EINVAL, "the key file %s is UTF-16; save it as UTF-8", path);
	else if (!digest(text, length, key))
		err = fail(EINVAL, "the key file %s is empty", path);
	fclose(file);
	sodium_memzero(text, sizeof(text));
	return err;
}

int key_from_digest(const char *hex, struct key *key)
{
	if (strlen(hex) != 2 * sizeof(key->digest) ||
	    sodium_hex2bin(key->digest, sizeof(key->digest), hex, strlen(hex), NULL, NULL, NULL))
		return fail(EINVAL, "a key's digest is %zu hexadecimal digits",
			    2 * sizeof(key->digest));
	return 0;
}

static void mac_of(const struct weir_join *message, const struct key *key, __u8 *mac)
{
	crypto_generichash(mac, WEIR_MAC_LEN, (const __u8 *)message,
			   offsetof(struct weir_join, mac), key->digest, sizeof(key->digest));
}

void join_sign(struct weir_join *message, const struct key *key)
{
	mac_of(message, key, message->mac);
}

bool join_is_signed(const struct weir_join *message, const struct key *key)
{
	__u8 mac[WEIR_MAC_LEN];

	mac_of(message, key, mac);
	return !sodium_memcmp(mac, message->mac, sizeof(mac));
}

void join_mask_tokens(struct weir_join *message, const struct key *key)
{
	const __u64 seed[] = { message->nonce, message->epoch };
	__u64 pad[2];

	crypto_generichash((__u8 *)pad, sizeof(pad), (const __u8 *)seed, sizeof(seed), key->digest,
			   sizeof(key->digest));
	message->token ^= pad[0];
	message->result_token ^= pad[1];
}
