// SPDX-License-Identifier: MIT
/* Runs the command so that whoever started 'weir run' can hardly tell the two apart. */
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "cli/run/run.h"

/* As in a shell. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND	127
#define EXIT_BY_SIGNAL	128

static _Noreturn void give_up(int status)
{
	fprintf(stderr, "weir: %s\n", last_error());
	_exit(status);
}

static _Noreturn void execute(const struct invoker *invoker, const char *const *command)
{
	/* execvp() searches the PATH of this process. */
	environ = invoker->environment;
	execvp(command[0], (char *const *)command);
	give_up(fail_errno("cannot run %s", command[0]) == -ENOENT ? EXIT_NOT_FOUND :
								     EXIT_CANNOT_RUN);
}

void child_exec(const struct invoker *invoker, const char *const *command)
{
	if (invoker_become(invoker))
		give_up(EXIT_CANNOT_RUN);
	execute(invoker, command);
}

int child_start(struct child *child, const struct invoker *invoker, const char *const *command)
{
	const pid_t parent = getpid();
	sigset_t caught, before;
	sighandler_t on_child;

	/* These three stop this process too, so that a shell sees its job stop. */
	sigfillset(&caught);
	sigdelset(&caught, SIGTSTP);
	sigdelset(&caught, SIGTTIN);
	sigdelset(&caught, SIGTTOU);
	sigprocmask(SIG_BLOCK, &caught, &before);
	/* If it were ignored, the child's status would be lost. */
	on_child = signal(SIGCHLD, SIG_DFL);
	child->signals = signalfd(-1, &caught, SFD_CLOEXEC);
	child->pid = child->signals < 0 ? -1 : fork();
	if (child->pid)
		return child->pid < 0 ? fail_errno("cannot start a process") : 0;

	if (invoker_become(invoker))
		give_up(EXIT_CANNOT_RUN);
	/* This passes on SIGKILL. It comes now, since a change of user would undo it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		raise(SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &before, NULL);
	execute(invoker, command);
}

/*
 * The kernel sends a terminal's signals to the whole process group, and so the child has them
 * already. Only a hangup goes to the session's leader alone.
 */
static bool is_for_child(const struct child *child, const struct signalfd_siginfo *info)
{
	if (info->ssi_code == SI_KERNEL)
		return (info->ssi_signo == SIGHUP || info->ssi_signo == SIGCONT) &&
		       getsid(0) == getpid();
	return info->ssi_pid != (uint32_t)child->pid && info->ssi_pid != (uint32_t)getpid();
}

/* As a container's first process, this also gets all orphans to reap. */
static bool reap(struct child *child)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		if (pid == child->pid) {
			child->status = status;
			return true;
		}
	return false;
}

bool child_wait(struct child *child, int watched)
{
	for (;;) {
		struct pollfd fds[] = { { child->signals, POLLIN, 0 }, { watched, POLLIN, 0 } };
		struct signalfd_siginfo info;

		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[1].revents)
			return false;
		if (!fds[0].revents || read(child->signals, &info, sizeof(info)) != sizeof(info))
			continue;
		if (info.ssi_signo == SIGCHLD && reap(child))
			return true;
		if (info.ssi_signo != SIGCHLD && is_for_child(child, &info))
			kill(child->pid, (int)info.ssi_signo);
	}
}

bool child_take_ending_signal(int signals)
{
	struct signalfd_siginfo info;

	return read(signals, &info, sizeof(info)) == sizeof(info) &&
	       (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM || info.ssi_signo == SIGQUIT);
}

void child_exit_alike(const struct child *child)
{
	const int number = WTERMSIG(child->status);
	sigset_t only;

	if (WIFEXITED(child->status))
		_exit(WEXITSTATUS(child->status));
	/* A core of this process would replace the command's, and hold the key. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	/* A container's first process is immune to its own signals. */
	_exit(EXIT_BY_SIGNAL + number);
}
