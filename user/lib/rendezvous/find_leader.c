// SPDX-License-Identifier: MIT
#include "lib/rendezvous/find_leader.h"

#include "common/util.h"

#define SOCKET_KIND (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)
/* How long a name may be held by a socket that does not listen. */
#define KNOCKS 1000
/*
 * So many waits for a leader's first word. One that is stopped keeps its name, so its successors
 * meet at the next. They are counted, not timed, since this process may have been stopped as well.
 */
#define SILENT_WAITS 10
#define NAMES	     8
/* With less time than this left, a guest whose leader has timed out does not start again. */
#define WORTH_RETRYING_NS NS_PER_S

enum visit {
	VISIT_SETTLED, /* the rank leads, or has been welcomed */
	VISIT_ALONE,
	VISIT_AGAIN,
	VISIT_ELSEWHERE, /* at the next name */
};

/* A lack of these is the leader's own, where the box's refusals are everyone's. */
static bool is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -EAGAIN ||
	       err == -EFBIG;
}

static int take_last_news(const struct host_message *news, uint64_t deadline)
{
	/* That the leader has gone, or its time is up, says nothing of this rank. */
	if (now_ns() + (news->kind == HOST_MESSAGE_NEWS ? WORTH_RETRYING_NS : 0) < deadline &&
	    (!news->err || news->err == -ETIMEDOUT))
		return VISIT_AGAIN;
	if (is_shortage(news->err))
		return fail(-news->err, "rank %u, which joins for this host, failed: %s",
			    news->rank, news->text);
	return fail(-news->err ?: ETIMEDOUT, "%s", news->text);
}

/* Returns an enum visit, or fails as the leader has. */
static int follow(const struct options *options, int socket, struct welcome *welcome)
{
	struct host_message hello = { .kind = HOST_MESSAGE_HELLO, .rank = options->rank };
	struct host_message *note = &welcome->note,
			    news = { .text = "the rank that joins for this host does not answer" };
	struct pollfd readable = { socket, POLLIN, 0 };
	int err = 0;

	if (!host_message_peer_is_own_user(socket))
		return VISIT_ELSEWHERE;
	for (int waits = 0; err != -EPIPE && !news.err; waits++) {
		uint64_t now = now_ns(), deadline = options_join_deadline(options);

		if (now >= deadline)
			break;
		if (options_check_cancelled(options))
			return -ECANCELED;
		if (news.kind != HOST_MESSAGE_NEWS && waits == SILENT_WAITS)
			return VISIT_ELSEWHERE;
		if (!err)
			host_message_send(socket, &hello, -1);
		poll_until(&readable, 1, MIN(deadline, now + JOIN_PATIENCE_MS * NS_PER_MS));
		err = host_message_receive(socket, note, &welcome->memory);
		if (err)
			continue;
		if (note->kind == HOST_MESSAGE_ROLL_CALL)
			hello.roll_call = note->roll_call;
		else if (note->kind == HOST_MESSAGE_NEWS)
			news = *note;
		else
			return note->kind == HOST_MESSAGE_WELCOME ? VISIT_SETTLED : VISIT_ALONE;
	}
	return take_last_news(&news, options_join_deadline(options));
}

static int knock(const struct options *options, memory_check *memory_fits, unsigned int name,
		 struct host_group **party, struct welcome *welcome)
{
	struct sockaddr_un address;
	socklen_t length = host_message_address(options, name, &address);
	scoped_private door = { 0 };
	int visit;

	if (private_open(&door, socket(AF_UNIX, SOCKET_KIND, 0)))
		return VISIT_ALONE;
	if (!bind(door.fd, (struct sockaddr *)&address, length))
		return host_group_lead(options, &door, memory_fits, party) ?: VISIT_SETTLED;
	if (connect(door.fd, (struct sockaddr *)&address, length)) {
		sleep_ms(1);
		return VISIT_AGAIN;
	}
	visit = follow(options, door.fd, welcome);
	if (visit == VISIT_SETTLED)
		private_move(&welcome->socket, &door);
	return visit;
}

int visit_find(const struct options *options, memory_check *memory_fits, struct host_group **party,
	       struct welcome *welcome)
{
	/* Any rank may come to lead. One whose limits are too tight for that joins for itself. */
	bool shares = options->shares_memory && options->size > 1 &&
		      host_group_is_affordable(memory_fits, 2, options->boxes.count);

	*party = NULL;
	for (unsigned int name = 0; shares && name < NAMES; name++) {
		int visit = VISIT_AGAIN;

		for (int i = 0; visit == VISIT_AGAIN && i < KNOCKS; i++)
			visit = knock(options, memory_fits, name, party, welcome);
		if (visit <= VISIT_SETTLED)
			return visit;
		shares = visit != VISIT_ALONE;
	}
	return host_group_lead(options, NULL, memory_fits, party);
}
