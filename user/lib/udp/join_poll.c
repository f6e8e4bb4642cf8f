// SPDX-License-Identifier: MIT
#include "lib/udp/join_poll.h"

#include "common/util.h"

/* An answer is read only this much later, in case a rank has joined all and left already. */
#define GAP_NS NS_PER_S

static void receive(void *context, void *packet, size_t length)
{
	struct join_poll *lookout = context;
	struct weir_hdr *hdr = packet;

	if (packet_accept(hdr, length, lookout->session) && hdr->prefix.kind == WEIR_KIND_STATUS &&
	    !(hdr->flags & WEIR_FLAG_UNKNOWN))
		missing_ranks_read_status(&lookout->gone, hdr, length, lookout->session->seat);
}

int join_poll_check(struct join_poll *lookout, uint64_t now)
{
	size_t length = sizeof(struct weir_hdr) + packet_trail_length(lookout->session);
	struct {
		struct weir_hdr hdr;
		struct weir_trail trail;
	} poll = { 0 };

	if (now < lookout->due_ns)
		return 0;
	lookout->due_ns = now + GAP_NS;
	udp_socket_receive(lookout->link, receive, lookout);
	lookout->gone.by_cause[WEIR_CAUSE_MISSING] = (struct suspects){ 0 };
	if (missing_ranks_is_final(&lookout->gone))
		return missing_ranks_explain(&lookout->gone);
	packet_init(&poll.hdr, lookout->session, WEIR_KIND_POLL);
	packet_seal(&poll.hdr, length);
	udp_socket_send_one(lookout->link, &poll, length);
	return 0;
}
