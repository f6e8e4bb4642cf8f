// SPDX-License-Identifier: MIT
#include "lib/shm/reducer.h"

#include <limits.h>

#include "common/ranks.h"
#include "common/threads.h"
#include "lib/base/missing_ranks.h"
#include "lib/base/suspension.h"
#include "lib/shm/host_round.h"
#include "lib/shm/reducer_ranks.h"

/* How long it goes on after the leader has closed, so that a last invalid call reaches the box. */
#define LINGER_NS (500 * NS_PER_MS)
/* Ranks do not wake it when they settle a call, so it looks this often, well within any lease. */
#define LONGEST_SLEEP_NS (SUSPENSION_CHECK_NS / 2)

struct reducer_slot {
	uint64_t arrived; /* a mask of the ranks' indexes, kept full until the result comes */
	struct host_round round;
};

struct reducer {
	struct reducer_ranks ranks;
	struct mailbox *results;
	pthread_t thread;
	uint64_t seen[HOST_GROUP_MOST]; /* how many postings it has read from each rank */
	/* How many results each has posted for, or has got without. It waits while that is more. */
	uint64_t wanted[HOST_GROUP_MOST];
	uint64_t absent; /* the ranks that have sent an absence for the next opening */
	__u16 openings;	 /* how many have ended */
	uint64_t progress_ns, timeout_ns;
	unsigned int gathering; /* slots that some ranks have filled, but not all */
	unsigned int busy;	/* those, and the slots that wait for a result */
	struct reducer_slot slots[];
};

static struct mailbox *mailbox_at(const struct reducer *reducer, unsigned int index)
{
	return region_mailbox(&reducer->ranks.region, index);
}

/* Lists the packets of the ranks that have arrived in the slot, and returns how many. */
static unsigned int list_packets(const struct reducer *reducer, unsigned int slot,
				 const struct weir_hdr **packets)
{
	unsigned int count = 0;

	for_each_rank(index, reducer->slots[slot].arrived)
		packets[count++] =
			region_packet(&reducer->ranks.region, mailbox_at(reducer, index), slot);
	return count;
}

static void note_arrival(struct reducer *reducer, unsigned int index, struct posting posting)
{
	struct reducer_slot *slot = &reducer->slots[posting.slot];

	if (!slot->arrived) {
		reducer->gathering++;
		reducer->busy++;
	}
	slot->round.length = index ? slot->round.length : posting.length;
	slot->arrived |= RANK_BIT(index);
	reducer->wanted[index]++;
}

static void take_posting(struct reducer *reducer, unsigned int index, struct posting posting)
{
	struct reducer_slot *slot = &reducer->slots[posting.slot];
	struct rounds *rounds = reducer->ranks.network->rounds;
	const uint64_t everyone = reducer->ranks.everyone;
	const struct weir_hdr *packets[HOST_GROUP_MOST];

	if (posting.slot == WEIR_OPENING_SLOT && posting.openings != reducer->openings)
		return;
	if (posting.is_absence)
		reducer->absent |= RANK_BIT(index);
	else
		note_arrival(reducer, index, posting);
	if (slot->arrived == everyone) {
		reducer->gathering--;
		host_round_send(&slot->round, rounds, posting.slot, packets,
				list_packets(reducer, posting.slot, packets));
	} else if (posting.slot == WEIR_OPENING_SLOT) {
		host_round_await(rounds, packets, list_packets(reducer, posting.slot, packets),
				 (slot->arrived | reducer->absent) == everyone);
	}
}

static void collect(struct reducer *reducer, uint64_t now)
{
	const struct region *region = &reducer->ranks.region;
	struct posting posting;

	for (unsigned int i = 0; i < region->rank_count; i++) {
		while (region_next(region, mailbox_at(reducer, i), &reducer->seen[i], &posting)) {
			reducer->progress_ns = now;
			take_posting(reducer, i, posting);
		}
	}
}

/* Under a quorum, an opening may end before all the ranks here have arrived, or any. */
static void end_round(struct reducer *reducer, unsigned int index)
{
	struct reducer_slot *slot = &reducer->slots[index];
	const uint64_t late = reducer->ranks.everyone & ~slot->arrived;

	for_each_rank(rank, late)
		reducer->wanted[rank]++;
	reducer->gathering -= slot->arrived && late;
	reducer->busy -= slot->arrived != 0;
	slot->arrived = 0;
	if (index == WEIR_OPENING_SLOT) {
		reducer->absent = 0;
		reducer->openings++;
	}
}

static void post_result(void *context, const struct result *result)
{
	struct reducer *reducer = context;
	const struct region *region = &reducer->ranks.region;
	struct weir_hdr *packet = region_packet(region, reducer->results, result->slot);
	size_t length = host_round_finish(&reducer->slots[result->slot].round, result, packet,
					  reducer->ranks.network->rounds->session.payload);

	end_round(reducer, result->slot);
	reducer->progress_ns = 0; /* serve() sets it to the time */
	region_post(region, reducer->results,
		    (struct posting){ .slot = result->slot, .length = length });
}

/* Fails if a rank here has aborted, or a slot waits for one that has gone or is overdue. */
static int check_ranks(struct reducer *reducer, bool was_suspended, uint64_t now)
{
	struct reducer_ranks *ranks = &reducer->ranks;
	uint64_t silent = reducer_ranks_silent(ranks, was_suspended, now), awaited = 0;
	bool overdue = now - reducer->progress_ns >= reducer->timeout_ns;
	int aborter = reducer_ranks_find_abort(ranks);
	struct missing_ranks missing = { 0 };

	if (aborter >= 0) {
		reducer_ranks_report(ranks, aborter);
		missing_ranks_add(&missing, WEIR_CAUSE_ABORTED, ranks->at[aborter]->rank);
		return missing_ranks_explain(&missing);
	}
	if (!reducer->gathering || !(ranks->gone || silent || overdue))
		return 0;
	for (unsigned int slot = 0; slot < ranks->region.slots; slot++)
		if (reducer->slots[slot].arrived)
			awaited |= ranks->everyone & ~reducer->slots[slot].arrived;
	if (silent & awaited)
		reducer_ranks_report(ranks, __builtin_ctzll(silent & awaited));
	for_each_rank(index, awaited) {
		struct weir_trouble trouble = reducer_ranks_trouble(ranks, index);
		bool has_gone = (ranks->gone | silent) & RANK_BIT(index);

		missing_ranks_add(&missing, has_gone ? trouble.cause : WEIR_CAUSE_MISSING,
				  trouble.rank);
	}
	if (missing_ranks_is_final(&missing))
		return missing_ranks_explain(&missing);
	if (!overdue)
		return 0;
	return missing_ranks_timeout(missing.by_cause[WEIR_CAUSE_MISSING], reducer->timeout_ns);
}

static bool has_postings(const struct reducer *reducer)
{
	for (unsigned int i = 0; i < reducer->ranks.region.rank_count; i++)
		if (reducer->seen[i] != mailbox_at(reducer, i)->posted)
			return true;
	return false;
}

/* How many calls every rank has ended. The counts wrap, so they are compared by difference. */
static __u32 least_settled(const struct reducer *reducer)
{
	__u32 least = mailbox_at(reducer, 0)->settled;

	for (unsigned int i = 1; i < reducer->ranks.region.rank_count; i++) {
		__u32 settled = mailbox_at(reducer, i)->settled;

		least = (__s32)(settled - least) < 0 ? settled : least;
	}
	return least;
}

/* Takes the shortest timeout of the ranks that wait. */
static void follow_timeouts(struct reducer *reducer)
{
	unsigned int least = UINT_MAX;

	for (unsigned int i = 0; i < reducer->ranks.region.rank_count; i++)
		if (reducer->wanted[i] > reducer->results->posted)
			least = MIN(least, mailbox_at(reducer, i)->timeout_ms);
	if (reducer->timeout_ns != least * NS_PER_MS)
		reducer->ranks.network->ops->set_timeout(reducer->ranks.network, least);
	reducer->timeout_ns = least * NS_PER_MS;
}

static void sleep_until(struct reducer *reducer, uint64_t deadline_ns)
{
	struct reducer_ranks *ranks = &reducer->ranks;
	bool woken;

	if (reducer->gathering)
		deadline_ns = MIN(deadline_ns, reducer->progress_ns + reducer->timeout_ns);
	reducer->results->asleep = true;
	woken = !has_postings(reducer) && reducer_ranks_find_abort(ranks) < 0 &&
		ranks->network->ops->wait(ranks->network, ranks->group->events.fd, deadline_ns);
	reducer->results->asleep = false;
	if (woken)
		reducer_ranks_hear(ranks);
}

/* Runs until the leader has closed, or something fails. */
static int serve(struct reducer *reducer)
{
	struct transport *network = reducer->ranks.network;
	const struct transport_ops *ops = network->ops;
	uint64_t leave_at = UINT64_MAX, checked_ns = 0;

	for (;;) {
		uint64_t now = now_ns(), sleep_ns;
		bool was_suspended = suspended_ns(&checked_ns, now);
		bool received = ops->receive(network, now, post_result, reducer);
		int err;

		reducer->ranks.region.header->beats++;
		if (was_suspended || !reducer->progress_ns)
			reducer->progress_ns = now;
		if (received)
			reducer_ranks_wake(&reducer->ranks);
		collect(reducer, now);
		follow_timeouts(reducer);
		err = check_ranks(reducer, was_suspended, now) ?:
			      (reducer->busy ? ops->tick : ops->watch)(network, now);
		if (err)
			return err;
		ops->send(network, now);
		if (reducer->ranks.gone & RANK_BIT(0))
			leave_at = MIN(leave_at, now + (reducer->busy ? LINGER_NS : 0));
		if (now >= leave_at)
			return 0;
		transport_settle(network, least_settled(reducer));
		sleep_ns = MIN(reducer->timeout_ns / REDUCER_BEATS, LONGEST_SLEEP_NS);
		sleep_until(reducer, MIN(leave_at, now + sleep_ns));
	}
}

static void *run(void *context)
{
	struct reducer *reducer = context;
	struct reducer_ranks *ranks = &reducer->ranks;
	int err = serve(reducer);

	if (err)
		reducer_ranks_fail(ranks, err);
	/* After a failure, other hosts must still hear if a rank here aborts or dies. */
	while (!(ranks->gone & RANK_BIT(0))) {
		int aborter;

		reducer->results->asleep = true;
		aborter = reducer_ranks_find_abort(ranks);
		if (aborter >= 0)
			reducer_ranks_report(ranks, aborter);
		poll_until(&(struct pollfd){ ranks->group->events.fd, POLLIN, 0 }, 1, UINT64_MAX);
		reducer_ranks_hear(ranks);
	}
	return NULL;
}

int reducer_start(struct reducer **started, struct transport *network, struct host_group *group,
		  struct group_start *start)
{
	size_t slots = 1 + network->rounds->session.window;
	struct reducer *reducer = calloc(1, sizeof(*reducer) + slots * sizeof(*reducer->slots));
	int err;

	if (!reducer)
		return fail(ENOMEM, "out of memory");
	reducer->ranks.network = network;
	reducer->ranks.group = group;
	err = reducer_ranks_open(&reducer->ranks, start);
	if (!err) {
		reducer->results = mailbox_at(reducer, reducer->ranks.region.rank_count);
		err = thread_start(&reducer->thread, "weir-reducer", run, reducer);
	}
	if (err) {
		region_unmap(&reducer->ranks.region);
		free(reducer);
		return err;
	}
	reducer_ranks_start(&reducer->ranks, start);
	*started = reducer;
	return 0;
}

void reducer_stop(struct reducer *reducer)
{
	if (!reducer)
		return;
	/* A forked child has no thread. */
	if (reducer->ranks.group->events.open)
		pthread_join(reducer->thread, NULL);
	host_group_free(reducer->ranks.group);
	reducer->ranks.network->ops->close(reducer->ranks.network);
	region_unmap(&reducer->ranks.region);
	free(reducer);
}
