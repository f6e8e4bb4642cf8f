// SPDX-License-Identifier: MIT
#include "lib/worker/standby.h"

#include <sodium.h>
#include <stdio.h>

#include "lib/base/launch.h"
#include "lib/worker/connect.h"

/* Time for every rank that still runs to find the box lost, and to reach the standby. */
#define GATHERING_MS 5000
/* A join that is shorter than this could not find out who is missing, so it is not started. */
#define SHORTEST_JOIN_MS 1000

/* Keeps last_error() as the cause, and points the options at the standby. */
static void note_loss(struct progress *progress)
{
	struct options *options = progress->options;

	pthread_mutex_lock(&progress->lock);
	snprintf(progress->loss_text, sizeof(progress->loss_text), "%.*s",
		 (int)sizeof(progress->loss_text) - 1, last_error());
	options->boxes = options->standby;
	options->standby.count = options->standby.hosts = 0;
	options->has_moved = true;
	progress->lost_ns = now_ns();
	progress->box_lost = true;
	pthread_mutex_unlock(&progress->lock);
}

/*
 * How much longer the other ranks are worth waiting for. The lock must be held. If the oldest
 * call has its result they may have ended it and closed, so they do not get the lease.
 */
static unsigned int patience_ms(const struct progress *progress)
{
	bool has_result = failover_can_release(&progress->failover);
	uint64_t most = GATHERING_MS + (has_result ? 0 : progress->session.lease_ms), waited;

	if (!progress->unfinished)
		return most;
	most = MIN(most, progress->options->timeout_ms);
	waited = (now_ns() - MAX(progress->called_ns, progress->lost_ns)) / NS_PER_MS;
	return most - MIN(waited, most);
}

static int join(struct progress *progress, struct transport **transport)
{
	struct options options;
	unsigned int timeout_ms;
	int err;

	pthread_mutex_lock(&progress->lock);
	options = *progress->options;
	timeout_ms = MAX(patience_ms(progress), 1);
	pthread_mutex_unlock(&progress->lock);
	/* Ranks of two runs must not meet there. A subset's name already comes from its run. */
	if (!options.subset)
		options.launch = launch_after(options.launch, progress->session.run);
	/* The hosts' boxes still have the first run, so this one must be another subset there. */
	if (options.boxes.hosts)
		options.subset = launch_after(options.subset, progress->session.run) | 1;
	err = transport_open(transport, &options, timeout_ms);
	sodium_memzero(&options, sizeof(options));
	return err ? fail(-err, "%s, and this one %s", progress->loss_text, last_error()) : 0;
}

static int resume(struct progress *progress, struct transport *transport)
{
	pthread_mutex_lock(&progress->lock);
	progress->former = progress->transport;
	progress->transport = transport;
	transport->ops->set_timeout(transport, progress->options->timeout_ms);
	pthread_mutex_unlock(&progress->lock);
	/* An abort during the join has reached only the lost box. */
	if (progress->aborted)
		progress_abort(progress);
	return failover_resume(&progress->failover, transport->rounds);
}

/* Gives the calls that lack only their confirmation to their callers. Returns how many, or fails.
 */
static int release(struct progress *progress)
{
	struct task *task;
	int count = 0, err = 0;

	for (; !err && (task = failover_release(&progress->failover)); count++) {
		err = progress_finish(progress, task);
		pthread_mutex_lock(&progress->lock);
		progress->called_ns = now_ns();
		pthread_mutex_unlock(&progress->lock);
	}
	return err ?: count;
}

/* This fails only if a caller has waited long enough. Otherwise a later turn tries again. */
static int move(struct progress *progress, const struct weir_work *goal)
{
	struct transport *transport;
	bool retries;
	int released, err;

	if (!progress->box_lost)
		note_loss(progress);
	err = join(progress, &transport);
	if (!err)
		return resume(progress, transport) ?: progress_run(progress, goal);
	pthread_mutex_lock(&progress->lock);
	retries = !progress->unfinished ||
		  (err == -ETIMEDOUT && patience_ms(progress) > SHORTEST_JOIN_MS);
	pthread_mutex_unlock(&progress->lock);
	if (progress->cancelled)
		return err;
	released = release(progress);
	return released || retries ? MIN(released, 0) : err;
}

/* Between calls, asks whether the box is still there. */
static int watch(struct progress *progress)
{
	struct transport *transport = progress->transport;
	int err;

	progress_receive(progress);
	err = transport->ops->watch(transport, progress->now);
	transport->ops->send(transport, progress->now);
	return err;
}

static int run_or_move(struct progress *progress, const struct weir_work *goal)
{
	int err;

	if (progress->box_lost && !progress->former)
		return move(progress, goal);
	err = progress_run(progress, goal);
	if (!progress_may_move(progress))
		return err;
	if (!err && !goal && !progress_is_busy(progress))
		err = watch(progress);
	return err == -EHOSTDOWN ? move(progress, goal) : err;
}

int standby_turn(struct progress *progress, const struct weir_work *goal)
{
	int err = run_or_move(progress, goal);
	/* If another rank leaves the standby at once, a call that had its result still succeeds. */
	int released = err && progress->failover.comparing ? release(progress) : 0;

	return released < 0 ? released : err;
}
