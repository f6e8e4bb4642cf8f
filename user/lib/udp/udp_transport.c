// SPDX-License-Identifier: MIT
#include "lib/udp/udp_transport.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/base/suspension.h"
#include "lib/udp/heartbeat.h"
#include "lib/udp/join_client.h"
#include "lib/udp/probe.h"
#include "lib/udp/stall.h"
#include "lib/udp/stripes.h"

/* Rounds that have had no result for this long may be lost, rather than waiting for a rank. */
#define TROUBLE_NS (250 * NS_PER_MS)

struct network {
	struct transport transport; /* first: its functions are handed it */
	unsigned int count;	    /* of boxes joined */
	struct udp_socket links[WEIR_MAX_STRIPES];
	struct session sessions[WEIR_MAX_STRIPES];
	struct heartbeat heartbeats[WEIR_MAX_STRIPES];
	struct recheck rechecks[WEIR_MAX_STRIPES];
	uint64_t retransmissions[WEIR_MAX_STRIPES]; /* as of the last tick */
	struct stripes stripes;
	bool has_standby;
	atomic_uint timeout_ms;
	uint64_t looked_ns, watch_at_ns;
	uint64_t bytes_sent, bytes_received;
};

static void send_due(struct transport *transport, uint64_t now)
{
	struct network *network = (struct network *)transport;
	struct iovec packets[UDP_SOCKET_BATCH];

	/* A batch for each box in turn, since they share this host's link. */
	for (bool more = true; more;) {
		more = false;
		for (unsigned int i = 0; i < network->count; i++) {
			size_t count = window_take(&network->stripes.windows[i], packets,
						   UDP_SOCKET_BATCH, now);

			udp_socket_send(&network->links[i], packets, count);
			for (size_t p = 0; p < count; p++)
				network->bytes_sent += packets[p].iov_len;
			more |= count == UDP_SOCKET_BATCH;
		}
	}
}

struct reception {
	struct network *network;
	unsigned int stripe;
	uint64_t now;
	result_handler *handler;
	void *context;
};

static void take_packet(void *context, void *packet, size_t length)
{
	const struct reception *reception = context;
	struct network *network = reception->network;
	unsigned int stripe = reception->stripe;
	struct weir_hdr *hdr = packet;
	struct result result;

	/* In a tree an echo comes from the nearest box, and must not hide the silence of others. */
	if (length == sizeof(*hdr) && hdr->prefix.kind == WEIR_KIND_ECHO) {
		if (packet_accept(hdr, length, &network->sessions[stripe]))
			probe_take_recheck(&network->rechecks[stripe], &network->links[stripe], hdr,
					   reception->now);
		return;
	}
	network->bytes_received += length;
	if (stripes_receive(&network->stripes, stripe, hdr, length, reception->now, &result))
		reception->handler(reception->context, &result);
}

static bool receive(struct transport *transport, uint64_t now, result_handler *handler,
		    void *context)
{
	struct network *network = (struct network *)transport;
	bool any = false;

	for (unsigned int i = 0; i < network->count; i++) {
		struct reception reception = { network, i, now, handler, context };
		struct udp_socket *link = &network->links[i];

		any |= udp_socket_receive(link, take_packet, &reception);
		if (link->marked)
			window_note_mark(&network->stripes.windows[i]);
		network->stripes.windows[i].refused |= link->last_errno == ECONNREFUSED;
		link->marked = false;
		link->last_errno = 0;
	}
	return any;
}

static int name_box(int err, const struct weir_endpoint *box, unsigned int boxes)
{
	return err && boxes > 1 ? fail(-err, "%s (at the middlebox %s)", last_error(),
				       endpoint_text(box).text) :
				  err;
}

static bool is_idle(const struct network *network)
{
	for (unsigned int i = 0; i < network->count; i++)
		if (window_is_busy(&network->stripes.windows[i]))
			return false;
	return true;
}

/* Once a rank has gone for good there is no use in moving. */
static bool may_move(const struct network *network)
{
	for (unsigned int i = 0; i < network->count; i++)
		if (missing_ranks_is_final(&network->stripes.windows[i].gone))
			return false;
	return network->has_standby;
}

static int watch(struct transport *transport, uint64_t now)
{
	struct network *network = (struct network *)transport;
	uint64_t stopped_ns = suspended_ns(&network->looked_ns, now);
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
			/* Heartbeats repeat this, so the others follow once a partition has healed.
			 */
			transport->ops->report(transport,
					       (struct weir_trouble){ .cause = WEIR_CAUSE_MOVED });
			return name_box(err, &network->links[i].box, network->count);
		}
		if (asks)
			window_watch(&network->stripes.windows[i], now);
	}
	return 0;
}

static void recheck(struct network *network, unsigned int stripe, uint64_t now)
{
	const struct window *window = &network->stripes.windows[stripe];
	bool in_trouble = window->retransmissions != network->retransmissions[stripe] ||
			  (window_is_busy(window) && now - window->progress_ns > TROUBLE_NS);

	network->retransmissions[stripe] = window->retransmissions;
	probe_recheck(&network->rechecks[stripe], &network->links[stripe], &window->session,
		      in_trouble, now);
}

static int tick(struct transport *transport, uint64_t now)
{
	struct network *network = (struct network *)transport;
	int err = watch(transport, now);

	for (unsigned int i = 0; i < network->count && !err; i++) {
		struct window *window = &network->stripes.windows[i];

		window->timeout_ns = network->timeout_ms * NS_PER_MS;
		window_tick(window, now);
		err = stall_check(window, now);
		recheck(network, i, now);
		/* A rank that has gone is no fault of the box that said so first. */
		if (!missing_ranks_is_final(&window->gone))
			err = name_box(err, &network->links[i].box, network->count);
	}
	return err;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	const struct network *network = (struct network *)transport;

	deadline_ns = MIN(deadline_ns, may_move(network) ? network->watch_at_ns : UINT64_MAX);
	deadline_ns = MIN(deadline_ns, now_ns() + SUSPENSION_CHECK_NS);
	for (unsigned int i = 0; i < network->count; i++)
		deadline_ns = MIN(deadline_ns, window_deadline(&network->stripes.windows[i]));
	return links_wait(network->links, network->count, wake_fd, deadline_ns);
}

static unsigned int in_flight(const struct transport *transport)
{
	const struct network *network = (const struct network *)transport;
	unsigned int rounds = 0;

	for (unsigned int i = 0; i < network->count; i++)
		rounds += network->stripes.windows[i].waiting.count;
	return rounds;
}

static struct traffic traffic(const struct transport *transport)
{
	const struct network *network = (const struct network *)transport;
	struct traffic totals = { network->bytes_sent, network->bytes_received, 0 };

	for (unsigned int i = 0; i < network->count; i++)
		totals.retransmissions += network->stripes.windows[i].retransmissions;
	return totals;
}

static void settle(struct transport *transport, __u32 calls)
{
	heartbeat_settle(&((struct network *)transport)->heartbeats[0], calls);
}

static void set_timeout(struct transport *transport, unsigned int timeout_ms)
{
	((struct network *)transport)->timeout_ms = timeout_ms;
}

static void report(struct transport *transport, struct weir_trouble trouble)
{
	struct network *network = (struct network *)transport;

	for (unsigned int i = 0; i < network->count; i++)
		heartbeat_report(&network->heartbeats[i], trouble);
}

static void close_network(struct transport *transport)
{
	struct network *network = (struct network *)transport;

	for (unsigned int i = 0; i < network->count; i++) {
		heartbeat_stop(&network->heartbeats[i]);
		if (!udp_socket_is_inherited(&network->links[i]))
			member_leave(&network->links[i], &network->sessions[i]);
	}
	for (unsigned int i = 0; i < WEIR_MAX_STRIPES; i++)
		udp_socket_close(&network->links[i]);
	stripes_free(&network->stripes);
	free(network);
}

static int join_next(struct network *network, const struct options *options,
		     struct host_group *party)
{
	const struct application application = { options, party, network->count, network->sessions,
						 network->links };
	struct session *session = &network->sessions[network->count];
	struct udp_socket *link = &network->links[network->count];
	int err = udp_socket_open(link, &options->boxes.at[network->count]);

	err = err ?: member_join(link, &application, session);
	if (err)
		return err;
	network->rechecks[network->count].segments = link->segments;
	err = heartbeat_start(&network->heartbeats[network->count], link, session);
	if (err)
		member_leave(link, session);
	else
		network->count++;
	return err;
}

int udp_transport_open(struct transport **transport, const struct options *options,
		       struct host_group *party)
{
	static const struct transport_ops ops = {
		.send = send_due,
		.receive = receive,
		.tick = tick,
		.watch = watch,
		.wait = wait_for_work,
		.in_flight = in_flight,
		.traffic = traffic,
		.settle = settle,
		.set_timeout = set_timeout,
		.report = report,
		.close = close_network,
	};
	struct network *network = calloc(1, sizeof(*network));
	int err = 0;

	if (!network)
		return fail(ENOMEM, "out of memory");
	network->transport = (struct transport){ &ops, &network->stripes.rounds };
	network->has_standby = options->standby.count;
	network->timeout_ms = options->timeout_ms;
	for (unsigned int i = 0; i < options->boxes.count && !err; i++)
		err = name_box(join_next(network, options, party), &options->boxes.at[i],
			       options->boxes.count);
	err = err   ?:
		      stripes_init(&network->stripes, network->sessions, network->count,
				   options->timeout_ms);
	if (err)
		close_network(&network->transport);
	else
		*transport = &network->transport;
	return err;
}
