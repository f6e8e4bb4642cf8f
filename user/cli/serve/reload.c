// SPDX-License-Identifier: MIT
#include "cli/serve/reload.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/base/result.h"
#include "cli/config/apply.h"
#include "cli/config/changes.h"

#define CHILD_NAME "weir-reload"

/* A byte sent there asks for a reload, and closing it ends the child. */
static volatile sig_atomic_t bell = -1;
static pid_t child = -1;
/* Descriptors above this are an apply's own. */
static int last_kept;

static void ring(int signal)
{
	static const char gone[] =
		"weir: cannot reload: the process " CHILD_NAME " has ended; run 'weir apply'\n";
	int saved = errno;

	(void)signal;
	if (send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EPIPE)
		(void)!write(STDERR_FILENO, gone, sizeof(gone) - 1);
	errno = saved;
}

static void log_result(const char *path, json_object *result, reload_logger *logger, void *context)
{
	json_object *changes = put_list(result, "changes"), *notes = put_list(result, "notes");
	size_t count = json_object_array_length(changes);
	char sentence[ERROR_LEN];

	for (size_t i = 0; i < count; i++) {
		change_sentence(json_object_array_get_idx(changes, i), sentence, sizeof(sentence));
		logger(context, sentence);
	}
	for (size_t i = 0; i < json_object_array_length(notes); i++)
		logger(context, json_object_get_string(json_object_array_get_idx(notes, i)));
	snprintf(sentence, sizeof(sentence), "applied %s: %zu change%s", path, count,
		 count == 1 ? "" : "s");
	logger(context, sentence);
}

static int apply_and_log(const char *path, enum apply_purpose purpose, reload_logger *logger,
			 void *context)
{
	json_object *result = json_object_new_object();
	int err = apply_file(path, purpose, result);

	if (!err)
		log_result(path, result, logger, context);
	json_object_put(result);
	/* libxdp 1.3 leaks one for each program that it looks at, which keeps that loaded. */
	closefrom(last_kept + 1);
	return err;
}

static __attribute__((noreturn)) void be_child(int line, const char *path, reload_logger *logger,
					       void *context)
{
	char rings[256];
	sigset_t all;

	/* What is sent to the whole process group is for the controller to act on. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	close(bell);
	prctl(PR_SET_NAME, CHILD_NAME);
	while (read(line, rings, sizeof(rings)) > 0) {
		if (!apply_and_log(path, APPLY_RELOAD, logger, context))
			continue;
		set_error("not reloaded: %s", last_error());
		logger(context, last_error());
	}
	_exit(EXIT_SUCCESS);
}

int reload_start(const char *path, reload_logger *logger, void *context)
{
	const struct sigaction action = { .sa_handler = ring, .sa_flags = SA_RESTART };
	scoped_fd line = -1;
	int ends[2], err;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return fail_errno("cannot make a pair of sockets");
	bell = ends[0];
	line = last_kept = ends[1];
	sigaction(SIGHUP, &action, NULL);
	err = apply_and_log(path, APPLY_AT_START, logger, context);
	if (err)
		return err;
	child = fork();
	if (!child)
		be_child(line, path, logger, context);
	return child < 0 ? fail_errno("cannot start a process") : 0;
}

void reload_stop(void)
{
	int fd = bell;

	bell = -1;
	close_fd(&fd);
	if (child > 0)
		waitpid(child, NULL, 0);
}
