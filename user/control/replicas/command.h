/* SPDX-License-Identifier: MIT */
/*
 * One memcached command of a client's datagram. The box sends commands to a server one by one, each
 * rewritten so that it is always answered. Only then does one reply say what became of one command.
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
 * The box repeats requests, and the network may delay them. So a store that would succeed again if
 * it arrived twice is guarded: it is made to depend on the item's cas token, as the box has just
 * read it. The kinds of store differ in what they do if there is no item.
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
	OUTCOME_DECLINED, /* because the item is absent, or because it is present */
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
	struct slice head, value; /* its line or header, and its data, in the datagram */
	const char *error;	  /* of one that is refused */
	bool more;		  /* a retrieval has further keys */
};

/* What differs between the classic text commands, the meta commands and the binary ones. */
struct syntax {
	/* Writes the request for the server. */
	void (*write)(const struct command *command, struct condition condition,
		      struct draft *draft);
	/* Turns the server's reply into the client's answer, which may be empty. */
	void (*answer)(const struct command *command, uint32_t term, struct message *reply);
	/* The same without a reply, for a delayed flush or a refused command. */
	void (*answer_alone)(const struct command *command, struct message *answer);
};

struct parser {
	struct slice rest;
	bool binary;
	struct slice verb, keys; /* of a retrieval that is being taken key by key */
};

/*
 * Each server counts its own cas tokens, so one server's token could match another value on the
 * next. The term is a number that changes whenever another replica becomes the first. Clients get
 * tokens with the term in their top bits, and those of other terms match nothing.
 */
#define MAX_TERM      0x7fff
#define NO_SUCH_TOKEN UINT64_MAX

uint64_t token_for_client(uint64_t token, uint32_t term);
uint64_t token_for_server(uint64_t token, uint32_t term);

/* Fails if meta commands cannot name the key: it has blanks, and is too long in base64. */
bool key_from_bytes(struct slice bytes, struct weir_cache_key *key);
/* Gives a key the same hash whether or not it is in base64. Fails if it is bad base64. */
bool key_hash(const struct weir_cache_key *key, uint64_t *hash);

/* memcached reads a larger expiry as a Unix time. */
#define MAX_RELATIVE_TIME (30LL * 24 * 60 * 60)

#define BAD_LINE "CLIENT_ERROR bad command line format"

/* Both return true, for a parser to return. The second refuses a key that is too long. */
bool command_refuse(struct command *command, const char *error);
bool command_take_key(struct command *command, struct slice word);
/* Takes a store's data from the parser. Returns false if it is not all there. */
bool command_take_value(struct parser *parser, struct command *command, int64_t length);
void command_answer_alone(const struct command *command, struct message *answer);
/* Puts the term into a cas token, which is that word of the reply. */
void reply_add_term(struct message *reply, struct slice word, uint32_t term);
