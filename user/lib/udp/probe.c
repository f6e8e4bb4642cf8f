// SPDX-License-Identifier: MIT
#include "lib/udp/probe.h"

#include <string.h>

#include "common/util.h"

/* How often a probe must be lost before its size, or segmenting, is given up. */
#define TRIES 4
/* How long all the timed probes together may take. */
#define TIMING_NS  (60 * NS_PER_MS)
#define JUMBO_STEP (8 * WEIR_PAYLOAD_STEP)

#define LEAVE_TRIES	    6
#define FIRST_LEAVE_WAIT_NS (5 * NS_PER_MS)

union probe_packet {
	struct weir_hdr hdr;
	__u8 bytes[PACKET_MAX];
};

void probe_init(struct probe *probe, const struct udp_socket *udp)
{
	*probe = (struct probe){ .limit = udp_socket_max_payload(udp) };
}

static void next_phase(struct probe *probe)
{
	probe->phase++;
	probe->rounds = 0;
}

static void send_probes(const struct probe *probe, struct udp_socket *udp,
			const struct session *session, unsigned int payload, unsigned int copies)
{
	size_t length = sizeof(struct weir_hdr) + payload;
	union probe_packet packet;
	const struct iovec packets[] = { { &packet, length }, { &packet, length } };

	memset(&packet, 0, length);
	packet_init(&packet.hdr, session, WEIR_KIND_PROBE);
	packet.hdr.tag = probe->phase;
	packet_seal(&packet.hdr, length);
	udp->segments = copies;
	udp_socket_send(udp, packets, copies);
}

/* All the jumbo sizes would overflow a socket, so the gaps are filled above the best one so far. */
static bool is_worth_trying(const struct probe *probe, unsigned int size)
{
	return !weir_is_jumbo(size) || (probe->limit - size) % JUMBO_STEP == 0 ||
	       size < probe->payload + JUMBO_STEP;
}

void probe_step(struct probe *probe, struct udp_socket *udp, const struct session *session)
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
			if (is_worth_trying(probe, size))
				send_probes(probe, udp, session, size, 1);
	} else if (probe->phase == PROBE_SEGMENTS) {
		send_probes(probe, udp, session, probe->payload, 2);
	}
	probe->rounds++;
}

bool probe_take_echo(struct probe *probe, const struct weir_hdr *echo, size_t length)
{
	if (echo->tag != probe->phase || probe->phase == PROBE_DONE ||
	    length > sizeof(*echo) + probe->limit)
		return false;
	if (probe->phase == PROBE_SEGMENTS) {
		probe->segments = true;
	} else {
		probe->in_memory = echo->flags & WEIR_FLAG_IN_MEMORY;
		probe->payload = MAX(probe->payload, length - sizeof(*echo));
		if (probe->payload < probe->limit)
			return false;
	}
	next_phase(probe);
	return true;
}

struct question {
	const struct session *session;
	struct weir_hdr hdr;
	bool answered;
};

/* A box that has already forgotten the member answers its leave with a status. */
static void take_answer(void *context, void *packet, size_t length)
{
	struct question *question = context;
	struct weir_hdr *hdr = packet;

	if (length != sizeof(*hdr) || !packet_accept(hdr, length, question->session))
		return;
	if (question->hdr.prefix.kind == WEIR_KIND_LEAVE && (hdr->flags & WEIR_FLAG_UNKNOWN))
		question->answered = true;
	question->answered |= hdr->prefix.kind == WEIR_KIND_ECHO && hdr->tag == question->hdr.tag;
}

static void ask(const struct udp_socket *udp, struct question *question, enum weir_kind kind,
		__u8 tag)
{
	packet_init(&question->hdr, question->session, kind);
	question->hdr.tag = tag;
	packet_seal(&question->hdr, sizeof(question->hdr));
	udp_socket_send_one(udp, &question->hdr, sizeof(question->hdr));
}

static bool await_answer(struct udp_socket *udp, struct question *question, uint64_t deadline)
{
	udp->muted = false;
	do {
		udp_socket_wait(udp, -1, deadline);
		udp_socket_receive(udp, take_answer, question);
	} while (!question->answered && now_ns() < deadline);
	return question->answered;
}

void probe_leave(struct udp_socket *sockets, const struct session *sessions, unsigned int count)
{
	struct question questions[WEIR_MAX_STRIPES];

	for (unsigned int i = 0; i < count; i++)
		questions[i] = (struct question){ &sessions[i], .answered = !sessions[i].token };
	for (int try = 0; try < LEAVE_TRIES; try++) {
		uint64_t deadline = now_ns() + (FIRST_LEAVE_WAIT_NS << try);

		for (unsigned int i = 0; i < count; i++)
			if (!questions[i].answered)
				ask(&sockets[i], &questions[i], WEIR_KIND_LEAVE, 0);
		for (unsigned int i = 0; i < count; i++)
			if (!questions[i].answered)
				await_answer(&sockets[i], &questions[i], deadline);
	}
}

uint64_t probe_round_trip(struct udp_socket *udp, const struct session *session)
{
	uint64_t start = now_ns(), shortest = 0;

	for (int try = 0; try < TRIES && now_ns() < start + TIMING_NS; try++) {
		struct question question = { .session = session };
		uint64_t sent = now_ns();

		ask(udp, &question, WEIR_KIND_PROBE, PROBE_DONE + try);
		if (await_answer(udp, &question, sent + TIMING_NS / 2))
			shortest = MIN(shortest ?: UINT64_MAX, now_ns() - sent);
	}
	return shortest;
}
