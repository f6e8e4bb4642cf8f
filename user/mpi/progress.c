// SPDX-License-Identifier: MIT
/*
 * MPI moves a pending send only while its process is inside MPI, and the rank that a collective
 * waits for may itself be waiting for that send. So a thread enters MPI on behalf of those that are
 * in libweir. It sleeps on a timer, which a call sets only if it is not running: a short call thus
 * costs no switch of threads, and a process that makes no calls is never woken.
 */
#include "mpi/progress.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/timerfd.h>

#include "common/error.h"
#include "common/threads.h"
#include "common/util.h"
#include "mpi/library.h"

#define SHORTEST_PAUSE_NS NS_PER_MS
#define LONGEST_PAUSE_NS  (8 * NS_PER_MS)
/* Open MPI serves some of its transports only once in eight polls. */
#define POLLS_PER_ROUND 8
/* A round that takes this many times as long as the quickest one has moved data. */
#define BUSY_FACTOR 3
/* The timer can miss every one of a series of short calls, so some of them poll for themselves. */
#define CALLS_PER_POLL 64

static struct {
	bool started;
	bool concurrent; /* MPI_THREAD_MULTIPLE */
	MPI_Comm silent; /* never has a message, so that each probe has to look for one */
	pthread_t thread;
	int timer;
	uint64_t quickest_ns;
	pthread_mutex_t in_mpi;
	atomic_uint waiting, calls;
	atomic_bool timer_set, stopping;
} progress = { .quickest_ns = UINT64_MAX, .in_mpi = PTHREAD_MUTEX_INITIALIZER };

static void wake_after(uint64_t ns)
{
	const struct itimerspec once = { .it_value = to_timespec(ns) };

	timerfd_settime(progress.timer, 0, &once, NULL);
}

static void ensure_timer(uint64_t ns)
{
	if (!atomic_exchange(&progress.timer_set, true))
		wake_after(ns);
}

static void poll_mpi(void)
{
	int found;

	mpi.Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, progress.silent, &found, MPI_STATUS_IGNORE);
}

static uint64_t thread_cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * NS_PER_S + used.tv_nsec;
}

/* MPI does not say whether it had work, but the time it took does. A wrong guess is only slower. */
static bool poll_round_was_busy(void)
{
	uint64_t start = thread_cpu_ns(), spent;
	int polls;

	pthread_mutex_lock(&progress.in_mpi);
	for (polls = 0; polls < POLLS_PER_ROUND && progress.waiting; polls++)
		poll_mpi();
	pthread_mutex_unlock(&progress.in_mpi);
	if (polls < POLLS_PER_ROUND)
		return false;
	spent = thread_cpu_ns() - start;
	progress.quickest_ns = MIN(progress.quickest_ns, spent);
	return spent > BUSY_FACTOR * progress.quickest_ns;
}

/* Polls until MPI has nothing to do. Returns whether it had. */
static bool poll_until_idle(void)
{
	bool busy = false;

	/* Cold caches make the first round look busy. */
	poll_round_was_busy();
	while (poll_round_was_busy())
		busy = true;
	return busy;
}

static void *run(void *unused)
{
	uint64_t pause = SHORTEST_PAUSE_NS, expiries;

	(void)unused;
	while (read(progress.timer, &expiries, sizeof(expiries)) > 0 && !progress.stopping) {
		bool idle = progress.waiting && !poll_until_idle();

		pause = idle ? MIN(2 * pause, LONGEST_PAUSE_NS) : SHORTEST_PAUSE_NS;
		progress.timer_set = false;
		if (progress.waiting)
			ensure_timer(pause);
	}
	return NULL;
}

int progress_start(void)
{
	int level, err;

	mpi.Query_thread(&level);
	if (level < MPI_THREAD_SERIALIZED)
		return fail(ENOTSUP, "this MPI does not provide MPI_THREAD_SERIALIZED");
	progress.concurrent = level == MPI_THREAD_MULTIPLE;
	progress.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (progress.timer < 0)
		return fail_errno("cannot make a timer");
	err = thread_start(&progress.thread, "weir-mpi", run, NULL);
	if (err) {
		close(progress.timer);
		return err;
	}
	mpi.Comm_dup(MPI_COMM_SELF, &progress.silent);
	progress.started = true;
	return 0;
}

void progress_stop(void)
{
	if (!progress.started)
		return;
	progress.started = false;
	progress.stopping = true;
	wake_after(1);
	pthread_join(progress.thread, NULL);
	close(progress.timer);
	mpi.Comm_free(&progress.silent);
}

void progress_hand_over(void)
{
	if (++progress.calls % CALLS_PER_POLL == 0)
		poll_mpi();
	progress.waiting++;
	ensure_timer(SHORTEST_PAUSE_NS);
}

void progress_take_back(void)
{
	progress.waiting--;
	if (progress.concurrent)
		return;
	/* Waits out a poll that has begun. No other will. */
	pthread_mutex_lock(&progress.in_mpi);
	pthread_mutex_unlock(&progress.in_mpi);
}
