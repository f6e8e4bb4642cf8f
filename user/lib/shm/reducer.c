// SPDX-License-Identifier: MIT
#include "lib/shm/reducer.h"

#include <limits.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "common/ranks.h"
#include "common/threads.h"
#include "common/util.h"
#include "lib/base/missing_ranks.h"
#include "lib/base/suspension.h"
#include "lib/codec/combine.h"
#include "lib/shm/region.h"

/* How long a call that the leader refused, and then left, may take to reach the other ranks. */
#define LINGER_NS (500 * NS_PER_MS)
/* A rank does not wake the hub to say that it has ended a call. The shortest lease is longer. */
#define LONGEST_REST_NS (SUSPENSION_CHECK_NS / 2)

struct hub_slot {
	uint64_t arrived; /* places; full until the result comes */
	size_t length;
};

struct reducer {
	struct transport *network;
	struct host_group *party;
	struct region commons;
	struct mailbox *results;
	pthread_t thread;

	struct guest *guests[HOST_GROUP_MOST]; /* by place */
	uint64_t seen[HOST_GROUP_MOST];
	struct {
		unsigned int beats;
		uint64_t ns;
	} heard[HOST_GROUP_MOST];
	uint64_t everyone, gone;
	uint64_t progress_ns, timeout_ns;
	unsigned int gathering; /* slots that some ranks have filled, and not all */
	unsigned int busy;	/* those, and the ones that wait for a result */
	struct hub_slot slots[];
};

static struct mailbox *tray_at(const struct reducer *hub, unsigned int place)
{
	return region_tray(&hub->commons, place);
}

static void forward(struct reducer *hub, unsigned int index)
{
	const struct weir_hdr *first = region_packet(&hub->commons, tray_at(hub, 0), index);
	const struct hub_slot *slot = &hub->slots[index];
	struct rounds *rounds = hub->network->rounds;
	struct weir_hdr *packet = rounds->prepare(rounds, index, first->lanes);

	packet->meta = first->meta;
	memcpy(packet_payload(packet), packet_payload(first), slot->length);
	for (unsigned int place = 1; place < hub->commons.places; place++) {
		const struct weir_hdr *more =
			region_packet(&hub->commons, tray_at(hub, place), index);

		if (index == WEIR_OPENING_SLOT)
			combine_openings(packet, more, slot->length);
		else
			combine_data(packet, more, slot->length);
	}
	rounds->submit(rounds, index, slot->length);
}

static void take_posting(struct reducer *hub, unsigned int place, struct posting posting,
			 uint64_t now)
{
	struct hub_slot *slot = &hub->slots[posting.slot];

	if (!slot->arrived) {
		hub->gathering++;
		hub->busy++;
	}
	hub->progress_ns = now;
	slot->length = place ? slot->length : posting.length;
	slot->arrived |= RANK_BIT(place);
	if (slot->arrived == hub->everyone) {
		hub->gathering--;
		forward(hub, posting.slot);
	} else if (posting.slot == WEIR_OPENING_SLOT) {
		hub->network->rounds->await_opening(hub->network->rounds);
	}
}

static void collect(struct reducer *hub, uint64_t now)
{
	struct posting posting;

	for (unsigned int place = 0; place < hub->commons.places; place++)
		while (region_next(&hub->commons, tray_at(hub, place), &hub->seen[place], &posting))
			take_posting(hub, place, posting, now);
}

static void post_result(void *context, const struct result *result)
{
	struct reducer *hub = context;
	struct weir_hdr *packet = region_packet(&hub->commons, hub->results, result->slot);
	size_t length = MIN(result->length, hub->network->rounds->session.payload);

	*packet = *result->hdr;
	memcpy(packet_payload(packet), result->payload, length);
	hub->slots[result->slot].arrived = 0;
	hub->busy--;
	hub->progress_ns = 0;
	region_post(&hub->commons, hub->results, (struct posting){ result->slot, length });
}

static void wake_ranks(struct reducer *hub)
{
	struct traffic traffic = hub->network->ops->traffic(hub->network);
	struct region_header *bulletin = hub->commons.bulletin;

	bulletin->bytes_sent = traffic.bytes_sent;
	bulletin->bytes_received = traffic.bytes_received;
	bulletin->retransmissions = traffic.retransmissions;
	for_each_rank(place, hub->everyone & ~hub->gone)
		region_wake(tray_at(hub, place), hub->guests[place]->socket.fd);
}

static struct weir_trouble trouble_at(const struct reducer *hub, unsigned int place)
{
	return (struct weir_trouble){ tray_at(hub, place)->cause % WEIR_CAUSE_MISSING,
				      hub->guests[place]->rank };
}

/* The first failure stands. It is described by last_error(). */
static void announce_failure(struct reducer *hub, int err)
{
	struct region_header *bulletin = hub->commons.bulletin;

	if (bulletin->failure)
		return;
	snprintf(bulletin->failure_text, sizeof(bulletin->failure_text), "%s", last_error());
	bulletin->failure = err;
	wake_ranks(hub);
}

/* Says whether the rank is still there. One that could not take up its welcome says why. */
static bool hear_rank(struct reducer *hub, unsigned int place)
{
	const struct guest *guest = hub->guests[place];
	struct host_message note;
	int err = host_message_receive(guest->socket.fd, &note, NULL);

	if (err || !note.err)
		return err != -EPIPE;
	tray_at(hub, place)->cause = WEIR_CAUSE_ABORTED;
	announce_failure(hub,
			 fail(ECANCELED, "rank %u could not join: %s", guest->rank, note.text));
	return false;
}

/* The box hears of the first to go. That fails others' calls only if they need this host. */
static void hear_ranks(struct reducer *hub)
{
	struct epoll_event events[HOST_GROUP_MOST];
	int count = epoll_wait(hub->party->events.fd, events, HOST_GROUP_MOST, 0);

	for (int i = 0; i < count; i++) {
		struct guest *guest = &hub->party->guests[events[i].data.u32];
		unsigned int place = 0;

		while (hub->guests[place] != guest)
			place++;
		if (hear_rank(hub, place))
			continue;
		epoll_ctl(hub->party->events.fd, EPOLL_CTL_DEL, guest->socket.fd, NULL);
		/* After a failure the ranks close, which is no news. */
		if (hub->commons.bulletin->failure ?
			    trouble_at(hub, place).cause != WEIR_CAUSE_LEFT :
			    !hub->gone)
			hub->network->ops->report(hub->network, trouble_at(hub, place));
		hub->gone |= RANK_BIT(place);
	}
}

static void suspect(const struct reducer *hub, unsigned int place, struct suspects *suspects)
{
	unsigned int rank = hub->guests[place]->rank;

	suspects_add(suspects,
		     (struct suspects){ rank < WEIR_MAX_RANKS ? RANK_BIT(rank) : 0, { rank, 1 } });
}

static uint64_t missing_places(const struct reducer *hub)
{
	uint64_t missing = 0;

	for (unsigned int i = 0; i < hub->commons.slots; i++)
		if (hub->slots[i].arrived)
			missing |= hub->everyone & ~hub->slots[i].arrived;
	return missing;
}

/* Returns the place of a rank that has aborted, or -1. */
static int find_abort(const struct reducer *hub)
{
	for (unsigned int place = 0; place < hub->commons.places; place++)
		if (tray_at(hub, place)->cause == WEIR_CAUSE_ABORTED)
			return (int)place;
	return -1;
}

/* The guests that have not run for a lease, while this process has. */
static uint64_t silent_places(struct reducer *hub, bool was_stopped, uint64_t now)
{
	uint64_t lease_ns = hub->network->rounds->session.lease_ms * NS_PER_MS, silent = 0;

	for (unsigned int place = 1; place < hub->commons.places; place++) {
		unsigned int beats = tray_at(hub, place)->beats;

		if (was_stopped || beats != hub->heard[place].beats || !hub->heard[place].ns)
			hub->heard[place].ns = now;
		hub->heard[place].beats = beats;
		if (now - hub->heard[place].ns > lease_ns)
			silent |= RANK_BIT(place);
	}
	return silent & ~hub->gone;
}

static int check_ranks(struct reducer *hub, uint64_t silent, uint64_t now)
{
	bool overdue = now - hub->progress_ns >= hub->timeout_ns;
	int aborter = find_abort(hub);
	struct missing_ranks blame = { 0 };
	uint64_t missing;

	if (aborter >= 0) {
		hub->network->ops->report(hub->network, trouble_at(hub, aborter));
		suspect(hub, aborter, &blame.by_cause[WEIR_CAUSE_ABORTED]);
		return missing_ranks_explain(&blame);
	}
	if (!hub->gathering || !(hub->gone || silent || overdue))
		return 0;
	missing = missing_places(hub);
	if (silent & missing)
		hub->network->ops->report(hub->network,
					  trouble_at(hub, __builtin_ctzll(silent & missing)));
	for_each_rank(place, missing)
		suspect(hub, place,
			&blame.by_cause[(hub->gone | silent) & RANK_BIT(place) ?
						trouble_at(hub, place).cause :
						WEIR_CAUSE_MISSING]);
	if (missing_ranks_is_final(&blame))
		return missing_ranks_explain(&blame);
	return overdue ?
		       missing_ranks_timeout(blame.by_cause[WEIR_CAUSE_MISSING], hub->timeout_ns) :
		       0;
}

static bool has_postings(const struct reducer *hub)
{
	for (unsigned int place = 0; place < hub->commons.places; place++)
		if (hub->seen[place] != tray_at(hub, place)->posted)
			return true;
	return false;
}

/* The count wraps. */
static __u32 least_settled(const struct reducer *hub)
{
	__u32 least = tray_at(hub, 0)->settled;

	for (unsigned int place = 1; place < hub->commons.places; place++) {
		__u32 settled = tray_at(hub, place)->settled;

		least = (__s32)(settled - least) < 0 ? settled : least;
	}
	return least;
}

/* The shortest of the ranks that are waiting. Each posting gets one result. */
static void follow_timeouts(struct reducer *hub)
{
	unsigned int least = UINT_MAX;

	for (unsigned int place = 0; place < hub->commons.places; place++)
		if (hub->seen[place] > hub->results->posted)
			least = MIN(least, tray_at(hub, place)->timeout_ms);
	if (hub->timeout_ns != least * NS_PER_MS)
		hub->network->ops->set_timeout(hub->network, least);
	hub->timeout_ns = least * NS_PER_MS;
}

static void rest(struct reducer *hub, uint64_t deadline_ns)
{
	bool woken;

	if (hub->gathering)
		deadline_ns = MIN(deadline_ns, hub->progress_ns + hub->timeout_ns);
	hub->results->asleep = true;
	woken = !has_postings(hub) && find_abort(hub) < 0 &&
		hub->network->ops->wait(hub->network, hub->party->events.fd, deadline_ns);
	hub->results->asleep = false;
	if (woken)
		hear_ranks(hub);
}

/* Until the leader has gone, or a failure. */
static int serve(struct reducer *hub)
{
	const struct transport_ops *ops = hub->network->ops;
	uint64_t leave_at = UINT64_MAX, looked_ns = 0;

	for (;;) {
		uint64_t now = now_ns();
		bool was_stopped = suspended_ns(&looked_ns, now);
		bool received = ops->receive(hub->network, now, post_result, hub);
		int err;

		hub->commons.bulletin->beats++;
		if (was_stopped || !hub->progress_ns)
			hub->progress_ns = now;
		if (received)
			wake_ranks(hub);
		collect(hub, now);
		follow_timeouts(hub);
		err = check_ranks(hub, silent_places(hub, was_stopped, now), now) ?:
			      (hub->busy ? ops->tick : ops->watch)(hub->network, now);
		if (err)
			return err;
		ops->send(hub->network, now);
		if (hub->gone & RANK_BIT(0))
			leave_at = MIN(leave_at, now + (hub->busy ? LINGER_NS : 0));
		if (now >= leave_at)
			return 0;
		ops->settle(hub->network, least_settled(hub));
		rest(hub,
		     MIN(leave_at, now + MIN(hub->timeout_ns / REDUCER_BEATS, LONGEST_REST_NS)));
	}
}

/* Other hosts may still be waiting, and must hear if a rank here now aborts or dies. */
static void keep_watch(struct reducer *hub)
{
	struct pollfd events = { hub->party->events.fd, POLLIN, 0 };

	while (!(hub->gone & RANK_BIT(0))) {
		int aborter;

		hub->results->asleep = true;
		aborter = find_abort(hub);
		if (aborter >= 0)
			hub->network->ops->report(hub->network, trouble_at(hub, aborter));
		poll_until(&events, 1, UINT64_MAX);
		hear_ranks(hub);
	}
}

static void *run(void *context)
{
	struct reducer *hub = context;
	int err = serve(hub);

	if (err) {
		announce_failure(hub, err);
		keep_watch(hub);
	}
	return NULL;
}

void reducer_stop(struct reducer *hub)
{
	if (!hub)
		return;
	/* A forked child has no thread. */
	if (hub->party->events.open)
		pthread_join(hub->thread, NULL);
	host_group_free(hub->party);
	hub->network->ops->close(hub->network);
	region_unmap(&hub->commons);
	free(hub);
}

static void place_guests(struct reducer *hub)
{
	unsigned int place = 0;

	hub->results = tray_at(hub, hub->commons.places);
	hub->commons.bulletin->leader = hub->party->guests[0].rank;
	for (unsigned int i = 0; i < HOST_GROUP_MOST; i++) {
		if (!hub->party->guests[i].since)
			continue;
		hub->guests[place] = &hub->party->guests[i];
		tray_at(hub, place++)->cause = WEIR_CAUSE_DEAD;
	}
}

static void welcome_guests(const struct reducer *hub, const struct welcome *own)
{
	struct host_message note = own->note;

	while (++note.place < note.places) {
		const struct guest *guest = hub->guests[note.place];

		/* One that has gone will be found to have died. */
		if (host_message_send(guest->socket.fd, &note, own->memory.fd) || errno == EPIPE ||
		    errno == ECONNRESET)
			continue;
		host_message_send_news(
			guest->socket.fd, hub->guests[0]->rank,
			fail_errno(
				"cannot be sent this host's shared memory (WEIR_SHM=0 does without)"));
		tray_at(hub, note.place)->cause = WEIR_CAUSE_ABORTED;
		shutdown(guest->socket.fd, SHUT_RDWR);
	}
}

/* The leader is a guest like the others. */
static int connect_leader(struct host_group *party, struct private_fd *own)
{
	int pair[2] = { -1, -1 };

	private_hold_forks();
	socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair);
	if (private_allow_forks(private_adopt(&party->guests[0].socket, pair[0]) ?:
					private_adopt(own, pair[1])))
		return fail_errno("cannot make a pair of sockets");
	return host_group_watch(party, 0);
}

/* All that can fail comes before the first welcome, so that the guests can still be told why. */
static int open_hub(struct reducer *hub, struct welcome *own)
{
	const struct session *session = &hub->network->rounds->session;
	int err = region_create(&hub->commons, session, hub->party->share.count, &own->memory);

	err = err ?: connect_leader(hub->party, &own->socket);
	if (err)
		return err;
	own->note = (struct host_message){ .kind = HOST_MESSAGE_WELCOME,
					   .places = hub->commons.places,
					   .session = *session };
	place_guests(hub);
	err = thread_start(&hub->thread, "weir-hub", run, hub);
	if (!err)
		welcome_guests(hub, own);
	return err;
}

int reducer_start(struct reducer **started, struct transport *network, struct host_group *party,
		  struct welcome *welcome)
{
	struct reducer *hub = calloc(1, sizeof(*hub) + (1 + network->rounds->session.window) *
							       sizeof(struct hub_slot));
	int err;

	if (!hub)
		return fail(ENOMEM, "out of memory");
	hub->network = network;
	hub->party = party;
	hub->everyone = all_ranks(party->share.count);
	err = open_hub(hub, welcome);
	if (err) {
		region_unmap(&hub->commons);
		free(hub);
		return err;
	}
	*started = hub;
	return 0;
}
