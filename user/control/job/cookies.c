// SPDX-License-Identifier: MIT
#include "control/job/cookies.h"

#include <sodium.h>
#include <string.h>

#include "common/util.h"

#define GENERATION_NS (COOKIES_SECONDS * NS_PER_S)

_Static_assert(sizeof(struct cookie_facts) == sizeof(struct weir_endpoint) + 12,
	       "padding would be hashed");

static void compute_cookie(const struct cookie_generation *generation,
			   const struct cookie_facts *facts, __u8 *cookie)
{
	crypto_generichash(cookie, WEIR_COOKIE_LEN, (const __u8 *)facts, sizeof(*facts),
			   generation->secret.digest, WEIR_KEY_LEN);
}

/* The cookie's entry, or the free one that would become it. */
static struct cookie_use *find_use(struct cookie_generation *generation, const __u8 *cookie,
				   uint64_t *tag)
{
	struct cookie_use *use;

	memcpy(tag, cookie, sizeof(*tag));
	*tag = *tag ?: 1;
	for (uint64_t at = *tag;; at++) {
		use = &generation->uses[at % ARRAY_SIZE(generation->uses)];
		if (!use->tag || use->tag == *tag)
			return use;
	}
}

__u32 *cookies_absent_epoch(struct cookies *cookies, const char *job_name)
{
	uint64_t hash;

	if (sodium_is_zero(cookies->name_secret.digest, WEIR_KEY_LEN))
		randombytes_buf(&cookies->name_secret, sizeof(cookies->name_secret));
	crypto_shorthash((__u8 *)&hash, (const __u8 *)job_name, strlen(job_name),
			 cookies->name_secret.digest);
	return &cookies->absent_epochs[hash % ARRAY_SIZE(cookies->absent_epochs)];
}

__u64 cookies_controller(struct cookies *cookies)
{
	if (!cookies->controller)
		randombytes_buf(&cookies->controller, sizeof(cookies->controller));
	return cookies->controller;
}

void cookies_make(struct cookies *cookies, const struct cookie_facts *facts, uint64_t now,
		  __u8 *cookie)
{
	struct cookie_generation *newest = &cookies->generations[cookies->newest];

	if (now >= newest->until_ns || newest->count == COOKIES_REMEMBERED) {
		cookies->newest ^= 1;
		newest = &cookies->generations[cookies->newest];
		memset(newest, 0, sizeof(*newest));
		randombytes_buf(&newest->secret, sizeof(newest->secret));
		newest->until_ns = now + GENERATION_NS;
	}
	compute_cookie(newest, facts, cookie);
}

struct cookie_generation *cookies_check(struct cookies *cookies, const struct cookie_facts *facts,
					uint64_t now, const __u8 *cookie)
{
	for (size_t i = 0; i < ARRAY_SIZE(cookies->generations); i++) {
		struct cookie_generation *generation = &cookies->generations[i];
		__u8 wanted[WEIR_COOKIE_LEN];
		uint64_t tag;

		if (!generation->until_ns || now >= generation->until_ns + GENERATION_NS)
			continue;
		compute_cookie(generation, facts, wanted);
		if (!sodium_memcmp(wanted, cookie, sizeof(wanted)) &&
		    (generation->count < COOKIES_REMEMBERED ||
		     find_use(generation, cookie, &tag)->tag))
			return generation;
	}
	return NULL;
}

bool cookies_spend(struct cookie_generation *generation, const __u8 *cookie, __u32 serial)
{
	uint64_t tag;
	struct cookie_use *use = find_use(generation, cookie, &tag);

	if (serial < use->next_serial)
		return false;
	generation->count += !use->tag;
	*use = (struct cookie_use){ tag, serial + 1ULL };
	return true;
}
