// SPDX-License-Identifier: MIT
#include "lib/udp/udp_transport.h"

#include "common/error.h"
#include "lib/base/keepalive.h"
#include "lib/base/suspension.h"

#include "lib/udp/batches.h"
#include "lib/udp/join_client.h"
#include "lib/udp/probe.h"
#include "lib/udp/stall.h"
#include "lib/udp/stripes.h"

/* A report of trouble is sent so many times at once, since the process may be about to end. */
#define REPORT_COPIES 3

/* A socket from which nothing is expected is still read this often, or echoes would fill it. */
#define SWEEP_NS NS_PER_S

struct udp_transport {
	struct transport transport;
	struct boxes boxes;
	struct udp_socket sockets[WEIR_MAX_STRIPES];
	struct session sessions[WEIR_MAX_STRIPES];
	struct stripes stripes;
	bool has_standby;
	atomic_uint timeout_ms;
	uint64_t checked_ns, watch_at_ns, sweep_at_ns;
	uint64_t bytes_sent, bytes_received;

	/* Heartbeats keep the member's leases while its program is busy, and repeat any trouble. */
	struct keepalive keepalive;
	bool has_keepalive;
	_Atomic struct weir_trouble trouble; /* its cause is WEIR_CAUSES while all is well */
	atomic_uint settled;
};

/* Says whether it has sent anything. */
static bool send_turn(struct udp_transport *network, unsigned int stripe, uint64_t now)
{
	const struct window *window = &network->stripes.windows[stripe];
	struct iovec packets[UDP_SOCKET_BATCH];
	size_t most = network->boxes.count > 1 ? window->batch_slots ?: window->longest_batch :
						 UDP_SOCKET_BATCH;
	size_t count = stripes_take(&network->stripes, stripe, packets, most, now);

	network->sockets[stripe].batch_slots = window->batch_slots;
	udp_socket_send(&network->sockets[stripe], packets, count);
	for (size_t p = 0; p < count; p++)
		network->bytes_sent += packets[p].iov_len;
	return count;
}

/*
 * The boxes share this host's link, so each gets one batch in turn. Members start at different
 * boxes, or all would send to one at a time, and leave the other boxes' links idle.
 */
static void send_due(struct transport *transport, uint64_t now)
{
	struct udp_transport *network = (struct udp_transport *)transport;
	const unsigned int count = network->boxes.count;
	const unsigned int last =
		network->boxes.hosts ? network->stripes.roles.own : network->sessions->seat;

	for (bool more = true; more;) {
		more = false;
		for (unsigned int i = 1; i <= count; i++) {
			unsigned int stripe = (last + i) % count;
			const struct window *window = &network->stripes.windows[stripe];

			more |= send_turn(network, stripe, now) &&
				(window->fresh.count || window->due.count);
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

	if (length != sizeof(*hdr) || hdr->prefix.kind != WEIR_KIND_ECHO)
		network->bytes_received += length;
	for (size_t at = 0; at < length; at += step)
		if (stripes_receive(&network->stripes, stripe, packet + at, MIN(step, length - at),
				    reception->now, &result))
			reception->handler(reception->context, &result);
}

/* A small call uses only the first box, and should not pay for all the others' sockets. */
static void mute_idle(struct udp_transport *network, bool may)
{
	for (unsigned int i = 0; i < network->boxes.count; i++)
		network->sockets[i].muted = may && !stripes_expect(&network->stripes, i);
}

static bool receive(struct transport *transport, uint64_t now, result_handler *handler,
		    void *context)
{
	struct udp_transport *network = (struct udp_transport *)transport;
	const bool sweeps = now >= network->sweep_at_ns;
	bool any = false;

	network->stripes.now = now;
	network->sweep_at_ns = sweeps ? now + SWEEP_NS : network->sweep_at_ns;
	mute_idle(network, !sweeps);
	udp_sockets_check(network->sockets, network->boxes.count);
	for (unsigned int i = 0; i < network->boxes.count; i++) {
		struct reception reception = { network, i, now, handler, context };
		struct udp_socket *udp = &network->sockets[i];

		any |= udp->readable && udp_socket_receive(udp, take_packet, &reception);
		if (udp->marked)
			window_note_mark(&network->stripes.windows[i]);
		network->stripes.windows[i].refused |= udp->last_errno == ECONNREFUSED;
		udp->marked = false;
		udp->last_errno = 0;
	}
	return any;
}

static bool is_idle(const struct udp_transport *network)
{
	for (unsigned int i = 0; i < network->boxes.count; i++)
		if (window_is_busy(&network->stripes.windows[i]))
			return false;
	return true;
}

/* Once a rank has gone for good the job cannot go on, so moving to the standby is of no use. */
static bool may_move(const struct udp_transport *network)
{
	for (unsigned int i = 0; i < network->boxes.count; i++)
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

	for (unsigned int i = 0; stopped_ns && i < network->boxes.count; i++)
		window_skip(&network->stripes.windows[i], stopped_ns, now);
	if (!may_move(network))
		return 0;
	if (now >= network->watch_at_ns) {
		network->watch_at_ns = now + TRANSPORT_WATCH_NS;
		asks = is_idle(network);
	}
	for (unsigned int i = 0; i < network->boxes.count; i++) {
		const struct window *window = &network->stripes.windows[i];
		/* The standby needs the hosts' own boxes too, so it is no help if one is lost. */
		int err = i < network->boxes.hosts && !window->abandoned ?
				  0 :
				  stall_check_box(window, now);

		if (err) {
			/* Heartbeats repeat this, so the others follow once the box hears. */
			transport->ops->report(transport,
					       (struct weir_trouble){ .cause = WEIR_CAUSE_MOVED });
			return boxes_name_one(&network->boxes, i, err);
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

	for (unsigned int i = 0; i < network->boxes.count && !err; i++) {
		struct window *window = &network->stripes.windows[i];

		window->timeout_ns = network->timeout_ms * NS_PER_MS;
		window_tick(window, now);
		err = stall_check(window, now);
		/* A rank that has gone is no fault of the box that said so first. */
		if (!missing_ranks_is_final(&window->gone))
			err = boxes_name_one(&network->boxes, i, err);
	}
	return err;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	struct udp_transport *network = (struct udp_transport *)transport;

	mute_idle(network, true);
	deadline_ns = MIN(deadline_ns, may_move(network) ? network->watch_at_ns : UINT64_MAX);
	deadline_ns = MIN(deadline_ns, now_ns() + SUSPENSION_CHECK_NS);
	for (unsigned int i = 0; i < network->boxes.count; i++)
		deadline_ns = MIN(deadline_ns, window_deadline(&network->stripes.windows[i]));
	return udp_sockets_wait(network->sockets, network->boxes.count, wake_fd, deadline_ns);
}

static unsigned int in_flight(const struct transport *transport)
{
	const struct udp_transport *network = (const struct udp_transport *)transport;
	unsigned int rounds = 0;

	for (unsigned int i = 0; i < network->boxes.count; i++)
		rounds += network->stripes.windows[i].waiting.count;
	return rounds;
}

static struct traffic traffic(const struct transport *transport)
{
	const struct udp_transport *network = (const struct udp_transport *)transport;
	struct traffic totals = { network->bytes_sent, network->bytes_received, 0 };

	for (unsigned int i = 0; i < network->boxes.count; i++)
		totals.retransmissions += network->stripes.windows[i].retransmissions;
	return totals;
}

static void send_heartbeats(void *context)
{
	const struct udp_transport *network = context;
	struct weir_trouble trouble = network->trouble;
	bool well = trouble.cause == WEIR_CAUSES;
	struct weir_hdr hdr;

	for (unsigned int i = 0; i < network->boxes.count; i++) {
		packet_init(&hdr, &network->sessions[i],
			    well ? WEIR_KIND_HEARTBEAT : WEIR_KIND_ABORT);
		if (!well)
			hdr.meta.trouble = trouble;
		else if (!i)
			hdr.meta.settled = network->settled;
		packet_seal(&hdr, sizeof(hdr));
		udp_socket_send_one(&network->sockets[i], &hdr, sizeof(hdr));
	}
}

static void set_timeout(struct transport *transport, unsigned int timeout_ms)
{
	((struct udp_transport *)transport)->timeout_ms = timeout_ms;
}

static void report(struct transport *transport, struct weir_trouble trouble)
{
	struct udp_transport *network = (struct udp_transport *)transport;

	network->trouble = trouble;
	for (int copy = 0; copy < REPORT_COPIES; copy++)
		send_heartbeats(network);
}

static void close_network(struct transport *transport)
{
	struct udp_transport *network = (struct udp_transport *)transport;

	/* A forked child has neither the sockets nor the thread, and must not leave for its parent.
	 */
	if (network->sockets->socket.open) {
		if (network->has_keepalive)
			keepalive_stop(&network->keepalive);
		probe_leave(network->sockets, network->sessions, network->boxes.count);
	}
	for (unsigned int i = 0; i < network->boxes.count; i++)
		udp_socket_close(&network->sockets[i]);
	stripes_free(&network->stripes);
	free(network);
}

static int open_sockets(struct udp_transport *network)
{
	int err = 0;

	for (unsigned int i = 0; i < network->boxes.count && !err; i++)
		err = udp_socket_open_beside(&network->sockets[i], &network->boxes.at[i],
					     i ? network->sockets : NULL);
	return err;
}

static int start(struct udp_transport *network, const struct options *options,
		 const struct host_group *group)
{
	const struct stripe_roles roles = { options->boxes.hosts,
					    boxes_find(&options->boxes, &options->host_box),
					    network->has_standby || options->has_moved,
					    group->share.low & 1 };
	unsigned int lease_ms = UINT32_MAX;
	int err;

	for (unsigned int i = 0; i < network->boxes.count; i++) {
		lease_ms = MIN(lease_ms, network->sessions[i].lease_ms);
		/* All boxes' results at once, and the packets that follow, would not fit a core's
		 * cache. */
		network->sockets[i].takes_turns = network->boxes.count > 1;
	}
	err = keepalive_start(&network->keepalive, lease_ms, send_heartbeats, network);
	network->has_keepalive = !err;
	return err   ?:
		       stripes_init(&network->stripes, network->sessions, network->boxes.count,
				    roles, options->timeout_ms);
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
	int err;

	if (!network)
		return fail(ENOMEM, "out of memory");
	network->transport =
		(struct transport){ &ops, &network->stripes.rounds, &network->settled };
	network->boxes = options->boxes;
	network->has_standby = options->standby.count;
	network->timeout_ms = options->timeout_ms;
	network->trouble = (struct weir_trouble){ .cause = WEIR_CAUSES };
	err = open_sockets(network);
	err = err ?: join_boxes(options, group, network->sockets, network->sessions);
	err = err ?: start(network, options, group);
	if (err)
		close_network(&network->transport);
	else
		*transport = &network->transport;
	return err;
}
