/* SPDX-License-Identifier: MIT */
/*
 * A worker's join of one box: the handshake of common/handshake.h, the probes of the path between
 * its steps, and the gathering of the host's other ranks meanwhile. join_client.c drives it.
 */
#pragma once

#include "lib/base/missing_ranks.h"
#include "lib/rendezvous/host_group.h"
#include "lib/udp/probe.h"
#include "lib/udp/thread_count.h"

/* What the attempts at all boxes share. */
struct joining {
	const struct options *options;
	struct host_group *group;
	struct machine machine;
	struct attempt *attempts; /* one for each stripe */
	uint64_t poll_at_ns;
	struct missing_ranks gone; /* according to the first box */
};

struct attempt {
	const struct joining *joining;
	struct udp_socket *udp;
	const struct options *options;
	struct host_group *group;
	__u64 controller; /* from the box's challenge */
	struct session *session;
	struct weir_join request;
	struct weir_join answer; /* the latest; its answer is 0 before the first */
	uint64_t answer_since_ns;
	__u32 roster; /* the latest admission's, echoed once the host's ranks have answered */
	uint64_t roster_since_ns;
	uint64_t absent_since_ns; /* since when the answers have named a host that will not come */
	unsigned int
		silent_ms; /* of asking in vain; not by the clock, as this process may be stopped */
	struct probe probe;
	uint64_t round_trip_ns;
	uint64_t send_at_ns;
};

/* The first stripe's run must have started before any other stripe begins. */
void box_join_begin(struct joining *joining, unsigned int stripe, struct udp_socket *udp,
		    struct session *session);
/*
 * WEIR_ADDR may name one box twice, by any of its addresses. The job there is then taken by the
 * earlier stripe, so the later one asks as a subset, which gets a run of its own. It can tell only
 * once the earlier stripes have their challenges, and until then must not answer its own.
 */
bool box_join_may_ask(struct attempt *attempt);
/* Sends what is due. Once the run has started, that is heartbeats while other boxes are joined. */
int box_join_step(struct attempt *attempt, uint64_t now, uint64_t deadline);
/* Reads the socket, and mutes it once the run has started. */
int box_join_hear(struct attempt *attempt);
void box_join_send_signal(const struct attempt *attempt, enum weir_kind kind, size_t trail_length);

static inline bool box_join_is_running(const struct attempt *attempt)
{
	return attempt->answer.answer == WEIR_ANSWER_RUNNING;
}
