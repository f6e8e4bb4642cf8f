// SPDX-License-Identifier: MIT
#include "lib/rendezvous/find_leader.h"

#include "common/util.h"

#define SOCKET_KIND (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)
/* How often a name is tried, 1 ms apart, while a socket holds it and does not listen. */
#define TRIES 1000
/*
 * How many waits a leader gets for its first message. A stopped leader keeps its name, so the ranks
 * after it meet at the next one. Waits are counted and not timed, since this process may have been
 * stopped as well.
 */
#define SILENT_WAITS 10
#define NAMES	     8
/* A rank whose leader has timed out starts again only if it has at least this long left. */
#define WORTH_RETRYING_NS NS_PER_S

enum search {
	SEARCH_DONE, /* the rank leads, or its leader has started it */
	SEARCH_ALONE,
	SEARCH_AGAIN,
	SEARCH_NEXT_NAME,
	SEARCH_LEADS_NEXT, /* a full group has handed on its socket, in place of the memory */
};

/* These errors are about the leader's own process, so they name it. Others apply to every rank. */
static bool is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -EAGAIN ||
	       err == -EFBIG;
}

static int take_last_report(const struct host_message *report, uint64_t deadline)
{
	/* A leader that has gone, or whose own time is up, is no reason for this rank to fail. */
	if (now_ns() + (report->kind == HOST_MESSAGE_REPORT ? WORTH_RETRYING_NS : 0) < deadline &&
	    (!report->err || report->err == -ETIMEDOUT))
		return SEARCH_AGAIN;
	if (is_shortage(report->err))
		return fail(-report->err, "rank %u, which joins for this host, failed: %s",
			    report->rank, report->text);
	return fail(-report->err ?: ETIMEDOUT, "%s", report->text);
}

/* Answers the leader until it has joined. Returns an enum search, or fails as the leader has. */
static int follow(const struct options *options, int socket, struct group_start *start)
{
	struct host_message hello = { .kind = HOST_MESSAGE_HELLO,
				      .rank = options->rank,
				      .threads = options->threads };
	struct host_message *message = &start->message;
	struct host_message report = {
		.text = "the rank that joins for this host does not answer"
	};
	struct pollfd readable = { socket, POLLIN, 0 };
	int err = 0;

	if (!host_message_peer_is_own_user(socket))
		return SEARCH_NEXT_NAME;
	for (int waits = 0; err != -EPIPE && !report.err; waits++) {
		uint64_t now = now_ns(), deadline = options_join_deadline(options);

		if (now >= deadline)
			break;
		if (options_check_cancelled(options))
			return -ECANCELED;
		if (report.kind != HOST_MESSAGE_REPORT && waits == SILENT_WAITS)
			return SEARCH_NEXT_NAME;
		if (!err)
			host_message_send(socket, &hello, -1);
		poll_until(&readable, 1, MIN(deadline, now + JOIN_PATIENCE_MS * NS_PER_MS));
		err = host_message_receive(socket, message, &start->memory);
		if (err)
			continue;
		if (message->kind == HOST_MESSAGE_CHECK)
			hello.check = message->check;
		else if (message->kind == HOST_MESSAGE_REPORT)
			report = *message;
		else if (message->kind == HOST_MESSAGE_LEAD)
			return start->memory.open ? SEARCH_LEADS_NEXT : SEARCH_AGAIN;
		else
			return message->kind == HOST_MESSAGE_START ? SEARCH_DONE : SEARCH_ALONE;
	}
	return take_last_report(&report, options_join_deadline(options));
}

static int try_name(const struct options *options, memory_check *memory_fits, unsigned int name,
		    struct host_group **group, struct group_start *start)
{
	struct sockaddr_un address;
	socklen_t length = host_message_address(options, name, &address);
	scoped_fork_safe_fd own = { 0 };
	int outcome;

	if (fork_safe_open(&own, socket(AF_UNIX, SOCKET_KIND, 0)))
		return SEARCH_ALONE;
	if (!bind(own.fd, (struct sockaddr *)&address, length))
		return host_group_lead(options, &own, memory_fits, group) ?: SEARCH_DONE;
	if (connect(own.fd, (struct sockaddr *)&address, length)) {
		sleep_ms(1);
		return SEARCH_AGAIN;
	}
	outcome = follow(options, own.fd, start);
	if (outcome == SEARCH_DONE)
		fork_safe_move(&start->socket, &own);
	if (outcome != SEARCH_LEADS_NEXT)
		return outcome;
	fork_safe_close(&own);
	fork_safe_move(&own, &start->memory);
	return host_group_lead(options, &own, memory_fits, group) ?: SEARCH_DONE;
}

int find_leader(const struct options *options, memory_check *memory_fits, struct host_group **group,
		struct group_start *start)
{
	/* Any rank may become the leader, so one whose limits forbid that joins for itself. */
	bool shares = options->shares_memory && options->size > 1 &&
		      host_group_is_affordable(memory_fits, 2, options->boxes.count);

	*group = NULL;
	for (unsigned int name = 0; shares && name < NAMES; name++) {
		int outcome = SEARCH_AGAIN;

		for (int i = 0; outcome == SEARCH_AGAIN && i < TRIES; i++)
			outcome = try_name(options, memory_fits, name, group, start);
		if (outcome <= SEARCH_DONE)
			return outcome;
		shares = outcome != SEARCH_ALONE;
	}
	return host_group_lead(options, NULL, memory_fits, group);
}
