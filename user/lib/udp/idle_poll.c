// SPDX-License-Identifier: MIT
#include "lib/udp/idle_poll.h"

#include "common/util.h"

#define FIRST_GAP_NS   (5 * NS_PER_MS)
#define LONGEST_GAP_NS (100 * NS_PER_MS)
/* A standby that is sent for the deadline may overtake the opening by a little. */
#define DEADLINE_GAP_NS (250 * NS_PER_US)

void idle_poll_light(struct idle_poll *beacon)
{
	if (beacon->lit)
		return;
	beacon->lit = true;
	beacon->due_ns = 0;
	beacon->gap_ns = FIRST_GAP_NS;
}

void idle_poll_follow(struct idle_poll *beacon, const struct session *session, bool has_deadline,
		      uint64_t now)
{
	beacon->lit = session->quorum;
	beacon->gap_ns = has_deadline ? DEADLINE_GAP_NS : LONGEST_GAP_NS;
	beacon->due_ns = now + (has_deadline ? session->deadline_ns : LONGEST_GAP_NS);
}

bool idle_poll_take(struct idle_poll *beacon, const struct session *session, __u32 seq,
		    struct iovec *packet, uint64_t now)
{
	struct weir_hdr *hdr = &beacon->packet.hdr;

	if (!beacon->due_ns)
		beacon->due_ns = now + (session->quorum ? 0 : LONGEST_GAP_NS);
	if (!beacon->lit || now < beacon->due_ns)
		return false;
	beacon->due_ns = now + beacon->gap_ns;
	beacon->gap_ns = MIN(2 * beacon->gap_ns, LONGEST_GAP_NS);

	packet_init(hdr, session, session->quorum ? WEIR_KIND_OPEN : WEIR_KIND_POLL);
	hdr->seq = seq;
	hdr->route = session->quorum ? WEIR_FLAG_STANDBY : 0;
	*packet = (struct iovec){ hdr,
				  sizeof(*hdr) + (session->quorum ? packet_grants_length(session) :
								    packet_trail_length(session)) };
	packet_seal(hdr, packet->iov_len);
	return true;
}
