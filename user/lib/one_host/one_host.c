// SPDX-License-Identifier: MIT
#include "lib/one_host/one_host.h"

#include "common/error.h"
#include "lib/base/missing_ranks.h"
#include "lib/base/suspension.h"
#include "lib/codec/combine.h"
#include "lib/one_host/host_join.h"

/*
 * A slot's state counts steps, above the number of a rank. A round has a step for each rank's
 * packet. In the next one a rank takes on the adding and names itself, and in the last it names the
 * rank whose packet is now the result. That name stays while the next round's packets come.
 */
#define STEP (1ULL << 10)
_Static_assert(HOST_MOST_RANKS <= STEP, "a slot's state can name any rank");

/* How often a rank that waits in vain looks at what has become of the others. */
#define LOOK_NS (50 * NS_PER_MS)

struct own_slot {
	uint64_t round;	 /* how many have ended */
	uint64_t filled; /* the slot's steps once it has all packets of the next */
	size_t length;	 /* of this rank's payload */
};

struct one_host {
	struct transport transport;
	struct rounds rounds;
	struct host_member member;
	atomic_uint timeout_ms, settled;
	atomic_bool is_asleep, is_woken;
	bool has_submitted, has_news; /* since the last send. News is what others may sleep for */
	struct own_slot slots[HOST_MOST_SLOTS];
	uint8_t in_flight[HOST_MOST_SLOTS]; /* the slots, in the order of their submission */
	unsigned int in_flight_count;
	uint64_t progress_ns, looked_ns, checked_ns;
	struct {
		unsigned int beats;
		uint64_t ns;
	} heard[]; /* from each rank */
};

static struct one_host *host_of(struct rounds *rounds)
{
	return (void *)rounds - offsetof(struct one_host, rounds);
}

static _Atomic uint64_t *state_of(const struct one_host *host, unsigned int slot)
{
	return &host->member.memory.header->slots[slot].state;
}

static struct weir_hdr *packet_of(const struct one_host *host, unsigned int rank, unsigned int slot)
{
	return host_memory_packet(&host->member.memory, rank, slot, host->slots[slot].round);
}

/* Below 0 while packets are missing, 0 if all are there, 1 while a rank adds them, and then more.
 */
static int64_t stage_of(const struct one_host *host, unsigned int slot, uint64_t state)
{
	return (int64_t)((state & -STEP) - host->slots[slot].filled) / (int64_t)STEP;
}

/* Makes the round's result, and returns the rank in whose packet it is. */
static unsigned int add_packets(const struct one_host *host, unsigned int slot)
{
	const unsigned int own = host->rounds.session.rank, size = host->rounds.session.size;
	const size_t length = host->slots[slot].length;
	struct weir_hdr *sum = packet_of(host, own, slot);
	struct combiner combiner;

	for (unsigned int rank = 0; (sum->route & WEIR_ROUTE_FROM) && rank < size; rank++)
		if (packet_of(host, rank, slot)->route == (WEIR_ROUTE_FROM | ROUTE_HERE))
			return rank;
	/* A result has its flags here. Ranks that a direction leaves out do not read the values. */
	sum->route = 0;
	combiner_start(&combiner, sum, length);
	for (unsigned int rank = 0; rank < size; rank++)
		if (rank != own && slot == WEIR_OPENING_SLOT)
			combine_openings(sum, packet_of(host, rank, slot), length);
		else if (rank != own)
			combiner_add(&combiner, packet_of(host, rank, slot));
	combiner_finish(&combiner);
	return own;
}

/* Adds the slot's packets if all are there and no other rank is at it. Returns the slot's state. */
static uint64_t advance(struct one_host *host, unsigned int slot)
{
	const uint64_t filled = host->slots[slot].filled;
	uint64_t state = *state_of(host, slot);

	if (stage_of(host, slot, state) ||
	    !atomic_compare_exchange_strong(state_of(host, slot), &state,
					    filled + STEP + host->rounds.session.rank))
		return state;
	state = filled + 2 * STEP + add_packets(host, slot);
	*state_of(host, slot) = state;
	host->has_news = true;
	return state;
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct weir_hdr *packet = packet_of(host_of(rounds), rounds->session.rank, slot);

	*packet = (struct weir_hdr){ .lanes = lanes };
	return packet;
}

/*
 * The rank whose packet comes last is the slowest, so it leaves data to be added by one that waits,
 * unless it gets back to the slot first. An opening is little work, and all wait for just that.
 */
static void submit(struct rounds *rounds, unsigned int slot, size_t payload_length)
{
	struct one_host *host = host_of(rounds);
	const uint64_t state = atomic_fetch_add(state_of(host, slot), STEP) + STEP;

	atomic_store_explicit(&host->member.presence.own->rounds[slot], host->slots[slot].round + 1,
			      memory_order_release);
	host->slots[slot].length = payload_length;
	host->in_flight[host->in_flight_count++] = slot;
	host->has_submitted = true;
	if (stage_of(host, slot, state))
		return;
	host->has_news = true;
	if (slot == WEIR_OPENING_SLOT)
		advance(host, slot);
}

/* Sleepers are woken once for many rounds, or those that share a core would take turns at each. */
static void send_due(struct transport *transport, uint64_t now)
{
	struct one_host *host = (struct one_host *)transport;

	host->progress_ns = host->has_submitted ? now : host->progress_ns;
	host->has_submitted = false;
	if (host->has_news)
		host_memory_wake(&host->member.memory);
	host->has_news = false;
}

static bool receive(struct transport *transport, uint64_t now, result_handler *handler,
		    void *context)
{
	struct one_host *host = (struct one_host *)transport;
	unsigned int at = 0;
	bool any = false;

	/* The handler submits more rounds. Those join the end of the list, for the next time. */
	for (unsigned int left = host->in_flight_count; left; left--) {
		const unsigned int slot = host->in_flight[at];
		const uint64_t state = advance(host, slot);
		struct own_slot *own = &host->slots[slot];
		const struct weir_hdr *hdr;

		if (stage_of(host, slot, state) < 2) {
			at++;
			continue;
		}
		hdr = packet_of(host, state % STEP, slot);
		own->round++;
		own->filled += (host->rounds.session.size + 2) * STEP;
		memmove(host->in_flight + at, host->in_flight + at + 1,
			--host->in_flight_count - at);
		handler(context, &(struct result){ slot, hdr, packet_payload(hdr), own->length });
		any = true;
	}
	host->progress_ns = any ? now : host->progress_ns;
	return any;
}

/* Whether a round in flight lacks the rank's packet, or is being added by it. */
static bool is_awaited(const struct one_host *host, unsigned int rank)
{
	for (unsigned int i = 0; i < host->in_flight_count; i++) {
		const unsigned int slot = host->in_flight[i];
		const unsigned int given = host->member.memory.ranks[rank].rounds[slot];
		const uint64_t state = *state_of(host, slot);
		const int64_t stage = stage_of(host, slot, state);

		if (stage < 0 ? (int)(given - (unsigned int)host->slots[slot].round) <= 0 :
				stage == 1 && state % STEP == rank)
			return true;
	}
	return false;
}

static enum weir_cause cause_of(struct one_host *host, unsigned int rank, bool was_suspended,
				uint64_t now)
{
	const struct rank_state *state = &host->member.memory.ranks[rank];
	const unsigned int beats = state->beats;

	if (rank_has_gone(state))
		return state->has_closed ? WEIR_CAUSE_LEFT : WEIR_CAUSE_DEAD;
	if (was_suspended || beats != host->heard[rank].beats || !host->heard[rank].ns)
		host->heard[rank].ns = now;
	host->heard[rank].beats = beats;
	return now - host->heard[rank].ns > HOST_LEASE_MS * NS_PER_MS ? WEIR_CAUSE_DEAD :
									WEIR_CAUSE_MISSING;
}

static uint64_t timeout_ns(const struct one_host *host)
{
	return host->timeout_ms * NS_PER_MS;
}

/*
 * Fails if a round waits for a rank that has gone or is overdue. A rank that finds another dead
 * closes, and may then be the one that is awaited here. So the dead are named in any case.
 */
static int look_at_ranks(struct one_host *host, uint64_t now)
{
	/* The time since the last look counts toward a lease only if this rank was looking. */
	const bool was_suspended = suspended_ns(&host->looked_ns, now);
	struct missing_ranks missing = { 0 };
	bool is_hopeless = false;

	for (unsigned int rank = 0; rank < host->rounds.session.size; rank++) {
		/* This comes first, since a rank may give its last packets and go at any moment. */
		const enum weir_cause cause = cause_of(host, rank, was_suspended, now);
		const bool awaited = is_awaited(host, rank);

		if (awaited || cause == WEIR_CAUSE_DEAD)
			missing_ranks_add(&missing, cause, rank);
		is_hopeless |= awaited && cause != WEIR_CAUSE_MISSING;
	}
	if (is_hopeless)
		return missing_ranks_explain(&missing);
	if (now - host->progress_ns < timeout_ns(host) ||
	    !named_ranks_any(missing.by_cause[WEIR_CAUSE_MISSING]))
		return 0;
	return missing_ranks_timeout(missing.by_cause[WEIR_CAUSE_MISSING], timeout_ns(host));
}

static uint64_t next_look_ns(const struct one_host *host)
{
	return MIN(MAX(host->progress_ns, host->looked_ns) + LOOK_NS,
		   host->progress_ns + timeout_ns(host));
}

static int tick(struct transport *transport, uint64_t now)
{
	struct one_host *host = (struct one_host *)transport;
	const unsigned int aborter = host->member.memory.header->aborter;
	struct missing_ranks missing;

	if (suspended_ns(&host->checked_ns, now) || host->has_submitted)
		host->progress_ns = now;
	if (!aborter)
		return now >= next_look_ns(host) ? look_at_ranks(host, now) : 0;
	missing = (struct missing_ranks){ 0 };
	missing_ranks_add(&missing, WEIR_CAUSE_ABORTED, aborter - 1);
	return missing_ranks_explain(&missing);
}

static bool has_work(const struct one_host *host)
{
	for (unsigned int i = 0; i < host->in_flight_count; i++) {
		const unsigned int slot = host->in_flight[i];
		const int64_t stage = stage_of(host, slot, *state_of(host, slot));

		if (!stage || stage > 1)
			return true;
	}
	return host->member.memory.header->aborter;
}

static bool wait_for_work(struct transport *transport, int wake_fd, uint64_t deadline_ns)
{
	struct one_host *host = (struct one_host *)transport;
	unsigned int ticket;

	(void)wake_fd;
	/* A ticket costs the next rank with news a system call, so none is taken in vain. */
	if (has_work(host))
		return false;
	host->is_asleep = true;
	ticket = host_memory_ticket(&host->member.memory);
	if (!atomic_exchange(&host->is_woken, false) && !has_work(host))
		host_memory_sleep(&host->member.memory, ticket,
				  MIN(deadline_ns, next_look_ns(host)));
	host->is_asleep = false;
	return false;
}

static void wake(struct transport *transport)
{
	struct one_host *host = (struct one_host *)transport;

	host->is_woken = true;
	if (host->is_asleep)
		host_memory_wake(&host->member.memory);
}

static unsigned int in_flight(const struct transport *transport)
{
	return ((const struct one_host *)transport)->in_flight_count;
}

static struct traffic traffic(const struct transport *transport)
{
	(void)transport;
	return (struct traffic){ 0 };
}

static void set_timeout(struct transport *transport, unsigned int timeout_ms)
{
	((struct one_host *)transport)->timeout_ms = timeout_ms;
}

/* With no box to lose, the trouble is an abort. */
static void report(struct transport *transport, struct weir_trouble trouble)
{
	const struct host_memory *memory = &((struct one_host *)transport)->member.memory;
	unsigned int none = 0;

	atomic_compare_exchange_strong(&memory->header->aborter, &none, 1 + trouble.rank);
	host_memory_wake(memory);
}

static void close_host(struct transport *transport)
{
	host_leave(&((struct one_host *)transport)->member);
	free(transport);
}

const struct host_memory *one_host_memory(const struct transport *transport)
{
	return &((const struct one_host *)transport)->member.memory;
}

static struct session describe(const struct host_memory *memory, unsigned int rank)
{
	return (struct session){ .run = memory->header->run,
				 .rank = rank,
				 .size = memory->size,
				 .payload = WEIR_MAX_PAYLOAD,
				 .window = memory->slots - 1,
				 .threads = memory->header->threads,
				 .lease_ms = HOST_LEASE_MS,
				 .is_on_one_host = true };
}

int one_host_open(struct transport **transport, const struct options *options)
{
	/* There is no standby to watch for, and no quorum under which to await an opening. */
	static const struct transport_ops ops = {
		.send = send_due,
		.receive = receive,
		.tick = tick,
		.wait = wait_for_work,
		.in_flight = in_flight,
		.traffic = traffic,

		.wake = wake,
		.set_timeout = set_timeout,
		.report = report,
		.close = close_host,
	};
	struct one_host *host = calloc(1, sizeof(*host) + options->size * sizeof(*host->heard));
	int err = host ? host_join(&host->member, options) : fail(ENOMEM, "out of memory");

	if (err) {
		if (host)
			close_host(&host->transport);
		return fail(-err, "cannot join the ranks of this host as rank %u: %s",
			    options->rank, last_error());
	}
	host->transport = (struct transport){ &ops, &host->rounds, &host->settled };
	host->rounds = (struct rounds){ describe(&host->member.memory, options->rank), prepare,
					submit, NULL };
	host->timeout_ms = options->timeout_ms;
	for (unsigned int slot = 0; slot < HOST_MOST_SLOTS; slot++)
		host->slots[slot].filled = options->size * STEP;
	*transport = &host->transport;
	return 0;
}
