// SPDX-License-Identifier: MIT
#include "lib/udp/meter.h"

#include "common/ranks.h"

/* Less than this many windows, or this time, shows chance and latency more than links. */
#define LEAST_WINDOWS 3
#define LEAST_NS      (20 * NS_PER_MS)

#define PROBE_GAP_NS  (4 * NS_PER_MS)
#define LOST_PROBE_NS NS_PER_S
/* It tells these probes' echoes from those of a join's and of heartbeats. */
#define PROBE_TAG 0x80
/* The report of a link's queue that is as long as that of the slowest rounds. */
#define WHOLE_QUEUE 128

/* Two hosts' links carry the same whatever their shares, so they need no probes. */
static unsigned int targets(const struct meter *meter)
{
	return meter->hosts > 2 ? MIN(meter->hosts - 1, METER_TARGETS) : 0;
}

static unsigned int target_of(const struct meter *meter, unsigned int probe)
{
	return (meter->own + 1 + probe % (targets(meter) ?: 1)) % MAX(meter->hosts, 1);
}

/* In a call every packet may have to queue, so the times without queues begin as the join's. */
void meter_init(struct meter *meter, const struct session *sessions, unsigned int count,
		unsigned int hosts, unsigned int own)
{
	*meter = (struct meter){ count, hosts, own, .least_ns = LEAST_NS };
	for (unsigned int i = 0; i < count; i++) {
		meter->stripes[i].least_ns = sessions[i].round_trip_ns;
		meter->least_rounds += (uint64_t)LEAST_WINDOWS * sessions[i].window;
	}
	for (unsigned int i = 0; i < targets(meter); i++)
		meter->probes[i].least_ns = sessions[target_of(meter, i)].round_trip_ns;
}

static void add_time(struct timings *timings, uint64_t ns)
{
	timings->sum_ns += ns;
	timings->count++;
	timings->least_ns = MIN(timings->least_ns ?: UINT64_MAX, MAX(ns, 1));
}

static uint64_t queueing_ns(const struct timings *timings)
{
	const uint64_t mean = timings->count ? timings->sum_ns / timings->count : 0;

	return mean - MIN(mean, timings->least_ns);
}

void meter_start_round(struct meter *meter, uint64_t now)
{
	if (!meter->in_flight++)
		meter->busy_since_ns = now;
}

void meter_end_round(struct meter *meter, unsigned int stripe, size_t bytes, uint64_t started_ns,
		     uint64_t now)
{
	add_time(&meter->stripes[stripe], now - started_ns);
	meter->bytes += bytes;
	meter->rounds++;
	if (--meter->in_flight)
		return;
	meter->busy_ns += now - meter->busy_since_ns;
	/* Its echo might not be read until the next call. */
	meter->is_probing = false;
}

bool meter_take_probe(struct meter *meter, unsigned int stripe, const struct session *session,
		      struct iovec *packet, uint64_t now)
{
	if (now < meter->probe_ns + (meter->is_probing ? LOST_PROBE_NS : PROBE_GAP_NS) ||
	    !meter->in_flight || !meter->rounds || !targets(meter) ||
	    stripe != target_of(meter, meter->probes_sent + 1))
		return false;
	meter->is_probing = true;
	meter->probe_ns = now;
	packet_init(&meter->probe, session, WEIR_KIND_PROBE);
	meter->probe.tag = PROBE_TAG | ++meter->probes_sent;
	packet_seal(&meter->probe, sizeof(meter->probe));
	*packet = (struct iovec){ &meter->probe, sizeof(meter->probe) };
	return true;
}

bool meter_awaits_echo(const struct meter *meter, unsigned int stripe)
{
	return meter->is_probing && stripe == target_of(meter, meter->probes_sent);
}

void meter_take_echo(struct meter *meter, unsigned int stripe, const struct weir_hdr *echo,
		     uint64_t now)
{
	if (!meter_awaits_echo(meter, stripe) || echo->tag != meter->probe.tag)
		return;
	add_time(&meter->probes[meter->probes_sent % MAX(targets(meter), 1)],
		 now - meter->probe_ns);
	meter->is_probing = false;
}

/* The least time that probes to some host have queued. UINT32_MAX if none has come back. */
static uint64_t own_queue_ns(const struct meter *meter)
{
	uint64_t least = UINT32_MAX;

	for (unsigned int i = 0; i < METER_TARGETS; i++)
		if (meter->probes[i].count)
			least = MIN(least, queueing_ns(&meter->probes[i]));
	return least;
}

/*
 * Without queues the windows are the limit, and no stripe would gain by another's share. A box
 * beside hosts must come nearer to the slowest than others must, since its rounds wait in the
 * hosts' queues too.
 */
static bool is_slow(const struct meter *meter, unsigned int stripe, const struct timings *slowest)
{
	const unsigned int eighths = meter->hosts && stripe >= meter->hosts ? 7 : 6;

	return meter->stripes[stripe].count &&
	       (queueing_ns(slowest) < slowest->least_ns ||
		8 * queueing_ns(&meter->stripes[stripe]) >= eighths * queueing_ns(slowest));
}

void meter_report(const struct meter *meter, bool gives_rate, struct weir_report *report,
		  uint64_t now)
{
	const uint64_t busy_ns =
		meter->busy_ns + (meter->in_flight ? now - meter->busy_since_ns : 0);
	const struct timings *slowest = meter->stripes;

	if (gives_rate && meter->rounds >= meter->least_rounds && busy_ns >= meter->least_ns)
		report->rate =
			MIN(MAX((double)meter->bytes * NS_PER_MS / (double)busy_ns, 1), UINT32_MAX);
	for (unsigned int i = 1; i < meter->count; i++)
		if (queueing_ns(&meter->stripes[i]) > queueing_ns(slowest))
			slowest = &meter->stripes[i];
	for (unsigned int i = 0; i < meter->count; i++)
		report->stripes[i].is_slow = is_slow(meter, i, slowest);
	if (meter->hosts)
		report->stripes[meter->own].link_queue =
			MIN(own_queue_ns(meter) * WHOLE_QUEUE / MAX(queueing_ns(slowest), 1),
			    WHOLE_QUEUE);
}

static void forget(struct timings *timings, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		timings[i].sum_ns = timings[i].count = 0;
}

/*
 * If much of the rounds' wait is at the hosts' links, the probes show at which. But one that waited
 * for its sender's CPU looks the same, so a host must stand out in two reports in a row.
 */
static void find_full_hosts(struct meter *meter, const struct weir_report *report,
			    const unsigned int *slots, bool *full)
{
	uint64_t queued = 0;
	unsigned int longest = 0;

	for (unsigned int i = 0; i < meter->hosts; i++)
		longest = MAX(longest, report->stripes[i].link_queue);
	for (unsigned int i = 0; i < meter->hosts && 2 * longest >= WHOLE_QUEUE; i++)
		queued |= 8 * report->stripes[i].link_queue >= longest ? RANK_BIT(i) : 0;
	for (unsigned int i = 0; i < meter->hosts && (queued & meter->queued_hosts); i++)
		full[i] = (full[i] || !slots[i]) && ((queued | meter->queued_hosts) & RANK_BIT(i));
	meter->queued_hosts = queued;
}

void meter_conclude(struct meter *meter, const struct weir_report *report,
		    const unsigned int *slots, bool *full, uint64_t now)
{
	for (unsigned int i = 0; i < meter->count; i++)
		full[i] = slots[i] && report->stripes[i].is_slow;
	find_full_hosts(meter, report, slots, full);
	forget(meter->stripes, meter->count);
	forget(meter->probes, METER_TARGETS);
	meter->busy_ns = meter->rounds = meter->bytes = 0;
	meter->busy_since_ns = now;
}
