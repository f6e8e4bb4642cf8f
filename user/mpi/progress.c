// SPDX-License-Identifier: MIT
#include "mpi/progress.h"

#include <errno.h>
#include <sched.h>

#include "common/util.h"
#include "mpi/library.h"

#define SHORTEST_PAUSE_MS 1U
#define LONGEST_PAUSE_MS  8U
#define JOIN_PAUSE_NS	  (200 * NS_PER_US)
/* A rank that has had an answer may soon ask again, as with one-sided calls in a loop. */
#define LINGER_NS (200 * NS_PER_US)
/* Open MPI serves some of its transports only once in eight polls. */
#define POLLS_PER_ROUND 8
/* A round that takes this many times as long as the quickest one has moved data. */
#define BUSY_FACTOR 3
/* A series of short calls would never poll, so one in so many does. */
#define CALLS_PER_POLL 64

static bool is_started;
static MPI_Comm silent; /* never has a message, so that each probe has to look for one */

static _Thread_local uint64_t calls, quickest_ns = UINT64_MAX;

void progress_poll(void)
{
	int found;

	mpi.Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, silent, &found, MPI_STATUS_IGNORE);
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
	const uint64_t start = thread_cpu_ns();
	uint64_t spent;

	for (int i = 0; i < POLLS_PER_ROUND; i++)
		progress_poll();
	spent = thread_cpu_ns() - start;
	quickest_ns = MIN(quickest_ns, spent);
	return spent > BUSY_FACTOR * quickest_ns;
}

void progress_start(void)
{
	/* Not MPI_COMM_SELF: MPICH answers a probe of that without moving any message. */
	mpi.Comm_dup(MPI_COMM_WORLD, &silent);
	is_started = true;
}

void progress_stop(void)
{
	if (is_started)
		mpi.Comm_free(&silent);
}

int progress_await(struct weir_work *work)
{
	unsigned int pause_ms = SHORTEST_PAUSE_MS;

	while (weir_wait_for(work, pause_ms) == -EINPROGRESS) {
		pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS);
		/* Cold caches make the first round look busy. */
		poll_round_was_busy();
		for (uint64_t until = 0; weir_test(work) == -EINPROGRESS; sched_yield()) {
			if (poll_round_was_busy()) {
				pause_ms = SHORTEST_PAUSE_MS;
				until = now_ns() + LINGER_NS;
			}
			if (now_ns() > until)
				break;
		}
	}
	if (++calls % CALLS_PER_POLL == 0)
		progress_poll();
	return weir_wait(work);
}

void progress_yield(void)
{
	progress_poll();
	sched_yield();
}

void progress_sleep(void)
{
	progress_poll();
	poll_until(NULL, 0, now_ns() + JOIN_PAUSE_NS);
}
