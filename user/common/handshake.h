/* SPDX-License-Identifier: MIT */
/*
 * The joining side of the handshake with a controller, without sockets or clocks. A worker, a box
 * that joins its parent, and 'weir doctor' all use it. Each repeats its request until it has an
 * answer. The first answer is a challenge with a cookie, which later requests must carry to show
 * that their source address is real. Answers that admit or refuse a key's holder are signed.
 */
#pragma once

#include <stddef.h>

#include "common/auth.h"

enum handshake_event {
	HANDSHAKE_IGNORED,     /* a ping, an answer to another request, or a bad signature */
	HANDSHAKE_NEW_COOKIE,  /* the request should be sent again at once */
	HANDSHAKE_SAME_COOKIE, /* a challenge that has been taken up already */
	HANDSHAKE_ADMITTED,    /* the member has a seat, and the run may have started */
	HANDSHAKE_OTHER,       /* a refusal, or the answer to an inquiry */
};

/* Fills in what every request has. The nonce is a random number that names this attempt. */
void handshake_begin(struct weir_join *request, __u64 nonce, const char *job);
/* Readies the request for one more sending. With no key it can get only unsigned answers. */
void handshake_sign_next(struct weir_join *request, const struct key *key);

bool handshake_is_answer(const void *datagram, size_t length);
/* Checks an answer. It stores a challenge's cookie, and unmasks an admission's tokens in place. */
enum handshake_event handshake_read(struct weir_join *answer, __u64 nonce, __u8 *cookie,
				    const struct key *key);
