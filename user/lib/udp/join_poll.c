// SPDX-License-Identifier: MIT
#include "lib/udp/join_poll.h"

#include "common/util.h"

/* An answer is read this late, so that a rank that joined all boxes and left fails no join. */
#define GAP_NS NS_PER_S

static void receive(void *context, void *packet, size_t length)
{
	struct join_poll *join_poll = context;
	struct weir_hdr *hdr = packet;

	if (packet_accept(hdr, length, join_poll->session) &&
	    hdr->prefix.kind == WEIR_KIND_STATUS && !(hdr->flags & WEIR_FLAG_UNKNOWN))
		missing_ranks_read_status(&join_poll->gone, hdr, length, join_poll->session->seat);
}

int join_poll_check(struct join_poll *join_poll, uint64_t now)
{
	size_t length = sizeof(struct weir_hdr) + packet_trail_length(join_poll->session);
	struct {
		struct weir_hdr hdr;
		struct weir_trail trail;
	} poll = { 0 };

	if (now < join_poll->due_ns)
		return 0;
	join_poll->due_ns = now + GAP_NS;
	udp_socket_receive(join_poll->udp, receive, join_poll);
	join_poll->gone.by_cause[WEIR_CAUSE_MISSING] = (struct named_ranks){ 0 };
	if (missing_ranks_is_final(&join_poll->gone))
		return missing_ranks_explain(&join_poll->gone);
	packet_init(&poll.hdr, join_poll->session, WEIR_KIND_POLL);
	packet_seal(&poll.hdr, length);
	udp_socket_send_one(join_poll->udp, &poll, length);
	return 0;
}
