// SPDX-License-Identifier: MIT
#include "lib/shm/shm_transport.h"

#include "common/util.h"
#include "lib/base/keepalive.h"
#include "lib/base/missing_ranks.h"
#include "lib/base/suspension.h"
#include "lib/shm/region.h"

struct shm_transport {
	struct transport transport;
	struct rounds rounds;
	struct region region;
	struct mailbox *own, *results;
	struct fork_safe_fd socket;
	struct reducer *reducer;    /* only in the leader */
	struct keepalive keepalive; /* only in the other ranks */
	uint64_t seen;		    /* how many results it has read */
	unsigned int in_flight;
	__u16 openings;		    /* how many of those results were openings' */
	bool has_opened, is_absent; /* what it has posted for the next one */
	bool has_posted, leader_has_gone;
	uint64_t beats, beat_ns, checked_ns; /* the reducer's count, and when it last rose */
};

static struct shm_transport *shm_of(struct rounds *rounds)
{
	return (void *)rounds - offsetof(struct shm_transport, rounds);
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct shm_transport *shm = shm_of(rounds);
	struct weir_hdr *packet = region_packet(&shm->region, shm->own, slot);

	*packet = (struct weir_hdr){ .lanes = lanes };
	return packet;
}

static void post(struct shm_transport *shm, struct posting posting)
{
	posting.openings = shm->openings;
	region_post(&shm->region, shm->own, posting);
	shm->has_posted = true;
}

static void submit(struct rounds *rounds, unsigned int slot, size_t payload_length)
{
	struct shm_transport *shm = shm_of(rounds);

	post(shm, (struct posting){ .slot = slot, .length = payload_length });
	shm->has_opened |= slot == WEIR_OPENING_SLOT;
	shm->in_flight++;
}

static void await_opening(struct rounds *rounds)
{
	struct shm_transport *shm = shm_of(rounds);

	if (!shm->is_absent && !shm->has_opened)
		post(shm, (struct posting){ .slot = WEIR_OPENING_SLOT, .is_absence = true });
	shm->is_absent = true;
}

static void send_due(struct transport *transport, uint64_t now)
{
	struct shm_transport *shm = (struct shm_transport *)transport;

	if (!shm->has_posted)
		return;
	shm->has_posted = false;
	shm->beat_ns = now;
	region_wake(shm->results, shm->socket.fd);
}

static bool receive(struct transport *transport, uint64_t now, result_handler *handler,
		    void *context)
{
	struct shm_transport *shm = (struct shm_transport *)transport;
	uint64_t before = shm->seen, until = shm->results->posted;
	struct posting posting;

	(void)now;
	while (shm->seen < until && region_next(&shm->region, shm->results, &shm->seen, &posting)) {
		const struct weir_hdr *hdr =
			region_packet(&shm->region, shm->results, posting.slot);

		shm->in_flight -= posting.slot != WEIR_OPENING_SLOT || shm->has_opened;
		if (posting.slot == WEIR_OPENING_SLOT) {
			shm->openings++;
			shm->has_opened = shm->is_absent = false;
		}
		handler(context,
			&(struct result){ posting.slot, hdr, packet_payload(hdr), posting.length });
	}
	return shm->seen != before;
}

static uint64_t timeout_ns(const struct shm_transport *shm)
{
	return shm->own->timeout_ms * NS_PER_MS;
}

static bool has_results(const struct shm_transport *shm)
{
	return shm->seen != shm->results->posted;
}

/* The reducer watches the box, and this only passes on its verdict. */
static int watch(struct transport *transport, uint64_t now)
{
	const struct region_header *header = ((struct shm_transport *)transport)->region.header;

	(void)now;
	return header->failure == -EHOSTDOWN ? fail(EHOSTDOWN, "%s", header->failure_text) : 0;
}

/* The reducer times the rounds and explains failures. This notices when it has died or stopped. */
static int tick(struct transport *transport, uint64_t now)
{
	struct shm_transport *shm = (struct shm_transport *)transport;
	const struct region_header *header = shm->region.header;
	const struct named_ranks leader = { .one = { header->leader, 1 } };
	uint64_t beats = header->beats;
	int failure = header->failure;
	struct missing_ranks missing = { 0 };

	if (has_results(shm))
		return 0;
	/* A late rank keeps its backlog when the leader has closed, until it needs a round. */
	if (!shm->in_flight)
		return watch(transport, now);
	if (failure)
		return fail(-failure, "%s", header->failure_text);
	if (shm->leader_has_gone) {
		missing.by_cause[region_mailbox(&shm->region, 0)->cause % WEIR_CAUSE_MISSING] =
			leader;
		return missing_ranks_explain(&missing);
	}
	if (suspended_ns(&shm->checked_ns, now) || beats != shm->beats || shm->has_posted)
		shm->beat_ns = now;
	shm->beats = beats;
	if (now - shm->beat_ns > shm->rounds.session.lease_ms * NS_PER_MS) {
		missing.by_cause[WEIR_CAUSE_DEAD] = leader;
		return missing_ranks_explain(&missing);
	}
	return now - shm->beat_ns > timeout_ns(shm) ?
		       missing_ranks_timeout(leader, timeout_ns(shm)) :
		       0;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	struct shm_transport *shm = (struct shm_transport *)transport;
	struct pollfd fds[] = { { wake_fd, POLLIN, 0 },
				{ shm->leader_has_gone && !shm->in_flight ? -1 : shm->socket.fd,
				  POLLIN, 0 } };

	shm->own->asleep = true;
	if (!has_results(shm) && !(shm->region.header->failure && shm->in_flight))
		poll_until(fds, ARRAY_SIZE(fds),
			   MIN(deadline_ns, now_ns() + MIN(timeout_ns(shm) / REDUCER_BEATS,
							   SUSPENSION_CHECK_NS)));
	shm->own->asleep = false;
	if (fds[1].revents && !region_clear_wakeup(shm->socket.fd))
		shm->leader_has_gone = true;
	return fds[0].revents;
}

static unsigned int in_flight(const struct transport *transport)
{
	return ((const struct shm_transport *)transport)->in_flight;
}

/* The leader reports the whole host's traffic and the others none, so that the figures add up. */
static struct traffic traffic(const struct transport *transport)
{
	const struct shm_transport *shm = (const struct shm_transport *)transport;
	const struct region_header *header = shm->region.header;

	if (!shm->reducer)
		return (struct traffic){ 0 };
	return (struct traffic){ header->bytes_sent, header->bytes_received,
				 header->retransmissions };
}

static void set_timeout(struct transport *transport, unsigned int timeout_ms)
{
	struct shm_transport *shm = (struct shm_transport *)transport;

	shm->own->timeout_ms = timeout_ms;
	region_wake(shm->results, shm->socket.fd);
}

static void report(struct transport *transport, struct weir_trouble trouble)
{
	struct shm_transport *shm = (struct shm_transport *)transport;

	shm->own->cause = trouble.cause;
	region_wake(shm->results, shm->socket.fd);
}

static void close_shm(struct transport *transport)
{
	struct shm_transport *shm = (struct shm_transport *)transport;
	unsigned int unsaid = WEIR_CAUSE_DEAD;

	if (shm->socket.open)
		atomic_compare_exchange_strong(&shm->own->cause, &unsaid, WEIR_CAUSE_LEFT);
	if (shm->socket.open && !shm->reducer)
		keepalive_stop(&shm->keepalive);
	fork_safe_close(&shm->socket);
	reducer_stop(shm->reducer);
	region_unmap(&shm->region);
	free(shm);
}

static void beat(void *mailbox)
{
	((struct mailbox *)mailbox)->beats++;
}

static int attach(struct shm_transport *shm, const struct group_start *start)
{
	const struct host_message *message = &start->message;
	int err;

	if (!shm)
		return fail(ENOMEM, "out of memory");
	if (!start->memory.open)
		return fail(EMFILE,
			    "cannot take this host's shared memory (WEIR_SHM=0 does without): %s",
			    strerror(EMFILE));
	err = region_map(&shm->region, &message->session, message->count, start->memory.fd);
	if (err)
		return err;
	shm->own = region_mailbox(&shm->region, message->index);
	shm->results = region_mailbox(&shm->region, message->count);
	err = message->index ?
		      keepalive_start(&shm->keepalive, message->session.lease_ms, beat, shm->own) :
		      0;
	if (err)
		region_unmap(&shm->region);
	return err;
}

int shm_transport_open(struct transport **transport, struct group_start *start,
		       const struct options *options, struct reducer *reducer)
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
		.close = close_shm,
	};
	struct shm_transport *shm = calloc(1, sizeof(*shm));
	const struct host_message *message = &start->message;
	int err = attach(shm, start);

	if (err) {
		/* The run has started with this rank, so the others must be told. */
		host_message_send_report(start->socket.fd, options->rank, err);
		fork_safe_close(&start->socket);
		reducer_stop(reducer);
		free(shm);
		return err;
	}
	shm->transport = (struct transport){ &ops, &shm->rounds, &shm->own->settled };
	shm->rounds = (struct rounds){ message->session, prepare, submit, await_opening };
	shm->rounds.session.rank = options->rank;
	shm->reducer = reducer;
	fork_safe_move(&shm->socket, &start->socket);
	shm->own->timeout_ms = options->timeout_ms;
	*transport = &shm->transport;
	return 0;
}
