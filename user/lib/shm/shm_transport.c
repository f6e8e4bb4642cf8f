// SPDX-License-Identifier: MIT
#include "lib/shm/shm_transport.h"

#include "common/util.h"
#include "lib/base/keepalive.h"
#include "lib/base/missing_ranks.h"
#include "lib/base/suspension.h"
#include "lib/shm/region.h"

struct shared {
	struct transport transport; /* first: its functions are handed it */
	struct rounds rounds;
	struct region commons;
	struct mailbox *own, *results;
	struct private_fd socket;
	struct reducer *hub;
	struct keepalive pulse; /* unless it has the hub */
	uint64_t seen;
	unsigned int in_flight;
	bool has_posted, hub_has_gone;
	uint64_t beats, beat_ns, looked_ns;
};

static struct shared *shared_of(struct rounds *rounds)
{
	return (void *)rounds - offsetof(struct shared, rounds);
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct shared *shared = shared_of(rounds);
	struct weir_hdr *packet = region_packet(&shared->commons, shared->own, slot);

	*packet = (struct weir_hdr){ .lanes = lanes };
	return packet;
}

static void submit(struct rounds *rounds, unsigned int slot, size_t payload_length)
{
	struct shared *shared = shared_of(rounds);

	region_post(&shared->commons, shared->own, (struct posting){ slot, payload_length });
	shared->in_flight++;
	shared->has_posted = true;
}

static void send_due(struct transport *transport, uint64_t now)
{
	struct shared *shared = (struct shared *)transport;

	if (!shared->has_posted)
		return;
	shared->has_posted = false;
	shared->beat_ns = now;
	region_wake(shared->results, shared->socket.fd);
}

static bool receive(struct transport *transport, uint64_t now, result_handler *handler,
		    void *context)
{
	struct shared *shared = (struct shared *)transport;
	uint64_t before = shared->seen, until = shared->results->posted;
	struct posting posting;

	(void)now;
	while (shared->seen < until &&
	       region_next(&shared->commons, shared->results, &shared->seen, &posting)) {
		const struct weir_hdr *hdr =
			region_packet(&shared->commons, shared->results, posting.slot);

		shared->in_flight--;
		handler(context,
			&(struct result){ posting.slot, hdr, packet_payload(hdr), posting.length });
	}
	return shared->seen != before;
}

static uint64_t timeout_ns(const struct shared *shared)
{
	return shared->own->timeout_ms * NS_PER_MS;
}

static bool has_results(const struct shared *shared)
{
	return shared->seen != shared->results->posted;
}

/* The hub times the rounds, and explains any failure. This is for when it cannot. */
static int tick(struct transport *transport, uint64_t now)
{
	struct shared *shared = (struct shared *)transport;
	const struct region_header *bulletin = shared->commons.bulletin;
	const struct suspects leader = { .one = { bulletin->leader, 1 } };
	uint64_t beats = bulletin->beats;
	int failure = bulletin->failure;
	struct missing_ranks blame = { 0 };

	if (has_results(shared))
		return 0;
	if (failure)
		return fail(-failure, "%s", bulletin->failure_text);
	if (shared->hub_has_gone) {
		blame.by_cause[region_tray(&shared->commons, 0)->cause % WEIR_CAUSE_MISSING] =
			leader;
		return missing_ranks_explain(&blame);
	}
	if (suspended_ns(&shared->looked_ns, now) || beats != shared->beats || shared->has_posted)
		shared->beat_ns = now;
	shared->beats = beats;
	if (now - shared->beat_ns > shared->rounds.session.lease_ms * NS_PER_MS) {
		blame.by_cause[WEIR_CAUSE_DEAD] = leader;
		return missing_ranks_explain(&blame);
	}
	return now - shared->beat_ns > timeout_ns(shared) ?
		       missing_ranks_timeout(leader, timeout_ns(shared)) :
		       0;
}

/* The hub watches the box. */
static int watch(struct transport *transport, uint64_t now)
{
	const struct region_header *bulletin = ((struct shared *)transport)->commons.bulletin;

	(void)now;
	return bulletin->failure == -EHOSTDOWN ? fail(EHOSTDOWN, "%s", bulletin->failure_text) : 0;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	struct shared *shared = (struct shared *)transport;
	struct pollfd fds[] = { { wake_fd, POLLIN, 0 }, { shared->socket.fd, POLLIN, 0 } };

	shared->own->asleep = true;
	if (!has_results(shared) && !shared->commons.bulletin->failure)
		poll_until(fds, ARRAY_SIZE(fds),
			   MIN(deadline_ns, now_ns() + MIN(timeout_ns(shared) / REDUCER_BEATS,
							   SUSPENSION_CHECK_NS)));
	shared->own->asleep = false;
	if (fds[1].revents && !region_drain(shared->socket.fd))
		shared->hub_has_gone = true;
	return fds[0].revents;
}

static unsigned int in_flight(const struct transport *transport)
{
	return ((const struct shared *)transport)->in_flight;
}

/* The leader reports the host's, so that the ranks' figures add up. */
static struct traffic traffic(const struct transport *transport)
{
	const struct shared *shared = (const struct shared *)transport;
	const struct region_header *bulletin = shared->commons.bulletin;

	if (!shared->hub)
		return (struct traffic){ 0 };
	return (struct traffic){ bulletin->bytes_sent, bulletin->bytes_received,
				 bulletin->retransmissions };
}

static void settle(struct transport *transport, __u32 calls)
{
	atomic_store_explicit(&((struct shared *)transport)->own->settled, calls,
			      memory_order_relaxed);
}

static void set_timeout(struct transport *transport, unsigned int timeout_ms)
{
	struct shared *shared = (struct shared *)transport;

	shared->own->timeout_ms = timeout_ms;
	region_wake(shared->results, shared->socket.fd);
}

static void report(struct transport *transport, struct weir_trouble trouble)
{
	struct shared *shared = (struct shared *)transport;

	shared->own->cause = trouble.cause;
	region_wake(shared->results, shared->socket.fd);
}

static void close_shared(struct transport *transport)
{
	struct shared *shared = (struct shared *)transport;
	unsigned int unsaid = WEIR_CAUSE_DEAD;

	if (shared->socket.open)
		atomic_compare_exchange_strong(&shared->own->cause, &unsaid, WEIR_CAUSE_LEFT);
	if (shared->socket.open && !shared->hub)
		keepalive_stop(&shared->pulse);
	private_close(&shared->socket);
	reducer_stop(shared->hub);
	region_unmap(&shared->commons);
	free(shared);
}

static void beat(void *tray)
{
	((struct mailbox *)tray)->beats++;
}

static int take_place(struct shared *shared, const struct welcome *welcome)
{
	const struct host_message *note = &welcome->note;
	int err;

	if (!shared)
		return fail(ENOMEM, "out of memory");
	if (!welcome->memory.open)
		return fail(EMFILE,
			    "cannot take this host's shared memory (WEIR_SHM=0 does without): %s",
			    strerror(EMFILE));
	err = region_map(&shared->commons, &note->session, note->places, welcome->memory.fd);
	if (err)
		return err;
	shared->own = region_tray(&shared->commons, note->place);
	shared->results = region_tray(&shared->commons, note->places);
	err = note->place ?
		      keepalive_start(&shared->pulse, note->session.lease_ms, beat, shared->own) :
		      0;
	if (err)
		region_unmap(&shared->commons);
	return err;
}

int shm_transport_open(struct transport **transport, struct welcome *welcome,
		       const struct options *options, struct reducer *hub)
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
		.close = close_shared,
	};
	struct shared *shared = calloc(1, sizeof(*shared));
	const struct host_message *note = &welcome->note;
	int err = take_place(shared, welcome);

	if (err) {
		/* The run has started with this rank in it, and would take it for dead. */
		host_message_send_news(welcome->socket.fd, options->rank, err);
		private_close(&welcome->socket);
		reducer_stop(hub);
		free(shared);
		return err;
	}
	shared->transport = (struct transport){ &ops, &shared->rounds };
	shared->rounds = (struct rounds){ note->session, prepare, submit, NULL };
	shared->rounds.session.rank = options->rank;
	shared->hub = hub;
	private_move(&shared->socket, &welcome->socket);
	shared->own->timeout_ms = options->timeout_ms;
	*transport = &shared->transport;
	return 0;
}
