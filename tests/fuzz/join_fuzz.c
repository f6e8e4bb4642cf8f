// SPDX-License-Identifier: MIT
/*
 * A worker that joins. The box's answers are changed and signed again, and its echoes sealed again.
 * The join must fail with a sentence, or give terms that the rest of the library can work on.
 */
#include "fuzz/fuzz.h"
#include "lib/udp/join_client.h"
#include "lib/udp/probe.h"

#define MOST_WAITING 8
#define SIZE	     4
#define RANK	     1

struct datagram {
	void *bytes;
	size_t length;
};

static struct options options;
static struct input *source;
static struct datagram waiting[MOST_WAITING];
static unsigned int waiting_count;
static uint64_t now;

MOCK(int, clock_gettime, clockid_t clock, struct timespec *time)
{
	if (!source)
		return __real_clock_gettime(clock, time);
	*time = to_timespec(now += NS_PER_US);
	return 0;
}

MOCK(unsigned int, udp_socket_max_payload, const struct udp_socket *udp)
{
	return WEIR_MIN_PAYLOAD + WEIR_PAYLOAD_STEP;
}

MOCK(unsigned int, udp_socket_capacity, const struct udp_socket *udp, int buffer,
     unsigned int payload)
{
	return 100;
}

static void enqueue(const void *bytes, size_t length)
{
	if (waiting_count == MOST_WAITING)
		return;
	waiting[waiting_count] = (struct datagram){ malloc(length), length };
	memcpy(waiting[waiting_count++].bytes, bytes, length);
}

static struct join_clock join_clock;

static void answer_join(const struct weir_join *request)
{
	struct weir_join answer = *request;

	answer.prefix.kind = WEIR_KIND_ANSWER;
	answer.answer = request->payload ? WEIR_ANSWER_RUNNING : WEIR_ANSWER_ADMITTED;
	answer.answer = request->cookie[0] ? answer.answer : WEIR_ANSWER_CHALLENGE;
	answer.answer = input_below(source, 64) ?: answer.answer;
	answer.cookie[0] = answer.token = answer.result_token = answer.epoch = 1;
	answer.seat = RANK;
	answer.copied_burst = answer.burst;
	answer.lease_ms = 60000;
	input_patch(source, &answer, sizeof(answer));
	join_mask_tokens(&answer, &options.key);
	join_sign(&answer, &options.key);
	enqueue(&answer,
		sizeof(answer) - input_below(source, 2) * input_below(source, sizeof(answer)));
}

static void echo(const void *bytes, size_t length)
{
	struct {
		struct weir_hdr hdr;
		__u8 payload[2 * WEIR_MAX_PAYLOAD];
	} packet = { 0 };

	memcpy(&packet, bytes, length);
	packet.hdr.prefix.kind = WEIR_KIND_ECHO;
	if (input_below(source, 2))
		length = WEIR_LINE * (1 + input_below(source, sizeof(packet) / WEIR_LINE));
	input_patch(source, &packet.hdr, sizeof(packet.hdr));
	packet_seal(&packet.hdr, length);
	enqueue(&packet, length);
}

MOCK(void, udp_socket_send_one, const struct udp_socket *udp, const void *packet, size_t length)
{
	const struct weir_prefix *prefix = packet;

	if (prefix->kind == WEIR_KIND_JOIN)
		answer_join(packet);
	else
		echo(packet, length);
}

MOCK(void, udp_socket_send, struct udp_socket *udp, const struct iovec *packets, size_t count)
{
	for (size_t i = 0; i < count; i++)
		__wrap_udp_socket_send_one(udp, packets[i].iov_base, packets[i].iov_len);
}

MOCK(bool, udp_sockets_wait, const struct udp_socket *sockets, unsigned int count, int wake_fd,
     uint64_t deadline_ns)
{
	now = waiting_count ? now + NS_PER_MS : MAX(now, deadline_ns);
	return false;
}

static void drain(udp_socket_receiver *receiver, void *context)
{
	for (unsigned int i = 0; i < waiting_count; i++) {
		if (receiver)
			receiver(context, waiting[i].bytes, waiting[i].length);
		free(waiting[i].bytes);
	}
	waiting_count = 0;
}

MOCK(bool, udp_socket_receive, struct udp_socket *udp, udp_socket_receiver *receiver, void *context)
{
	bool any = waiting_count;

	drain(receiver, context);
	return any;
}

static void check_terms(const struct session *session)
{
	require(session->payload >= WEIR_MIN_PAYLOAD && session->payload <= WEIR_MAX_PAYLOAD &&
		session->payload % WEIR_PAYLOAD_STEP == 0);
	require(session->window && session->burst && session->copied_burst);
	require(session->seat < WEIR_MAX_RANKS && session->shape <= WEIR_SHAPE_TREE);
	require(session->shape != WEIR_SHAPE_FLAT || session->seat == RANK);
	require(session->threads <= WEIR_MAX_THREADS);
	require(session->lease_ms >= WEIR_HEARTBEAT_MS);
}

void fuzz(struct input *input)
{
	const struct weir_comm_opts opts = {
		sizeof(opts), "198.18.0.254", "job", "key", RANK, SIZE, .join_timeout_ms = 6000
	};
	struct host_group *group;
	struct udp_socket udp = { 0 };
	struct session session = { 0 };
	int err;

	require(!options_resolve(&options, &opts));
	require(!host_group_lead(&options, NULL, NULL, &group));
	source = input;
	now = NS_PER_S;
	join_clock =
		(struct join_clock){ .deadline_ns = now + options.join_timeout_ms * NS_PER_MS };
	options.join_clock = &join_clock;
	err = join_boxes(&options, group, &udp, &session);
	require(is_explained(err));
	if (err)
		probe_leave(&udp, &session, 1);
	source = NULL;
	if (!err)
		check_terms(&session);
	drain(NULL, NULL);
	host_group_free(group);
}
