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
		enum weir_answer answer;
		__u64 nonce;
		const struct key *reader;
		enum handshake_event event;
	} rows[] = {
		{ WEIR_ANSWER_CHALLENGE, NONCE + 1, &key, HANDSHAKE_IGNORED },
		{ WEIR_ANSWER_CHALLENGE, NONCE, NULL, HANDSHAKE_NEW_COOKIE },
		{ WEIR_ANSWER_CHALLENGE, NONCE, &key, HANDSHAKE_SAME_COOKIE },
		{ WEIR_ANSWER_PING, NONCE, &key, HANDSHAKE_IGNORED },
		{ WEIR_ANSWER_BAD_KEY, NONCE, &other, HANDSHAKE_OTHER },
		{ WEIR_ANSWER_BUSY, NONCE, &key, HANDSHAKE_OTHER },
		{ WEIR_ANSWER_BUSY, NONCE, NULL, HANDSHAKE_IGNORED },
		{ WEIR_ANSWER_ADMITTED, NONCE, &other, HANDSHAKE_IGNORED },
		{ WEIR_ANSWER_ADMITTED, NONCE, &key, HANDSHAKE_ADMITTED },
		{ WEIR_ANSWER_RUNNING, NONCE, &key, HANDSHAKE_ADMITTED },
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
