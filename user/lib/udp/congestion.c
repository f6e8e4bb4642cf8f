// SPDX-License-Identifier: MIT
#include "lib/udp/congestion.h"

#include "common/util.h"

#define FIRST_WINDOW 64
/* GROWTH is per round trip. With this CUT it gives Reno's average rate (RFC 9438, 4.3). */
#define CUT    0.7
#define GROWTH (3 * (1 - CUT) / (1 + CUT))

/* A loss means congestion if the rank's packets queue this long or deep, or it is this common. */
#define QUEUE_NS      NS_PER_MS
#define QUEUE_PACKETS 48
#define HEAVY_LOSS    0.08
#define LOSS_MEMORY   128

void congestion_init(struct congestion *congestion, const struct session *session)
{
	*congestion = (struct congestion){
		.window = MIN(MIN(session->window, session->burst), FIRST_WINDOW),
		.starting = true,
		.most = session->window,
		.burst = session->burst,
		.base_ns = session->round_trip_ns ?: UINT64_MAX,
	};
}

void congestion_sample(struct congestion *congestion, uint64_t round_trip_ns)
{
	congestion->base_ns = MIN(congestion->base_ns, round_trip_ns);
}

void congestion_sample_poll(struct congestion *congestion, uint64_t round_trip_ns)
{
	congestion_sample(congestion, round_trip_ns);
	congestion->poll_ns[congestion->polls++ % CONGESTION_POLLS] = round_trip_ns;
}

uint64_t congestion_slowest_poll(const struct congestion *congestion)
{
	uint64_t slowest = 0;

	for (unsigned int i = 0; i < CONGESTION_POLLS; i++)
		slowest = MAX(slowest, congestion->poll_ns[i]);
	return slowest;
}

static uint64_t queueing_ns(const struct congestion *congestion, uint64_t srtt_ns)
{
	return srtt_ns > congestion->base_ns ? srtt_ns - congestion->base_ns : 0;
}

/* How many of the window's packets are waiting in queues. All, until a round trip is known. */
static double packets_queued(const struct congestion *congestion, uint64_t srtt_ns)
{
	return congestion->window *
	       (srtt_ns ? (double)queueing_ns(congestion, srtt_ns) / (double)srtt_ns : 1);
}

unsigned int congestion_limit(const struct congestion *congestion, uint64_t srtt_ns,
			      unsigned int burst)
{
	double excess = packets_queued(congestion, srtt_ns) - burst;

	return (unsigned int)MAX(congestion->window - MAX(excess, 0), 1);
}

void congestion_delivered(struct congestion *congestion, struct packet_outcome outcome,
			  bool limited)
{
	congestion->loss_rate -= congestion->loss_rate / LOSS_MEMORY;
	if (!limited || outcome.order <= congestion->cut_until ||
	    packets_queued(congestion, outcome.srtt_ns) + 1 > congestion->burst)
		return;
	congestion->window += congestion->starting ? 1 : GROWTH / congestion->window;
	congestion->window = MIN(congestion->window, congestion->most);
}

void congestion_marked(struct congestion *congestion, struct packet_outcome outcome)
{
	if (outcome.order <= congestion->cut_until)
		return;
	congestion->cut_until = outcome.sends;
	congestion->starting = false;
	congestion->window =
		MAX(congestion->window * CUT, MIN(congestion->window, CONGESTION_MIN_WINDOW));
}

/* The queueing delay that polls see. It takes the least, as any one may have waited for a CPU. */
static uint64_t path_queue_ns(const struct congestion *congestion)
{
	uint64_t least = UINT64_MAX;

	for (unsigned int i = 0; i < MIN(congestion->polls, CONGESTION_POLLS); i++)
		least = MIN(least, congestion->poll_ns[i]);
	return congestion->polls ? queueing_ns(congestion, least) : 0;
}

void congestion_lost(struct congestion *congestion, struct packet_outcome outcome)
{
	double queue_ns = (double)path_queue_ns(congestion);

	congestion->loss_rate += 1.0 / LOSS_MEMORY;
	if (queue_ns > QUEUE_NS || congestion->loss_rate > HEAVY_LOSS ||
	    congestion->window * queue_ns > QUEUE_PACKETS * (double)outcome.srtt_ns)
		congestion_marked(congestion, outcome);
}
