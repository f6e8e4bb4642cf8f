// SPDX-License-Identifier: MIT
#include "lib/packet.h"

void packet_init(struct weir_hdr *hdr, const struct session *session, enum weir_kind kind)
{
	*hdr = (struct weir_hdr){
		.prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, kind },
		.token = session->token,
		.epoch = session->epoch,
		.job = session->job,
		.rank = session->rank,
	};
}

static __u32 compute_check(struct weir_hdr *hdr, size_t length)
{
	const weir_word *words = (const weir_word *)hdr;
	__u64 state = WEIR_CHECK_SEED;

	hdr->check = 0;
	for (size_t line = 0; line < length / WEIR_LINE; line++)
		state = weir_check_line(state, words + line * WEIR_LINE_WORDS);
	return weir_check_finish(state);
}

void packet_seal(struct weir_hdr *hdr, size_t length)
{
	hdr->check = compute_check(hdr, length);
}

bool packet_accept(struct weir_hdr *hdr, size_t length, const struct session *session)
{
	__u32 claimed;

	if (length < sizeof(*hdr) || length % WEIR_LINE || hdr->prefix.magic != WEIR_MAGIC ||
	    hdr->prefix.version != WEIR_WIRE_VERSION || hdr->epoch != session->epoch)
		return false;
	if (hdr->token !=
	    (hdr->prefix.kind == WEIR_KIND_RESULT ? session->result_token : session->token))
		return false;
	claimed = hdr->check;
	return compute_check(hdr, length) == claimed;
}
