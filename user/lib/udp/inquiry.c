// SPDX-License-Identifier: MIT
#include "lib/udp/inquiry.h"

#include <sodium.h>

#include "common/error.h"
#include "common/handshake.h"
#include "common/util.h"
#include "lib/udp/refusal.h"

#define ROUND_NS (WEIR_JOIN_INTERVAL_MS * NS_PER_MS)
/* How long to probe if the XDP program is unlikely to be there. If it is, it answers at once. */
#define SHORT_PATIENCE_NS (10 * ROUND_NS)
#define FIREWALL_TRIES	  3

/* The XDP program echoes a probe that has no token. */
static const struct session no_session;

struct exchange {
	struct inquiry *inquiry;
	const struct key *key;
	uint64_t send_at_ns;
};

static void take_answer(void *context, void *packet, size_t length)
{
	struct exchange *exchange = context;
	struct inquiry *inquiry = exchange->inquiry;
	struct weir_join *request = &inquiry->request, *answer = packet;
	const struct answer_with_facts *both = packet;
	enum handshake_event event;

	if (inquiry->facts && length == sizeof(*both) &&
	    facts_open(inquiry->facts, &both->facts, exchange->key, request->nonce))
		length = sizeof(*answer);
	if (!handshake_is_answer(packet, length) || inquiry->answer.answer > WEIR_ANSWER_CHALLENGE)
		return;
	event = handshake_read(answer, request->nonce, request->cookie, exchange->key);
	if (event == HANDSHAKE_NEW_COOKIE)
		exchange->send_at_ns = 0;
	if (event != HANDSHAKE_IGNORED)
		inquiry->answer = *answer;
}

/* Without this, a socket is not told that a host is unreachable. */
static void hear_all_errors(const struct udp_socket *udp, int on)
{
	if (addr_family(&udp->box.addr) == AF_INET)
		setsockopt(udp->socket.fd, IPPROTO_IP, IP_RECVERR, &on, sizeof(on));
	else
		setsockopt(udp->socket.fd, IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof(on));
}

static void ask_controller(struct exchange *exchange, struct udp_socket *udp, uint64_t deadline)
{
	const enum weir_answer enough = exchange->key ? WEIR_ANSWER_CHALLENGE : 0;
	struct inquiry *inquiry = exchange->inquiry;
	struct weir_join *request = &inquiry->request;
	unsigned int stopped = 0;

	hear_all_errors(udp, true);
	while (inquiry->answer.answer <= enough && !inquiry->network_errno && now_ns() < deadline) {
		if (now_ns() >= exchange->send_at_ns) {
			handshake_sign_next(request, exchange->key);
			udp_socket_send(udp, &(struct iovec){ request, sizeof(*request) }, 1);
			exchange->send_at_ns = now_ns() + ROUND_NS;
		}
		udp_socket_wait(udp, -1, MIN(exchange->send_at_ns, deadline));
		udp_socket_receive(udp, take_answer, exchange);
		/* A full queue is only loss, and so is a firewall that stops a packet now and then.
		 */
		stopped += udp->last_errno == EPERM;
		if (udp->last_errno != ENOBUFS &&
		    (udp->last_errno != EPERM || stopped == FIREWALL_TRIES))
			inquiry->network_errno = udp->last_errno;
		udp->last_errno = 0;
	}
	hear_all_errors(udp, false);
}

static void take_echo(void *context, void *packet, size_t length)
{
	const struct weir_hdr *echo = packet;

	if (packet_accept(packet, length, &no_session) && echo->prefix.kind == WEIR_KIND_ECHO)
		probe_take_echo(context, echo, length);
}

static void try_sizes(struct probe *probe, struct udp_socket *udp, uint64_t deadline)
{
	while (probe->phase == PROBE_SIZE && (probe->payload || now_ns() < deadline)) {
		uint64_t next_round = now_ns() + ROUND_NS;

		probe_step(probe, udp, &no_session);
		while (probe->phase == PROBE_SIZE && now_ns() < next_round) {
			udp_socket_wait(udp, -1, next_round);
			udp_socket_receive(udp, take_echo, probe);
		}
	}
}

/* The caller has zeroed the inquiry, but for anything more that its request is to say. */
static void inquire_of_controller(struct inquiry *inquiry, struct udp_socket *udp, const char *job,
				  const struct key *key, uint64_t timeout_ns)
{
	__u64 nonce;

	inquiry->request.traits |= WEIR_TRAIT_INQUIRY;
	randombytes_buf(&nonce, sizeof(nonce));
	handshake_begin(&inquiry->request, nonce, job);
	ask_controller(&(struct exchange){ inquiry, key, 0 }, udp, now_ns() + timeout_ns);
}

void inquire(struct inquiry *inquiry, struct udp_socket *udp, const char *job,
	     const struct key *key, uint64_t timeout_ns)
{
	*inquiry = (struct inquiry){ 0 };
	inquire_of_controller(inquiry, udp, job, key, timeout_ns);
	probe_init(&inquiry->probe, udp);
	if (inquiry->answer.answer == WEIR_ANSWER_BAD_VERSION)
		return;
	/* A running controller tells XDP of a new address within a second. */
	if (!inquiry->answer.answer || inquiry->answer.answer == WEIR_ANSWER_NO_PATH)
		timeout_ns = MIN(timeout_ns, SHORT_PATIENCE_NS);
	if (inquiry->probe.limit >= WEIR_MIN_PAYLOAD)
		try_sizes(&inquiry->probe, udp, now_ns() + timeout_ns);
	inquiry->echoed = inquiry->probe.payload || probe_round_trip(udp, &no_session);
}

static void visit(struct inquiry *inquiry, const struct weir_endpoint *box, const char *job,
		  const struct key *key, uint64_t timeout_ns)
{
	struct udp_socket udp = { 0 };

	if (!udp_socket_open(&udp, box))
		inquire_of_controller(inquiry, &udp, job, key, timeout_ns);
	udp_socket_close(&udp);
}

struct weir_join inquiry_tell(const struct weir_endpoint *box, const struct options *options,
			      __u8 traits, uint64_t timeout_ns)
{
	struct inquiry inquiry = { .request = { .traits = traits,
						.launch = options->launch,
						.rank = options->rank,
						.size = options->size } };

	visit(&inquiry, box, options->job, &options->key, timeout_ns);
	return inquiry.answer;
}

int inquiry_get_facts(const struct weir_endpoint *box, const struct options *options,
		      uint64_t timeout_ns, struct facts *facts)
{
	struct inquiry inquiry = { .request.traits = WEIR_TRAIT_MEASURE, .facts = facts };
	const uint64_t start = now_ns();

	*facts = (struct facts){ 0 };
	visit(&inquiry, box, options->job, &options->key, timeout_ns);
	if (facts->text[0])
		return 0;
	if (inquiry.answer.answer == WEIR_ANSWER_WELCOME)
		return fail(EPROTO, "its controller does not describe it; run this release there");
	return refusal_explain(&inquiry.request, &inquiry.answer, (now_ns() - start) / NS_PER_MS,
			       inquiry.network_errno);
}

bool inquiry_finds_job(const struct weir_endpoint *box, const char *job, uint64_t timeout_ns)
{
	struct inquiry inquiry = { 0 };

	visit(&inquiry, box, job, NULL, timeout_ns);
	return inquiry_has_found_job(&inquiry.answer);
}
