// SPDX-License-Identifier: MIT
#include "support/simulation.h"

#include <stdio.h>

#include "common/ranks.h"
#include "control/job/pool.h"
#include "control/job/slots.h"
#include "lib/udp/stall.h"
#include "support/simulation_boxes.h"
#include "support/simulation_calls.h"

#define TIMEOUT_MS   600000
#define ABORT_GAP_NS (5 * NS_PER_MS)

static bool is_listening(const struct simulation *sim, const struct simulation_worker *worker)
{
	for_each_rank(rank, worker->gone ? 0 : worker->led)
		if (sim->workers[rank].pipeline.first ||
		    failover_is_busy(&sim->workers[rank].failover) ||
		    (worker->stripes.rounds.session.quorum &&
		     sim->workers[rank].done < sim->call_count))
			return true;
	return false;
}

static void send_to_box(struct simulation *sim, unsigned int rank, unsigned int stripe,
			struct iovec packet)
{
	const struct weir_path *back =
		tree_path(&sim->trees[sim->workers[rank].first_tree + stripe], rank);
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
	while (stripes_take(&worker->stripes, stripe, &packet, 1, sim->net.now))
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

/* Moves the window's counters to where they will soon wrap. */
static void wind_window(struct simulation *sim, struct window *window, __u32 seq)
{
	__u8 tag = UINT8_MAX - below(sim, 8);

	for (unsigned int slot = 0; slot < window->count; slot++) {
		window->slots[slot].seq = seq;
		window->slots[slot].tag = tag;
	}
}

/* Gives the ranks that the worker joins for their rounds, through so many trees. */
static void connect_worker(struct simulation *sim, struct simulation_worker *worker,
			   unsigned int first_tree, unsigned int count)
{
	const struct tree *trees = &sim->trees[first_tree];
	struct session sessions[SIMULATION_STRIPES] = { 0 };
	const unsigned int rank = worker - sim->workers, hosts = MIN(sim->host_stripes, count);
	const struct stripe_roles roles = { hosts, rank % MAX(hosts, 1), sim->has_standby,
					    worker->led & RANK_BIT(0) };

	worker->first_tree = first_tree;
	for (unsigned int i = 0; i < count; i++)
		sessions[i] = tree_session(&trees[i], rank);
	assert_ok(stripes_init(&worker->stripes, sessions, count, roles, TIMEOUT_MS));
	/* The network's random delays then give nearly every call other shares. */
	worker->stripes.meter.least_rounds = worker->stripes.meter.least_ns = 1;
	for (unsigned int i = 0; i < count; i++)
		wind_window(sim, &worker->stripes.windows[i], trees[i].first_seq);
	worker->rounds = &worker->stripes.rounds;
	if (worker->led == RANK_BIT(rank))
		return;
	worker->host = simulated_host_new(&worker->stripes.rounds);
	for_each_rank(led, worker->led)
		sim->workers[led].rounds = simulated_host_add(worker->host, led);
}

static void move_to_standby(struct simulation *sim, struct simulation_worker *worker)
{
	worker->move_at = UINT64_MAX;
	stripes_free(&worker->stripes);
	simulated_host_free(worker->host);
	connect_worker(sim, worker, SIMULATION_STANDBY, 1);
	for_each_rank(rank, worker->led) {
		struct simulation_worker *moved = &sim->workers[rank];

		sim->moved_overlaps += moved->failover.count > 1;
		sim->moved_backlogs += moved->pipeline.backlog.first != NULL;
		assert_ok(failover_resume(&moved->failover, moved->rounds));
	}
}

/* Returns when it will start its next call. */
static uint64_t step_rank(struct simulation *sim, struct simulation_worker *worker)
{
	const struct task *task;

	if (worker->started < sim->call_count && sim->net.now >= worker->start_at)
		simulation_begin_call(sim, worker);
	while ((task = sim->has_standby ? failover_take(&worker->failover, sim->net.now) :
					  pipeline_take(&worker->pipeline, sim->net.now))) {
		/* With a standby a copy of the task has run, and has just left the ring. */
		const unsigned int left =
			(worker->failover.oldest + PIPELINE_DEPTH - 1) % PIPELINE_DEPTH;

		sim->short_streams += task->level_slots > 0;
		sim->held_short_streams += worker->failover.held[left].running.level_slots > 0;
		simulation_end_call(sim, worker, task);
	}
	require(sim, !worker->pipeline.failure, last_error());
	return worker->started < sim->call_count ? worker->start_at : UINT64_MAX;
}

static void step_worker(struct simulation *sim, struct simulation_worker *worker)
{
	if (worker->gone) {
		repeat_abort(sim, worker);
		return;
	}
	if (sim->net.now >= worker->move_at)
		move_to_standby(sim, worker);
	worker->wake = worker->move_at;
	for_each_rank(rank, worker->led) {
		uint64_t start_at = step_rank(sim, &sim->workers[rank]);

		worker->wake = MIN(worker->wake, start_at);
	}
	for (unsigned int i = 0; i < worker->stripes.count && is_listening(sim, worker); i++)
		step_window(sim, worker, i);
}

static void take_result(struct simulation *sim, const struct simulation_worker *worker,
			struct result *result)
{
	if (worker->host)
		simulated_host_receive(worker->host, result);
	for_each_rank(rank, worker->led) {
		if (sim->has_standby)
			failover_receive(&sim->workers[rank].failover, result, sim->net.now);
		else
			pipeline_receive(&sim->workers[rank].pipeline, result, sim->net.now);
	}
}

static void deliver_to_worker(struct simulation *sim, struct simulation_worker *worker,
			      struct datagram *datagram)
{
	unsigned int stripe = tree_number_at(datagram->from.port) - worker->first_tree;
	size_t length = datagram->length, step = packet_step((void *)datagram->bytes, length);
	struct result result;

	if (stripe >= worker->stripes.count || !is_listening(sim, worker))
		return;
	sim->packed_results += step < length;
	for (size_t at = 0; at < length; at += step)
		if (stripes_receive(&worker->stripes, stripe, (void *)datagram->bytes + at,
				    MIN(step, length - at), sim->net.now, &result))
			take_result(sim, worker, &result);
	step_worker(sim, worker);
}

static void deliver(struct simulation *sim, struct datagram *datagram)
{
	unsigned int rank = datagram->to.port - FIRST_WORKER_PORT;

	if (datagram->to.port < FIRST_WORKER_PORT)
		simulation_deliver_to_box(sim, datagram);
	else if (rank < sim->size)
		deliver_to_worker(sim, &sim->workers[rank], datagram);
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

static void start_worker(struct simulation *sim, unsigned int rank)
{
	struct simulation_worker *worker = &sim->workers[rank];

	worker->led = tree_ranks_led_by(&sim->trees[0].shape, rank);
	worker->started = worker->done = 0;
	worker->gone = false;
	worker->start_at = sim->net.now;
	worker->wake = worker->led ? sim->net.now : UINT64_MAX;
	worker->move_at =
		sim->lost_at == UINT64_MAX ? UINT64_MAX : sim->lost_at + below(sim, 2 * NS_PER_MS);
	worker->host = NULL;
	if (worker->led)
		connect_worker(sim, worker, 0, sim->stripes);
	worker->failover = (struct failover){ 0 };
	assert_ok(sim->has_standby ?
			  failover_init(&worker->failover, &worker->pipeline, worker->rounds,
					sim->skips_zeros, sim->backlog_bytes) :
			  pipeline_init(&worker->pipeline, worker->rounds, sim->skips_zeros,
					sim->backlog_bytes));
	worker->pipeline.section_chunks = sim->section_chunks;
}

static void stop_worker(struct simulation *sim, struct simulation_worker *worker)
{
	for (unsigned int i = worker->done; i < worker->started; i++) {
		simulation_release_call(sim, worker, i);
		sim->killed_calls += sim->ending == SIMULATION_IS_KILLED;
	}
	for (const struct stream *stream = worker->pipeline.streams; stream;
	     stream = stream->next) {
		sim->streams++;
		sim->long_streams += stream->sections > STREAM_SECTIONS;
		sim->repaired_streams += stream->ring[0].repairs > 0;
	}
	sim->changed_shares += worker->stripes.changes;
	failover_free(&worker->failover);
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
