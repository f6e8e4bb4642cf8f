// SPDX-License-Identifier: MIT
#include "lib/worker/driver.h"

#include <sched.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "common/util.h"

/* A try at the standby that is shorter than this could not say who is missing. */
#define RETRY_MS      1000
#define SPIN_NS	      (300 * NS_PER_US)
#define SPIN_PAUSE_NS (2 * NS_PER_MS)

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

void driver_fail_all(struct progress *progress, int err)
{
	struct task *lists[2], *next;

	pthread_mutex_lock(&progress->lock);
	progress->failure = err;
	progress->failed_in_call = progress->unfinished;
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

int driver_start(struct progress *progress)
{
	struct rounds *rounds = progress->transport->rounds;
	int err = pipeline_init(&progress->pipeline, rounds, progress->options->skips_zeros,
				progress->options->backlog_bytes);

	if (!err && progress->failover.pipeline && rounds->session.quorum)
		return fail(ENOTSUP, "a job with a quorum cannot have a standby");
	return err;
}

/* Gives the call in flight to its caller if it lacks only its confirmation. Says whether it has. */
static bool release(struct progress *progress)
{
	struct task *task = failover_release(&progress->failover);

	if (!task)
		return false;
	pthread_mutex_lock(&progress->lock);
	finish(progress, task, task_outcome(task));
	progress->called_ns = now_ns();
	pthread_mutex_unlock(&progress->lock);
	return true;
}

static void prepare_errand(struct progress *progress, struct standby_errand *errand)
{
	pthread_mutex_lock(&progress->lock);
	if (!progress->standby.needed)
		standby_turn_to(&progress->standby, progress->options);
	*errand = (struct standby_errand){ *progress->options, &progress->session,
					   progress->unfinished ? progress->called_ns : 0,
					   progress->failover.has_result &&
						   !progress->failover.first->absentee };
	pthread_mutex_unlock(&progress->lock);
}

static int resume(struct progress *progress, struct transport *transport)
{
	int err;

	pthread_mutex_lock(&progress->lock);
	progress->former = progress->transport;
	progress->transport = transport;
	transport->ops->set_timeout(transport, progress->options->timeout_ms);
	pthread_mutex_unlock(&progress->lock);
	if (progress->aborted)
		progress_abort(progress);
	pipeline_free(&progress->pipeline);
	err = driver_start(progress);
	if (!err)
		failover_resume(&progress->failover, now_ns());
	return err;
}

/* Only a caller that waits in vain makes this fail. Otherwise a later turn tries again. */
static int move_to_standby(struct progress *progress, const struct weir_work *goal)
{
	struct standby_errand errand;
	struct transport *transport;
	bool hopeful;
	int err;

	prepare_errand(progress, &errand);
	err = standby_join(&progress->standby, &errand, &transport);
	prepare_errand(progress, &errand);
	hopeful =
		!errand.called_ns ||
		(err == -ETIMEDOUT && standby_patience_ms(&progress->standby, &errand) > RETRY_MS);
	sodium_memzero(&errand, sizeof(errand));
	if (!err)
		return resume(progress, transport) ?: run(progress, goal);
	return !progress->cancelled && (release(progress) || hopeful) ? 0 : err;
}

static int watch(struct progress *progress)
{
	struct transport *transport = progress->transport;
	int err;

	progress->now = now_ns();
	transport->ops->receive(transport, progress->now, take_result, progress);
	err = transport->ops->watch(transport, progress->now);
	transport->ops->send(transport, progress->now);
	return err;
}

bool driver_is_watchful(const struct progress *progress)
{
	return progress->failover.pipeline && !progress->former && !progress->failure;
}

static int advance(struct progress *progress, const struct weir_work *goal)
{
	int err;

	if (progress->standby.needed && !progress->former)
		return move_to_standby(progress, goal);
	err = run(progress, goal);
	if (!driver_is_watchful(progress))
		return err;
	if (!err && !goal && !is_busy(progress))
		err = watch(progress);
	return err == -EHOSTDOWN ? move_to_standby(progress, goal) : err;
}

void driver_take_turn(struct progress *progress, const struct weir_work *goal)
{
	uint64_t environment = codec_enter();
	int err = advance(progress, goal);

	/* A rank that leaves the standby at once takes nothing from a call that had its result. */
	if (err && progress->failover.step == FAILOVER_COMPARING)
		release(progress);
	if (err)
		driver_fail_all(progress, err);
	codec_leave(environment);
}
