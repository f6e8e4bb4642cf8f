// SPDX-License-Identifier: MIT
#include "control/sys/lock.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* A waiter checks who holds the lock this often, and gives up if it stays the same so long. */
#define CHECK_NS       (500 * NS_PER_MS)
#define STOPPED_CHECKS 4
#define RUNNING_CHECKS 120

struct holder {
	long pid; /* 0: it cannot be seen from here */
	/* Its name, and not its arguments, which may hold a key. */
	char name[16];
	bool stopped;
};

static struct holder describe_process(long pid)
{
	struct holder holder = { .pid = pid };
	char line[128], path[32];
	FILE *status;

	snprintf(path, sizeof(path), "/proc/%ld/status", pid);
	status = fopen(path, "re");
	while (status && fgets(line, sizeof(line), status)) {
		sscanf(line, "Name: %15[^\n]", holder.name);
		holder.stopped |= !strncmp(line, "State:\tT", strlen("State:\tT"));
	}
	if (status)
		fclose(status);
	return holder;
}

/* Finds the holder in /proc/locks. Of several who share the lock, it prefers a stopped one. */
static struct holder find_holder(int fd)
{
	char line[256], pid[16], file[64], wanted[64] = "";
	FILE *locks = fopen("/proc/locks", "re");
	struct holder holder = { 0 };
	struct stat info;

	if (!fstat(fd, &info))
		snprintf(wanted, sizeof(wanted), "%02x:%02x:%lu", major(info.st_dev),
			 minor(info.st_dev), (unsigned long)info.st_ino);
	while (locks && !holder.stopped && fgets(line, sizeof(line), locks))
		if (sscanf(line, "%*s FLOCK %*s %*s %15s %63s", pid, file) == 2 &&
		    !strcmp(file, wanted))
			holder = describe_process(strtol(pid, NULL, 10));
	if (locks)
		fclose(locks);
	return holder;
}

static int fail_naming_holder(const struct holder *holder, const char *path)
{
	unsigned long long seconds = RUNNING_CHECKS * CHECK_NS / NS_PER_S;

	if (holder->stopped)
		return fail(
			EBUSY,
			"process %ld (%s) holds the lock on %s, and is stopped; continue it with 'kill -CONT %ld', or kill it",
			holder->pid, holder->name, path, holder->pid);
	if (holder->pid > 0)
		return fail(EBUSY,
			    "process %ld (%s) has held the lock on %s for %llu s; wait, or kill it",
			    holder->pid, holder->name, path, seconds);
	return fail(
		EBUSY,
		"a process of another PID namespace has held the lock on %s for %llu s; 'lslocks' on the host names it",
		path, seconds);
}

static int wait_for_lock(int fd, int operation, const char *path)
{
	struct holder last = { .pid = -1 };
	int checks = 0;

	while (flock(fd, operation)) {
		struct holder holder;

		if (errno != EINTR)
			return fail_errno("cannot lock %s", path);
		holder = find_holder(fd);
		checks = holder.pid == last.pid && holder.stopped == last.stopped ? checks + 1 : 1;
		if (checks >= (holder.stopped ? STOPPED_CHECKS : RUNNING_CHECKS))
			return fail_naming_holder(&holder, path);
		last = holder;
	}
	return 0;
}

static void interrupt(int signal)
{
	(void)signal;
}

/*
 * flock() has no timeout, and polling it would lose every race with a busy controller. So this
 * blocks in it, and has a timer's signal interrupt the wait for each check.
 */
int lock_take(int fd, int operation, const char *path)
{
	const struct itimerspec checks = { to_timespec(CHECK_NS), to_timespec(CHECK_NS) };
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM };
	sigset_t alarm, blocked;
	timer_t timer;
	int err;

	if (!flock(fd, operation | LOCK_NB))
		return 0;
	event._sigev_un._tid = gettid();
	if (timer_create(CLOCK_MONOTONIC, &event, &timer))
		return fail_errno("cannot wait for the lock on %s", path);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	/* The handler stays, since another thread may still be waiting when this one is done. */
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	pthread_sigmask(SIG_UNBLOCK, &alarm, &blocked);
	timer_settime(timer, 0, &checks, NULL);
	err = wait_for_lock(fd, operation, path);
	timer_delete(timer);
	pthread_sigmask(SIG_SETMASK, &blocked, NULL);
	return err;
}
