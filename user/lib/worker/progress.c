// SPDX-License-Identifier: MIT
#include "lib/worker/progress.h"

#include <sys/eventfd.h>

#include "common/threads.h"
#include "common/util.h"
#include "lib/udp/stall.h"
#include "lib/worker/driver.h"

static void wake(const struct progress *progress)
{
	eventfd_write(progress->wake.fd, 1);
}

void progress_abort(struct progress *progress)
{
	struct transport *transport;

	progress->aborted = progress->cancelled = true;
	transport = progress->transport;
	transport->ops->report(transport,
			       (struct weir_trouble){ WEIR_CAUSE_ABORTED, progress->session.rank });
	wake(progress);
}

static bool is_wanted(const struct progress *progress)
{
	return progress->unfinished || (progress->session.quorum && !progress->failure);
}

/* With the lock held, which it lets go of meanwhile. */
static void drive(struct progress *progress, const struct weir_work *goal)
{
	progress->driven = true;
	pthread_mutex_unlock(&progress->lock);
	driver_take_turn(progress, goal);
	pthread_mutex_lock(&progress->lock);
	progress->driven = false;
	if (is_wanted(progress)) {
		pthread_cond_broadcast(&progress->finished);
		pthread_cond_signal(&progress->wanted);
	}
}

static void *work_in_background(void *context)
{
	struct progress *progress = context;
	bool watch_due = false;

	pthread_mutex_lock(&progress->lock);
	while (!progress->stopping) {
		struct timespec due = to_timespec(now_ns() + STALL_WATCH_NS);
		bool drives = !progress->driven &&
			      (is_wanted(progress) || (watch_due && driver_is_watchful(progress)));

		watch_due = false;
		if (drives)
			drive(progress, NULL);
		else if (driver_is_watchful(progress))
			watch_due = pthread_cond_clockwait(&progress->wanted, &progress->lock,
							   CLOCK_MONOTONIC, &due);
		else
			pthread_cond_wait(&progress->wanted, &progress->lock);
	}
	pthread_mutex_unlock(&progress->lock);
	return NULL;
}

static int start_thread(struct progress *progress)
{
	int err = thread_start(&progress->thread, "weir-progress", work_in_background, progress);

	progress->has_thread = !err;
	return err;
}

int progress_init(struct progress *progress, struct options *options)
{
	struct transport *transport;
	int err;

	*progress = (struct progress){
		.options = options,
		.aside = "",
		.failover.pipeline = options->standby.count ? &progress->pipeline : NULL,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.finished = PTHREAD_COND_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
		.inbox_end = &progress->inbox,
	};
	if (private_open(&progress->wake, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))
		return fail_errno("cannot make an eventfd");
	err = transport_open(&transport, options, options->join_timeout_ms);
	if (err)
		return err;
	options->cancelled = &progress->cancelled;
	progress->transport = transport;
	progress->session = transport->rounds->session;
	err = driver_start(progress);
	return err || !(progress->session.quorum || options->standby.count) ?
		       err :
		       start_thread(progress);
}

static int submit_locked(struct progress *progress, struct weir_work *work, bool background)
{
	if (progress->failure)
		return fail(-progress->failure, "%s: %s",
			    progress->failed_in_call ? "an earlier call failed" :
						       "the communicator has failed",
			    progress->failure_text);
	if (background && !progress->has_thread) {
		int err = start_thread(progress);

		if (err)
			return err;
	}
	work->progress = progress;
	work->result = -EINPROGRESS;
	work->task.next = NULL;
	*progress->inbox_end = &work->task;
	progress->inbox_end = &work->task.next;
	progress->has_mail = true;
	if (!progress->unfinished++ && progress->failover.pipeline)
		progress->called_ns = now_ns();
	progress->made++;
	if (progress->driven)
		wake(progress);
	else if (background)
		pthread_cond_signal(&progress->wanted);
	return 0;
}

int progress_submit(struct progress *progress, struct weir_work *work, bool background)
{
	int err;

	pthread_mutex_lock(&progress->lock);
	err = submit_locked(progress, work, background);
	pthread_mutex_unlock(&progress->lock);
	return err;
}

void progress_wait(struct weir_work *work)
{
	struct progress *progress = work->progress;

	/* Its communicator may have been closed. */
	if (work->result != -EINPROGRESS)
		return;
	pthread_mutex_lock(&progress->lock);
	while (work->result == -EINPROGRESS) {
		if (progress->driven)
			pthread_cond_wait(&progress->finished, &progress->lock);
		else
			drive(progress, work);
	}
	pthread_mutex_unlock(&progress->lock);
}

struct weir_stats progress_stats(struct progress *progress)
{
	struct weir_stats stats;

	pthread_mutex_lock(&progress->lock);
	stats = progress->stats;
	pthread_mutex_unlock(&progress->lock);
	return stats;
}

void progress_set_timeout(struct progress *progress, unsigned int timeout_ms)
{
	pthread_mutex_lock(&progress->lock);
	progress->options->timeout_ms = timeout_ms;
	progress->transport->ops->set_timeout(progress->transport, timeout_ms);
	wake(progress);
	pthread_mutex_unlock(&progress->lock);
}

unsigned int progress_behind(struct progress *progress)
{
	uint64_t opened = progress->opened, made;

	pthread_mutex_lock(&progress->lock);
	made = progress->made;
	pthread_mutex_unlock(&progress->lock);
	return opened > made ? opened - made : 0;
}

static void stop(struct progress *progress)
{
	pthread_mutex_lock(&progress->lock);
	progress->stopping = progress->cancelled = true;
	pthread_cond_signal(&progress->wanted);
	wake(progress);
	/* So that a refused call, which nobody waits for, still tells the other ranks. */
	if (progress->unfinished && !progress->driven)
		drive(progress, NULL);
	pthread_mutex_unlock(&progress->lock);
	if (progress->has_thread)
		pthread_join(progress->thread, NULL);
	if (progress->unfinished)
		driver_fail_all(progress, fail(ECANCELED, "its communicator was closed"));
}

void progress_free(struct progress *progress)
{
	if (!progress_is_inherited(progress))
		stop(progress);
	failover_free(&progress->failover);
	pipeline_free(&progress->pipeline);
	private_close(&progress->wake);
	if (progress->transport)
		progress->transport->ops->close(progress->transport);
	if (progress->former)
		progress->former->ops->close(progress->former);
}
