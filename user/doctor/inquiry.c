// SPDX-License-Identifier: MIT
#include "doctor/inquiry.h"

#include <sodium.h>
#include <stdio.h>

#include "common/error.h"
#include "common/util.h"

#define ROUND_NS (WEIR_JOIN_INTERVAL_MS * NS_PER_MS)
/* XDP answers at once, so where there is little hope of it, this is long enough. */
#define SHORT_PATIENCE_NS (10 * ROUND_NS)

/* The XDP program echoes a probe that has no token. */
static const struct session stranger;

struct exchange {
	struct inquiry *inquiry;
	const struct key *key;
	uint64_t send_at_ns;
};

static void take_answer(void *context, void *packet, size_t length)
{
	struct exchange *exchange = context;
	struct inquiry *inquiry = exchange->inquiry;
	const struct weir_join *answer = packet;

	if (length != sizeof(*answer) || answer->prefix.magic != WEIR_MAGIC ||
	    answer->prefix.kind != WEIR_KIND_ANSWER || answer->nonce != inquiry->request.nonce ||
	    inquiry->answer.answer > WEIR_ANSWER_CHALLENGE)
		return;
	if (answer->answer >= WEIR_ANSWER_ADMITTED &&
	    !(exchange->key && join_is_signed(answer, exchange->key)))
		return;
	if (answer->answer == WEIR_ANSWER_CHALLENGE) {
		if (!inquiry->answer.answer)
			exchange->send_at_ns = 0;
		memcpy(inquiry->request.cookie, answer->cookie, WEIR_COOKIE_LEN);
	}
	inquiry->answer = *answer;
}

/* Without this, a socket is not told that a host is unreachable. */
static void hear_all_errors(const struct udp_socket *link, int on)
{
	if (addr_family(&link->box.addr) == AF_INET)
		setsockopt(link->socket.fd, IPPROTO_IP, IP_RECVERR, &on, sizeof(on));
	else
		setsockopt(link->socket.fd, IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof(on));
}

static void ask_controller(struct exchange *exchange, struct udp_socket *link, uint64_t deadline)
{
	const enum weir_answer enough = exchange->key ? WEIR_ANSWER_CHALLENGE : 0;
	struct inquiry *inquiry = exchange->inquiry;
	struct weir_join *request = &inquiry->request;

	hear_all_errors(link, true);
	while (inquiry->answer.answer <= enough && !inquiry->complaint && now_ns() < deadline) {
		if (now_ns() >= exchange->send_at_ns) {
			request->serial++;
			if (exchange->key)
				join_sign(request, exchange->key);
			udp_socket_send(link, &(struct iovec){ request, sizeof(*request) }, 1);
			exchange->send_at_ns = now_ns() + ROUND_NS;
		}
		udp_socket_wait(link, -1, MIN(exchange->send_at_ns, deadline));
		udp_socket_receive(link, take_answer, exchange);
		/* A full queue is only loss. */
		inquiry->complaint = link->last_errno == ENOBUFS ? 0 : link->last_errno;
	}
	hear_all_errors(link, false);
}

static void take_echo(void *context, void *packet, size_t length)
{
	const struct weir_hdr *echo = packet;

	if (packet_accept(packet, length, &stranger) && echo->prefix.kind == WEIR_KIND_ECHO)
		probe_take_echo(context, echo, length);
}

static void try_sizes(struct probe *probe, struct udp_socket *link, uint64_t deadline)
{
	while (probe->phase == PROBE_SIZE && (probe->payload || now_ns() < deadline)) {
		uint64_t next_round = now_ns() + ROUND_NS;

		probe_step(probe, link, &stranger);
		while (probe->phase == PROBE_SIZE && now_ns() < next_round) {
			udp_socket_wait(link, -1, next_round);
			udp_socket_receive(link, take_echo, probe);
		}
	}
}

void inquire(struct inquiry *inquiry, struct udp_socket *link, const char *job,
	     const struct key *key, uint64_t timeout_ns)
{
	*inquiry = (struct inquiry){
		.request = { .prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_JOIN },
			     .traits = WEIR_TRAIT_INQUIRY },
	};
	randombytes_buf(&inquiry->request.nonce, sizeof(inquiry->request.nonce));
	snprintf(inquiry->request.job_name, WEIR_NAME_LEN, "%s", job);
	ask_controller(&(struct exchange){ inquiry, key, 0 }, link, now_ns() + timeout_ns);

	probe_init(&inquiry->probe, link);
	if (inquiry->answer.answer == WEIR_ANSWER_BAD_VERSION)
		return;
	/* A running controller tells XDP of a new address within a second. */
	if (!inquiry->answer.answer || inquiry->answer.answer == WEIR_ANSWER_NO_PATH)
		timeout_ns = MIN(timeout_ns, SHORT_PATIENCE_NS);
	if (inquiry->probe.limit >= WEIR_MIN_PAYLOAD)
		try_sizes(&inquiry->probe, link, now_ns() + timeout_ns);
	inquiry->echoed = inquiry->probe.payload || probe_round_trip(link, &stranger);
}
