// SPDX-License-Identifier: MIT
/*
 * Applies a configuration file while 'weir serve' runs. The controller gives up the privileges that
 * attaching takes, because it reads packets from the network. So a child process, which keeps them
 * and reads nothing but the file and the state, applies it as 'weir apply' would. For the same
 * reason that child changes the mode of an interface in which the controller has found a fault.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/config/config.h"
#include "cli/serve/serve.h"
#include "common/text.h"
#include "control/attach/modes.h"
#include "control/open.h"
#include "control/sys/privileges.h"

#define CHILD_NAME "weir-reload"

#define RELOAD "r"
#define MODES  "m"

/* A byte sent on this socket asks for one of those, and closing it ends the child. */
static volatile sig_atomic_t to_child = -1;
static pid_t child = -1;
/* Any descriptor above this one was opened while serving a request. */
static int last_kept;

static void request_reload(int signal)
{
	static const char gone[] =
		"weir: cannot reload: the process " CHILD_NAME " has ended; run 'weir apply'\n";
	int saved = errno;

	(void)signal;
	if (send(to_child, RELOAD, 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EPIPE)
		(void)!write(STDERR_FILENO, gone, sizeof(gone) - 1);
	errno = saved;
}

int reload_modes(void)
{
	if (send(to_child, MODES, 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
		return 0;
	return fail(EPERM, "cannot change an interface's mode: that takes the process " CHILD_NAME
			   ", with CAP_SYS_ADMIN; see 'weir doctor'");
}

static int change_modes(const struct logger *logger)
{
	scoped_state state;

	return state_open(&state, STATE_WRITE) ?: modes_follow_faults(&state, logger);
}

static void log_result(const char *path, json_object *result, const struct logger *logger)
{
	json_object *changes = put_list(result, "changes");
	char sentence[ERROR_LEN];

	for_each_item(change, changes) {
		change_sentence(change, sentence, sizeof(sentence));
		logger->write(logger->context, sentence);
	}
	for_each_item(note, put_list(result, "notes"))
		logger->write(logger->context, json_object_get_string(note));
	logger_say(logger, "applied %s: %zu change%s", path, list_length(changes),
		   plural(list_length(changes)));
}

/* libxdp 1.3 leaks a descriptor for each program that it looks at, which would keep that loaded. */
static void close_leaked(void)
{
	closefrom(last_kept + 1);
}

static int apply_and_log(const char *path, enum apply_purpose purpose, const struct logger *logger)
{
	scoped_object *result = json_object_new_object();
	int err = apply_file(path, purpose, result);

	if (!err)
		log_result(path, result, logger);
	return err;
}

static __attribute__((noreturn)) void run_child(int from_parent, const char *path,
						const struct logger *logger)
{
	char requests[256];
	ssize_t count;
	sigset_t all;

	/* A signal for the whole process group, such as Ctrl-C, is for the controller to act on. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	close(to_child);
	prctl(PR_SET_NAME, CHILD_NAME);
	while ((count = read(from_parent, requests, sizeof(requests))) > 0) {
		if (path && memchr(requests, *RELOAD, count) &&
		    apply_and_log(path, APPLY_RELOAD, logger))
			logger_say(logger, "not reloaded: %s", last_error());
		if (memchr(requests, *MODES, count) && change_modes(logger))
			logger_say(logger, "cannot change an interface's mode: %s", last_error());
		close_leaked();
	}
	_exit(EXIT_SUCCESS);
}

int reload_start(const char *path, const struct logger *logger)
{
	const struct sigaction action = { .sa_handler = request_reload, .sa_flags = SA_RESTART };
	scoped_fd from_parent = -1;
	int ends[2], err = 0;

	if (!path && !privileges_may_attach())
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return fail_errno("cannot make a pair of sockets");
	to_child = ends[0];
	from_parent = last_kept = ends[1];
	if (path) {
		sigaction(SIGHUP, &action, NULL);
		err = apply_and_log(path, APPLY_AT_START, logger);
		close_leaked();
	}
	if (err)
		return err;
	child = fork();
	if (!child)
		run_child(from_parent, path, logger);
	return child < 0 ? fail_errno("cannot start a process") : 0;
}

void reload_stop(void)
{
	int fd = to_child;

	to_child = -1;
	close_fd(&fd);
	if (child > 0)
		waitpid(child, NULL, 0);
}
