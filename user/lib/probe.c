// SPDX-License-Identifier: MIT
#include "lib/probe.h"

#include <string.h>

#include "common/util.h"

/* How often a probe must be lost before its size, or segmenting, is given up. */
#define TRIES 4

union probe_packet {
	struct weir_hdr hdr;
	__u8 bytes[PACKET_MAX];
};

void probe_init(struct probe *probe, const struct link *link)
{
	*probe = (struct probe){ .limit = link_max_payload(link) };
}

static void next_phase(struct probe *probe)
{
	probe->phase++;
	probe->rounds = 0;
}

static void send_probes(const struct probe *probe, struct link *link, const struct session *session,
			unsigned int payload, unsigned int copies)
{
	size_t length = sizeof(struct weir_hdr) + payload;
	union probe_packet packet;
	const struct iovec packets[] = { { &packet, length }, { &packet, length } };

	memset(&packet, 0, length);
	packet_init(&packet.hdr, session, WEIR_KIND_PROBE);
	packet.hdr.tag = probe->phase;
	packet_seal(&packet.hdr, length);
	link->segments = copies > 1;
	link_send(link, packets, copies);
}

void probe_step(struct probe *probe, struct link *link, const struct session *session)
{
	if (probe->phase == PROBE_SIZE && probe->payload && ++probe->rounds_since_echo == TRIES)
		next_phase(probe);
	if (probe->phase == PROBE_SEGMENTS && probe->rounds == TRIES)
		next_phase(probe);

	if (probe->phase == PROBE_SIZE) {
		/* The largest nearly always passes, so at first it goes alone. */
		unsigned int smallest = probe->rounds ? WEIR_MIN_PAYLOAD : probe->limit;

		for (unsigned int size = probe->limit; size >= smallest && size > probe->payload;
		     size -= WEIR_PAYLOAD_STEP)
			send_probes(probe, link, session, size, 1);
	} else if (probe->phase == PROBE_SEGMENTS) {
		send_probes(probe, link, session, probe->payload, 2);
	}
	probe->rounds++;
}

bool probe_take_echo(struct probe *probe, const struct weir_hdr *echo, size_t length)
{
	if (echo->tag != probe->phase || probe->phase == PROBE_DONE)
		return false;
	if (probe->phase == PROBE_SEGMENTS) {
		probe->segments = true;
	} else {
		probe->payload = MAX(probe->payload, length - sizeof(*echo));
		if (probe->payload < probe->limit)
			return false;
	}
	next_phase(probe);
	return true;
}
