/* SPDX-License-Identifier: MIT */
/* The secret keys of jobs and tenants, and the signatures with which a join proves one. */
#pragma once

#include <stdbool.h>

#include "join.h"

#define KEY_TEXT_MAX 4096

struct key {
	__u8 digest[WEIR_KEY_LEN];
};

/* Call this before anything else here, and before asking libsodium for random numbers. */
int auth_init(void);

/* A key is any text. White space around it, and a byte order mark, are not part of it. */
int key_from_text(const char *text, struct key *key);
int key_from_file(const char *path, struct key *key);
/* Takes the key's digest in hexadecimal. The digest is all that a box keeps of a key. */
int key_from_digest(const char *hex, struct key *key);

void join_sign(struct weir_join *message, const struct key *key);
bool join_is_signed(const struct weir_join *message, const struct key *key);
/* Hides an answer's tokens from those without the key. Doing it again brings them back. */
void join_mask_tokens(struct weir_join *message, const struct key *key);
