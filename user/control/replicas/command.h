/* SPDX-License-Identifier: MIT */
/*
 * One memcached command of a client's datagram. Commands go to a server one by one, each in a form
 * that is always answered, since only then does one reply say what became of it.
 */
#pragma once

#include "control/replicas/message.h"
#include "layout/replicas.h"

enum effect {
	EFFECT_NONE,
	EFFECT_UNKNOWN, /* such as stats or quit: it is sent once, and may get no answer */
	EFFECT_WRITE,	/* to its key */
	EFFECT_FLUSH,
	EFFECT_REFUSED, /* it is malformed, and gets its error from the box */
};

/*
 * A store that would succeed again if it arrived twice, or late, is made to depend on the item's
 * cas token as the box has just read it. This says what kind of store it is.
 */
enum guard {
	GUARD_NONE, /* it needs none, or has the client's own token */
	GUARD_SET,
	GUARD_REPLACE,
	GUARD_CHANGE, /* incr, decr, append and prepend, which must not be repeated */
};

/* What a store depends on. */
struct condition {
	bool absent;  /* that there is no item */
	bool compare; /* that the item has this token */
	uint64_t token;
};

enum outcome {
	OUTCOME_DONE,
	OUTCOME_OTHER_TOKEN,
	OUTCOME_DECLINED, /* since the item is absent, or present */
	OUTCOME_ERROR,
};

struct command {
	const struct syntax *syntax;
	enum effect effect;
	enum guard guard;
	bool stores; /* if it succeeds, its reply has the item's new token */
	bool quiet;
	bool has_token;
	uint64_t token; /* as the client gave it */
	int64_t delay;	/* of a flush, in seconds or as a Unix time */
	struct weir_cache_key key;
	struct slice head, value; /* in the datagram */
	const char *error;	  /* of one that is refused */
	bool more;		  /* a retrieval has further keys */
};

/* What differs between the classic text commands, the meta commands and the binary ones. */
struct syntax {
	void (*write)(const struct command *command, struct condition condition,
		      struct draft *draft);
	/* Makes the server's reply the client's, which may be empty. */
	void (*answer)(const struct command *command, uint32_t term, struct message *reply);
	/* The same without a reply, for a delayed flush or a refused command. */
	void (*answer_alone)(const struct command *command, struct message *answer);
};

struct parser {
	struct slice rest;
	bool binary;
	struct slice verb, keys; /* of a retrieval that is being taken key by key */
};

struct parser parser_start(struct slice request);
/* Returns false at the end. What is then left in rest is no whole command. */
bool parser_next(struct parser *parser, struct command *command);

/* These two take a server's reply in any syntax. The token is 0 if it has none. */
enum outcome reply_outcome(struct slice reply);
uint64_t reply_token(struct slice reply);

/*
 * Each server counts its own cas tokens, so a token of one could match another item on the next.
 * Clients therefore get them with the term in their top bits, and those of other terms match
 * nothing.
 */
#define MAX_TERM      0x7fff
#define NO_SUCH_TOKEN UINT64_MAX

uint64_t token_for_client(uint64_t token, uint32_t term);
uint64_t token_for_server(uint64_t token, uint32_t term);

/* Fails if meta commands cannot name the key: it has blanks, and is too long in base64. */
bool key_from_bytes(struct slice bytes, struct weir_cache_key *key);
/* The same for each spelling of a key. Fails if it is bad base64. */
bool key_hash(const struct weir_cache_key *key, uint64_t *hash);

/* memcached takes a longer time for a date. */
#define MAX_RELATIVE_TIME (30LL * 24 * 60 * 60)
