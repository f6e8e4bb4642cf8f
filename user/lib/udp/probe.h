/* SPDX-License-Identifier: MIT */
/*
 * Probes that the XDP program echoes. During a join they find the largest payload that the path
 * carries, whether a segmented send arrives as separate packets, and the round trip.
 */
#pragma once

#include "common/packet.h"
#include "lib/udp/udp_socket.h"

enum probe_phase {
	PROBE_SIZE,
	PROBE_SEGMENTS,
	PROBE_DONE,
};

struct probe {
	enum probe_phase phase;
	unsigned int rounds; /* in this phase */
	unsigned int rounds_since_echo;
	unsigned int limit;
	unsigned int payload; /* the largest that came back */
	bool segments;
	bool in_memory; /* asked of a single packet, since a batch from GRO looks the same */
};

void probe_init(struct probe *probe, const struct udp_socket *udp);
/* Sends the next round of probes, or gives up on the phase. */
void probe_step(struct probe *probe, struct udp_socket *udp, const struct session *session);
/* Takes an accepted echo. Returns true if it ended a phase, so that the next step is due. */
bool probe_take_echo(struct probe *probe, const struct weir_hdr *echo, size_t length);

/* These two wait for their answers, and other packets that come meanwhile are lost. */

/* The shortest round trip of a few probes with no payload, or 0 if none came back. */
uint64_t probe_round_trip(struct udp_socket *udp, const struct session *session);
/*
 * Leaves every box whose session has a token. It tries for a short while, and if a box never hears
 * of it, the lease there runs out instead.
 */
void probe_leave(struct udp_socket *sockets, const struct session *sessions, unsigned int count);
