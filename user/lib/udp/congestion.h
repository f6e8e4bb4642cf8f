/* SPDX-License-Identifier: MIT */
/*
 * How many of a rank's packets may be in the network. It is additive increase and multiplicative
 * decrease, at the constants that match a TCP flow's share, with two differences:
 * - It stops growing once a queue's worth of packets is waiting, so it causes no loss by itself.
 * - A rare loss on a path with no queue is taken for damage. A round needs every rank's packet, so
 *   yielding to that would cost a job far more than it costs a flow.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/packet.h"

#define CONGESTION_MIN_WINDOW 4
#define CONGESTION_POLLS      4

struct congestion {
	double window;
	double loss_rate;
	bool starting; /* slow start: it doubles each round trip until the first congestion */
	unsigned int most, burst; /* the data slots, and how many packets one queue holds */
	uint64_t base_ns;	  /* the shortest round trip */
	uint64_t poll_ns[CONGESTION_POLLS]; /* the latest polls' round trips */
	unsigned int polls;
	uint64_t cut_until; /* packets up to this one were sent before the last cut */
};

/* What is known when a packet turns out to have been delivered, lost or marked. */
struct packet_outcome {
	uint64_t order;	  /* the packet's number */
	uint64_t sends;	  /* the newest packet's number */
	uint64_t srtt_ns; /* 0: not known */
};

void congestion_init(struct congestion *congestion, const struct session *session);
void congestion_sample(struct congestion *congestion, uint64_t round_trip_ns);
/* Unlike a result, a poll's answer waits for no other rank, so it shows the path's own queue. */
void congestion_sample_poll(struct congestion *congestion, uint64_t round_trip_ns);
/* The longest round trip of the latest few polls, or 0 before the first. */
uint64_t congestion_slowest_poll(const struct congestion *congestion);

/* The window, less what would queue beyond burst packets. */
unsigned int congestion_limit(const struct congestion *congestion, uint64_t srtt_ns,
			      unsigned int burst);

/* limited says that the window is what holds packets back. */
void congestion_delivered(struct congestion *congestion, struct packet_outcome outcome,
			  bool limited);
void congestion_lost(struct congestion *congestion, struct packet_outcome outcome);
void congestion_marked(struct congestion *congestion, struct packet_outcome outcome);
