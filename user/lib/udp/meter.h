/* SPDX-License-Identifier: MIT */
/*
 * Measuring how fast a member's calls go, and which stripes' links are full.
 *
 * Packets queue at a full link, so the rounds of a box that has too large a share take longer than
 * the others. Rounds through the hosts pass two of the hosts' queues, the sender's and the adder's,
 * and rounds through a box only one. So while the hosts are the limit their rounds take twice as
 * long as a box's, and when all rounds take as long, all links are full.
 *
 * That cannot single out a slow host, since every round has a packet of its ranks to wait for. But
 * a probe waits for no other rank. So each member also times probes to a few other hosts, and takes
 * the fastest for the queue at its own link.
 */
#pragma once

#include <sys/uio.h>

#include "common/packet.h"

#define METER_TARGETS 3

struct timings {
	uint64_t sum_ns, count;
	uint64_t least_ns; /* ever: the time without queues */
};

struct meter {
	unsigned int count, hosts, own; /* of the stripes; own is this member's host's */
	/* A report needs so much. Tests lower these, to get many from short calls. */
	uint64_t least_rounds, least_ns;

	unsigned int in_flight;
	uint64_t busy_since_ns, busy_ns, rounds, bytes;
	struct timings stripes[WEIR_MAX_STRIPES];

	struct timings probes[METER_TARGETS];
	struct weir_hdr probe;
	unsigned int probes_sent;
	uint64_t probe_ns; /* when the last was sent */
	bool is_probing;
	uint64_t queued_hosts; /* a mask of those whose links had queues in the last report */
};

void meter_init(struct meter *meter, const struct session *sessions, unsigned int count,
		unsigned int hosts, unsigned int own);

void meter_start_round(struct meter *meter, uint64_t now);
void meter_end_round(struct meter *meter, unsigned int stripe, size_t bytes, uint64_t started_ns,
		     uint64_t now);

/* Says whether a probe is due at that stripe, and gives it. */
bool meter_take_probe(struct meter *meter, unsigned int stripe, const struct session *session,
		      struct iovec *packet, uint64_t now);
bool meter_awaits_echo(const struct meter *meter, unsigned int stripe);
void meter_take_echo(struct meter *meter, unsigned int stripe, const struct weir_hdr *echo,
		     uint64_t now);

/* Fills in what it has measured. One member of the job gives the rate. */
void meter_report(const struct meter *meter, bool gives_rate, struct weir_report *report,
		  uint64_t now);
/* Finds the full links in all members' combined reports, and starts measuring anew. */
void meter_conclude(struct meter *meter, const struct weir_report *report,
		    const unsigned int *slots, bool *full, uint64_t now);
