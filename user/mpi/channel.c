// SPDX-License-Identifier: MIT
#include "mpi/channel.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/threads.h"
#include "lib/internal.h"
#include "mpi/progress.h"

static pthread_mutex_t channels_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, channel) channels;

static int join(struct channel *channel)
{
	int err;

	if (channel->parent)
		return comm_subset_within(&channel->weir, channel->parent, channel->ranks,
					  channel->opts.size, channel->tag,
					  channel->opts.join_timeout_ms);
	err = weir_comm_open(&channel->weir, &channel->opts);
	/* MPI promises sums over all ranks, whatever the job allows. */
	err = err ?: weir_comm_use_quorum(channel->weir, 0);
	/* Neighbours in an MPI buffer may be unrelated quantities. */
	return err ?: weir_comm_set_precision(channel->weir, WEIR_PRECISION_ELEMENT);
}

static int outcome(const struct channel *channel)
{
	return channel->err ? fail(-channel->err, "%s", channel->sentence) : 0;
}

static void submit(const struct channel *channel, struct submission *submission)
{
	submission->work = NULL;
	submission->err =
		outcome(channel) ?:
			operation_submit(submission->operation, channel->weir, &submission->work);
	if (submission->err)
		snprintf(submission->sentence, sizeof(submission->sentence), "%s", last_error());
	else
		weir_wait_for(submission->work, 0); /* wakes libweir's thread */
	submission->is_queued = false;
}

static void *open_in_thread(void *context)
{
	struct channel *channel = context;
	struct submission *submission;

	/* A blocking call is then driven by its caller, and wakes no thread. */
	channel->err = join(channel) ?: weir_comm_defer_starts(channel->weir);
	snprintf(channel->sentence, sizeof(channel->sentence), "%s", last_error());
	pthread_mutex_lock(&channel->lock);
	while ((submission = STAILQ_FIRST(&channel->queue))) {
		STAILQ_REMOVE_HEAD(&channel->queue, link);
		submit(channel, submission);
	}
	channel->is_opening = false;
	pthread_mutex_unlock(&channel->lock);
	return NULL;
}

int channel_open(struct channel **opened, MPI_Comm comm, const struct weir_comm_opts *opts,
		 struct weir_comm *parent, int *ranks, uint64_t tag)
{
	struct channel *channel = malloc(sizeof(*channel));
	int err = channel ? 0 : fail(ENOMEM, "out of memory");

	if (!err) {
		*channel = (struct channel){ .users = 1,
					     .comm = comm,
					     .parent = parent,
					     .opts = *opts,
					     .ranks = ranks,
					     .tag = tag,
					     .lock = PTHREAD_MUTEX_INITIALIZER,
					     .queue = STAILQ_HEAD_INITIALIZER(channel->queue),
					     .is_opening = true };
		err = thread_start(&channel->thread, "weir-join", open_in_thread, channel);
	}
	if (err) {
		free(ranks);
		free(channel);
		return err;
	}
	pthread_mutex_lock(&channels_lock);
	LIST_INSERT_HEAD(&channels, channel, link);
	pthread_mutex_unlock(&channels_lock);
	*opened = channel;
	return 0;
}

int channel_wait(struct channel *channel)
{
	while (channel->is_opening)
		progress_sleep();
	return outcome(channel);
}

void channel_hold(struct channel *channel)
{
	channel->users++;
}

static void close_channel(struct channel *channel)
{
	pthread_mutex_lock(&channels_lock);
	LIST_REMOVE(channel, link);
	pthread_mutex_unlock(&channels_lock);
	pthread_join(channel->thread, NULL);
	weir_comm_close(channel->weir);
	free(channel->ranks);
}

void channel_release(struct channel *channel)
{
	if (!channel || --channel->users)
		return;
	close_channel(channel);
	free(channel);
}

void channels_forget(MPI_Comm comm)
{
	pthread_mutex_lock(&channels_lock);
	for (struct channel *channel = LIST_FIRST(&channels); channel;
	     channel = LIST_NEXT(channel, link))
		if (channel->comm == comm)
			channel->comm = MPI_COMM_WORLD;
	pthread_mutex_unlock(&channels_lock);
}

/* The newest go first, so the world goes last. MPI may yet release them, so their memory stays. */
void channels_stop(void)
{
	struct channel *channel;

	while ((channel = LIST_FIRST(&channels))) {
		channel_hold(channel);
		close_channel(channel);
	}
}

void channel_submit(struct channel *channel, struct submission *submission)
{
	pthread_mutex_lock(&channel->lock);
	submission->is_queued = true;
	if (channel->is_opening)
		STAILQ_INSERT_TAIL(&channel->queue, submission, link);
	else
		submit(channel, submission);
	pthread_mutex_unlock(&channel->lock);
}

bool submission_is_done(const struct submission *submission)
{
	return !submission->is_queued &&
	       (submission->err || weir_test(submission->work) != -EINPROGRESS);
}

int submission_wait(struct submission *submission)
{
	while (submission->is_queued)
		progress_sleep();
	if (submission->err)
		return fail(-submission->err, "%s", submission->sentence);
	return progress_await(submission->work);
}
