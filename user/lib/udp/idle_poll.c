// SPDX-License-Identifier: MIT
#include "lib/udp/idle_poll.h"

#include "common/util.h"

#define FIRST_GAP_NS   (5 * NS_PER_MS)
#define LONGEST_GAP_NS (100 * NS_PER_MS)
/* The absence that is timed for the deadline may come a little early, so another soon follows. */
#define DEADLINE_GAP_NS (250 * NS_PER_US)

void idle_poll_start(struct idle_poll *idle_poll)
{
	if (idle_poll->active)
		return;
	idle_poll->active = true;
	idle_poll->due_ns = 0;
	idle_poll->gap_ns = FIRST_GAP_NS;
}

void idle_poll_follow(struct idle_poll *idle_poll, const struct session *session, bool has_deadline,
		      uint64_t now)
{
	idle_poll->active = session->quorum;
	idle_poll->gap_ns = has_deadline ? DEADLINE_GAP_NS : LONGEST_GAP_NS;
	idle_poll->due_ns = now + (has_deadline ? session->deadline_ns : LONGEST_GAP_NS);
}

bool idle_poll_take(struct idle_poll *idle_poll, const struct session *session, __u32 seq,
		    struct iovec *packet, uint64_t now)
{
	struct weir_hdr *hdr = &idle_poll->packet.hdr;

	if (!idle_poll->due_ns)
		idle_poll->due_ns = now + (session->quorum ? 0 : LONGEST_GAP_NS);
	if (!idle_poll->active || now < idle_poll->due_ns)
		return false;
	idle_poll->due_ns = now + idle_poll->gap_ns;
	idle_poll->gap_ns = MIN(2 * idle_poll->gap_ns, LONGEST_GAP_NS);

	packet_init(hdr, session, session->quorum ? WEIR_KIND_OPEN : WEIR_KIND_POLL);
	hdr->seq = seq;
	hdr->route = session->quorum ? WEIR_FLAG_STANDBY : 0;
	*packet = (struct iovec){ hdr, sizeof(*hdr) + (session->quorum ?
							       packet_assignments_length(session) :
							       packet_trail_length(session)) };
	packet_seal(hdr, packet->iov_len);
	return true;
}
