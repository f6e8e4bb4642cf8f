// SPDX-License-Identifier: MIT
#include "common/handshake.h"

#include <stdio.h>
#include <string.h>

void handshake_begin(struct weir_join *request, __u64 nonce, const char *job)
{
	request->prefix = (struct weir_prefix){ WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_JOIN };
	request->nonce = nonce;
	snprintf(request->job_name, sizeof(request->job_name), "%s", job);
}

void handshake_sign_next(struct weir_join *request, const struct key *key)
{
	request->serial++;
	if (key)
		join_sign(request, key);
}

/* Any version counts, since a box of another version must be able to say so. */
bool handshake_is_answer(const void *datagram, size_t length)
{
	const struct weir_prefix *prefix = datagram;

	return length == sizeof(struct weir_join) && prefix->magic == WEIR_MAGIC &&
	       prefix->kind == WEIR_KIND_ANSWER;
}

enum handshake_event handshake_read(struct weir_join *answer, __u64 nonce, __u8 *cookie,
				    const struct key *key)
{
	if (answer->nonce != nonce || answer->answer == WEIR_ANSWER_PING ||
	    (answer->answer >= WEIR_ANSWER_ADMITTED && !(key && join_is_signed(answer, key))))
		return HANDSHAKE_IGNORED;
	if (answer->answer == WEIR_ANSWER_CHALLENGE) {
		if (!memcmp(cookie, answer->cookie, WEIR_COOKIE_LEN))
			return HANDSHAKE_SAME_COOKIE;
		memcpy(cookie, answer->cookie, WEIR_COOKIE_LEN);
		return HANDSHAKE_NEW_COOKIE;
	}
	if (answer->answer != WEIR_ANSWER_ADMITTED && answer->answer != WEIR_ANSWER_RUNNING)
		return HANDSHAKE_OTHER;
	join_mask_tokens(answer, key);
	return HANDSHAKE_ADMITTED;
}
