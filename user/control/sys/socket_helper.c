// SPDX-License-Identifier: MIT
#include "control/sys/socket_helper.h"

#include <signal.h>
#include <sys/prctl.h>

#include "common/descriptor.h"
#include "control/sys/sockets.h"
#include "layout.h"

/* The wait for an answer has a limit, since the controller holds the state's lock meanwhile. */
#define PATIENCE_S 20

/* A positive result is followed by that many messages, each with a descriptor. */
struct answer {
	int result;
	char why[ERROR_LEN];
};

/* This process's end of the socket pair, or -1 if there is no helper. */
static int channel = -1;

static void send_answer(int result)
{
	struct answer answer = { .result = result };

	snprintf(answer.why, sizeof(answer.why), "%s", last_error());
	send(channel, &answer, sizeof(answer), MSG_NOSIGNAL);
}

/* What it inherited would keep the state locked, and the controller's ports and pipes open. */
static void close_inherited(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_NAME, "weir-sockets");
	channel = dup2(channel, 0);
	closefrom(1);
}

static __attribute__((noreturn)) void run_helper(int (*confine)(void))
{
	struct weir_endpoint endpoint;
	int fds[WEIR_MAX_QUEUES], err;

	close_inherited();
	err = confine();
	send_answer(err);
	while (!err && recv(channel, &endpoint, sizeof(endpoint), 0) == sizeof(endpoint)) {
		int count = sockets_open(&endpoint, fds, WEIR_MAX_QUEUES);

		send_answer(count);
		for (int i = 0; i < count; i++)
			send_with_fd(channel, "", 1, 0, fds[i]);
		sockets_close(fds, count);
	}
	_exit(EXIT_SUCCESS);
}

/* A late answer would be taken for that of the next request, so the channel is closed for good. */
static int give_up(void)
{
	shutdown(channel, SHUT_RDWR);
	return fail(
		EPIPE,
		"the process weir-sockets does not answer, so restarted local servers are not taken up; restart 'weir serve'");
}

static int receive_answer(void)
{
	struct answer answer;
	ssize_t length;

	do
		length = recv(channel, &answer, sizeof(answer), 0);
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
	channel = ends[child != 0];
	if (!child) {
		close(ends[1]);
		run_helper(confine);
	}
	close(ends[0]);
	return child < 0 ? fail_errno("cannot start a process") : receive_answer();
}

int socket_helper_open_sockets(const struct weir_endpoint *endpoint, int *fds)
{
	int count;

	if (channel < 0)
		return sockets_open(endpoint, fds, WEIR_MAX_QUEUES);
	if (send(channel, endpoint, sizeof(*endpoint), MSG_NOSIGNAL) < 0)
		return give_up();
	count = receive_answer();
	for (int i = 0; i < count; i++) {
		fds[i] = -1;
		recv_with_fd(channel, &(char){ 0 }, 1, 0, &fds[i]);
		if (fds[i] < 0) {
			sockets_close(fds, i);
			return give_up();
		}
	}
	return count;
}
