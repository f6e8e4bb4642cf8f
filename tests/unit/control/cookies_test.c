// SPDX-License-Identifier: MIT
/* That a join is good once, however many others come between. */
#include "common/util.h"
#include "control/job/cookies.h"
#include "support/test.h"

#define START_NS (100 * NS_PER_S)

static struct cookies cookies;

struct joiner {
	struct cookie_facts facts;
	__u8 cookie[WEIR_COOKIE_LEN];
};

static struct joiner challenged(__u64 nonce, uint64_t now)
{
	struct joiner joiner = { .facts = { .nonce = nonce, .peer.port = 1, .epoch = 2 } };

	cookies_make(&cookies, &joiner.facts, now, joiner.cookie);
	return joiner;
}

static bool is_accepted(const struct joiner *joiner, __u32 serial, uint64_t now)
{
	struct cookie_generation *generation =
		cookies_check(&cookies, &joiner->facts, now, joiner->cookie);

	return generation && cookies_spend(generation, joiner->cookie, serial);
}

static int reset_cookies(void **state)
{
	(void)state;
	memset(&cookies, 0, sizeof(cookies));
	return auth_init();
}

TEST(only_rising_serials_are_accepted)
{
	struct joiner joiner = challenged(1, START_NS);

	assert_true(is_accepted(&joiner, 0, START_NS));
	assert_false(is_accepted(&joiner, 0, START_NS));
	assert_true(is_accepted(&joiner, 5, START_NS));
	assert_false(is_accepted(&joiner, 4, START_NS));
	assert_true(is_accepted(&joiner, UINT32_MAX, START_NS));
	assert_false(is_accepted(&joiner, 0, START_NS));
}

TEST(a_cookie_is_for_its_facts_and_its_time)
{
	const uint64_t life = 2 * NS_PER_S * COOKIES_SECONDS;
	const struct joiner joiner = challenged(1, START_NS);

	for (size_t i = 0; i < sizeof(joiner); i++) {
		struct joiner other = joiner;

		((__u8 *)&other)[i] ^= 1;
		assert_false(is_accepted(&other, 1, START_NS));
	}
	challenged(2, START_NS + life / 2);
	assert_true(is_accepted(&joiner, 1, START_NS + life - 1));
	assert_false(is_accepted(&joiner, 2, START_NS + life));
}

TEST(a_used_serial_is_refused_however_many_joins_follow)
{
	struct joiner first = challenged(0, START_NS);

	assert_true(is_accepted(&first, 1, START_NS));
	for (__u64 nonce = 1; nonce < 5ULL * COOKIES_REMEMBERED; nonce++) {
		struct joiner other = challenged(nonce, START_NS);

		assert_true(is_accepted(&other, 1, START_NS));
		assert_false(is_accepted(&other, 1, START_NS));
		assert_false(is_accepted(&first, 1, START_NS));
	}
}

TEST_MAIN(.before_each = reset_cookies)
