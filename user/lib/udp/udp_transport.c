// SPDX-License-Identifier: MIT
#include "lib/udp/udp_transport.h"

#include "common/error.h"
#include "lib/base/keepalive.h"
#include "lib/base/suspension.h"

#include "lib/udp/batches.h"
#include "lib/udp/join_client.h"
#include "lib/udp/stall.h"
#include "lib/udp/stripes.h"

/* A report of trouble is sent so many times at once, since the process may be about to end. */
#define REPORT_COPIES 3

/* Keeps the member's lease at one box while its program is busy, and repeats any trouble. */
struct heartbeat {
	const struct udp_socket *udp;
	const struct session *session;
	_Atomic struct weir_trouble trouble; /* its cause is WEIR_CAUSES while all is well */
	atomic_uint settled;
	struct keepalive keepalive;
};

struct udp_transport {
	struct transport transport;
	unsigned int count; /* of boxes joined */
	struct udp_socket sockets[WEIR_MAX_STRIPES];
	struct session sessions[WEIR_MAX_STRIPES];
	struct heartbeat heartbeats[WEIR_MAX_STRIPES];
	struct stripes stripes;
	bool has_standby;
	atomic_uint timeout_ms;
	uint64_t checked_ns, watch_at_ns;
	uint64_t bytes_sent, bytes_received;
};

static void send_due(struct transport *transport, uint64_t now)
{
	struct udp_transport *network = (struct udp_transport *)transport;
	struct iovec packets[UDP_SOCKET_BATCH];

	/* The boxes share this host's link, so each gets one batch in turn. */
	for (bool more = true; more;) {
		more = false;
		for (unsigned int i = 0; i < network->count; i++) {
			size_t count = window_take(&network->stripes.windows[i], packets,
						   UDP_SOCKET_BATCH, now);

			network->sockets[i].batch_slots = network->stripes.windows[i].batch_slots;
			udp_socket_send(&network->sockets[i], packets, count);
			for (size_t p = 0; p < count; p++)
				network->bytes_sent += packets[p].iov_len;
			more |= count > UDP_SOCKET_BATCH - WEIR_MAX_BATCH;
		}
	}
}

struct reception {
	struct udp_transport *network;
	unsigned int stripe;
	uint64_t now;
	result_handler *handler;
	void *context;
};

static void take_packet(void *context, void *packet, size_t length)
{
	const struct reception *reception = context;
	struct udp_transport *network = reception->network;
	unsigned int stripe = reception->stripe;
	struct weir_hdr *hdr = packet;
	size_t step = packet_step(hdr, length);
	struct result result;

	/* The window sees no echoes: the nearest box's would hide the silence of one above. */
	if (length == sizeof(*hdr) && hdr->prefix.kind == WEIR_KIND_ECHO)
		return;
	network->bytes_received += length;
	for (size_t at = 0; at < length; at += step)
		if (stripes_receive(&network->stripes, stripe, packet + at, MIN(step, length - at),
				    reception->now, &result))
			reception->handler(reception->context, &result);
}

static bool receive(struct transport *transport, uint64_t now, result_handler *handler,
		    void *context)
{
	struct udp_transport *network = (struct udp_transport *)transport;
	bool any = false;

	for (unsigned int i = 0; i < network->count; i++) {
		struct reception reception = { network, i, now, handler, context };
		struct udp_socket *udp = &network->sockets[i];

		any |= udp_socket_receive(udp, take_packet, &reception);
		if (udp->marked)
			window_note_mark(&network->stripes.windows[i]);
		network->stripes.windows[i].refused |= udp->last_errno == ECONNREFUSED;
		udp->marked = false;
		udp->last_errno = 0;
	}
	return any;
}

/* With several stripes, an error must say which box it is about. */
static int name_box(int err, const struct weir_endpoint *box, unsigned int boxes)
{
	return err && boxes > 1 ? fail(-err, "%s (at the middlebox %s)", last_error(),
				       endpoint_text(box).text) :
				  err;
}

static bool is_idle(const struct udp_transport *network)
{
	for (unsigned int i = 0; i < network->count; i++)
		if (window_is_busy(&network->stripes.windows[i]))
			return false;
	return true;
}

/* Once a rank has gone for good the job cannot go on, so moving to the standby is of no use. */
static bool may_move(const struct udp_transport *network)
{
	for (unsigned int i = 0; i < network->count; i++)
		if (missing_ranks_is_final(&network->stripes.windows[i].gone) &&
		    !network->stripes.windows[i].lost_box)
			return false;
	return network->has_standby;
}

static int watch(struct transport *transport, uint64_t now)
{
	struct udp_transport *network = (struct udp_transport *)transport;
	uint64_t stopped_ns = suspended_ns(&network->checked_ns, now);
	bool asks = false;

	for (unsigned int i = 0; stopped_ns && i < network->count; i++)
		window_skip(&network->stripes.windows[i], stopped_ns, now);
	if (!may_move(network))
		return 0;
	if (now >= network->watch_at_ns) {
		network->watch_at_ns = now + TRANSPORT_WATCH_NS;
		asks = is_idle(network);
	}
	for (unsigned int i = 0; i < network->count; i++) {
		int err = stall_check_box(&network->stripes.windows[i], now);

		if (err) {
			/* Heartbeats repeat this, so the others follow once the box hears. */
			transport->ops->report(transport,
					       (struct weir_trouble){ .cause = WEIR_CAUSE_MOVED });
			return name_box(err, &network->sockets[i].box, network->count);
		}
		if (asks)
			window_watch(&network->stripes.windows[i], now);
	}
	return 0;
}

static int tick(struct transport *transport, uint64_t now)
{
	struct udp_transport *network = (struct udp_transport *)transport;
	int err = watch(transport, now);

	for (unsigned int i = 0; i < network->count && !err; i++) {
		struct window *window = &network->stripes.windows[i];

		window->timeout_ns = network->timeout_ms * NS_PER_MS;
		window_tick(window, now);
		err = stall_check(window, now);
		/* A rank that has gone is no fault of the box that said so first. */
		if (!missing_ranks_is_final(&window->gone))
			err = name_box(err, &network->sockets[i].box, network->count);
	}
	return err;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	const struct udp_transport *network = (struct udp_transport *)transport;

	deadline_ns = MIN(deadline_ns, may_move(network) ? network->watch_at_ns : UINT64_MAX);
	deadline_ns = MIN(deadline_ns, now_ns() + SUSPENSION_CHECK_NS);
	for (unsigned int i = 0; i < network->count; i++)
		deadline_ns = MIN(deadline_ns, window_deadline(&network->stripes.windows[i]));
	return udp_sockets_wait(network->sockets, network->count, wake_fd, deadline_ns);
}

static unsigned int in_flight(const struct transport *transport)
{
	const struct udp_transport *network = (const struct udp_transport *)transport;
	unsigned int rounds = 0;

	for (unsigned int i = 0; i < network->count; i++)
		rounds += network->stripes.windows[i].waiting.count;
	return rounds;
}

static struct traffic traffic(const struct transport *transport)
{
	const struct udp_transport *network = (const struct udp_transport *)transport;
	struct traffic totals = { network->bytes_sent, network->bytes_received, 0 };

	for (unsigned int i = 0; i < network->count; i++)
		totals.retransmissions += network->stripes.windows[i].retransmissions;
	return totals;
}

static void send_heartbeat(void *context)
{
	struct heartbeat *heartbeat = context;
	struct weir_trouble trouble = heartbeat->trouble;
	bool well = trouble.cause == WEIR_CAUSES;
	struct weir_hdr hdr;

	packet_init(&hdr, heartbeat->session, well ? WEIR_KIND_HEARTBEAT : WEIR_KIND_ABORT);
	if (well)
		hdr.meta.settled = heartbeat->settled;
	else
		hdr.meta.trouble = trouble;
	packet_seal(&hdr, sizeof(hdr));
	udp_socket_send_one(heartbeat->udp, &hdr, sizeof(hdr));
}

static void set_timeout(struct transport *transport, unsigned int timeout_ms)
{
	((struct udp_transport *)transport)->timeout_ms = timeout_ms;
}

static void report(struct transport *transport, struct weir_trouble trouble)
{
	struct udp_transport *network = (struct udp_transport *)transport;

	for (unsigned int i = 0; i < network->count; i++) {
		network->heartbeats[i].trouble = trouble;
		for (int copy = 0; copy < REPORT_COPIES; copy++)
			send_heartbeat(&network->heartbeats[i]);
	}
}

static void close_network(struct transport *transport)
{
	struct udp_transport *network = (struct udp_transport *)transport;

	/* A forked child has neither the sockets nor the threads, and must not leave for its
	 * parent. */
	for (unsigned int i = 0; i < network->count && network->sockets[i].socket.open; i++) {
		keepalive_stop(&network->heartbeats[i].keepalive);
		leave_box(&network->sockets[i], &network->sessions[i]);
	}
	for (unsigned int i = 0; i < WEIR_MAX_STRIPES; i++)
		udp_socket_close(&network->sockets[i]);
	stripes_free(&network->stripes);
	free(network);
}

static int join_next(struct udp_transport *network, const struct options *options,
		     struct host_group *group)
{
	const struct join_params params = { options, group, network->count, network->sessions,
					    network->sockets };
	struct session *session = &network->sessions[network->count];
	struct udp_socket *udp = &network->sockets[network->count];
	struct heartbeat *heartbeat = &network->heartbeats[network->count];
	int err = udp_socket_open(udp, &options->boxes.at[network->count]);

	err = err ?: join_box(udp, &params, session);
	if (err)
		return err;
	*heartbeat = (struct heartbeat){ udp, session,
					 .trouble = (struct weir_trouble){ .cause = WEIR_CAUSES } };
	err = keepalive_start(&heartbeat->keepalive, session->lease_ms, send_heartbeat, heartbeat);
	if (err)
		leave_box(udp, session);
	else
		network->count++;
	return err;
}

int udp_transport_open(struct transport **transport, const struct options *options,
		       struct host_group *group)
{
	static const struct transport_ops ops = {
		.send = send_due,
		.receive = receive,
		.tick = tick,
		.watch = watch,
		.wait = wait_for_work,
		.in_flight = in_flight,
		.traffic = traffic,

		.set_timeout = set_timeout,
		.report = report,
		.close = close_network,
	};
	struct udp_transport *network = calloc(1, sizeof(*network));
	int err = 0;

	if (!network)
		return fail(ENOMEM, "out of memory");
	network->transport = (struct transport){ &ops, &network->stripes.rounds,
						 &network->heartbeats[0].settled };
	network->has_standby = options->standby.count;
	network->timeout_ms = options->timeout_ms;
	for (unsigned int i = 0; i < options->boxes.count && !err; i++)
		err = name_box(join_next(network, options, group), &options->boxes.at[i],
			       options->boxes.count);
	if (!err)
		err = stripes_init(&network->stripes, network->sessions, network->count,
				   options->timeout_ms);
	if (err)
		close_network(&network->transport);
	else
		*transport = &network->transport;
	return err;
}
