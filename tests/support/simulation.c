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
/* box_path() gives a worker this port plus its rank. */
#define FIRST_WORKER_PORT 40001

#define require(sim, condition, what)                                                          \
	do {                                                                                   \
		if (!(condition))                                                              \
			fail_msg("%s; WEIR_SEED=%llu", what, (unsigned long long)(sim)->seed); \
	} while (0)

static uint64_t below(struct simulation *sim, uint64_t limit)
{
	return lossy_network_draw(&sim->net, limit);
}

/* A test run has no egress program, so this makes each member's copy of a result. */
static void fan_out(struct simulation *sim, const struct run *run, const struct datagram *datagram,
		    const void *result)
{
	const struct weir_hdr *sent = (const void *)datagram->bytes;
	const __u8 kind = sent->prefix.kind == WEIR_KIND_RESULT ? 0 : sent->route & WEIR_ROUTE_KIND;
	struct weir_hdr notice;
	uint64_t receivers;

	memcpy(&notice, result, sizeof(notice));
	receivers = weir_receivers(kind | notice.seat);
	packet_seal(&notice, sizeof(notice));
	for_each_rank(seat, run->job.members) {
		const struct weir_path *path = &run->members[seat].path;

		if ((receivers & RANK_BIT(seat)) || (notice.flags & WEIR_FLAG_CONFLICT))
			lossy_network_send(&sim->net, path, result, datagram->length);
		else
			lossy_network_send(&sim->net, path, &notice, sizeof(notice));
	}
}

static void deliver_to_box(struct simulation *sim, const struct datagram *datagram)
{
	const struct tree *tree = &sim->trees[tree_number_at(datagram->to.port)];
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
	verdict = box_run(sim->box, &frame);
	packet = frame.bytes + frame.length - datagram->length;
	udp = packet - 8;
	if (verdict == XDP_REDIRECT)
		fan_out(sim, &tree->runs[index], datagram, packet);
	if (verdict != XDP_TX)
		return;
	path.peer.port = udp[2] << 8 | udp[3];
	if (path.peer.port < FIRST_WORKER_PORT)
		path.peer.addr = path.local.addr;
	lossy_network_send(&sim->net, &path, packet, datagram->length);
}

static void hold_parts(struct simulation *sim, struct simulation_worker *worker, const void **parts)
{
	const struct simulation_call *call = &sim->calls[worker->started];
	unsigned int rank = worker - sim->workers;

	for (unsigned int i = 0; i < call->copies; i++) {
		unsigned int part = (rank + i) % sim->size;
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

/* Turns the call into another, or into one with a bad argument. */
static void disagree(struct simulation *sim, struct call *call)
{
	if (!call->count || !below(sim, 3))
		call->type = TYPE_COUNT;
	else if (call->collective == WEIR_COLLECTIVE_ALLREDUCE || !sim->in_place)
		call->count = below(sim, call->count);
	else
		*call = (struct call){ .collective = WEIR_COLLECTIVE_BARRIER };
}

static void begin_call(struct simulation *sim, struct simulation_worker *worker)
{
	const struct simulation_call *plan = &sim->calls[worker->started];
	struct buffers *buffers = &worker->buffers[worker->started];
	struct task *task = &worker->tasks[worker->started];
	const struct vectors *vectors = &plan->vectors;
	const void *parts[WEIR_MAX_RANKS] = { NULL };
	uint64_t now = sim->net.now;
	struct call call;

	*buffers = vectors_prepare(vectors, worker - sim->workers, sim->in_place);
	hold_parts(sim, worker, parts);
	call = simulation_call_for(vectors, buffers);
	call.quorum = plan->quorum;
	call.parts = plan->copies ? parts : NULL;
	call.partitions = plan->copies ? sim->size : 0;
	call.catches_up = worker->pipeline.opened > worker->started && below(sim, 2);
	sim->catch_ups += call.catches_up;
	if (plan->odd_rank & RANK_BIT(worker - sim->workers))
		disagree(sim, &call);
	worker->started++;
	require(sim,
		!task_init(task, &call, &worker->pipeline.rounds->session) ||
			call.type == TYPE_COUNT,
		last_error());
	pipeline_add(&worker->pipeline, task, now);
	/* It starts the next call without waiting for this one, or else afterwards. */
	worker->start_at = below(sim, 2) ? now + below(sim, 200000) : UINT64_MAX;
}

static void check_coverage(struct simulation *sim, struct simulation_call *call,
			   const struct task *task, unsigned int rank)
{
	const struct coverage *coverage = &task->coverage;
	unsigned int quorum = sim->trees[0].shape.job.quorum;

	call->partitions = call->partitions ?: coverage->partitions;
	call->contributors = call->contributors ?: coverage->contributors;
	require(sim,
		coverage->partitions == call->partitions &&
			coverage->contributors == call->contributors,
		"ranks differ on who contributed");
	require(sim, !(call->granted & coverage->granted), "a partition was granted twice");
	require(sim, !coverage->granted == !(coverage->contributors & RANK_BIT(rank)),
		"a rank differs on whether it contributed");
	require(sim,
		__builtin_popcountll(call->partitions) >= (int)(call->quorum ? quorum : sim->size),
		"a call went ahead with too few");
	call->granted |= coverage->granted;
	sim->missed_calls += task->claims;
	sim->sparse_calls += task->sparse;
}

static void check_result(struct simulation *sim, struct simulation_call *call, unsigned int rank,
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
	vectors.absent = all_ranks(sim->size) & ~call->partitions;
	if (*agreed && buffers->out_bytes)
		require(sim, hash == *agreed, "a result has other bits");
	else
		require(sim, vectors_check(&vectors, rank, buffers), "a result is wrong");
	*agreed = hash;
}

static void check_conflict(struct simulation *sim, const struct simulation_call *call,
			   unsigned int rank, const struct task *task)
{
	struct buffers fresh = vectors_prepare(&call->vectors, rank, sim->in_place);
	const struct simulation_worker *worker = &sim->workers[rank];
	char name[32];

	snprintf(name, sizeof(name), "rank %d ", __builtin_ctzll(call->odd_rank));
	require(sim, task_outcome(task) == -EINVAL && strstr(last_error(), name),
		"a rank was not told who made another call");
	require(sim, !memcmp(fresh.out, worker->buffers[worker->done].out, fresh.out_bytes),
		"a call that failed wrote its output");
	vectors_release(&fresh);
	sim->conflicts++;
}

static void release_call(const struct simulation *sim, struct simulation_worker *worker,
			 unsigned int index)
{
	vectors_release(&worker->buffers[index]);
	for (unsigned int i = 1; i < sim->calls[index].copies; i++)
		vectors_release(&worker->parts[index][i]);
}

static void end_call(struct simulation *sim, struct simulation_worker *worker,
		     const struct task *task)
{
	struct simulation_call *call = &sim->calls[worker->done];
	unsigned int rank = worker - sim->workers;

	assert_ptr_equal(task, &worker->tasks[worker->done]);
	if (call->odd_rank) {
		check_conflict(sim, call, rank, task);
	} else {
		require(sim, !task_outcome(task), last_error());
		check_coverage(sim, call, task, rank);
		check_result(sim, call, rank, &worker->buffers[worker->done]);
	}
	release_call(sim, worker, worker->done);
	/* It computes for a while, sometimes long enough for the others to poll or go ahead. */
	if (++worker->done == worker->started)
		worker->start_at =
			sim->net.now + below(sim, below(sim, 8) ? 50000 : 20 * NS_PER_MS);
}

static bool is_listening(const struct simulation *sim, const struct simulation_worker *worker)
{
	for_each_rank(rank, worker->gone ? 0 : worker->led)
		if (sim->workers[rank].pipeline.first ||
		    (worker->stripes.rounds.session.quorum &&
		     sim->workers[rank].done < sim->call_count))
			return true;
	return false;
}

static void send_to_box(struct simulation *sim, unsigned int rank, unsigned int stripe,
			struct iovec packet)
{
	const struct weir_path *back = tree_path(&sim->trees[stripe], rank);
	const struct weir_path path = { .local = back->peer, .peer = back->local };

	lossy_network_send(&sim->net, &path, packet.iov_base, packet.iov_len);
}

static void take_failure(struct simulation *sim, struct simulation_worker *worker)
{
	char expected[32];

	snprintf(expected, sizeof(expected), "rank %u aborted the job", sim->aborter);
	require(sim, sim->workers[sim->aborter].gone && !strcmp(last_error(), expected),
		last_error());
	sim->aborted_calls++;
	worker->gone = true;
	worker->wake = UINT64_MAX;
}

static void step_window(struct simulation *sim, struct simulation_worker *worker,
			unsigned int stripe)
{
	struct window *window = &worker->stripes.windows[stripe];
	struct iovec packet;

	window_tick(window, sim->net.now);
	if (stall_check(window, sim->net.now)) {
		take_failure(sim, worker);
		return;
	}
	while (window_take(window, &packet, 1, sim->net.now))
		send_to_box(sim, worker - sim->workers, stripe, packet);
	worker->wake = MIN(worker->wake, window_deadline(window));
}

static bool has_ended(const struct simulation *sim)
{
	for (unsigned int rank = 0; rank < sim->size; rank++)
		for_each_rank(led, sim->workers[rank].gone ? 0 : sim->workers[rank].led)
			if (sim->workers[led].done < sim->call_count)
				return false;
	return true;
}

/* Repeats the abort as the rank's heartbeats would, while anybody is left to hear of it. */
static void repeat_abort(struct simulation *sim, struct simulation_worker *worker)
{
	struct weir_hdr hdr;

	for (unsigned int i = 0; i < sim->stripes; i++) {
		packet_init(&hdr, &worker->stripes.windows[i].session, WEIR_KIND_ABORT);
		hdr.meta.trouble = (struct weir_trouble){ WEIR_CAUSE_ABORTED, sim->aborter };
		packet_seal(&hdr, sizeof(hdr));
		send_to_box(sim, sim->aborter, i, (struct iovec){ &hdr, sizeof(hdr) });
	}
	worker->gone = true;
	worker->wake = has_ended(sim) ? UINT64_MAX : sim->net.now + ABORT_GAP_NS;
}

/* Returns when it will start its next call. */
static uint64_t step_rank(struct simulation *sim, struct simulation_worker *worker)
{
	const struct task *task;

	if (worker->started < sim->call_count && sim->net.now >= worker->start_at)
		begin_call(sim, worker);
	while ((task = pipeline_take(&worker->pipeline, sim->net.now)))
		end_call(sim, worker, task);
	return worker->started < sim->call_count ? worker->start_at : UINT64_MAX;
}

static void step_worker(struct simulation *sim, struct simulation_worker *worker)
{
	if (worker->gone) {
		repeat_abort(sim, worker);
		return;
	}
	worker->wake = UINT64_MAX;
	for_each_rank(rank, worker->led) {
		uint64_t start_at = step_rank(sim, &sim->workers[rank]);

		worker->wake = MIN(worker->wake, start_at);
	}
	for (unsigned int i = 0; i < sim->stripes && is_listening(sim, worker); i++)
		step_window(sim, worker, i);
}

static void take_result(struct simulation *sim, const struct simulation_worker *worker,
			struct result *result)
{
	if (worker->host)
		simulated_host_receive(worker->host, result);
	for_each_rank(rank, worker->led)
		pipeline_receive(&sim->workers[rank].pipeline, result, sim->net.now);
}

static void deliver(struct simulation *sim, struct datagram *datagram)
{
	unsigned int rank = datagram->to.port - FIRST_WORKER_PORT;
	unsigned int stripe = tree_number_at(datagram->from.port);
	struct result result;

	if (datagram->to.port < FIRST_WORKER_PORT) {
		deliver_to_box(sim, datagram);
	} else if (rank < sim->size && stripe < sim->stripes &&
		   is_listening(sim, &sim->workers[rank])) {
		struct simulation_worker *worker = &sim->workers[rank];

		if (stripes_receive(&worker->stripes, stripe, (void *)datagram->bytes,
				    datagram->length, sim->net.now, &result))
			take_result(sim, worker, &result);
		step_worker(sim, worker);
	}
	free(datagram);
}

static void send_heartbeat(struct simulation *sim, unsigned int rank)
{
	const struct simulation_worker *worker = &sim->workers[rank];
	uint64_t settled = UINT64_MAX;
	struct weir_hdr hdr;

	if (!worker->led)
		return;
	for_each_rank(led, worker->led)
		settled = MIN(settled, pipeline_settled(&sim->workers[led].pipeline));
	packet_init(&hdr, &worker->stripes.windows[0].session, WEIR_KIND_HEARTBEAT);
	hdr.meta.settled = sim->trees[0].first_seq + settled;
	packet_seal(&hdr, sizeof(hdr));
	send_to_box(sim, rank, 0, (struct iovec){ &hdr, sizeof(hdr) });
}

/* Resizes as the controller would, but far more often. Another job may take the freed slots. */
static void resize_slots(struct simulation *sim)
{
	static struct run other_job;
	struct run *run = &sim->trees[0].runs[0];
	__u32 held = run->job.held_slots;

	for (unsigned int rank = 0; rank < sim->size; rank++)
		send_heartbeat(sim, rank);
	if (!run->job.draining || !below(sim, 8))
		sim->wanted_pages = 1 + below(sim, pool_pages_for(1 + run->job.window));
	assert_ok(run_load(run, run->state, run->index) ?: slots_resize(run, sim->wanted_pages));
	sim->shrinks += run->job.held_slots < held;
	sim->growths += run->job.held_slots > held;
	if (run->job.held_slots < held && below(sim, 2))
		box_start_job(sim->box,
			      &(struct job_shape){ .name = "rival",
						   .size = 1,
						   .payload = WEIR_MIN_PAYLOAD,
						   .window = 1 + below(sim, held) },
			      &other_job);
}

static void play(struct simulation *sim)
{
	struct lossy_network *net = &sim->net;
	const uint64_t deadline = net->now + TIMEOUT_MS * NS_PER_MS;

	for (;;) {
		struct simulation_worker *next = &sim->workers[0];

		if (sim->ending != SIMULATION_FINISHES && !sim->events_left--) {
			if (sim->ending == SIMULATION_IS_KILLED)
				return;
			repeat_abort(sim, &sim->workers[sim->aborter]);
		}
		if (sim->resizes && net->count && !below(sim, 16ULL * sim->size))
			resize_slots(sim);
		require(sim, net->now < deadline, "a rank is stuck");
		for (unsigned int rank = 1; rank < sim->size; rank++)
			if (sim->workers[rank].wake < next->wake)
				next = &sim->workers[rank];
		if (net->count && net->flying[0]->due <= next->wake) {
			deliver(sim, lossy_network_next(net));
		} else if (next->wake == UINT64_MAX) {
			return;
		} else {
			net->now = MAX(net->now, next->wake);
			step_worker(sim, next);
		}
	}
}

/* Moves the window's counters to where they will soon wrap. */
static void wind_window(struct simulation *sim, struct window *window, __u32 seq)
{
	__u8 tag = UINT8_MAX - below(sim, 8);

	for (unsigned int slot = 0; slot < window->count; slot++) {
		window->slots[slot].seq = seq;
		window->slots[slot].tag = tag;
	}
}

static void start_worker(struct simulation *sim, unsigned int rank)
{
	struct simulation_worker *worker = &sim->workers[rank];
	struct session sessions[SIMULATION_STRIPES];

	worker->led = tree_ranks_led_by(&sim->trees[0].shape, rank);
	worker->started = worker->done = 0;
	worker->gone = false;
	worker->start_at = sim->net.now;
	worker->wake = worker->led ? sim->net.now : UINT64_MAX;
	worker->host = NULL;
	if (!worker->led)
		return;
	for (unsigned int i = 0; i < sim->stripes; i++)
		sessions[i] = tree_session(&sim->trees[i], rank);
	assert_ok(stripes_init(&worker->stripes, sessions, sim->stripes, TIMEOUT_MS));
	if (worker->led != RANK_BIT(rank))
		worker->host = simulated_host_new(&worker->stripes.rounds);
	for_each_rank(led, worker->led) {
		assert_ok(pipeline_init(&sim->workers[led].pipeline,
					worker->host ? simulated_host_add(worker->host, led) :
						       &worker->stripes.rounds,
					sim->skips_zeros, sim->backlog_bytes));
		sim->workers[led].pipeline.section_chunks = sim->section_chunks;
	}
	for (unsigned int i = 0; i < sim->stripes; i++)
		wind_window(sim, &worker->stripes.windows[i], sim->trees[i].first_seq);
}

static void stop_worker(struct simulation *sim, struct simulation_worker *worker)
{
	for (unsigned int i = worker->done; i < worker->started; i++) {
		release_call(sim, worker, i);
		sim->killed_calls += sim->ending == SIMULATION_IS_KILLED;
	}
	for (const struct stream *stream = worker->pipeline.streams; stream;
	     stream = stream->next) {
		sim->streams++;
		sim->long_streams += stream->sections > STREAM_SECTIONS;
		sim->repaired_streams += stream->ring[0].repairs > 0;
	}
	pipeline_free(&worker->pipeline);
	stripes_free(&worker->stripes);
	simulated_host_free(worker->host);
}

void simulation_run(struct simulation *sim)
{
	for (unsigned int i = 0; i < sim->call_count; i++)
		sim->calls[i].partitions = sim->calls[i].granted = sim->calls[i].contributors = 0;
	for (unsigned int rank = 0; rank < sim->size; rank++)
		start_worker(sim, rank);
	play(sim);
	require(sim, sim->ending == SIMULATION_IS_KILLED || has_ended(sim), "a rank is stuck");
	for (unsigned int rank = 0; rank < sim->size; rank++)
		stop_worker(sim, &sim->workers[rank]);
	for (unsigned int i = 0; i < sim->call_count && sim->ending == SIMULATION_FINISHES; i++)
		require(sim, sim->calls[i].granted == sim->calls[i].partitions,
			"a partition was granted to nobody");
}
