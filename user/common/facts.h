/* SPDX-License-Identifier: MIT */
/*
 * What a bug report needs to know of a host, as lines of "name value". They are text so that the
 * builds at the two ends need not have the same list. A box sends its own to a holder of a job's
 * key, after the answer to an inquiry.
 */
#pragma once

#include <sodium.h>
#include <stdint.h>

#include "common/address.h"
#include "common/auth.h"

/* Names with these prefixes are running totals. Those that are zero may be left out. */
#define FACT_COUNT "count."
#define FACT_DROPS "drops."

/* With its answer, this fits the least MTU that Weir works with. */
struct facts {
	char text[848];
};

struct fact {
	char name[48];
	char value[96];
};

struct sealed_facts {
	__u8 nonce[crypto_secretbox_NONCEBYTES];
	__u8 box[crypto_secretbox_MACBYTES + sizeof(struct facts)];
};

struct answer_with_facts {
	struct weir_join answer;
	struct sealed_facts facts;
};

/* A fact that does not fit is left out, so add the important ones first. */
__attribute__((format(printf, 3, 4))) void facts_add(struct facts *facts, const char *name,
						     const char *format, ...);
void facts_add_total(struct facts *facts, const char *name, uint64_t total);
/* Adds this host's release of Weir, kernel, CPU time and lost datagrams, and one interface. */
void facts_add_host(struct facts *facts, const char *release, const char *interface);

/* Reads the fact at *cursor, which starts at a text, and moves on. Returns false at the end. */
bool facts_next(const char **cursor, struct fact *fact);
/* These give an empty value, and 0, for a fact that is absent. */
struct fact facts_find(const struct facts *facts, const char *name);
uint64_t facts_number(const struct facts *facts, const char *name);

/* Encrypts them for the one inquiry with that nonce. */
void facts_seal(struct sealed_facts *sealed, const struct facts *facts, const struct key *key,
		__u64 nonce);
bool facts_open(struct facts *facts, const struct sealed_facts *sealed, const struct key *key,
		__u64 nonce);

/* Runs an ethtool command. Those that only read need no privileges. */
bool ethtool_ask(const char *interface, void *command);
/* In bits a second, or 0 if the driver does not say. */
uint64_t ethtool_rate(const char *interface);

struct way_out {
	char name[16]; /* of the interface; empty if there is no route */
	unsigned int mtu;
};

/* The interface that the route to an address leaves by. This does without libmnl. */
struct way_out way_out_to(const struct weir_addr *to);
