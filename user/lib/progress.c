// SPDX-License-Identifier: MIT
#include "lib/progress.h"

#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "common/util.h"
#include "lib/threads.h"

#define SPIN_NS	      (300 * NS_PER_US)
#define SPIN_PAUSE_NS (2 * NS_PER_MS)

int progress_init(struct progress *progress, struct link *link, const struct heartbeat *heartbeat,
		  const struct session *session, unsigned int timeout_ms)
{
	*progress = (struct progress){
		.link = link,
		.heartbeat = heartbeat,
		.aside = "",
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.finished = PTHREAD_COND_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
		.inbox_end = &progress->inbox,
	};
	if (progress->wake_fd < 0)
		return fail_errno("cannot make an eventfd");
	return window_init(&progress->window, session, timeout_ms) ?:
		       pipeline_init(&progress->pipeline, &progress->window);
}

void progress_wake(const struct progress *progress)
{
	eventfd_write(progress->wake_fd, 1);
}

/* With the lock held. A failure is described by last_error(). */
static void finish(struct progress *progress, struct task *task, int result)
{
	struct weir_work *work = (struct weir_work *)task;

	progress->unfinished--;
	progress->stats.calls += !result && !work->orphan;
	progress->stats.bytes_sent = progress->bytes_sent;
	progress->stats.bytes_received = progress->bytes_received;
	progress->stats.retransmissions = progress->window.retransmissions;
	progress->stats.wait_ns = progress->pipeline.wait_ns;
	if (work->orphan) {
		free(work);
		return;
	}
	if (result)
		snprintf(work->why, sizeof(work->why), "%s failed: %s%s", work->name, last_error(),
			 progress->aside);
	work->result = result;
	pthread_cond_broadcast(&progress->finished);
}

static struct task *take_inbox(struct progress *progress)
{
	struct task *tasks = progress->inbox;

	progress->inbox = NULL;
	progress->inbox_end = &progress->inbox;
	progress->has_mail = false;
	return tasks;
}

static void fail_all(struct progress *progress, int err)
{
	struct task *lists[2], *next;

	pthread_mutex_lock(&progress->lock);
	progress->failure = err;
	memcpy(progress->failure_text, last_error(), ERROR_LEN);
	lists[0] = progress->pipeline.first;
	lists[1] = take_inbox(progress);
	progress->pipeline.first = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (struct task *task = lists[i]; task; task = next) {
			next = task->next;
			finish(progress, task, err);
		}
	}
	pthread_mutex_unlock(&progress->lock);
}

static void read_mail(struct progress *progress)
{
	struct task *task, *next;

	if (!progress->has_mail)
		return;
	pthread_mutex_lock(&progress->lock);
	task = take_inbox(progress);
	pthread_mutex_unlock(&progress->lock);
	progress->now = now_ns();
	for (; task; task = next) {
		next = task->next;
		pipeline_add(&progress->pipeline, task, progress->now);
	}
}

static void send_queued(struct progress *progress)
{
	struct iovec packets[LINK_BATCH];
	size_t count;

	while ((count = window_take(&progress->window, packets, LINK_BATCH, progress->now))) {
		link_send(progress->link, packets, count);
		for (size_t i = 0; i < count; i++)
			progress->bytes_sent += packets[i].iov_len;
	}
}

static void receive(void *context, void *packet, size_t length)
{
	struct progress *progress = context;

	progress->bytes_received += length;
	pipeline_receive(&progress->pipeline, packet, length, progress->now);
}

static void hand_back(struct progress *progress)
{
	struct task *task;

	while ((task = pipeline_take(&progress->pipeline, progress->now))) {
		pthread_mutex_lock(&progress->lock);
		finish(progress, task, task_outcome(task));
		pthread_mutex_unlock(&progress->lock);
	}
}

/*
 * Sleeping and waking take longer than a short round trip, so a caller that waits for one
 * result first only yields. Where that does not pay, as on a slow link or a busy core, it is left
 * off for a while.
 */
static void idle(struct progress *progress, bool may_spin)
{
	eventfd_t wakes;

	progress->idle_since = progress->idle_since ?: progress->now;
	if (may_spin && progress->now >= progress->spin_again_at) {
		sched_yield();
		if (now_ns() - progress->idle_since > SPIN_NS)
			progress->spin_again_at = now_ns() + SPIN_PAUSE_NS;
	} else if (link_wait(progress->link, progress->wake_fd,
			     window_deadline(&progress->window))) {
		eventfd_read(progress->wake_fd, &wakes);
	}
}

/* Goes on until goal has finished or, if that is NULL, until all have. */
static int run(struct progress *progress, const struct weir_work *goal)
{
	bool received = false;
	int err = 0;

	progress->idle_since = 0;
	while (!err) {
		if (progress->heartbeat->aborted)
			return fail(ECANCELED, "rank %u aborted the job",
				    progress->window.session.rank);
		read_mail(progress);
		send_queued(progress);
		if (!progress->pipeline.first || progress->stopping ||
		    (goal && goal->result != -EINPROGRESS))
			return 0;
		if (received)
			progress->idle_since = 0;
		else
			idle(progress, goal && progress->window.waiting.count == 1);
		progress->now = now_ns();
		received = link_receive(progress->link, receive, progress);
		if (progress->link->marked)
			window_note_mark(&progress->window);
		progress->link->marked = false;
		hand_back(progress);
		if (progress->pipeline.first)
			err = window_tick(&progress->window, progress->now);
	}
	return err;
}

/* With the lock held, which it lets go of meanwhile. */
static void drive(struct progress *progress, const struct weir_work *goal)
{
	uint64_t environment = codec_enter();
	int err;

	progress->driven = true;
	pthread_mutex_unlock(&progress->lock);
	err = run(progress, goal);
	if (err)
		fail_all(progress, err);
	codec_leave(environment);
	pthread_mutex_lock(&progress->lock);
	progress->driven = false;
	if (progress->unfinished) {
		pthread_cond_broadcast(&progress->finished);
		pthread_cond_signal(&progress->wanted);
	}
}

static void *work_in_background(void *context)
{
	struct progress *progress = context;

	pthread_mutex_lock(&progress->lock);
	while (!progress->stopping) {
		if (progress->unfinished && !progress->driven)
			drive(progress, NULL);
		else
			pthread_cond_wait(&progress->wanted, &progress->lock);
	}
	pthread_mutex_unlock(&progress->lock);
	return NULL;
}

static int submit_locked(struct progress *progress, struct weir_work *work, bool background)
{
	if (progress->failure)
		return fail(-progress->failure, "an earlier call failed: %s",
			    progress->failure_text);
	if (background && !progress->has_thread) {
		int err = thread_start(&progress->thread, "weir-progress", work_in_background,
				       progress);

		if (err)
			return err;
		progress->has_thread = true;
	}
	work->progress = progress;
	work->result = -EINPROGRESS;
	work->task.next = NULL;
	*progress->inbox_end = &work->task;
	progress->inbox_end = &work->task.next;
	progress->has_mail = true;
	progress->unfinished++;
	if (progress->driven)
		progress_wake(progress);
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

static void stop(struct progress *progress)
{
	pthread_mutex_lock(&progress->lock);
	progress->stopping = true;
	pthread_cond_signal(&progress->wanted);
	progress_wake(progress);
	/* So that a refused call, which nobody waits for, still tells the other ranks. */
	if (progress->unfinished && !progress->driven)
		drive(progress, NULL);
	pthread_mutex_unlock(&progress->lock);
	if (progress->has_thread)
		pthread_join(progress->thread, NULL);
	if (progress->unfinished)
		fail_all(progress, fail(ECANCELED, "its communicator was closed"));
}

void progress_free(struct progress *progress)
{
	/* A forked child has no thread, and may have the lock held by none. */
	if (!link_is_inherited(progress->link))
		stop(progress);
	pipeline_free(&progress->pipeline);
	window_free(&progress->window);
	close_fd(&progress->wake_fd);
}
