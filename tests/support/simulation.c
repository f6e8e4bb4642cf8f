// SPDX-License-Identifier: MIT
#include "support/simulation.h"

#include <stdio.h>

#include "common/ranks.h"
#include "control/job/pool.h"
#include "control/job/slots.h"
#include "lib/udp/stall.h"
#include "support/test.h"

#define TIMEOUT_MS   600000
#define ABORT_GAP_NS (5 * NS_PER_MS)
/* box_path() gives a worker this port, and its rank. */
#define FIRST_WORKER_PORT 40001

#define require(world, condition, what)                                                          \
	do {                                                                                     \
		if (!(condition))                                                                \
			fail_msg("%s; WEIR_SEED=%llu", what, (unsigned long long)(world)->seed); \
	} while (0)

static uint64_t below(struct simulation *world, uint64_t limit)
{
	return lossy_network_draw(&world->weather, limit);
}

/* A test run has no egress program, so this cuts the copies as that would. */
static void fan_out(struct simulation *world, const struct run *run,
		    const struct datagram *datagram, const void *result)
{
	const struct weir_hdr *sent = (const void *)datagram->bytes;
	uint64_t receivers =
		sent->prefix.kind == WEIR_KIND_RESULT ? ~0ULL : weir_receivers(sent->route);
	struct weir_hdr notice;

	memcpy(&notice, result, sizeof(notice));
	packet_seal(&notice, sizeof(notice));
	for_each_rank(seat, run->job.members) {
		const struct weir_path *path = &run->members[seat].path;

		if ((receivers & RANK_BIT(seat)) || (notice.flags & WEIR_FLAG_CONFLICT))
			lossy_network_send(&world->weather, path, result, datagram->length);
		else
			lossy_network_send(&world->weather, path, &notice, sizeof(notice));
	}
}

static void deliver_to_box(struct simulation *world, const struct datagram *datagram)
{
	const struct tree *tree = &world->trees[tree_number_at(datagram->to.port)];
	const struct frame_style style = { .checksum = CHECKSUM_DEFERRED };
	unsigned int index = tree_box_at(datagram->to.port);
	struct weir_path path = box_path(addr_family(&datagram->to.addr), 1, datagram->to.port);
	static struct test_frame frame;
	const __u8 *packet, *udp;
	int verdict;

	path.peer = datagram->from;
	frame_build(&frame, &path, datagram->bytes, datagram->length, &style);
	if (datagram->from.port < FIRST_WORKER_PORT)
		tree_expect_packet(tree, index);
	verdict = box_run(world->box, &frame);
	packet = frame.bytes + frame.length - datagram->length;
	udp = packet - 8;
	if (verdict == XDP_REDIRECT)
		fan_out(world, &tree->runs[index], datagram, packet);
	if (verdict != XDP_TX)
		return;
	path.peer.port = udp[2] << 8 | udp[3];
	if (path.peer.port < FIRST_WORKER_PORT)
		path.peer.addr = path.local.addr;
	lossy_network_send(&world->weather, &path, packet, datagram->length);
}

static void hold_parts(struct simulation *world, struct simulation_worker *worker,
		       const void **parts)
{
	const struct simulation_call *call = &world->calls[worker->started];
	unsigned int rank = worker - world->workers;

	for (unsigned int i = 0; i < call->copies; i++) {
		unsigned int part = (rank + i) % world->size;
		struct buffers *buffers =
			i ? &worker->parts[worker->started][i] : &worker->buffers[worker->started];

		if (i)
			*buffers = vectors_prepare(&call->vectors, part, true);
		parts[part] = buffers->in;
	}
}

struct call simulation_call_for(const struct vectors *vectors, const struct buffers *buffers)
{
	return (struct call){ .in = buffers->in,
			      .out = buffers->out,
			      .count = vectors->count,
			      .type = vectors->type,
			      .op = vectors->op,
			      .collective = vectors->collective,
			      .root = (int)vectors->root,
			      .precision = vectors->precision };
}

static void dissent(struct simulation *world, struct call *call)
{
	if (!call->count || !below(world, 3))
		call->type = TYPE_COUNT;
	else if (call->collective == WEIR_COLLECTIVE_ALLREDUCE || !world->in_place)
		call->count = below(world, call->count);
	else
		*call = (struct call){ .collective = WEIR_COLLECTIVE_BARRIER };
}

static void begin_call(struct simulation *world, struct simulation_worker *worker)
{
	const struct simulation_call *plan = &world->calls[worker->started];
	struct buffers *buffers = &worker->buffers[worker->started];
	struct task *task = &worker->tasks[worker->started];
	const struct vectors *vectors = &plan->vectors;
	const void *parts[WEIR_MAX_RANKS] = { NULL };
	uint64_t now = world->weather.now;
	struct call call;

	*buffers = vectors_prepare(vectors, worker - world->workers, world->in_place);
	hold_parts(world, worker, parts);
	call = simulation_call_for(vectors, buffers);
	call.quorum = plan->quorum;
	call.parts = plan->copies ? parts : NULL;
	call.partitions = plan->copies ? world->size : 0;
	call.catches_up = worker->pipeline.opened > worker->started && below(world, 2);
	world->catch_ups += call.catches_up;
	if (plan->dissenter & RANK_BIT(worker - world->workers))
		dissent(world, &call);
	worker->started++;
	require(world,
		!task_init(task, &call, &worker->stripes.rounds.session) || call.type == TYPE_COUNT,
		last_error());
	pipeline_add(&worker->pipeline, task, now);
	/* It starts the next call without waiting for this one, or else afterwards. */
	worker->start_at = below(world, 2) ? now + below(world, 200000) : UINT64_MAX;
}

static void check_coverage(struct simulation *world, struct simulation_call *call,
			   const struct task *task, unsigned int rank)
{
	const struct coverage *coverage = &task->coverage;
	unsigned int quorum = world->trees[0].shape.job.quorum;

	call->partitions = call->partitions ?: coverage->partitions;
	call->contributors = call->contributors ?: coverage->contributors;
	require(world,
		coverage->partitions == call->partitions &&
			coverage->contributors == call->contributors,
		"ranks differ on who contributed");
	require(world, !(call->granted & coverage->granted), "a partition was granted twice");
	require(world, !coverage->granted == !(coverage->contributors & RANK_BIT(rank)),
		"a rank differs on whether it contributed");
	require(world,
		__builtin_popcountll(call->partitions) >=
			(int)(call->quorum ? quorum : world->size),
		"a call went ahead with too few");
	call->granted |= coverage->granted;
	world->missed_calls += task->claims;
	world->sparse_calls += task->sparse;
}

static void check_result(struct simulation *world, struct simulation_call *call, unsigned int rank,
			 const struct buffers *buffers)
{
	uint64_t hash = vectors_hash(buffers->out, buffers->out_bytes) | 1;
	struct vectors vectors = call->vectors;
	bool shared = buffers->out_bytes && vectors.collective != WEIR_COLLECTIVE_REDUCE &&
		      vectors.collective != WEIR_COLLECTIVE_REDUCE_SCATTER;
	uint64_t *agreed = &call->hashes[shared ? 0 : rank];

	if (call->hashed_partitions != call->partitions)
		memset(call->hashes, 0, sizeof(call->hashes));
	call->hashed_partitions = call->partitions;
	vectors.absent = all_ranks(world->size) & ~call->partitions;
	if (*agreed && buffers->out_bytes)
		require(world, hash == *agreed, "a result has other bits");
	else
		require(world, vectors_check(&vectors, rank, buffers), "a result is wrong");
	*agreed = hash;
}

static void check_conflict(struct simulation *world, const struct simulation_call *call,
			   unsigned int rank, const struct task *task)
{
	struct buffers fresh = vectors_prepare(&call->vectors, rank, world->in_place);
	const struct simulation_worker *worker = &world->workers[rank];
	char name[32];

	snprintf(name, sizeof(name), "rank %d ", __builtin_ctzll(call->dissenter));
	require(world, task_outcome(task) == -EINVAL && strstr(last_error(), name),
		"a rank was not told who made another call");
	require(world, !memcmp(fresh.out, worker->buffers[worker->done].out, fresh.out_bytes),
		"a call that failed wrote its output");
	vectors_release(&fresh);
	world->conflicts++;
}

static void release_call(const struct simulation *world, struct simulation_worker *worker,
			 unsigned int index)
{
	vectors_release(&worker->buffers[index]);
	for (unsigned int i = 1; i < world->calls[index].copies; i++)
		vectors_release(&worker->parts[index][i]);
}

static void end_call(struct simulation *world, struct simulation_worker *worker,
		     const struct task *task)
{
	struct simulation_call *call = &world->calls[worker->done];
	unsigned int rank = worker - world->workers;

	assert_ptr_equal(task, &worker->tasks[worker->done]);
	if (call->dissenter) {
		check_conflict(world, call, rank, task);
	} else {
		require(world, !task_outcome(task), last_error());
		check_coverage(world, call, task, rank);
		check_result(world, call, rank, &worker->buffers[worker->done]);
	}
	release_call(world, worker, worker->done);
	/* It computes for a while, sometimes long enough for the others to poll or go ahead. */
	if (++worker->done == worker->started)
		worker->start_at =
			world->weather.now + below(world, below(world, 8) ? 50000 : 20 * NS_PER_MS);
}

static bool is_listening(const struct simulation *world, const struct simulation_worker *worker)
{
	return !worker->gone && (worker->pipeline.first || (worker->stripes.rounds.session.quorum &&
							    worker->done < world->call_count));
}

static void send_to_box(struct simulation *world, unsigned int rank, unsigned int stripe,
			struct iovec packet)
{
	const struct weir_path *back = tree_path(&world->trees[stripe], rank);
	const struct weir_path path = { .local = back->peer, .peer = back->local };

	lossy_network_send(&world->weather, &path, packet.iov_base, packet.iov_len);
}

static void take_failure(struct simulation *world, struct simulation_worker *worker)
{
	char expected[32];

	snprintf(expected, sizeof(expected), "rank %u aborted the job", world->aborter);
	require(world, world->workers[world->aborter].gone && !strcmp(last_error(), expected),
		last_error());
	world->aborted_calls++;
	worker->gone = true;
	worker->wake = UINT64_MAX;
}

static void step_window(struct simulation *world, struct simulation_worker *worker,
			unsigned int stripe)
{
	struct window *window = &worker->stripes.windows[stripe];
	struct iovec packet;

	window_tick(window, world->weather.now);
	if (stall_check(window, world->weather.now)) {
		take_failure(world, worker);
		return;
	}
	while (window_take(window, &packet, 1, world->weather.now))
		send_to_box(world, worker - world->workers, stripe, packet);
	worker->wake = MIN(worker->wake, window_deadline(window));
}

static bool has_ended(const struct simulation *world)
{
	for (unsigned int rank = 0; rank < world->size; rank++)
		if (!world->workers[rank].gone && world->workers[rank].done < world->call_count)
			return false;
	return true;
}

/* As its heartbeats would, for as long as anybody is left to hear of it. */
static void repeat_abort(struct simulation *world, struct simulation_worker *worker)
{
	struct weir_hdr hdr;

	for (unsigned int i = 0; i < world->stripes; i++) {
		packet_init(&hdr, &worker->stripes.windows[i].session, WEIR_KIND_ABORT);
		hdr.meta.trouble = (struct weir_trouble){ WEIR_CAUSE_ABORTED, world->aborter };
		packet_seal(&hdr, sizeof(hdr));
		send_to_box(world, world->aborter, i, (struct iovec){ &hdr, sizeof(hdr) });
	}
	worker->gone = true;
	worker->wake = has_ended(world) ? UINT64_MAX : world->weather.now + ABORT_GAP_NS;
}

static void step_worker(struct simulation *world, struct simulation_worker *worker)
{
	const struct task *task;

	if (worker->gone) {
		repeat_abort(world, worker);
		return;
	}
	if (worker->started < world->call_count && world->weather.now >= worker->start_at)
		begin_call(world, worker);
	while ((task = pipeline_take(&worker->pipeline, world->weather.now)))
		end_call(world, worker, task);
	worker->wake = worker->started < world->call_count ? worker->start_at : UINT64_MAX;
	for (unsigned int i = 0; i < world->stripes && is_listening(world, worker); i++)
		step_window(world, worker, i);
}

static void deliver(struct simulation *world, struct datagram *datagram)
{
	unsigned int rank = datagram->to.port - FIRST_WORKER_PORT;
	unsigned int stripe = tree_number_at(datagram->from.port);
	struct result result;

	if (datagram->to.port < FIRST_WORKER_PORT) {
		deliver_to_box(world, datagram);
	} else if (rank < world->size && stripe < world->stripes &&
		   is_listening(world, &world->workers[rank])) {
		struct simulation_worker *worker = &world->workers[rank];

		if (stripes_receive(&worker->stripes, stripe, (void *)datagram->bytes,
				    datagram->length, world->weather.now, &result))
			pipeline_receive(&worker->pipeline, &result, world->weather.now);
		step_worker(world, worker);
	}
	free(datagram);
}

static void send_heartbeat(struct simulation *world, unsigned int rank)
{
	const struct simulation_worker *worker = &world->workers[rank];
	struct weir_hdr hdr;

	packet_init(&hdr, &worker->stripes.windows[0].session, WEIR_KIND_HEARTBEAT);
	hdr.meta.settled = world->trees[0].first_seq + pipeline_settled(&worker->pipeline);
	packet_seal(&hdr, sizeof(hdr));
	send_to_box(world, rank, 0, (struct iovec){ &hdr, sizeof(hdr) });
}

/* As the controller would, but far more often. Another job takes what this one gives back. */
static void regrant(struct simulation *world)
{
	static struct run rival;
	struct run *run = &world->trees[0].runs[0];
	__u32 held = run->job.held_slots;

	for (unsigned int rank = 0; rank < world->size; rank++)
		send_heartbeat(world, rank);
	if (!run->job.draining || !below(world, 8))
		world->wanted_pages = 1 + below(world, pool_pages_for(1 + run->job.window));
	assert_ok(run_load(run, run->state, run->index) ?: slots_resize(run, world->wanted_pages));
	world->shrinks += run->job.held_slots < held;
	world->growths += run->job.held_slots > held;
	if (run->job.held_slots < held && below(world, 2))
		box_start_job(world->box,
			      &(struct job_shape){ .name = "rival",
						   .size = 1,
						   .payload = WEIR_MIN_PAYLOAD,
						   .window = 1 + below(world, held) },
			      &rival);
}

static void play(struct simulation *world)
{
	struct lossy_network *weather = &world->weather;
	const uint64_t deadline = weather->now + TIMEOUT_MS * NS_PER_MS;

	for (;;) {
		struct simulation_worker *next = &world->workers[0];

		if (world->ending != SIMULATION_FINISHES && !world->events_left--) {
			if (world->ending == SIMULATION_IS_KILLED)
				return;
			repeat_abort(world, &world->workers[world->aborter]);
		}
		if (world->regrants && weather->count && !below(world, 16ULL * world->size))
			regrant(world);
		require(world, weather->now < deadline, "a rank is stuck");
		for (unsigned int rank = 1; rank < world->size; rank++)
			if (world->workers[rank].wake < next->wake)
				next = &world->workers[rank];
		if (weather->count && weather->flying[0]->due <= next->wake) {
			deliver(world, lossy_network_land(weather));
		} else if (next->wake == UINT64_MAX) {
			return;
		} else {
			weather->now = MAX(weather->now, next->wake);
			step_worker(world, next);
		}
	}
}

/* To where its counters will soon wrap. */
static void wind_window(struct simulation *world, struct window *window, __u32 seq)
{
	__u8 tag = UINT8_MAX - below(world, 8);

	for (unsigned int slot = 0; slot < window->count; slot++) {
		window->slots[slot].seq = seq;
		window->slots[slot].tag = tag;
	}
}

static void start_worker(struct simulation *world, unsigned int rank)
{
	struct simulation_worker *worker = &world->workers[rank];
	struct session sessions[SIMULATION_STRIPES];

	for (unsigned int i = 0; i < world->stripes; i++)
		sessions[i] = tree_session(&world->trees[i], rank);
	worker->started = worker->done = 0;
	worker->gone = false;
	worker->start_at = worker->wake = world->weather.now;
	assert_ok(stripes_init(&worker->stripes, sessions, world->stripes, TIMEOUT_MS));
	assert_ok(pipeline_init(&worker->pipeline, &worker->stripes.rounds, world->skips_zeros,
				world->backlog_bytes));
	for (unsigned int i = 0; i < world->stripes; i++)
		wind_window(world, &worker->stripes.windows[i], world->trees[i].first_seq);
}

static void stop_worker(struct simulation *world, struct simulation_worker *worker)
{
	for (unsigned int i = worker->done; i < worker->started; i++) {
		release_call(world, worker, i);
		world->killed_calls += world->ending == SIMULATION_IS_KILLED;
	}
	pipeline_free(&worker->pipeline);
	stripes_free(&worker->stripes);
}

void simulation_run(struct simulation *world)
{
	for (unsigned int i = 0; i < world->call_count; i++)
		world->calls[i].partitions = world->calls[i].granted =
			world->calls[i].contributors = 0;
	for (unsigned int rank = 0; rank < world->size; rank++)
		start_worker(world, rank);
	play(world);
	require(world, world->ending == SIMULATION_IS_KILLED || has_ended(world),
		"a rank is stuck");
	for (unsigned int rank = 0; rank < world->size; rank++)
		stop_worker(world, &world->workers[rank]);
	for (unsigned int i = 0; i < world->call_count && world->ending == SIMULATION_FINISHES; i++)
		require(world, world->calls[i].granted == world->calls[i].partitions,
			"a partition was granted to nobody");
}
