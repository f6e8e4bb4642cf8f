// SPDX-License-Identifier: MIT
#include "lib/rendezvous/host_group.h"

#include <sys/epoll.h>

#include "common/ranks.h"
#include "common/share.h"
#include "common/util.h"

/* Besides a socket for each box: the listening one, the epoll, the memory, and a socket pair. */
#define LEADER_DESCRIPTORS 5
/*
 * A rank is dropped after this time and this many unanswered reports, as the box drops a member
 * that stops while it joins. Counting reports shows that the leader was not suspended too.
 */
#define SILENT_NS      (3 * NS_PER_S)
#define SILENT_REPORTS 10
#define REPORT_GAP_NS  ((JOIN_PATIENCE_MS - WEIR_JOIN_INTERVAL_MS) * NS_PER_MS)

bool host_group_is_affordable(memory_check *memory_fits, unsigned int ranks, unsigned int stripes)
{
	return memory_fits(ranks, stripes) && has_free_descriptors(LEADER_DESCRIPTORS + stripes);
}

static void recount(struct host_group *group)
{
	group->share = (struct weir_share){ 0 };
	group->revision++;
	for (unsigned int i = 0; i < HOST_GROUP_MOST; i++) {
		struct weir_share one = share_of(group->ranks[i].rank);

		if (group->ranks[i].since)
			share_add(&group->share, &one);
	}
}

static int watch(const struct host_group *group, unsigned int index, int socket)
{
	struct epoll_event event = { EPOLLIN, { .u32 = index } };

	return epoll_ctl(group->events.fd, EPOLL_CTL_ADD, socket, &event);
}

int host_group_watch(struct host_group *group, unsigned int index)
{
	if (watch(group, index, group->ranks[index].socket.fd))
		return fail_errno("cannot watch a rank of this host");
	return 0;
}

/* Closing alone would leave it in the epoll while a process that is being spawned has a copy. */
static void drop_socket(const struct host_group *group, struct fork_safe_fd *socket)
{
	if (socket->open && group->events.open)
		epoll_ctl(group->events.fd, EPOLL_CTL_DEL, socket->fd, NULL);
	fork_safe_close(socket);
}

static void remove_rank(struct host_group *group, struct local_rank *local)
{
	bool counted = local->since;

	drop_socket(group, &local->socket);
	*local = (struct local_rank){ 0 };
	if (counted)
		recount(group);
}

static void split_off(struct host_group *group, struct local_rank *local)
{
	host_message_send(local->socket.fd, &(struct host_message){ .kind = HOST_MESSAGE_ALONE },
			  -1);
	remove_rank(group, local);
}

static void hear(struct host_group *group, struct local_rank *local, bool is_ready, uint64_t now)
{
	struct host_message hello;
	int err = -EAGAIN;

	while (is_ready && !(err = host_message_receive(local->socket.fd, &hello, NULL))) {
		local->rank = hello.rank;
		local->threads = hello.threads;
		local->answered = hello.check;
		local->heard_ns = now;
		local->unanswered = 0;
	}
	if (err != -EAGAIN ||
	    (local->unanswered > SILENT_REPORTS && now - local->heard_ns > SILENT_NS)) {
		remove_rank(group, local);
	} else if (local->heard_ns && !local->came_ns) {
		local->came_ns = now;
		host_message_send(local->socket.fd,
				  &(struct host_message){ .kind = HOST_MESSAGE_REPORT,
							  .text = "its host is still gathering" },
				  -1);
	}
}

static const struct local_rank *holder_of(const struct host_group *group, unsigned int rank)
{
	for (unsigned int i = 0; i < HOST_GROUP_MOST; i++)
		if (group->ranks[i].since && group->ranks[i].rank == rank)
			return &group->ranks[i];
	return NULL;
}

/*
 * If two processes claim one rank, the second waits until the first has gone or has shown that it
 * still runs. In that case the second joins for itself, and the box decides between the two.
 */
static void count_in(struct host_group *group, struct local_rank *local)
{
	const struct local_rank *holder = holder_of(group, local->rank);

	if (!holder) {
		local->since = group->revision + 1;
		recount(group);
	} else if (holder == group->ranks || holder->heard_ns > local->came_ns) {
		split_off(group, local);
	}
}

/*
 * Says whether more may be waiting. A full group hands its listening socket to the next rank, and
 * with it all that still wait there. If it only closed it, each of those would have to try again
 * for every group. They do that if the leader runs short of something.
 */
static bool accept_rank(struct host_group *group)
{
	unsigned int index = 1;
	scoped_fork_safe_fd socket = { 0 };
	int err = fork_safe_open(
		&socket, accept4(group->listening.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	if (err == -EAGAIN)
		return false;
	if (!err && !host_message_peer_is_own_user(socket.fd))
		return true;
	while (index < HOST_GROUP_MOST && group->ranks[index].socket.open)
		index++;
	if (!err && index == HOST_GROUP_MOST &&
	    !host_message_send(socket.fd, &(struct host_message){ .kind = HOST_MESSAGE_LEAD },
			       group->listening.fd) &&
	    errno == EPIPE)
		return true;
	if (err || index == HOST_GROUP_MOST ||
	    !host_group_is_affordable(group->memory_fits, index + 1, group->stripes) ||
	    watch(group, index, socket.fd)) {
		drop_socket(group, &group->listening);
		return false;
	}
	fork_safe_move(&group->ranks[index].socket, &socket);
	return true;
}

/* A mask of the indexes whose sockets can be read. */
static uint64_t find_ready(const struct host_group *group)
{
	struct epoll_event events[HOST_GROUP_MOST];
	int count =
		group->events.open ? epoll_wait(group->events.fd, events, HOST_GROUP_MOST, 0) : 0;
	uint64_t ready = 0;

	for (int i = 0; i < count; i++)
		ready |= RANK_BIT(events[i].data.u32);
	return ready;
}

void host_group_serve(struct host_group *group)
{
	uint64_t now = now_ns(), ready;

	while (group->listening.open && accept_rank(group))
		;
	ready = find_ready(group);
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (group->ranks[i].socket.open)
			hear(group, &group->ranks[i], ready & RANK_BIT(i), now);
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (group->ranks[i].came_ns && !group->ranks[i].since)
			count_in(group, &group->ranks[i]);
}

bool host_group_all_answered(struct host_group *group, unsigned int number)
{
	const struct host_message call = { .kind = HOST_MESSAGE_CHECK, .check = number };
	bool complete = true;

	for (struct local_rank *local = group->ranks + 1; local < group->ranks + HOST_GROUP_MOST;
	     local++) {
		if (!local->since || local->answered == number)
			continue;
		complete = false;
		if (local->asked != number && host_message_send(local->socket.fd, &call, -1))
			local->asked = number;
	}
	return complete;
}

void host_group_report(struct host_group *group, int err)
{
	uint64_t now = now_ns();

	if (!err && now < group->report_at_ns)
		return;
	group->report_at_ns = now + REPORT_GAP_NS;
	for (struct local_rank *local = group->ranks + 1; local < group->ranks + HOST_GROUP_MOST;
	     local++) {
		if (!local->since)
			continue;
		host_message_send_report(local->socket.fd, group->ranks[0].rank, err);
		local->unanswered++;
	}
}

void host_group_split_off(struct host_group *group, uint64_t ranks, unsigned int after)
{
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++) {
		struct local_rank *local = &group->ranks[i];

		if (local->since && ((share_of(local->rank).low & ranks) || local->since > after))
			split_off(group, local);
	}
}

void host_group_stop_accepting(struct host_group *group)
{
	drop_socket(group, &group->listening);
	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (!group->ranks[i].since)
			remove_rank(group, &group->ranks[i]);
}

void host_group_free(struct host_group *group)
{
	if (!group)
		return;
	fork_safe_close(&group->listening);
	for (unsigned int i = 0; i < HOST_GROUP_MOST; i++)
		fork_safe_close(&group->ranks[i].socket);
	fork_safe_close(&group->events);
	free(group);
}

int host_group_lead(const struct options *options, struct fork_safe_fd *listening,
		    memory_check *memory_fits, struct host_group **led)
{
	struct host_group *group = calloc(1, sizeof(*group));

	if (!group)
		return fail(ENOMEM, "out of memory");
	group->ranks[0] = (struct local_rank){ .rank = options->rank, .since = 1 };
	group->stripes = options->boxes.count;
	group->memory_fits = memory_fits;
	recount(group);
	if (listening && !fork_safe_open(&group->events, epoll_create1(EPOLL_CLOEXEC)) &&
	    !listen(listening->fd, SOMAXCONN) && !watch(group, 0, listening->fd))
		fork_safe_move(&group->listening, listening);
	*led = group;
	return 0;
}
