// SPDX-License-Identifier: MIT
/*
 * The process that is a launch's box on this host. Several 'weir run' may share it, and end in any
 * order, so it is none of them. They find it at an abstract UNIX socket, whose name belongs to the
 * network namespace and goes with the process. Whoever binds the name first starts the box.
 *
 * Each sends a request and gets a reply, and then any sentences that it is to print. When its
 * command has ended it sends whether that succeeded, and waits for the box to close the connection.
 * For the last, the box does so by exiting.
 */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/timerfd.h>
#include <sys/un.h>

#include "cli/base/version.h"
#include "cli/run/run.h"
#include "common/variable.h"
#include "control/daemon/controller.h"
#include "control/daemon/temporary.h"

/* After a failure, the other hosts have this long to fetch their results and to learn of it. */
#define GRACE_NS       (3 * NS_PER_S)
#define NEED_CHECK_NS  (20 * NS_PER_MS)
#define SAY_WAITING_MS 10000
#define JOIN_WAIT_NS   (10 * NS_PER_S)

struct request {
	char job[WEIR_NAME_LEN];
	struct key key;
};

struct reply {
	int err;
	unsigned int port;
	char why[ERROR_LEN];
};

struct host_box {
	struct temporary_box box;
	int listener, events, timer;
	unsigned int users; /* connections whose commands still run */
	int last;	    /* the connection that waits for the box to go, or -1 */
	fd_set readers;	    /* the users' connections */
	bool any_failed;
	uint64_t end_ns; /* once there are no users, when it goes even if it is needed */
};

static struct ucred peer_of(int connection)
{
	struct ucred peer = { .uid = -1 };

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer;
}

static int watch(const struct host_box *host, int fd)
{
	struct epoll_event event = { EPOLLIN, { .fd = fd } };

	return epoll_ctl(host->events, EPOLL_CTL_ADD, fd, &event) ?
		       fail_errno("cannot watch a socket") :
		       0;
}

static void set_timer(const struct host_box *host, uint64_t every_ns)
{
	const struct itimerspec every = { to_timespec(every_ns), to_timespec(every_ns) };

	timerfd_settime(host->timer, 0, &every, NULL);
}

/* Answers a connection, with the failure if it is not 0. Returns false if none was waiting. */
static bool admit(struct host_box *host, int failure)
{
	const struct timeval patience = { 1, 0 };
	scoped_fd connection = accept4(host->listener, NULL, NULL, SOCK_CLOEXEC);
	struct reply reply = { .port = host->box.port };
	struct request request;

	if (connection < 0)
		return false;
	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (peer_of(connection).uid != geteuid() ||
	    recv(connection, &request, sizeof(request), 0) != sizeof(request))
		return true;
	request.job[sizeof(request.job) - 1] = '\0';
	reply.err = failure ?: temporary_add_job(&host->box, request.job, &request.key);
	reply.err = reply.err ?: watch(host, connection);
	snprintf(reply.why, sizeof(reply.why), "%s", reply.err ? last_error() : "");
	send(connection, &reply, sizeof(reply), MSG_NOSIGNAL);
	if (reply.err)
		return true;
	if (connection < FD_SETSIZE)
		FD_SET(connection, &host->readers);
	take_fd(&connection);
	if (!host->users++) {
		close_fd(&(int){ take_fd(&host->last) });
		host->any_failed = false;
		set_timer(host, 0);
	}
	return true;
}

/* A connection that ends without a word was killed, which counts as a failure. */
static void hear(struct host_box *host, int connection)
{
	bool succeeded = false;
	const bool spoke = recv(connection, &succeeded, sizeof(succeeded), 0) > 0;

	if (connection == host->last) {
		host->end_ns = 0;
		return;
	}
	if (connection < FD_SETSIZE)
		FD_CLR(connection, &host->readers);
	host->any_failed |= !succeeded;
	if (--host->users || !spoke)
		close(connection);
	else
		host->last = connection;
	if (host->users)
		return;
	host->end_ns = host->any_failed ? now_ns() + GRACE_NS : UINT64_MAX;
	set_timer(host, NEED_CHECK_NS);
}

static bool is_done(void *context)
{
	struct host_box *host = context;
	struct epoll_event event;
	uint64_t ticks;

	if (epoll_wait(host->events, &event, 1, 0) != 1)
		return false;
	if (event.data.fd == host->listener)
		admit(host, 0);
	else if (event.data.fd != host->timer)
		hear(host, event.data.fd);
	else if (read(host->timer, &ticks, sizeof(ticks)) < 0)
		return false;
	return !host->users && (now_ns() >= host->end_ns || !temporary_is_needed(&host->box));
}

static int attach(void *context)
{
	struct host_box *host = context;

	return temporary_attach(&host->box);
}

static void log_event(void *context, const char *sentence)
{
	(void)context;
	fprintf(stderr, "weir: %s\n", sentence);
}

/* This process has no output of its own, and a change to a device must not go unmentioned. */
static void tell_users(void *context, const char *sentence)
{
	const struct host_box *host = context;

	for (int fd = 0; fd < FD_SETSIZE; fd++)
		if (FD_ISSET(fd, &host->readers))
			send(fd, sentence, strlen(sentence), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/*
 * Signals that are meant for the command, as when Slurm warns all of a job's processes, must leave
 * it a box for its last calls. And a reader of the command's output must not wait for this process.
 */
static int leave_caller(int listener)
{
	const bool logs = strcmp(variable_text("WEIR_DEBUG") ?: "0", "0") != 0;
	const int kept = fcntl(listener, F_DUPFD, STDERR_FILENO + 1);
	const int null = open("/dev/null", O_RDWR);
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	prctl(PR_SET_NAME, TEMPORARY_PROCESS);
	for (int fd = 0; fd <= (logs ? STDOUT_FILENO : STDERR_FILENO); fd++)
		dup2(null, fd);
	listener = dup2(kept, STDERR_FILENO + 1);
	closefrom(listener + 1);
	return listener;
}

static _Noreturn void be_box(const struct place *place, int listener)
{
	struct host_box host = { .listener = leave_caller(listener), .last = -1 };
	struct controller_owner owner = { .logger = { log_event, &host },
					  .started = attach,
					  .is_done = is_done,
					  .tell_fault = tell_users,
					  .release = release_text() };
	int err = temporary_open(&host.box, &place->interfaces,
				 place->has_master ? place->master.port : 0);

	owner.events = host.events = epoll_create1(EPOLL_CLOEXEC);
	host.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	err = err ?: watch(&host, host.listener) ?: watch(&host, host.timer);
	err = err ?: controller_run(&host.box.state, host.box.port, &owner);
	if (err)
		log_event(NULL, last_error());
	temporary_close(&host.box);
	while (err && admit(&host, err))
		;
	_exit(err ? EXIT_FAILURE : EXIT_SUCCESS);
}

static int open_socket(int flags)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);

	return fd >= 0 ? fd : fail_errno("cannot open a UNIX socket");
}

/* Returns a connection, or -EAGAIN if a box is just starting or ending. */
static int try_join(const struct place *place, const struct sockaddr_un *name,
		    const struct request *request, struct reply *reply)
{
	const socklen_t length =
		offsetof(struct sockaddr_un, sun_path[1]) + strlen(name->sun_path + 1);
	scoped_fd listener = open_socket(SOCK_NONBLOCK);
	scoped_fd connection = open_socket(0);
	bool is_first;
	pid_t child;

	if (listener < 0 || connection < 0)
		return MIN(listener, connection);
	is_first = !bind(listener, (const void *)name, length) && !listen(listener, SOMAXCONN);
	/* This comes before the box starts, so that it has a user even if this process is killed.
	 */
	if (connect(connection, (const void *)name, length))
		return -EAGAIN;
	if (peer_of(connection).uid != geteuid())
		return fail(
			EADDRINUSE,
			"process %d of user %u has the socket @%s; end it, or use another MASTER_PORT",
			peer_of(connection).pid, peer_of(connection).uid, name->sun_path + 1);
	send(connection, request, sizeof(*request), MSG_NOSIGNAL);
	child = is_first ? fork() : 1;
	if (!child)
		be_box(place, listener);
	if (child < 0)
		return fail_errno("cannot start a process");
	close(take_fd(&listener));
	if (recv(connection, reply, sizeof(*reply), 0) != sizeof(*reply))
		return -EAGAIN;
	return reply->err ? fail(-reply->err, "%s", reply->why) : take_fd(&connection);
}

/* DNS may give a name's addresses in any order, and a host's tasks must still meet. */
static struct address_text name_master(const struct place *place)
{
	const struct addresses *all = &place->master_addresses;
	struct weir_endpoint lowest = place->master;

	for (unsigned int i = 0; i < all->count; i++)
		if (memcmp(&all->at[i], &lowest.addr, sizeof(lowest.addr)) < 0)
			lowest.addr = all->at[i];
	return endpoint_text(&lowest);
}

int host_box_join(const struct place *place, uid_t user, const char *job, const struct key *key,
		  unsigned int *port)
{
	const uint64_t deadline = now_ns() + JOIN_WAIT_NS;
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	struct request request = { .key = *key };
	struct reply reply = { 0 };
	int connection;

	if (snprintf(request.job, sizeof(request.job), "%s", job) >= (int)sizeof(request.job))
		return fail(EINVAL, "the job name '%s' is longer than %zu bytes", job,
			    sizeof(request.job) - 1);
	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weir-run/%u/%s", user,
		 name_master(place).text);
	while ((connection = try_join(place, &name, &request, &reply)) == -EAGAIN) {
		if (now_ns() > deadline)
			return fail(
				ETIMEDOUT,
				"this host's box, at the socket @%s, does not answer; WEIR_DEBUG=1 shows its log",
				name.sun_path + 1);
		sleep_ms(1);
	}
	*port = reply.port;
	return connection;
}

bool host_box_hear(int connection)
{
	char sentence[ERROR_LEN] = "";

	if (recv(connection, sentence, sizeof(sentence) - 1, 0) <= 0)
		return false;
	log_event(NULL, sentence);
	return true;
}

void host_box_leave(int connection, bool succeeded, int signals)
{
	struct pollfd fds[] = { { connection, POLLIN, 0 }, { signals, POLLIN, 0 } };

	send(connection, &succeeded, sizeof(succeeded), MSG_NOSIGNAL);
	for (int patience_ms = SAY_WAITING_MS; !fds[0].revents || host_box_hear(connection);) {
		if (!poll(fds, ARRAY_SIZE(fds), patience_ms)) {
			fprintf(stderr,
				"weir: the command has ended; this host goes on summing until the other hosts' ranks have closed\n");
			patience_ms = -1;
		}
		if (fds[1].revents && child_take_ending_signal(signals))
			shutdown(connection, SHUT_WR);
	}
}
