// SPDX-License-Identifier: MIT
#include "lib/engine/failover.h"

#include <sodium.h>

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"

#define CONFIRMING_SLOT (WEIR_OPENING_SLOT + 1)

static unsigned int network_slot(unsigned int slot)
{
	return slot + (slot != WEIR_OPENING_SLOT);
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct failover *failover = (struct failover *)rounds;
	struct rounds *network = failover->network;
	struct weir_hdr *packet = network->prepare(network, network_slot(slot), lanes);

	if (slot == WEIR_OPENING_SLOT)
		failover->opening = packet;
	return packet;
}

/* A rank with no standby uses other slots and confirms nothing, so its calls must conflict. */
static void submit(struct rounds *rounds, unsigned int slot, size_t payload_length)
{
	struct failover *failover = (struct failover *)rounds;

	if (slot == WEIR_OPENING_SLOT)
		failover->opening->meta.opening.call.op |= WEIR_OP_CONFIRMED;
	failover->network->submit(failover->network, network_slot(slot), payload_length);
}

static void await_opening(struct rounds *rounds)
{
	struct rounds *network = ((struct failover *)rounds)->network;

	network->await_opening(network);
}

static int check_window(const struct rounds *network)
{
	if (network->session.window > CONFIRMING_SLOT)
		return 0;
	return fail(ENOSPC,
		    "a standby takes one of the job's slots, so it needs --slots 3 or more");
}

static int make_pipeline(struct failover *failover, bool skips_zeros, size_t backlog_bytes)
{
	failover->rounds =
		(struct rounds){ failover->network->session, prepare, submit, await_opening };
	failover->rounds.session.window--;
	return pipeline_init(failover->pipeline, &failover->rounds, skips_zeros, backlog_bytes);
}

int failover_init(struct failover *failover, struct pipeline *pipeline, struct rounds *network,
		  bool skips_zeros, size_t backlog_bytes)
{
	*failover = (struct failover){ .network = network, .pipeline = pipeline };
	return check_window(network) ?: make_pipeline(failover, skips_zeros, backlog_bytes);
}

static struct held_call *held_at(struct failover *failover, unsigned int nth)
{
	return &failover->held[(failover->oldest + nth) % PIPELINE_DEPTH];
}

static void drop_oldest(struct failover *failover)
{
	free(held_at(failover, 0)->input);
	free(held_at(failover, 0)->scratch);
	failover->oldest = (failover->oldest + 1) % PIPELINE_DEPTH;
	failover->count--;
}

void failover_free(struct failover *failover)
{
	while (failover->count)
		drop_oldest(failover);
}

/* Makes the call read a copy in place of so many bytes at that address. */
static bool keep_input(struct held_call *held, const void *in, size_t bytes)
{
	const size_t width = types[held->call.type].bytes;

	if (!in || !bytes || held->input)
		return true;
	held->input = malloc(bytes);
	if (!held->input)
		return false;
	/* A part of a call has a range of each segment, and other threads use what lies between. */
	for (size_t at = 0; at < bytes; at += call_whole_count(&held->call) * width)
		memcpy(held->input + at, in + at, MIN(held->call.count * width, bytes - at));
	held->call.in = held->input;
	for (unsigned int i = 0; held->call.parts && i < held->call.partitions; i++)
		held->parts[i] = held->parts[i] == in ? held->input : held->parts[i];
	return true;
}

/*
 * Copying a long input would hold up the call's first packets. So a sum in place runs from the
 * caller's buffer, and each piece is copied just before its result overwrites it.
 */
static bool can_copy_late(const struct task *task)
{
	return task->units && task->call.in == task->call.out && !task->call.partitions &&
	       task->call.collective <= WEIR_COLLECTIVE_REDUCE;
}

static void copy_up_to(struct held_call *held, size_t end)
{
	end = MIN(end, held->to_copy);
	if (end <= held->copied)
		return;
	memcpy(held->input + held->copied, held->call.in + held->copied, end - held->copied);
	held->copied = end;
}

/* Results come nearly in order, so all before this one's is copied too. */
static void copy_for_result(const struct slot_cursor *cursor)
{
	struct held_call *held = (struct held_call *)cursor->task;
	const struct chunk *part = &cursor->part.chunk;

	if (cursor->task->internal || !held->to_copy || cursor->round == ROUND_LEVELS)
		return;
	copy_up_to(held, cursor->task->sparse ? held->to_copy :
						part->out - held->call.out +
							part->count * types[part->type].bytes);
}

/* A call that is to be repeated reads the whole copy. */
static void finish_copy(struct held_call *held)
{
	copy_up_to(held, held->to_copy);
	held->call.in = held->to_copy ? held->input : held->call.in;
	held->to_copy = 0;
}

/* Takes the caller's arguments back out of its task. Returns false if memory runs out. */
static bool hold(struct held_call *held, struct task *caller, unsigned int size)
{
	unsigned int source = 0;

	*held = (struct held_call){ .caller = caller, .call = caller->call };
	if (held->call.parts) {
		held->call.parts = held->parts;
		for_each_rank(partition, caller->held) {
			held->parts[partition] = caller->sources[source++];
			if (held->parts[partition] == held->call.out)
				held->call.in = held->call.out;
		}
	}
	if (held->call.catches_up)
		return true;
	if (!can_copy_late(caller))
		return keep_input(held, held->call.in, call_overwritten_bytes(&held->call, size));
	held->to_copy = call_overwritten_bytes(&held->call, size);
	held->input = malloc(held->to_copy);
	return held->input;
}

/* task_init() fails only for a call that was invalid already, and leaves it so. */
static void run(struct failover *failover, struct held_call *held, uint64_t now)
{
	held->has_result = false;
	task_init(&held->running, &held->call, &failover->rounds.session);
	pipeline_add(failover->pipeline, &held->running, now);
}

/* Until a call is confirmed it may be repeated, so no later one may use its memory. */
static bool must_wait(struct failover *failover, const struct task *task)
{
	for (unsigned int i = 0; i < failover->count; i++) {
		const struct task *earlier = held_at(failover, i)->caller;

		if (earlier &&
		    calls_interfere(&earlier->call, &task->call, failover->rounds.session.size))
			return true;
	}
	return failover->comparing || failover->count == PIPELINE_DEPTH;
}

static void start_waiting(struct failover *failover, uint64_t now)
{
	struct task *task;

	while ((task = failover->waiting) && !must_wait(failover, task)) {
		struct held_call *held = held_at(failover, failover->count);

		if (!hold(held, task, failover->rounds.session.size)) {
			failover->pipeline->failure =
				fail(ENOMEM, "no memory to keep the input for a standby");
			return;
		}
		failover->waiting = task->next;
		failover->count++;
		run(failover, held, now);
	}
}

void failover_add(struct failover *failover, struct task *task, uint64_t now)
{
	task->next = NULL;
	*(failover->first ? &failover->last->next : &failover->first) = task;
	failover->last = task;
	failover->waiting = failover->waiting ?: task;
	start_waiting(failover, now);
}

/* The box finds maxima, so the count goes inverted. */
static void send_confirmation(struct failover *failover)
{
	struct rounds *network = failover->network;
	weir_word *line =
		packet_payload(network->prepare(network, CONFIRMING_SLOT, WEIR_LANES_MAX64));

	memset(line, 0, WEIR_LINE);
	line[0] = ~pipeline_settled(failover->pipeline);
	failover->confirming = true;
	network->submit(network, CONFIRMING_SLOT, WEIR_LINE);
}

int failover_resume(struct failover *failover, struct rounds *network)
{
	if (!network->session.quorum != !failover->rounds.session.quorum)
		return fail(EINVAL, "the job has a quorum at only one of the box and its standby");
	if (check_window(network))
		return -ENOSPC;
	failover->network = network;
	failover->comparing = true;
	send_confirmation(failover);
	return 0;
}

/* Runs every call again that is not confirmed, or that has yet to claim its result. */
static int repeat_calls(struct failover *failover, uint64_t now)
{
	uint64_t number = failover->ended;

	for (unsigned int i = 0; i < failover->count; i++) {
		struct held_call *held = held_at(failover, i);

		if (held->has_result && (held->running.voided || ++number <= failover->confirmed))
			continue;
		/* Other ranks might be late this time, and the sum then another. */
		if (!held->caller && held->call.partitions)
			return fail(
				ETIMEDOUT,
				"the other ranks came to the standby too late to repeat a sum with a quorum");
		finish_copy(held);
		run(failover, held, now);
	}
	return 0;
}

/* The new pipeline goes on from the calls that all ranks have, and keeps those that were missed. */
static int restart(struct failover *failover, uint64_t now)
{
	struct pipeline *pipeline = failover->pipeline;
	struct backlog backlog = pipeline->backlog;
	bool skips_zeros = pipeline->skips_zeros;
	int err;

	pipeline->backlog = (struct backlog){ 0 };
	pipeline_free(pipeline);
	err = make_pipeline(failover, skips_zeros, backlog.limit);
	backlog_rewind(&backlog, failover->confirmed);
	pipeline->backlog = backlog;
	pipeline->opened = failover->moved_at = failover->confirmed;
	failover->comparing = false;
	return err ?: repeat_calls(failover, now);
}

static void take_confirmation(struct failover *failover, const struct result *result, uint64_t now)
{
	struct pipeline *pipeline = failover->pipeline;
	uint64_t fewest = ~*(const weir_word *)result->payload;

	failover->confirming = false;
	if (fewest < failover->confirmed || fewest > pipeline_settled(pipeline)) {
		pipeline->failure =
			fail(EPROTO, "the middlebox confirmed calls that were not made");
		return;
	}
	failover->confirmed = fewest;
	if (failover->comparing)
		pipeline->failure = restart(failover, now);
}

/* Takes out of an opening's result what the pipeline does not know of. */
static void take_opening(struct failover *failover, const struct result *result, uint64_t now)
{
	struct weir_hdr hdr = *result->hdr;
	struct weir_call *calls = hdr.meta.calls;
	bool conflict = hdr.flags & WEIR_FLAG_CONFLICT;

	if (conflict && ((calls[0].op ^ calls[1].op) & WEIR_OP_CONFIRMED)) {
		call_explain_conflict(calls);
		failover->pipeline->failure = -EPROTO;
		return;
	}
	/* A quorum has gone ahead without this rank, or the ranks of a conflict both have none. */
	if (!(calls[0].op & WEIR_OP_CONFIRMED)) {
		failover->pipeline->failure =
			fail(EPROTO, "only some of the ranks have a standby: rank %u has none",
			     calls[0].rank);
		return;
	}
	if (conflict)
		calls[1].op &= ~WEIR_OP_CONFIRMED;
	else
		hdr.meta.opening.window -= hdr.meta.opening.window > CONFIRMING_SLOT;
	calls[0].op &= ~WEIR_OP_CONFIRMED;
	pipeline_receive(failover->pipeline,
			 &(struct result){ result->slot, &hdr, result->payload, result->length },
			 now);
}

void failover_receive(struct failover *failover, const struct result *result, uint64_t now)
{
	struct result own = *result;

	if (failover->pipeline->failure)
		return;
	if (result->slot == WEIR_OPENING_SLOT) {
		take_opening(failover, result, now);
	} else if (result->slot == CONFIRMING_SLOT) {
		take_confirmation(failover, result, now);
	} else {
		own.slot--;
		copy_for_result(&failover->pipeline->cursors[own.slot - 1]);
		pipeline_receive(failover->pipeline, &own, now);
	}
}

/* Gives the call's outcome to its caller's task, and returns that. */
static struct task *hand_back(struct failover *failover, struct held_call *held)
{
	struct task *task = held->caller;

	task->conflicted = held->running.conflicted;
	memcpy(task->conflict, held->running.conflict, sizeof(task->conflict));
	task->coverage = held->running.coverage;
	task->voided = held->running.voided;
	failover->first = task->next;
	held->caller = NULL;
	return task;
}

/* A call that found nothing to catch up on is none of the job's, and needs no confirmation. */
static bool is_over(const struct failover *failover, const struct held_call *oldest)
{
	return oldest->has_result &&
	       (oldest->running.voided || failover->ended < failover->confirmed);
}

/* Only an allreduce promises every rank the same bits. */
static uint64_t result_digest(const struct call *call, unsigned int size)
{
	static const unsigned char no_key[crypto_shorthash_KEYBYTES];
	uint64_t digest = 0;

	if (call->collective == WEIR_COLLECTIVE_ALLREDUCE && call->out)
		crypto_shorthash((unsigned char *)&digest, call->out, call_output_bytes(call, size),
				 no_key);
	return digest;
}

/* A sum in 16 bits depends on how the ranks are grouped, which may differ at the standby. */
static void take_result(struct failover *failover, struct held_call *held)
{
	held->has_result = true;
	if (!held->caller && !held->running.conflicted &&
	    result_digest(&held->call, failover->rounds.session.size) != held->digest)
		failover->pipeline->failure = fail(
			ETIMEDOUT,
			"the other ranks came to the standby after this one had returned from a sum, which has other bits there");
}

struct task *failover_take(struct failover *failover, uint64_t now)
{
	struct pipeline *pipeline = failover->pipeline;
	struct task *task;

	while (!failover->comparing && !pipeline->failure) {
		struct held_call *oldest = held_at(failover, 0);

		start_waiting(failover, now);
		while ((task = pipeline_take(pipeline, now)))
			take_result(failover, (struct held_call *)task);
		if (pipeline->failure)
			break;
		if (!failover->confirming && pipeline_settled(pipeline) > failover->confirmed)
			send_confirmation(failover);
		if (!failover->count || !is_over(failover, oldest))
			break;
		failover->ended += !oldest->running.voided;
		task = oldest->caller ? hand_back(failover, oldest) : NULL;
		drop_oldest(failover);
		if (task)
			return task;
	}
	return NULL;
}

uint64_t failover_settled(const struct failover *failover)
{
	return failover->comparing ? 0 : pipeline_settled(failover->pipeline) - failover->moved_at;
}

/* The place in the ring of the call that can be released, or -1. */
static int find_releasable(const struct failover *failover)
{
	for (unsigned int i = 0; i < failover->count; i++) {
		int place = (int)((failover->oldest + i) % PIPELINE_DEPTH);

		if (failover->held[place].caller)
			return failover->held[place].has_result ? place : -1;
	}
	return -1;
}

bool failover_can_release(const struct failover *failover)
{
	return find_releasable(failover) >= 0;
}

/* Lets the call be repeated without its caller's memory. Returns false if there is no other. */
static bool detach_buffers(struct held_call *held, unsigned int size)
{
	struct call *call = &held->call;

	finish_copy(held);
	held->scratch = held->scratch ?: malloc(call_output_bytes(call, size) + 1);
	if (!held->scratch || !keep_input(held, call->in, call_input_bytes(call, size)))
		return false;
	held->digest = result_digest(call, size);
	call->out = call->out ? held->scratch : NULL;
	return true;
}

struct task *failover_release(struct failover *failover)
{
	int place = find_releasable(failover);
	struct held_call *held = &failover->held[MAX(place, 0)];

	/* A sum with a quorum is never repeated once it has been released. */
	if (place < 0 ||
	    (!held->call.partitions && !detach_buffers(held, failover->rounds.session.size)))
		return NULL;
	return hand_back(failover, held);
}
