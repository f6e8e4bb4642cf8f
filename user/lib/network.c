// SPDX-License-Identifier: MIT
#include "lib/network.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/heartbeat.h"
#include "lib/member.h"
#include "lib/stall.h"
#include "lib/stripes.h"

struct network {
	struct transport transport; /* first: its functions are handed it */
	unsigned int count;	    /* of boxes joined */
	struct link links[LINK_MOST];
	struct session sessions[LINK_MOST];
	struct heartbeat heartbeats[LINK_MOST];
	struct stripes stripes;
	bool has_standby;
	atomic_uint timeout_ms;
	uint64_t bytes_sent, bytes_received;
};

static void send_due(struct transport *transport, uint64_t now)
{
	struct network *network = (struct network *)transport;
	struct iovec packets[LINK_BATCH];

	/* A batch for each box in turn, since they share this host's link. */
	for (bool more = true; more;) {
		more = false;
		for (unsigned int i = 0; i < network->count; i++) {
			size_t count =
				window_take(&network->stripes.windows[i], packets, LINK_BATCH, now);

			link_send(&network->links[i], packets, count);
			for (size_t p = 0; p < count; p++)
				network->bytes_sent += packets[p].iov_len;
			more |= count == LINK_BATCH;
		}
	}
}

struct reception {
	struct network *network;
	unsigned int stripe;
	uint64_t now;
	result_taker *taker;
	void *context;
};

static void take_packet(void *context, void *packet, size_t length)
{
	const struct reception *reception = context;
	struct result result;

	reception->network->bytes_received += length;
	if (stripes_receive(&reception->network->stripes, reception->stripe, packet, length,
			    reception->now, &result))
		reception->taker(reception->context, &result);
}

static bool receive(struct transport *transport, uint64_t now, result_taker *taker, void *context)
{
	struct network *network = (struct network *)transport;
	bool any = false;

	for (unsigned int i = 0; i < network->count; i++) {
		struct reception reception = { network, i, now, taker, context };
		struct link *link = &network->links[i];

		any |= link_receive(link, take_packet, &reception);
		if (link->marked)
			window_note_mark(&network->stripes.windows[i]);
		link->marked = false;
	}
	return any;
}

static int name_box(int err, const struct weir_endpoint *box, unsigned int boxes)
{
	return err && boxes > 1 ? fail(-err, "%s (at the middlebox %s)", last_error(),
				       endpoint_text(box).text) :
				  err;
}

static int tick(struct transport *transport, uint64_t now)
{
	struct network *network = (struct network *)transport;

	for (unsigned int i = 0; i < network->count; i++) {
		struct window *window = &network->stripes.windows[i];
		int err;

		window->timeout_ns = network->timeout_ms * NS_PER_MS;
		err = network->has_standby ? stall_check_box(window, now) : 0;
		/* Heartbeats repeat this, so the other ranks follow once a partition has healed. */
		if (err)
			transport->ops->report(transport,
					       (struct weir_trouble){ .cause = WEIR_CAUSE_MOVED });
		err = err ?: window_tick(window, now);
		/* A rank that has gone is no fault of the box that said so first. */
		if (err)
			return blame_is_final(&window->gone) ?
				       err :
				       name_box(err, &network->links[i].box, network->count);
	}
	return 0;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	const struct network *network = (struct network *)transport;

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
		if (!link_is_inherited(&network->links[i]))
			member_leave(&network->links[i], &network->sessions[i]);
	}
	for (unsigned int i = 0; i < LINK_MOST; i++)
		link_close(&network->links[i]);
	stripes_free(&network->stripes);
	free(network);
}

static int join_next(struct network *network, const struct options *options, struct party *party)
{
	const struct application application = { options, party, network->count, network->sessions,
						 network->links };
	struct session *session = &network->sessions[network->count];
	struct link *link = &network->links[network->count];
	int err = link_open(link, &options->boxes.at[network->count]);

	err = err ?: member_join(link, &application, session);
	if (err)
		return err;
	err = heartbeat_start(&network->heartbeats[network->count], link, session);
	if (err)
		member_leave(link, session);
	else
		network->count++;
	return err;
}

int network_open(struct transport **transport, const struct options *options, struct party *party)
{
	static const struct transport_ops ops = {
		.send = send_due,
		.receive = receive,
		.tick = tick,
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
