// SPDX-License-Identifier: MIT
#include "lib/progress.h"

#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "common/threads.h"
#include "common/util.h"

#define SPIN_NS	      (300 * NS_PER_US)
#define SPIN_PAUSE_NS (2 * NS_PER_MS)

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

static struct traffic traffic_of(const struct transport *transport)
{
	return transport ? transport->ops->traffic(transport) : (struct traffic){ 0 };
}

static void count(struct progress *progress, const struct weir_work *work, int result)
{
	struct traffic traffic = traffic_of(progress->transport),
		       before = traffic_of(progress->former);

	progress->unfinished--;
	progress->made -= work->task.voided;
	progress->stats.calls += !result && !work->orphan;
	progress->stats.bytes_sent = before.bytes_sent + traffic.bytes_sent;
	progress->stats.bytes_received = before.bytes_received + traffic.bytes_received;
	progress->stats.retransmissions = before.retransmissions + traffic.retransmissions;
	progress->stats.wait_ns = progress->pipeline.wait_ns;
}

/* With the lock held. A failure is described by last_error(). */
static void finish(struct progress *progress, struct task *task, int result)
{
	struct weir_work *work = (struct weir_work *)task;

	count(progress, work, result);
	if (work->orphan) {
		free(work);
		return;
	}
	if (result)
		snprintf(work->why, sizeof(work->why), "%s failed: %s%s", work->name, last_error(),
			 progress->aside);
	else if (task->call.coverage)
		*task->call.coverage =
			(struct weir_coverage){ task->call.coverage->sz,
						task->coverage.contributors,
						task->coverage.partitions, task->coverage.granted };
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
	lists[0] =
		progress->failover.pipeline ? progress->failover.first : progress->pipeline.first;
	lists[1] = take_inbox(progress);
	progress->pipeline.first = progress->failover.first = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (struct task *task = lists[i]; task; task = next) {
			next = task->next;
			if (!task->absentee)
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
		if (progress->failover.pipeline)
			failover_add(&progress->failover, task, progress->now);
		else
			pipeline_add(&progress->pipeline, task, progress->now);
	}
}

static void take_result(void *context, const struct result *result)
{
	struct progress *progress = context;

	pipeline_receive(&progress->pipeline, result, progress->now);
}

static void hand_back(struct progress *progress)
{
	struct task *task;

	while ((task = progress->failover.pipeline ?
			       failover_take(&progress->failover, progress->now) :
			       pipeline_take(&progress->pipeline, progress->now))) {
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
	} else if (progress->transport->ops->wait(progress->transport, progress->wake.fd,
						  UINT64_MAX)) {
		eventfd_read(progress->wake.fd, &wakes);
	}
}

static bool is_busy(const struct progress *progress)
{
	return progress->pipeline.first || progress->session.quorum;
}

/* Goes on until goal has finished or, if that is NULL, until there is nothing to do. */
static int run(struct progress *progress, const struct weir_work *goal)
{
	struct transport *transport = progress->transport;
	bool received = false;
	int err = 0;

	progress->idle_since = 0;
	progress->now = now_ns();
	while (!err) {
		if (progress->aborted)
			return fail(ECANCELED, "rank %u aborted the job", progress->session.rank);
		read_mail(progress);
		hand_back(progress);
		if (progress->pipeline.failure)
			return progress->pipeline.failure;
		transport->ops->send(transport, progress->now);
		if (!is_busy(progress) || progress->stopping ||
		    (goal && goal->result != -EINPROGRESS))
			return 0;
		if (received)
			progress->idle_since = 0;
		else
			idle(progress, goal && transport->ops->in_flight(transport) == 1);
		progress->now = now_ns();
		received = transport->ops->receive(transport, progress->now, take_result, progress);
		progress->opened = progress->pipeline.opened;
		transport->ops->settle(transport, pipeline_settled(&progress->pipeline));
		hand_back(progress);
		if (is_busy(progress) && !progress->pipeline.failure)
			err = transport->ops->tick(transport, progress->now);
	}
	return err;
}

static int check_quorum(const struct progress *progress)
{
	if (progress->failover.pipeline && progress->transport->rounds->session.quorum)
		return fail(ENOTSUP, "a job with a quorum cannot have a standby");
	return 0;
}

static int start_pipeline(struct progress *progress)
{
	return pipeline_init(&progress->pipeline, progress->transport->rounds,
			     progress->options->skips_zeros, progress->options->backlog_bytes);
}

/* A rank finds the box lost only in a call, so the others wait as long as they would for that. */
static int move_to_standby(struct progress *progress)
{
	struct options *options = progress->options;
	struct transport *transport;
	char why[ERROR_LEN / 2];
	int err;

	snprintf(why, sizeof(why), "%.*s", (int)sizeof(why) - 1, last_error());
	pthread_mutex_lock(&progress->lock);
	options->boxes = options->standby;
	options->standby.count = 0;
	pthread_mutex_unlock(&progress->lock);
	err = transport_open(&transport, options, options->timeout_ms);
	if (err)
		return fail(-err, "%s, and this one %s", why, last_error());
	progress->former = progress->transport;
	progress->transport = transport;
	if (progress->aborted)
		progress_abort(progress);
	pipeline_free(&progress->pipeline);
	err = check_quorum(progress) ?: start_pipeline(progress);
	if (!err)
		failover_resume(&progress->failover, &progress->session, now_ns());
	return err;
}

static bool is_wanted(const struct progress *progress)
{
	return progress->unfinished || (progress->session.quorum && !progress->failure);
}

/* With the lock held, which it lets go of meanwhile. */
static void drive(struct progress *progress, const struct weir_work *goal)
{
	uint64_t environment = codec_enter();
	int err;

	progress->driven = true;
	pthread_mutex_unlock(&progress->lock);
	err = run(progress, goal);
	if (err == -EHOSTDOWN && progress->options->standby.count)
		err = move_to_standby(progress) ?: run(progress, goal);
	if (err)
		fail_all(progress, err);
	codec_leave(environment);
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

	pthread_mutex_lock(&progress->lock);
	while (!progress->stopping) {
		if (is_wanted(progress) && !progress->driven)
			drive(progress, NULL);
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
	options->cancelled = &progress->cancelled;
	if (private_open(&progress->wake, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))
		return fail_errno("cannot make an eventfd");
	err = transport_open(&transport, options, options->join_timeout_ms);
	if (err)
		return err;
	progress->transport = transport;
	progress->session = transport->rounds->session;
	err = check_quorum(progress) ?: start_pipeline(progress);
	return err || !progress->session.quorum ? err : start_thread(progress);
}

static int submit_locked(struct progress *progress, struct weir_work *work, bool background)
{
	if (progress->failure)
		return fail(-progress->failure, "an earlier call failed: %s",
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
	progress->unfinished++;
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
		fail_all(progress, fail(ECANCELED, "its communicator was closed"));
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
