// SPDX-License-Identifier: MIT
#include "lib/worker/flows.h"

#include <sodium.h>

#include "common/ranks.h"
#include "lib/base/launch.h"
#include "lib/worker/standby.h"

/* A part must be worth waking a thread and opening a call, which takes a round trip. */
#define LEAST_PART_BYTES (256UL << 10)
/*
 * Parts begin at multiples of so many elements. Neighbours that share a scale or a range of levels
 * then stay together, so the result has the same bits however the call is cut.
 */
#define PART_STEP 4096UL

struct cut_call {
	struct call whole;
	unsigned int parts;
	bool opened;	      /* the first part has, so the others have started or never will */
	unsigned int started; /* how many of the others */
	struct weir_work others[];
};

static struct flows *flows_of(const struct progress *first)
{
	return (struct flows *)first->hooks;
}

/* It depends only on what the ranks agree on. The parts are as nearly equal as they can be. */
static struct call part_of(const struct cut_call *cut, unsigned int index)
{
	const size_t steps = cut->whole.count / PART_STEP;
	const size_t start = steps * index / cut->parts * PART_STEP;
	const size_t end = index + 1 == cut->parts ? cut->whole.count :
						     steps * (index + 1) / cut->parts * PART_STEP;

	return call_range(&cut->whole, start, end - start);
}

static unsigned int parts_for(const struct flows *flows, const struct call *call)
{
	const size_t bytes = call->count * types[call->type].bytes *
			     call_segments(call, flows->first->session.size);

	return MIN(MIN(bytes / LEAST_PART_BYTES, call->count / PART_STEP), 1 + flows->other_count);
}

int flows_submit(struct flows *flows, struct weir_work *work, bool background)
{
	const unsigned int parts = parts_for(flows, &work->task.call);
	struct cut_call *cut;
	struct call first;
	int err;

	/* Catching up makes no call. Without a quorum it only fails, and must do so once. */
	if (parts < 2 || work->task.call.catches_up)
		return progress_submit(flows->first, work, background);
	cut = malloc(sizeof(*cut) + (parts - 1) * sizeof(*cut->others));
	if (!cut)
		return fail(ENOMEM, "out of memory");
	*cut = (struct cut_call){ .whole = work->task.call, .parts = parts };
	first = part_of(cut, 0);
	task_init(&work->task, &first, &flows->first->session);
	work->cut = cut;
	flows->cut_calls++;
	err = progress_submit(flows->first, work, background);
	if (err) {
		flows->cut_calls--;
		free(cut);
	}
	return err;
}

static const struct call *whole_call(const struct task *task)
{
	const struct cut_call *cut = ((const struct weir_work *)task)->cut;

	return cut ? &cut->whole : &task->call;
}

/* The engine keeps calls off each other's memory too, but knows only of their first parts. */
static bool must_wait(const struct progress *first, const struct task *task)
{
	if (!flows_of(first)->cut_calls)
		return false;
	for (const struct task *earlier = progress_oldest(first); earlier; earlier = earlier->next)
		if ((earlier->call.whole_count || task->call.whole_count) &&
		    calls_interfere(whole_call(earlier), whole_call(task), first->session.size))
			return true;
	return false;
}

/* opened is the task that has been through the opening. A flow that has failed takes no part. */
static void start_other_parts(struct flows *flows, struct weir_work *work,
			      const struct task *opened)
{
	struct cut_call *cut = work->cut;

	if (cut->opened)
		return;
	cut->opened = true;
	for (; !opened->conflicted && 1 + cut->started < cut->parts; cut->started++) {
		struct progress *flow = &flows->others[cut->started].progress;
		struct weir_work *part = &cut->others[cut->started];
		struct call call = part_of(cut, 1 + cut->started);

		call.coverage = NULL; /* the first part fills it in */
		*part = (struct weir_work){ .name = work->name };
		task_init(&part->task, &call, &flow->session);
		if (progress_submit(flow, part, true))
			part->result = flow->failure;
	}
}

/* With a standby the pipeline runs a copy of the caller's task. NULL if that has yet to start. */
static const struct task *running_task(const struct progress *first, const struct task *task)
{
	const struct held_call *held = first->failover.held;

	if (!first->failover.pipeline)
		return task;
	for (unsigned int i = 0; i < PIPELINE_DEPTH; i++)
		if (held[i].caller == task)
			return &held[i].running;
	return NULL;
}

static void start_agreed(struct progress *first)
{
	struct flows *flows = flows_of(first);

	for (struct task *task = progress_oldest(first); task && flows->cut_calls;
	     task = task->next) {
		const struct task *running = running_task(first, task);

		if (!running || !running->opened)
			return;
		if (((struct weir_work *)task)->cut)
			start_other_parts(flows, (struct weir_work *)task, running);
	}
}

/* Returns once no thread uses a caller's buffers any more. */
static void halt_others(struct flows *flows)
{
	for_each_other_flow(flow, flows) {
		struct progress *progress = &flow->progress;

		pthread_mutex_lock(&progress->lock);
		progress->halted = progress->cancelled = true;
		progress_wake(progress);
		while (progress->unfinished)
			pthread_cond_wait(&progress->finished, &progress->lock);
		pthread_mutex_unlock(&progress->lock);
	}
}

static void halt(struct progress *first)
{
	halt_others(flows_of(first));
}

/*
 * The first flow stands still meanwhile. That costs little, since the parts are equal, and harms no
 * other rank: every one has had this call's opening, and so starts its parts whatever this one
 * does.
 */
static int await_parts(struct progress *first, struct weir_work *work)
{
	struct flows *flows = flows_of(first);
	struct cut_call *cut = work->cut;
	int err = 0;

	start_other_parts(flows, work, &work->task);
	for (unsigned int i = 0; i < cut->started && !err; i++) {
		struct progress *flow = &flows->others[i].progress;

		pthread_mutex_lock(&flow->lock);
		while (cut->others[i].result == -EINPROGRESS)
			pthread_cond_wait(&flow->finished, &flow->lock);
		pthread_mutex_unlock(&flow->lock);
		err = task_outcome(&cut->others[i].task) ?: cut->others[i].result;
		if (err)
			halt_others(flows);
		if (err && flow->failure)
			set_error("%s", flow->failure_text);
	}
	flows->cut_calls--;
	return err;
}

static int open_next(struct flows *flows, const struct options *options)
{
	const struct session *session = &flows->first->session;
	struct flow *flow = &flows->others[flows->other_count++];

	flow->options = *options;
	flow->options.subset = keyed_hash(&flows->other_count, sizeof(flows->other_count),
					  options->subset, session->run) |
			       1;
	flow->options.parent_run = session->run;
	flow->options.parent_ranks = options->subset ? 0 : all_ranks(session->size);
	flow->options.threads = session->threads;
	flow->options.flow_window = session->widest_stripe ?: session->window;
	return progress_init(&flow->progress, &flow->options,
			     options->standby.count ? standby_turn : progress_run);
}

int flows_open(struct flows *flows, struct progress *first, const struct options *options)
{
	const unsigned int count = first->session.threads;
	int err = 0;

	*flows = (struct flows){ .hooks = { must_wait, start_agreed, await_parts, halt },
				 .first = first };
	if (count < 2)
		return 0;
	flows->others = calloc(count - 1, sizeof(*flows->others));
	if (!flows->others)
		return fail(ENOMEM, "out of memory");
	while (!err && 1 + flows->other_count < count)
		err = open_next(flows, options);
	if (err)
		return fail(-err, "%s (for thread %u of %u; WEIR_THREADS sets how many)",
			    last_error(), 1 + flows->other_count, count);
	first->hooks = &flows->hooks;
	return 0;
}

void flows_close(struct flows *flows, struct progress *first)
{
	/* The first flow's driver may be waiting for a part. */
	if (first->hooks && !progress_is_inherited(first))
		halt_others(flows);
	progress_free(first);
	for_each_other_flow(flow, flows) {
		progress_free(&flow->progress);
		sodium_memzero(&flow->options, sizeof(flow->options));
	}
	free(flows->others);
}
