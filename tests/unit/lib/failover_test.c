// SPDX-License-Identifier: MIT
/*
 * Ranks move to their standby at random moments, each at its own, in any collective or between two.
 * The boxes here only combine packets. A schedule follows from its seed, and WEIR_SEED=N replays
 * one.
 */
#include "common/ranks.h"
#include "common/util.h"
#include "lib/codec/combine.h"
#include "lib/engine/failover.h"
#include "support/simulation.h"
#include "support/test.h"

#define SCHEDULES   2000
#define RANKS	    4
#define SLOTS	    4
#define CALLS	    3
#define MOST_EVENTS 1000000

struct packet {
	struct weir_hdr hdr;
	__u8 payload[WEIR_MIN_PAYLOAD];
	size_t length;
};

struct rank {
	struct rounds rounds; /* first, so that its functions can cast it to the rank */
	struct pipeline pipeline;
	struct failover failover;
	bool moved;
	unsigned int started, ended;
	struct packet sent[SLOTS], results[SLOTS];
	bool has_result[SLOTS];
	struct task tasks[CALLS];
	struct buffers buffers[CALLS];
};

static struct {
	uint64_t seed, random;
	unsigned int size;
	struct vectors calls[CALLS];
	struct rank ranks[RANKS];
	/* For the first box and for the standby. */
	struct packet sums[2][SLOTS];
	struct combiner combiners[2][SLOTS];
	uint64_t arrived[2][SLOTS];
	bool regroups; /* the standby rounds a sum after each rank, as a chain of boxes would */
} schedule;

static unsigned int repeated, kept, released, overlapped;

static uint64_t below(uint64_t limit)
{
	return vectors_mix(++schedule.random) % limit;
}

static void require(bool condition, const char *what)
{
	if (!condition)
		fail_msg("%s; replay it with WEIR_SEED=%llu", what,
			 (unsigned long long)schedule.seed);
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct weir_hdr *hdr = &((struct rank *)rounds)->sent[slot].hdr;

	*hdr = (struct weir_hdr){ .lanes = lanes };
	return hdr;
}

static void submit(struct rounds *rounds, unsigned int slot, size_t length)
{
	struct rank *sender = (struct rank *)rounds;
	struct packet *sum = &schedule.sums[sender->moved][slot], *sent = &sender->sent[slot];
	uint64_t *arrived = &schedule.arrived[sender->moved][slot];
	struct combiner *combiner = &schedule.combiners[sender->moved][slot];

	sent->length = length;
	/* With one sender, the others' packets hold no values. */
	if (!*arrived || sent->hdr.route == (WEIR_ROUTE_FROM | ROUTE_HERE)) {
		*sum = *sent;
		sum->hdr.flags = 0;
		combiner_start(combiner, &sum->hdr, length);
	} else if (slot == WEIR_OPENING_SLOT) {
		combine_openings(&sum->hdr, &sent->hdr, length);
	} else if (!(sent->hdr.route & WEIR_ROUTE_FROM)) {
		combiner_add(combiner, &sent->hdr);
		if (sender->moved && schedule.regroups) {
			combiner_finish(combiner);
			combiner_start(combiner, &sum->hdr, length);
		}
	}
	*arrived |= RANK_BIT(rounds->session.rank);
	if (*arrived != all_ranks(schedule.size))
		return;
	*arrived = 0;
	combiner_finish(combiner);
	for (struct rank *rank = schedule.ranks; rank < schedule.ranks + schedule.size; rank++) {
		if (rank->moved != sender->moved)
			continue;
		rank->results[slot] = *sum;
		rank->has_result[slot] = true;
	}
}

static void begin_call(struct rank *rank)
{
	const struct vectors *vectors = &schedule.calls[rank->started];
	struct buffers *buffers = &rank->buffers[rank->started];
	struct task *task = &rank->tasks[rank->started++];
	struct call call;

	*buffers = vectors_prepare(vectors, rank - schedule.ranks, below(2));
	call = simulation_call_for(vectors, buffers);
	assert_ok(task_init(task, &call, &rank->rounds.session));
	failover_add(&rank->failover, task, 0);
}

/* The caller is then free to spoil its buffers. */
static void end_call(struct rank *rank, const struct task *task)
{
	struct buffers *buffers = &rank->buffers[rank->ended];

	require(task == &rank->tasks[rank->ended] && !task_outcome(task), "a call failed");
	require(vectors_check(&schedule.calls[rank->ended], rank - schedule.ranks, buffers),
		"a result is wrong");
	if (task->call.in)
		memset((void *)task->call.in, 0x55, call_input_bytes(&task->call, schedule.size));
	vectors_release(buffers);
	rank->ended++;
}

static void take_result(struct rank *rank, unsigned int slot)
{
	const struct packet packet = rank->results[slot];
	bool compares = rank->failover.comparing;
	struct task *task;

	rank->has_result[slot] = false;
	failover_receive(&rank->failover,
			 &(struct result){ slot, &packet.hdr, packet.payload, packet.length }, 0);
	repeated += compares && rank->pipeline.first;
	while ((task = failover_take(&rank->failover, 0))) {
		kept += compares;
		end_call(rank, task);
	}
	require(!rank->pipeline.failure, last_error());
	overlapped += rank->pipeline.opened > rank->failover.confirmed + 1;
}

static void move(struct rank *rank)
{
	struct task *task;

	while (below(3) && (task = failover_release(&rank->failover))) {
		released++;
		end_call(rank, task);
	}
	rank->moved = true;
	memset(rank->has_result, 0, sizeof(rank->has_result));
	assert_ok(failover_resume(&rank->failover, &rank->rounds));
}

static bool all_have_ended(void)
{
	for (unsigned int i = 0; i < schedule.size; i++)
		if (schedule.ranks[i].ended < CALLS)
			return false;
	return true;
}

/* With a size of 0, the seed chooses one. */
static void set_up(uint64_t seed, unsigned int size)
{
	memset(&schedule, 0, sizeof(schedule));
	schedule.seed = seed;
	schedule.random = seed << 32;
	schedule.size = size ?: 2 + below(RANKS - 1);
	for (unsigned int i = 0; i < CALLS; i++)
		schedule.calls[i] = vectors_draw(below(UINT32_MAX), schedule.size, 1500);
	for (unsigned int i = 0; i < schedule.size; i++) {
		struct rank *rank = &schedule.ranks[i];

		rank->rounds = (struct rounds){ { .rank = i,
						  .size = schedule.size,
						  .payload = WEIR_MIN_PAYLOAD,
						  .window = SLOTS - 1 },
						prepare,
						submit,
						NULL };
		assert_ok(failover_init(&rank->failover, &rank->pipeline, &rank->rounds, true, 0));
	}
}

static void tear_down(void)
{
	for (struct rank *rank = schedule.ranks; rank < schedule.ranks + schedule.size; rank++) {
		failover_free(&rank->failover);
		pipeline_free(&rank->pipeline);
	}
}

static void play(uint64_t seed)
{
	uint64_t lost_at;

	set_up(seed, 0);
	lost_at = below(60) * schedule.size;
	for (uint64_t event = 0; !all_have_ended(); event++) {
		struct rank *rank = &schedule.ranks[below(schedule.size)];
		unsigned int choice = below(SLOTS + 2);

		require(event < MOST_EVENTS, "the ranks are stuck");
		if (choice < SLOTS && rank->has_result[choice])
			take_result(rank, choice);
		else if (choice == SLOTS && rank->started < CALLS)
			begin_call(rank);
		else if (choice > SLOTS && event >= lost_at && !rank->moved)
			move(rank);
	}
	tear_down();
}

TEST(every_call_has_the_right_result_wherever_the_box_is_lost)
{
	const char *seed = getenv("WEIR_SEED");

	if (seed) {
		play(strtoull(seed, NULL, 10));
		return;
	}
	for (unsigned int i = 0; i < SCHEDULES * (getenv("WEIR_SOAK") ? 100 : 1); i++)
		play(i);
	print_message(
		"ranks repeated a call %u times, and kept its result %u, and had it early %u\n",
		repeated, kept, released);
	assert_true(repeated > SCHEDULES && kept > SCHEDULES / 10 && released > SCHEDULES / 10);
	assert_true(overlapped > SCHEDULES);
}

/* Gives a rank the results that wait for it, and returns its call if that has then ended. */
static struct task *take_results(struct rank *rank)
{
	/* The opening comes last, so that the round that it starts waits for the next turn. */
	for (unsigned int slot = SLOTS; slot--;) {
		const struct packet packet = rank->results[slot];

		if (!rank->has_result[slot])
			continue;
		rank->has_result[slot] = false;
		failover_receive(
			&rank->failover,
			&(struct result){ slot, &packet.hdr, packet.payload, packet.length }, 0);
	}
	return failover_take(&rank->failover, 0);
}

/* Only rank 0 gets the last result before the box is lost, and it returns from the call. */
static void repeat_a_released_sum(bool regroups)
{
	struct rank *const first = schedule.ranks, *const end = first + RANKS;
	struct task *task;

	set_up(1, RANKS);
	schedule.regroups = regroups;
	schedule.calls[0] = (struct vectors){
		.type = WEIR_BF16, .count = 400, .size = RANKS, .partial_sums = RANKS
	};
	assert_true(vectors_have_short_lanes(&schedule.calls[0]));
	for (struct rank *rank = first; rank < end; rank++)
		begin_call(rank);
	for (struct rank *rank = first; rank < end; rank++)
		assert_null(take_results(rank));
	assert_null(take_results(first));
	task = failover_release(&first->failover);
	assert_non_null(task);
	end_call(first, task);
	for (struct rank *rank = first; rank < end; rank++)
		move(rank);
	for (int turn = 0; turn < 10; turn++)
		for (struct rank *rank = first; rank < end; rank++)
			if ((task = take_results(rank)))
				end_call(rank, task);
}

TEST(a_rank_that_has_returned_from_a_sum_fails_if_the_standby_gives_it_other_bits)
{
	repeat_a_released_sum(false);
	for (unsigned int i = 0; i < RANKS; i++)
		assert_true(schedule.ranks[i].ended == 1 && !schedule.ranks[i].pipeline.failure);
	tear_down();

	/* The call is then never confirmed, so no rank returns with the other bits. */
	repeat_a_released_sum(true);
	assert_int_equal(schedule.ranks[0].pipeline.failure, -ETIMEDOUT);
	assert_non_null(strstr(last_error(), "has other bits there"));
	for (unsigned int i = 1; i < RANKS; i++) {
		assert_int_equal(schedule.ranks[i].ended, 0);
		vectors_release(&schedule.ranks[i].buffers[0]);
	}
	tear_down();
}

TEST_MAIN()
