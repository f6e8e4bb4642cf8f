// SPDX-License-Identifier: MIT
#include "lib/worker/progress.h"

#include <stdio.h>
#include <sys/eventfd.h>

#include "common/threads.h"
#include "lib/worker/connect.h"

static struct traffic traffic_of(const struct transport *transport)
{
	return transport ? transport->ops->traffic(transport) : (struct traffic){ 0 };
}

static void count(struct progress *progress, const struct weir_work *work, int result)
{
	struct traffic traffic = traffic_of(progress->transport);
	struct traffic before = traffic_of(progress->former);

	progress->unfinished--;
	progress->made -= work->task.voided;
	progress->stats.calls += !result && !work->detached;
	progress->stats.bytes_sent = before.bytes_sent + traffic.bytes_sent;
	progress->stats.bytes_received = before.bytes_received + traffic.bytes_received;
	progress->stats.retransmissions = before.retransmissions + traffic.retransmissions;
	progress->stats.wait_ns = progress->pipeline.wait_ns;
}

/* Hands a call back to its caller. The lock must be held. last_error() describes a failure. */
static void complete(struct progress *progress, struct task *task, int result)
{
	struct weir_work *work = (struct weir_work *)task;
	struct weir_coverage *coverage = task->call.coverage;

	count(progress, work, result);
	free(work->cut);
	if (work->detached) {
		free(work);
		return;
	}
	if (result)
		snprintf(work->error, sizeof(work->error), "%s failed: %s%s", work->name,
			 last_error(), progress->error_suffix);
	else if (coverage)
		*coverage =
			(struct weir_coverage){ coverage->sz, task->coverage.contributors,
						task->coverage.partitions, task->coverage.granted };
	work->result = result;
	pthread_cond_broadcast(&progress->finished);
}

/* With the lock held. */
static struct task *take_submitted(struct progress *progress)
{
	struct task *tasks = progress->submitted;

	progress->submitted = NULL;
	progress->submitted_end = &progress->submitted;
	progress->has_submitted = false;
	return tasks;
}

static void fail_list(struct progress *progress, struct task *task, int err)
{
	for (struct task *next; task; task = next) {
		next = task->next;
		if (!task->internal)
			complete(progress, task, err);
	}
}

/* Fails all unfinished calls, and all later ones, as last_error() says. */
static void fail_all(struct progress *progress, int err)
{
	if (progress->hooks)
		progress->hooks->halt(progress);
	pthread_mutex_lock(&progress->lock);
	progress->failure = err;
	progress->failed_in_call |= progress->unfinished > 0;
	memcpy(progress->failure_text, last_error(), ERROR_LEN);
	fail_list(progress, progress_oldest(progress), err);
	progress->pipeline.first = progress->failover.first = NULL;
	fail_list(progress, take_submitted(progress), err);
	pthread_mutex_unlock(&progress->lock);
}

/* Removes the oldest submitted task and returns it, unless it has to wait. */
static struct task *take_startable(struct progress *progress)
{
	struct task *task;

	pthread_mutex_lock(&progress->lock);
	task = progress->submitted;
	if (progress->hooks && progress->hooks->must_wait(progress, task))
		task = NULL;
	else if (task->next)
		progress->submitted = task->next;
	else
		take_submitted(progress);
	pthread_mutex_unlock(&progress->lock);
	return task;
}

static void start_submitted(struct progress *progress)
{
	struct task *task;

	while (progress->has_submitted && (task = take_startable(progress))) {
		progress->now = now_ns();
		if (progress->failover.pipeline)
			failover_add(&progress->failover, task, progress->now);
		else
			pipeline_add(&progress->pipeline, task, progress->now);
	}
}

int progress_finish(struct progress *progress, struct task *task)
{
	struct weir_work *work = (struct weir_work *)task;
	int err = 0;

	if (work->cut) {
		/* The next call's packets are not left waiting meanwhile. */
		progress->transport->ops->send(progress->transport, progress->now);
		err = progress->hooks->await(progress, work);
		progress->now = now_ns();
	}
	pthread_mutex_lock(&progress->lock);
	progress->failed_in_call |= err != 0;
	complete(progress, task, err ?: task_outcome(task));
	pthread_mutex_unlock(&progress->lock);
	return err;
}

static int finish_ended(struct progress *progress)
{
	struct task *task;
	int err = 0;

	if (progress->hooks && !progress->pipeline.failure)
		progress->hooks->start(progress);
	while (!err && (task = progress->failover.pipeline ?
				       failover_take(&progress->failover, progress->now) :
				       pipeline_take(&progress->pipeline, progress->now)))
		err = progress_finish(progress, task);
	return err;
}

static void take_result(void *context, const struct result *result)
{
	struct progress *progress = context;

	if (progress->failover.pipeline)
		failover_receive(&progress->failover, result, progress->now);
	else
		pipeline_receive(&progress->pipeline, result, progress->now);
}

/* Tells the callers and the box how far the calls have got. */
static void publish_counts(struct progress *progress)
{
	const struct failover *failover = &progress->failover;

	progress->opened = failover->pipeline ? failover->confirmed : progress->pipeline.opened;
	transport_settle(progress->transport, failover->pipeline ?
						      failover_settled(failover) :
						      pipeline_settled(&progress->pipeline));
}

inline bool progress_receive(struct progress *progress)
{
	struct transport *transport = progress->transport;

	progress->now = now_ns();
	return transport->ops->receive(transport, progress->now, take_result, progress);
}

static void end_turn(struct progress *progress, bool received, const struct weir_work *goal)
{
	struct transport *transport = progress->transport;
	/* On one host the background thread yields too, since it waits only for other ranks' CPUs.
	 */
	const bool may_yield = goal || progress->session.is_on_one_host;
	eventfd_t wakes;

	if (received) {
		/*
		 * With stripes a rank seldom runs out of work. Ranks that share its core get a turn
		 * all the same, so that they add to a slot while the cache still holds it.
		 */
		progress->yielding.count = 0;
		if (may_yield && progress->session.weighted_stripes)
			yield_core(&progress->yielding, progress->now);
	} else if (!(may_yield &&
		     yield_while_idle(&progress->yielding, transport, progress->now)) &&
		   transport->ops->wait(transport, progress->wake.fd, UINT64_MAX)) {
		eventfd_read(progress->wake.fd, &wakes);
	}
}

static int fail_as_closed(void)
{
	return fail(ECANCELED, "its communicator was closed");
}

int progress_run(struct progress *progress, const struct weir_work *goal)
{
	struct transport *transport = progress->transport;
	bool received = false;
	int err = 0;

	progress->yielding.count = 0;
	progress->now = now_ns();
	while (!err) {
		if (progress->aborted)
			return fail(ECANCELED, "rank %u aborted the job", progress->session.rank);
		if (progress->halted)
			return fail_as_closed();
		start_submitted(progress);
		err = finish_ended(progress) ?: progress->pipeline.failure;
		if (err)
			return err;
		transport->ops->send(transport, progress->now);
		if (!progress_is_busy(progress) || progress->stopping ||
		    (goal && goal->result != -EINPROGRESS) || progress->now >= progress->leave_at)
			return 0;
		end_turn(progress, received, goal);
		received = progress_receive(progress);
		publish_counts(progress);
		err = finish_ended(progress);
		if (!err && progress_is_busy(progress) && !progress->pipeline.failure)
			err = transport->ops->tick(transport, progress->now);
	}
	return err;
}

static int make_pipeline(struct progress *progress)
{
	const struct options *options = progress->options;
	struct rounds *rounds = progress->transport->rounds;

	if (options->standby.count)
		return failover_init(&progress->failover, &progress->pipeline, rounds,
				     options->skips_zeros, options->backlog_bytes);
	return pipeline_init(&progress->pipeline, rounds, options->skips_zeros,
			     options->backlog_bytes);
}

void progress_wake(const struct progress *progress)
{
	struct transport *transport = progress->transport;

	if (transport && transport->ops->wake)
		transport->ops->wake(transport);
	else
		eventfd_write(progress->wake.fd, 1);
}

void progress_abort(struct progress *progress)
{
	struct transport *transport;

	progress->aborted = progress->cancelled = true;
	transport = progress->transport;
	transport->ops->report(transport,
			       (struct weir_trouble){ WEIR_CAUSE_ABORTED, progress->session.rank });
	progress_wake(progress);
}

/* Between its box and its standby a rank can miss no call, so it tries to join only now and then.
 */
static bool needs_driver(const struct progress *progress)
{
	bool has_box = !progress->box_lost || progress->former;

	return progress->unfinished || (progress->session.quorum && has_box && !progress->failure);
}

/* Makes this thread the driver for one turn. Call it with the lock, which it releases meanwhile. */
static void drive(struct progress *progress, const struct weir_work *goal, uint64_t leave_at)
{
	uint64_t environment;
	int err;

	progress->driven = true;
	progress->leave_at = leave_at;
	pthread_mutex_unlock(&progress->lock);
	environment = codec_enter();
	err = progress->turn(progress, goal);
	if (err)
		fail_all(progress, err);
	codec_leave(environment);
	pthread_mutex_lock(&progress->lock);
	progress->driven = false;
	/* Another waiting caller, or else the background thread, must take over. */
	if (needs_driver(progress)) {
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
		struct timespec due = to_timespec(now_ns() + TRANSPORT_WATCH_NS);
		bool drives = !progress->driven && (needs_driver(progress) ||
						    (watch_due && progress_may_move(progress)));

		watch_due = false;
		if (drives)
			drive(progress, NULL, UINT64_MAX);
		else if (progress_may_move(progress))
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

int progress_init(struct progress *progress, struct options *options, progress_turn *turn)
{
	struct transport *transport;
	int err;

	*progress = (struct progress){
		.options = options,
		.turn = turn,
		.error_suffix = "",
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.finished = PTHREAD_COND_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
		.submitted_end = &progress->submitted,
	};
	if (fork_safe_open(&progress->wake, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))
		return fail_errno("cannot make an eventfd");
	err = transport_open(&transport, options, options->join_timeout_ms);
	if (err)
		return err;
	options->cancelled = &progress->cancelled;
	progress->transport = transport;
	progress->session = transport->rounds->session;
	err = make_pipeline(progress);
	if (!err && (progress->session.quorum || options->standby.count || options->flow_window))
		err = start_thread(progress);
	return err;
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
	*progress->submitted_end = &work->task;
	progress->submitted_end = &work->task.next;
	progress->has_submitted = true;
	if (!progress->unfinished++ && progress->failover.pipeline)
		progress->called_ns = now_ns();
	progress->made++;
	if (progress->driven)
		progress_wake(progress);
	else if (background && (!progress->defers_starts || work->detached))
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

	/* Finished work must not touch its communicator, which may have been closed. */
	if (work->result != -EINPROGRESS)
		return;
	pthread_mutex_lock(&progress->lock);
	while (work->result == -EINPROGRESS) {
		if (progress->driven)
			pthread_cond_wait(&progress->finished, &progress->lock);
		else
			drive(progress, work, UINT64_MAX);
	}
	pthread_mutex_unlock(&progress->lock);
}

/*
 * A turn cannot end on time while it waits for other threads' parts of a call, or moves to a
 * standby. So a caller with a deadline drives only where neither can happen.
 */
static bool can_leave_on_time(const struct progress *progress, const struct weir_work *work)
{
	return progress->unfinished == 1 && !work->cut && !progress->failover.pipeline;
}

void progress_wait_for(struct weir_work *work, unsigned int timeout_ms)
{
	struct progress *progress = work->progress;
	const uint64_t deadline = now_ns() + (uint64_t)timeout_ms * NS_PER_MS;
	const struct timespec due = to_timespec(deadline);
	bool waits = timeout_ms;

	if (work->result != -EINPROGRESS)
		return;
	pthread_mutex_lock(&progress->lock);
	if (waits && !progress->driven && work->result == -EINPROGRESS &&
	    can_leave_on_time(progress, work))
		drive(progress, work, deadline);
	else if (!progress->driven)
		pthread_cond_signal(&progress->wanted);
	while (waits && work->result == -EINPROGRESS)
		waits = !pthread_cond_clockwait(&progress->finished, &progress->lock,
						CLOCK_MONOTONIC, &due);
	pthread_mutex_unlock(&progress->lock);
}

void progress_set_timeout(struct progress *progress, unsigned int timeout_ms)
{
	pthread_mutex_lock(&progress->lock);
	progress->options->timeout_ms = timeout_ms;
	progress->transport->ops->set_timeout(progress->transport, timeout_ms);
	progress_wake(progress);
	pthread_mutex_unlock(&progress->lock);
}

static void stop(struct progress *progress)
{
	pthread_mutex_lock(&progress->lock);
	progress->stopping = progress->cancelled = true;
	pthread_cond_signal(&progress->wanted);
	progress_wake(progress);
	/* Nobody waits for a call with bad arguments, but it must still fail the other ranks'. */
	if (progress->unfinished && !progress->driven)
		drive(progress, NULL, UINT64_MAX);
	pthread_mutex_unlock(&progress->lock);
	if (progress->has_thread)
		pthread_join(progress->thread, NULL);
	if (progress->unfinished)
		fail_all(progress, fail_as_closed());
}

void progress_free(struct progress *progress)
{
	if (!progress_is_inherited(progress))
		stop(progress);
	failover_free(&progress->failover);
	pipeline_free(&progress->pipeline);
	fork_safe_close(&progress->wake);
	if (progress->transport)
		progress->transport->ops->close(progress->transport);
	if (progress->former)
		progress->former->ops->close(progress->former);
}
