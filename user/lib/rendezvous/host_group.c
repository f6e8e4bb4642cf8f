// SPDX-License-Identifier: MIT
#include "lib/rendezvous/host_group.h"

#include <sys/epoll.h>

#include "common/share.h"
#include "common/util.h"

/* Besides a socket for each box: the door, the events, the memory, and a pair of sockets. */
#define LEADER_DESCRIPTORS 5
/*
 * A guest is given up after both, as the box gives up a member that stops while it joins. The news
 * shows that the leader was not stopped too.
 */
#define SILENT_NS   (3 * NS_PER_S)
#define SILENT_NEWS 10

bool host_group_is_affordable(memory_check *memory_fits, unsigned int ranks, unsigned int stripes)
{
	return memory_fits(ranks, stripes) && private_has_room(LEADER_DESCRIPTORS + stripes);
}

static void recount(struct host_group *party)
{
	party->share = (struct weir_share){ 0 };
	party->revision++;
	for (const struct guest *guest = party->guests; guest < party->guests + HOST_GROUP_MOST;
	     guest++) {
		struct weir_share one = share_of(guest->rank);

		if (guest->since)
			share_add(&party->share, &one);
	}
}

static int watch(const struct host_group *party, unsigned int place, int socket)
{
	struct epoll_event event = { EPOLLIN, { .u32 = place } };

	return epoll_ctl(party->events.fd, EPOLL_CTL_ADD, socket, &event);
}

int host_group_watch(struct host_group *party, unsigned int place)
{
	if (watch(party, place, party->guests[place].socket.fd))
		return fail_errno("cannot watch a rank of this host");
	return 0;
}

/* Closing alone leaves it among the events while a process that is being spawned has a copy. */
static void drop_socket(const struct host_group *party, struct private_fd *socket)
{
	if (socket->open && party->events.open)
		epoll_ctl(party->events.fd, EPOLL_CTL_DEL, socket->fd, NULL);
	private_close(socket);
}

static void remove_guest(struct host_group *party, struct guest *guest)
{
	bool counted = guest->since;

	drop_socket(party, &guest->socket);
	*guest = (struct guest){ 0 };
	if (counted)
		recount(party);
}

static void dismiss(struct host_group *party, struct guest *guest)
{
	host_message_send(guest->socket.fd, &(struct host_message){ .kind = HOST_MESSAGE_ALONE },
			  -1);
	remove_guest(party, guest);
}

static void hear(struct host_group *party, struct guest *guest, uint64_t now)
{
	struct host_message hello;
	int err;

	while (!(err = host_message_receive(guest->socket.fd, &hello, NULL))) {
		guest->rank = hello.rank;
		guest->answered = hello.roll_call;
		guest->heard_ns = now;
		guest->unanswered = 0;
	}
	if (err != -EAGAIN ||
	    (guest->unanswered > SILENT_NEWS && now - guest->heard_ns > SILENT_NS)) {
		remove_guest(party, guest);
	} else if (guest->heard_ns && !guest->came_ns) {
		guest->came_ns = now;
		host_message_send(guest->socket.fd,
				  &(struct host_message){ .kind = HOST_MESSAGE_NEWS,
							  .text = "its host is still gathering" },
				  -1);
	}
}

static const struct guest *holder_of(const struct host_group *party, unsigned int rank)
{
	for (unsigned int i = 0; i < HOST_GROUP_MOST; i++)
		if (party->guests[i].since && party->guests[i].rank == rank)
			return &party->guests[i];
	return NULL;
}

/*
 * A second claim to a rank waits until the first has gone, or has shown that it still runs. Then it
 * joins for itself, and the box judges between the two.
 */
static void count_in(struct host_group *party, struct guest *guest)
{
	const struct guest *holder = holder_of(party, guest->rank);

	if (!holder) {
		guest->since = party->revision + 1;
		recount(party);
	} else if (holder == party->guests || holder->heard_ns > guest->came_ns) {
		dismiss(party, guest);
	}
}

/*
 * Says whether more may be waiting. Without room for one more the door is closed, and those who
 * were at it come again, to a party that one of them leads.
 */
static bool let_in(struct host_group *party)
{
	unsigned int place = 1;
	scoped_private socket = { 0 };
	int err = private_open(&socket,
			       accept4(party->door.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	if (err == -EAGAIN)
		return false;
	if (!err && !host_message_peer_is_own_user(socket.fd))
		return true;
	while (place < HOST_GROUP_MOST && party->guests[place].socket.open)
		place++;
	if (err || place == HOST_GROUP_MOST ||
	    !host_group_is_affordable(party->memory_fits, place + 1, party->stripes) ||
	    watch(party, place, socket.fd)) {
		drop_socket(party, &party->door);
		return false;
	}
	private_move(&party->guests[place].socket, &socket);
	return true;
}

void host_group_serve(struct host_group *party)
{
	uint64_t now = now_ns();

	while (party->door.open && let_in(party))
		;
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (party->guests[i].socket.open)
			hear(party, &party->guests[i], now);
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (party->guests[i].came_ns && !party->guests[i].since)
			count_in(party, &party->guests[i]);
}

bool host_group_call_roll(struct host_group *party, unsigned int number)
{
	const struct host_message call = { .kind = HOST_MESSAGE_ROLL_CALL, .roll_call = number };
	bool complete = true;

	for (struct guest *guest = party->guests + 1; guest < party->guests + HOST_GROUP_MOST;
	     guest++) {
		if (!guest->since || guest->answered == number)
			continue;
		complete = false;
		if (guest->called != number && host_message_send(guest->socket.fd, &call, -1))
			guest->called = number;
	}
	return complete;
}

void host_group_tell(struct host_group *party, int err)
{
	for (struct guest *guest = party->guests + 1; guest < party->guests + HOST_GROUP_MOST;
	     guest++) {
		if (!guest->since)
			continue;
		host_message_send_news(guest->socket.fd, party->guests[0].rank, err);
		guest->unanswered++;
	}
}

void host_group_dismiss(struct host_group *party, uint64_t ranks, unsigned int after)
{
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++) {
		struct guest *guest = &party->guests[i];

		if (guest->since && ((share_of(guest->rank).low & ranks) || guest->since > after))
			dismiss(party, guest);
	}
}

void host_group_close_door(struct host_group *party)
{
	drop_socket(party, &party->door);
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (!party->guests[i].since)
			remove_guest(party, &party->guests[i]);
}

void host_group_free(struct host_group *party)
{
	if (!party)
		return;
	private_close(&party->door);
	for (unsigned int i = 0; i < HOST_GROUP_MOST; i++)
		private_close(&party->guests[i].socket);
	private_close(&party->events);
	free(party);
}

int host_group_lead(const struct options *options, struct private_fd *door,
		    memory_check *memory_fits, struct host_group **led)
{
	struct host_group *party = calloc(1, sizeof(*party));

	if (!party)
		return fail(ENOMEM, "out of memory");
	party->guests[0] = (struct guest){ .rank = options->rank, .since = 1 };
	party->stripes = options->boxes.count;
	party->memory_fits = memory_fits;
	recount(party);
	if (door && !private_open(&party->events, epoll_create1(EPOLL_CLOEXEC)) &&
	    !listen(door->fd, SOMAXCONN) && !watch(party, 0, door->fd))
		private_move(&party->door, door);
	*led = party;
	return 0;
}
