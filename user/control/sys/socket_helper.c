// SPDX-License-Identifier: MIT
#include "control/sys/socket_helper.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "common/descriptor.h"
#include "common/error.h"
#include "common/util.h"
#include "control/sys/sockets.h"
#include "layout.h"

/* The controller holds the state's lock while it waits. */
#define PATIENCE_S 20

/* A positive result is followed by that many messages, each with a descriptor. */
struct answer {
	int result;
	char why[ERROR_LEN];
};

static int line = -1;

static void send_answer(int result)
{
	struct answer answer = { .result = result };

	snprintf(answer.why, sizeof(answer.why), "%s", last_error());
	send(line, &answer, sizeof(answer), MSG_NOSIGNAL);
}

/* What it inherited would keep the state locked, and the controller's ports and pipes open. */
static void cut_loose(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_NAME, "weir-sockets");
	line = dup2(line, 0);
	closefrom(1);
}

static __attribute__((noreturn)) void be_agent(int (*confine)(void))
{
	struct weir_endpoint endpoint;
	int fds[WEIR_MAX_QUEUES], err;

	cut_loose();
	err = confine();
	send_answer(err);
	while (!err && recv(line, &endpoint, sizeof(endpoint), 0) == sizeof(endpoint)) {
		int count = sockets_open(&endpoint, fds, WEIR_MAX_QUEUES);

		send_answer(count);
		for (int i = 0; i < count; i++)
			send_with_fd(line, "", 1, 0, fds[i]);
		sockets_close(fds, count);
	}
	_exit(EXIT_SUCCESS);
}

/* A late answer would be taken for the next question's, so there is none. */
static int give_up(void)
{
	shutdown(line, SHUT_RDWR);
	return fail(
		EPIPE,
		"the process weir-sockets does not answer, so restarted local servers are not taken up; restart 'weir serve'");
}

static int receive_answer(void)
{
	struct answer answer;
	ssize_t length;

	do
		length = recv(line, &answer, sizeof(answer), 0);
	while (length < 0 && errno == EINTR);
	if (length != sizeof(answer))
		return give_up();
	return answer.result < 0 ? fail(-answer.result, "%s", answer.why) : answer.result;
}

int socket_helper_start(int (*confine)(void))
{
	const struct timeval patience = { PATIENCE_S, 0 };
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return fail_errno("cannot make a pair of sockets");
	setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	child = fork();
	line = ends[child != 0];
	if (!child) {
		close(ends[1]);
		be_agent(confine);
	}
	close(ends[0]);
	return child < 0 ? fail_errno("cannot start a process") : receive_answer();
}

int socket_helper_open_sockets(const struct weir_endpoint *endpoint, int *fds)
{
	int count;

	if (line < 0)
		return sockets_open(endpoint, fds, WEIR_MAX_QUEUES);
	if (send(line, endpoint, sizeof(*endpoint), MSG_NOSIGNAL) < 0)
		return give_up();
	count = receive_answer();
	for (int i = 0; i < count; i++) {
		fds[i] = -1;
		recv_with_fd(line, &(char){ 0 }, 1, 0, &fds[i]);
		if (fds[i] < 0) {
			sockets_close(fds, i);
			return give_up();
		}
	}
	return count;
}
