/* SPDX-License-Identifier: MIT */
/*
 * Cookies show that a join's sender is where it claims to be, and make each signed join good once.
 * A generation has a secret, and a table of the last serial seen with each of its cookies. When the
 * table fills or grows old both are replaced, so memory is bounded and nothing forgotten is valid.
 */
#pragma once

#include <stdint.h>

#include "common/auth.h"
#include "endpoint.h"

#define COOKIES_REMEMBERED 4096
#define COOKIES_SECONDS	   30

struct cookie_generation {
	struct key secret;
	uint64_t until_ns; /* new cookies come from it until then, and stay good as long again */
	unsigned int count;
	struct cookie_use {
		uint64_t tag; /* 0: free */
		uint64_t next_serial;
	} uses[2 * COOKIES_REMEMBERED];
};

/* Starts as zeros. */
struct cookies {
	struct cookie_generation generations[2];
	unsigned int newest;
	/* See cookies_absent_epoch(). Job names share these entries, by a secret hash. */
	__u32 absent_epochs[COOKIES_REMEMBERED];
	struct key name_secret;
	__u64 controller; /* see cookies_controller() */
	/* The latest host that had a good cookie and cannot join, for the job's members to hear of.
	 */
	struct absent_host {
		char job[WEIR_NAME_LEN];
		struct weir_addr host;
		__u8 traits; /* of WEIR_TRAITS_OF_ABSENCE; 0 for a wrong key */
		uint64_t at_ns;
	} absent;
};

/* What a cookie is good for. */
struct cookie_facts {
	__u64 nonce;
	struct weir_endpoint peer;
	__u32 epoch;
};

/*
 * The epoch that cookies use for a tenant's job that does not exist. Raise it when the job is made,
 * or the cookies of its first joins would be good again once it is gone.
 */
__u32 *cookies_absent_epoch(struct cookies *cookies, const char *job_name);

/* A random number for challenges, by which a worker sees that two addresses lead to one box. */
__u64 cookies_controller(struct cookies *cookies);

void cookies_make(struct cookies *cookies, const struct cookie_facts *facts, uint64_t now,
		  __u8 *cookie);
/* Returns the generation that made the cookie, or NULL if the sender needs a new one. */
struct cookie_generation *cookies_check(struct cookies *cookies, const struct cookie_facts *facts,
					uint64_t now, const __u8 *cookie);
/* Takes a checked cookie of a signed request. Returns false if that serial was used before. */
bool cookies_spend(struct cookie_generation *generation, const __u8 *cookie, __u32 serial);
