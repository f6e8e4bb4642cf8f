// SPDX-License-Identifier: MIT
#include "lib/shm/reducer_ranks.h"

#include <stdio.h>
#include <sys/epoll.h>

#include "common/ranks.h"

/* The leader talks to its reducer through a socket, as the other ranks do. */
static int connect_leader(struct host_group *group, struct fork_safe_fd *own)
{
	int pair[2] = { -1, -1 };

	forks_hold();
	socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair);
	if (forks_allow(fork_safe_adopt(&group->ranks[0].socket, pair[0]) ?:
				fork_safe_adopt(own, pair[1])))
		return fail_errno("cannot make a pair of sockets");
	return host_group_watch(group, 0);
}

int reducer_ranks_open(struct reducer_ranks *ranks, struct group_start *own)
{
	const struct session *session = &ranks->network->rounds->session;
	struct host_group *group = ranks->group;
	int err = region_create(&ranks->region, session, group->share.count, &own->memory);

	err = err ?: connect_leader(group, &own->socket);
	if (err)
		return err;
	own->message = (struct host_message){ HOST_MESSAGE_START, .count = ranks->region.rank_count,
					      .session = *session };
	ranks->everyone = all_ranks(ranks->region.rank_count);
	ranks->region.header->leader = group->ranks[0].rank;
	for (unsigned int i = 0, index = 0; i < HOST_GROUP_MOST; i++) {
		if (!group->ranks[i].since)
			continue;
		ranks->at[index] = &group->ranks[i];
		/* A rank whose socket closes before it has set another cause has died. */
		region_mailbox(&ranks->region, index++)->cause = WEIR_CAUSE_DEAD;
	}
	return 0;
}

void reducer_ranks_start(const struct reducer_ranks *ranks, const struct group_start *own)
{
	struct host_message message = own->message;

	while (++message.index < message.count) {
		int socket = ranks->at[message.index]->socket.fd;

		/* A rank that has gone already will be found to have died. */
		if (host_message_send(socket, &message, own->memory.fd) || errno == EPIPE ||
		    errno == ECONNRESET)
			continue;
		host_message_send_report(
			socket, ranks->at[0]->rank,
			fail_errno(
				"cannot be sent this host's shared memory (WEIR_SHM=0 does without)"));
		region_mailbox(&ranks->region, message.index)->cause = WEIR_CAUSE_ABORTED;
		shutdown(socket, SHUT_RDWR);
	}
}

void reducer_ranks_wake(const struct reducer_ranks *ranks)
{
	struct traffic traffic = ranks->network->ops->traffic(ranks->network);
	struct region_header *header = ranks->region.header;

	header->bytes_sent = traffic.bytes_sent;
	header->bytes_received = traffic.bytes_received;
	header->retransmissions = traffic.retransmissions;
	for_each_rank(index, ranks->everyone & ~ranks->gone)
		region_wake(region_mailbox(&ranks->region, index), ranks->at[index]->socket.fd);
}

void reducer_ranks_fail(const struct reducer_ranks *ranks, int err)
{
	struct region_header *header = ranks->region.header;

	if (header->failure)
		return;
	snprintf(header->failure_text, sizeof(header->failure_text), "%s", last_error());
	header->failure = err;
	reducer_ranks_wake(ranks);
}

struct weir_trouble reducer_ranks_trouble(const struct reducer_ranks *ranks, unsigned int index)
{
	unsigned int cause = region_mailbox(&ranks->region, index)->cause % WEIR_CAUSE_MISSING;

	return (struct weir_trouble){ cause, ranks->at[index]->rank };
}

void reducer_ranks_report(const struct reducer_ranks *ranks, unsigned int index)
{
	ranks->network->ops->report(ranks->network, reducer_ranks_trouble(ranks, index));
}

/* Says whether the rank is still there. One that could not map the region sends its reason. */
static bool hear_rank(const struct reducer_ranks *ranks, unsigned int index)
{
	const struct local_rank *local = ranks->at[index];
	struct host_message message;
	int err = host_message_receive(local->socket.fd, &message, NULL);

	if (err || !message.err)
		return err != -EPIPE;
	region_mailbox(&ranks->region, index)->cause = WEIR_CAUSE_ABORTED;
	reducer_ranks_fail(
		ranks, fail(ECANCELED, "rank %u could not join: %s", local->rank, message.text));
	return false;
}

void reducer_ranks_hear(struct reducer_ranks *ranks)
{
	struct epoll_event events[HOST_GROUP_MOST];
	int count = epoll_wait(ranks->group->events.fd, events, HOST_GROUP_MOST, 0);

	for (int i = 0; i < count; i++) {
		struct local_rank *local = &ranks->group->ranks[events[i].data.u32];
		unsigned int index = 0;

		while (ranks->at[index] != local)
			index++;
		if (hear_rank(ranks, index))
			continue;
		epoll_ctl(ranks->group->events.fd, EPOLL_CTL_DEL, local->socket.fd, NULL);
		/*
		 * The box hears of the first rank to go, and fails only the calls that still need
		 * this host. After a failure every rank closes, which is not worth telling.
		 */
		if (ranks->region.header->failure ?
			    reducer_ranks_trouble(ranks, index).cause != WEIR_CAUSE_LEFT :
			    !ranks->gone)
			reducer_ranks_report(ranks, index);
		ranks->gone |= RANK_BIT(index);
	}
}

int reducer_ranks_find_abort(const struct reducer_ranks *ranks)
{
	for (unsigned int index = 0; index < ranks->region.rank_count; index++)
		if (region_mailbox(&ranks->region, index)->cause == WEIR_CAUSE_ABORTED)
			return (int)index;
	return -1;
}

uint64_t reducer_ranks_silent(struct reducer_ranks *ranks, bool was_suspended, uint64_t now)
{
	uint64_t lease_ns = ranks->network->rounds->session.lease_ms * NS_PER_MS, silent = 0;

	for (unsigned int index = 1; index < ranks->region.rank_count; index++) {
		unsigned int beats = region_mailbox(&ranks->region, index)->beats;

		if (was_suspended || beats != ranks->heard[index].beats || !ranks->heard[index].ns)
			ranks->heard[index].ns = now;
		ranks->heard[index].beats = beats;
		if (now - ranks->heard[index].ns > lease_ns)
			silent |= RANK_BIT(index);
	}
	return silent & ~ranks->gone;
}
