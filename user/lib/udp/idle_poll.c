// SPDX-License-Identifier: MIT
#include "lib/udp/idle_poll.h"

#include <string.h>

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
	idle_poll->due_ns = idle_poll->deadline_ns = 0;
	idle_poll->gap_ns = FIRST_GAP_NS;
	idle_poll->has_arrivals = idle_poll->has_waiters = idle_poll->polls_next = false;
	idle_poll->absence.hdr = (struct weir_hdr){ .route = WEIR_FLAG_STANDBY };
}

/* The deadline runs from the member's first arrival, however many follow. */
static void schedule(struct idle_poll *idle_poll, const struct session *session, uint64_t now)
{
	if (idle_poll->has_arrivals && !idle_poll->deadline_ns)
		idle_poll->deadline_ns = now + session->deadline_ns;
	idle_poll->due_ns = now + idle_poll->gap_ns;
	idle_poll->gap_ns = MIN(2 * idle_poll->gap_ns, LONGEST_GAP_NS);
	if (idle_poll->deadline_ns >= now && idle_poll->deadline_ns <= idle_poll->due_ns) {
		idle_poll->due_ns = MAX(idle_poll->deadline_ns, now + 1);
		idle_poll->gap_ns = DEADLINE_GAP_NS;
	}
}

void idle_poll_follow(struct idle_poll *idle_poll, const struct session *session, bool has_deadline,
		      uint64_t now)
{
	idle_poll_start(idle_poll);
	idle_poll->active = session->quorum;
	idle_poll->has_arrivals |= has_deadline;
	idle_poll->has_waiters = idle_poll->polls_next = false;
	idle_poll->gap_ns = idle_poll->deadline_ns ? FIRST_GAP_NS : LONGEST_GAP_NS;
	schedule(idle_poll, session, now);
}

void idle_poll_name_arrivals(struct idle_poll *idle_poll, const struct weir_hdr *absence,
			     size_t payload_length)
{
	idle_poll_start(idle_poll);
	memcpy(&idle_poll->absence, absence, sizeof(*absence) + payload_length);
	idle_poll->has_arrivals |= absence->route & WEIR_FLAG_QUORUM;
	idle_poll->has_waiters = true;
	idle_poll->polls_next = false;
	idle_poll->due_ns = 0;
	idle_poll->gap_ns = FIRST_GAP_NS;
}

static struct iovec build(struct weir_hdr *hdr, const struct session *session, enum weir_kind kind,
			  __u32 seq)
{
	const struct weir_hdr kept = *hdr;
	const size_t length =
		sizeof(*hdr) + (kind == WEIR_KIND_OPEN ? packet_assignments_length(session) :
							 packet_trail_length(session));

	packet_init(hdr, session, kind);
	hdr->seq = seq;
	hdr->lanes = kept.lanes;
	hdr->route = kept.route;
	hdr->meta = kept.meta;
	packet_seal(hdr, length);
	return (struct iovec){ hdr, length };
}

bool idle_poll_take(struct idle_poll *idle_poll, const struct session *session, __u32 seq,
		    struct iovec *packet, uint64_t now)
{
	if (!idle_poll->due_ns)
		idle_poll->due_ns = now + (session->quorum ? 0 : LONGEST_GAP_NS);
	if (!idle_poll->active || now < idle_poll->due_ns)
		return false;
	if (!session->quorum || idle_poll->polls_next)
		*packet = build(&idle_poll->poll.hdr, session, WEIR_KIND_POLL, seq);
	else
		*packet = build(&idle_poll->absence.hdr, session, WEIR_KIND_OPEN, seq);
	/* After a long wait, a poll goes just before each absence. */
	if (idle_poll->polls_next) {
		idle_poll->polls_next = false;
		return true;
	}
	schedule(idle_poll, session, now);
	idle_poll->polls_next = idle_poll->has_waiters && idle_poll->gap_ns == LONGEST_GAP_NS;
	return true;
}
