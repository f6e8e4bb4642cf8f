// SPDX-License-Identifier: MIT
/* Which answers the joining side of the handshake believes. */
#include "common/handshake.h"
#include "common/util.h"
#include "support/test.h"

#define NONCE 7
#define TOKEN 99

TEST(an_answer_counts_only_with_its_nonce_and_signature)
{
	static const struct key key = { { 1 } }, other = { { 2 } };
	static const struct {
		__u64 nonce;
		const struct key *reader;
		enum weir_answer answer;
		enum handshake_event event;
	} rows[] = {
		{ NONCE + 1, &key, WEIR_ANSWER_CHALLENGE, HANDSHAKE_IGNORED },
		{ NONCE, NULL, WEIR_ANSWER_CHALLENGE, HANDSHAKE_NEW_COOKIE },
		{ NONCE, &key, WEIR_ANSWER_CHALLENGE, HANDSHAKE_SAME_COOKIE },
		{ NONCE, &key, WEIR_ANSWER_PING, HANDSHAKE_IGNORED },
		{ NONCE, &other, WEIR_ANSWER_BAD_KEY, HANDSHAKE_OTHER },
		{ NONCE, &key, WEIR_ANSWER_BUSY, HANDSHAKE_OTHER },
		{ NONCE, NULL, WEIR_ANSWER_BUSY, HANDSHAKE_IGNORED },
		{ NONCE, &other, WEIR_ANSWER_ADMITTED, HANDSHAKE_IGNORED },
		{ NONCE, &key, WEIR_ANSWER_ADMITTED, HANDSHAKE_ADMITTED },
		{ NONCE, &key, WEIR_ANSWER_RUNNING, HANDSHAKE_ADMITTED },
	};
	__u8 cookie[WEIR_COOKIE_LEN] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct weir_join answer = { .answer = rows[i].answer,
					    .nonce = rows[i].nonce,
					    .cookie = { 1 },
					    .token = TOKEN };

		join_mask_tokens(&answer, &key);
		join_sign(&answer, &key);
		assert_int_equal(handshake_read(&answer, NONCE, cookie, rows[i].reader),
				 rows[i].event);
		assert_int_equal(answer.token == TOKEN, rows[i].event == HANDSHAKE_ADMITTED);
	}
}

int main(void)
{
	return auth_init() ?: run_cases((struct test_fixtures){ 0 });
}
