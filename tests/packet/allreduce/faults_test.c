// SPDX-License-Identifier: MIT
/*
 * The library's engine against the real XDP and TC programs, over a simulated network that loses,
 * duplicates, damages, reorders and holds back packets, and splits and merges batches. A schedule
 * is one run of a job, with some of hosts, trees, weighted stripes, a standby, a quorum and coding,
 * and follows from its seed alone. It may be preceded by a run that was cut short, whose packets
 * are still in the network, or by a run of the same calls on a plain box or on the same boxes,
 * whose bits it must match.
 *
 * WEIR_SEED=N starts at that seed. WEIR_SCHEDULES=N runs that many; with a seed the default is one.
 */
#include <stdio.h>

#include "common/ranks.h"
#include "support/simulation.h"
#include "support/test.h"

/* Enough to meet every kind of call in every mode. */
#define SCHEDULES      10000
#define SOAK_SCHEDULES 1000000
/* So many seeds in a row share their ranks and boxes, which take longer to set up than to use. */
#define SEEDS_PER_LAYOUT 16
/* The kernel's clock is not the simulation's, so a deadline is past at once or never. */
#define NEVER_US 3600000000U

enum mode {
	MODE_ONE_BOX,
	MODE_TREE,
	MODE_STRIPES,
	MODE_QUORUM,
	MODE_HOSTS,
	MODES
};

static struct simulation sim;

static struct network {
	struct tree_shape shapes[SIMULATION_STRIPES], standby;
	unsigned int stripes, quorum;
	bool resizes, has_hosts, has_standby;
	bool has_bursts; /* of calls, and a window, that make short streams */
} network;

static struct {
	uint64_t calls, coded_calls;
	uint64_t types[MODES][COLLECTIVE_COUNT][TYPE_COUNT];
	uint64_t ops[MODES][COLLECTIVE_COUNT][OP_COUNT];
	uint64_t precisions[MODES][TYPE_COUNT][PRECISION_COUNT];
} seen;

static uint64_t below(uint64_t limit)
{
	return lossy_network_draw(&sim.net, limit);
}

static uint32_t draw_word(void)
{
	return below(1ULL << 32);
}

static __u32 draw_first_seq(void)
{
	static const __u32 edges[] = { UINT32_MAX, UINT32_MAX, INT32_MAX, UINT16_MAX };

	return below(2) ? 0 : edges[below(ARRAY_SIZE(edges))] - below(3);
}

static void draw_tree(struct tree_shape *shape, unsigned int number, unsigned int boxes)
{
	const unsigned int steps = (WEIR_MAX_PAYLOAD - WEIR_MIN_PAYLOAD) / WEIR_PAYLOAD_STEP + 1;

	memset(shape, 0, sizeof(*shape));
	shape->number = number;
	shape->boxes = boxes;
	shape->job.size = sim.size;
	shape->job.family = below(4) ? AF_INET : AF_INET6;
	shape->job.payload = WEIR_MIN_PAYLOAD + WEIR_PAYLOAD_STEP * below(below(4) ? 2 : steps);
	shape->job.window = 1 + below(below(50) ? 4 : 200 / boxes);
	shape->job.burst = 1 + below(100);
	for (unsigned int i = 0; i < boxes; i++)
		shape->taps[i] = below(2) ? sim.tap.ifindex : 0;
	/* These boxes do not hear of each other's terms, as a real tree's controllers would. */
	for (unsigned int i = 0; i < boxes; i++)
		if (!shape->taps[i])
			shape->job.payload = MIN(shape->job.payload, WEIR_XDP_PAYLOAD);
	/* A worker cuts its batches to line up only once its window holds several. */
	if (shape->taps[0] && !below(4))
		shape->job.window = MAX(shape->job.window, 4 + below(28));
	for (unsigned int i = 1; i < boxes; i++)
		shape->parents[i] = below(i);
	for (unsigned int rank = 0; rank < sim.size; rank++)
		shape->homes[rank] = rank + 1 < boxes ? rank + 1 : below(boxes);
}

/* The first ranks stay members, since the boxes of a tree need them. */
static void draw_hosts(void)
{
	unsigned int *local_ranks = network.shapes[0].local_ranks, first = 1;
	const bool shares = !below(2);

	for (unsigned int i = 0; i < network.stripes; i++)
		first = MAX(first, network.shapes[i].boxes - 1);
	network.has_hosts = false;
	for (unsigned int rank = first; shares && rank < sim.size; rank++) {
		local_ranks[rank] = below(3) ? local_ranks[rank - 1] + 1 : 0;
		network.has_hosts |= local_ranks[rank];
	}
	for (unsigned int i = 1; i < network.stripes; i++)
		memcpy(network.shapes[i].local_ranks, local_ranks,
		       sizeof(network.shapes[i].local_ranks));
}

/* Each box needs a slot for confirmations, besides one for data. */
static void draw_standby(void)
{
	const struct tree_shape *first = network.shapes;

	network.has_standby = !below(4);
	if (!network.has_standby)
		return;
	for (unsigned int i = 0; i < network.stripes; i++)
		network.shapes[i].job.window = MAX(network.shapes[i].job.window, 2);
	draw_tree(&network.standby, SIMULATION_STANDBY, 1);
	network.standby.job.window = 2 + below(4) + network.has_bursts * WEIR_PAGE_SLOTS;
	network.standby.job.quorum = first->job.quorum;
	network.standby.job.deadline_us = first->job.deadline_us;
	memcpy(network.standby.local_ranks, first->local_ranks, sizeof(first->local_ranks));
}

static void draw_network(uint64_t layout)
{
	sim.net.random = ~layout << 32;
	sim.size = below(16) ? 2 + below(below(4) ? 2 : 4) : 1 + below(below(30) ? 8 : 64);
	sim.size = layout % 50 == 8 ? 9 + below(4) : sim.size;
	sim.size = layout % 1000 == 7 ? WEIR_MAX_RANKS : sim.size;
	tap_set_link(&sim.tap, below(TAP_LINKS));
	network.quorum = below(4) ? 0 : 1 + below(sim.size);
	network.resizes = !below(16);
	network.has_bursts = layout % 50 == 5 && sim.size <= 8;
	network.stripes = network.resizes || network.has_bursts || below(5) ?
				  1 :
				  2 + below(SIMULATION_STRIPES - 1);
	for (unsigned int i = 0; i < network.stripes; i++) {
		struct tree_shape *shape = &network.shapes[i];
		bool is_tree = !network.resizes && !below(3);

		draw_tree(shape, i, is_tree ? 2 + below(MIN(sim.size, TREE_BOXES - 1)) : 1);
		shape->job.quorum = network.quorum;
		shape->job.deadline_us = network.quorum && !below(4) ? NEVER_US : 0;
		/* Shares that can differ need slots to spare. */
		if (network.stripes > 1)
			shape->job.window += below(12);
		if (network.resizes || network.has_bursts)
			shape->job.window = WEIR_PAGE_SLOTS + below(2ULL * WEIR_PAGE_SLOTS);
	}
	draw_hosts();
	draw_standby();
}

/* Faults show in few rounds as well as in many, so nearly all calls are small. */
static struct vectors draw_vectors(void)
{
	/* The largest have more chunks than the opening has scales for. */
	size_t most = below(40) ? 1500U << network.resizes : below(40) ? 16000 : 400000 / sim.size;
	struct vectors call = vectors_draw(draw_word(), sim.size, most);

	for (int tries = network.quorum ? 3 : 0; tries && !vectors_are_summed(&call); tries--)
		call = vectors_draw(draw_word(), sim.size, most);
	while (network.has_bursts && !vectors_have_levels(&call))
		call = vectors_draw(draw_word(), sim.size, most);
	if (network.has_bursts)
		call.count += 1500;
	/* Few schedules have the ranks for floating lanes, which float16 takes soonest. */
	if (sim.size > 8 && vectors_have_levels(&call))
		call.type = WEIR_F16;
	/* Sometimes with more spans than slots. */
	if (call.sparsity && call.collective == WEIR_COLLECTIVE_ALLREDUCE && sim.size <= 8 &&
	    !below(12))
		call.count += SPARSE_LEAST + (below(50) ? 0 : below(300000));
	/* Sometimes with more sections than a stream has room for at once. */
	else if (vectors_have_levels(&call) && sim.size <= 8 && !below(10))
		call.count +=
			below(call.collective == WEIR_COLLECTIVE_REDUCE_SCATTER ? 50000 / sim.size :
										  50000);
	return call;
}

static void draw_calls(void)
{
	sim.call_count = 1 + below(!network.resizes && !network.has_bursts &&
						   below(network.stripes > 1 ? 2 : 30) ?
					   3 :
					   SIMULATION_CALLS);
	for (unsigned int i = 0; i < sim.call_count; i++) {
		sim.calls[i] = (struct simulation_call){ .vectors = draw_vectors() };
		if (sim.size > 1 && !below(30))
			sim.calls[i].odd_rank = RANK_BIT(below(sim.size));
	}
}

static void use_quorum(struct simulation_call *call, bool may)
{
	call->quorum = may && vectors_are_summed(&call->vectors) && !call->odd_rank && below(8);
	call->copies = call->quorum && below(2) ? 1 + below(MIN(sim.size, 4)) : 0;
}

/* Widened lanes are rounded wherever they are added, so their bits follow the ranks' grouping. */
static void note_grouping(struct simulation_call *call, const struct network *on,
			  bool has_other_rounds)
{
	const bool coded = call->copies;
	unsigned int partial_sums = 0;
	bool regroups;

	for (unsigned int i = 0; i < on->stripes; i++)
		for (unsigned int box = 0; box < on->shapes[i].boxes; box++) {
			unsigned int depth = 0;

			for (unsigned int at = box; at; at = on->shapes[i].parents[at])
				depth++;
			partial_sums = MAX(partial_sums, depth);
		}
	/* Which of several trees adds a value depends on how many rounds have come before it. */
	regroups = has_other_rounds && on->stripes > 1 && partial_sums;
	partial_sums += on->has_hosts;
	regroups |= on->has_standby || partial_sums != call->vectors.partial_sums;
	if ((vectors_have_short_lanes(&call->vectors) ||
	     call->vectors.precision == WEIR_PRECISION_HALF) &&
	    (coded != call->was_coded || (!coded && regroups)))
		memset(call->hashes, 0, sizeof(call->hashes));
	call->was_coded = coded;
	call->vectors.partial_sums = partial_sums;
}

static void run(const struct network *on, enum simulation_ending ending, __u32 first_seq)
{
	const size_t sections_before = sim.section_chunks;
	bool has_other_rounds = false;

	for (unsigned int i = 0; i < sim.call_count; i++) {
		struct simulation_call *call = &sim.calls[i];
		const bool had_quorum = call->quorum;

		use_quorum(call, on->quorum);
		has_other_rounds |=
			call->quorum != had_quorum || (call->copies > 0) != call->was_coded;
	}
	sim.stripes = on->stripes;
	sim.host_stripes = on->stripes > 1 ? below(on->stripes + 1) : 0;
	sim.resizes = on->resizes;
	sim.skips_zeros = on == &network;
	sim.in_place = below(2);
	sim.backlog_bytes = 1ULL << below(24);
	sim.section_chunks = below(8) ? 16 : SECTION_CHUNKS;
	for (unsigned int i = 0; i < sim.call_count; i++)
		note_grouping(&sim.calls[i], on,
			      has_other_rounds || sim.section_chunks != sections_before);
	sim.ending = ending;
	sim.events_left = below(16ULL * sim.size);
	sim.aborter = below(sim.size);
	sim.aborter -= on->shapes[0].local_ranks[sim.aborter];
	for (unsigned int i = 0; i < sim.stripes; i++)
		tree_start(&sim.trees[i], sim.box, &on->shapes[i], first_seq, draw_word());
	sim.has_standby = on->has_standby;
	sim.lost_at = UINT64_MAX;
	/* Nobody would tell the standby of an abort, or resize its slots. */
	if (on->has_standby && ending != SIMULATION_IS_ABORTED && !on->resizes && below(8)) {
		sim.lost_at = sim.net.now + below(NS_PER_MS << below(8));
		tree_start(&sim.trees[SIMULATION_STANDBY], sim.box, &on->standby, first_seq,
			   draw_word());
	}
	simulation_run(&sim);
}

static void run_plainly(void)
{
	struct network plain = { .stripes = 1 };

	draw_tree(plain.shapes, 0, 1);
	run(&plain, SIMULATION_FINISHES, 0);
}

/* The next run has the same calls, slots and rounds. Only its epoch, tokens and values differ. */
static void run_in_part(__u32 first_seq)
{
	struct simulation_call *calls = sim.calls;

	run(&network, below(2) ? SIMULATION_IS_KILLED : SIMULATION_IS_ABORTED, first_seq);
	lossy_network_hold_all(&sim.net);
	for (unsigned int i = 0; i < sim.call_count; i++) {
		calls[i].vectors.seed++;
		memset(calls[i].hashes, 0, sizeof(calls[i].hashes));
	}
}

static void note_call(const struct simulation_call *call)
{
	const struct vectors *vectors = &call->vectors;
	enum mode mode = network.quorum		     ? MODE_QUORUM :
			 network.shapes[0].boxes > 1 ? MODE_TREE :
			 network.has_hosts	     ? MODE_HOSTS :
			 sim.stripes > 1	     ? MODE_STRIPES :
						       MODE_ONE_BOX;

	seen.calls++;
	seen.coded_calls += call->copies > 0;
	seen.types[mode][vectors->collective][vectors->type]++;
	seen.ops[mode][vectors->collective][vectors->op]++;
	if (vectors->collective <= WEIR_COLLECTIVE_REDUCE_SCATTER && vectors->op <= WEIR_AVG)
		seen.precisions[mode][vectors->type][vectors->precision]++;
}

static void run_schedule(uint64_t seed)
{
	__u32 first_seq;

	draw_network(seed / SEEDS_PER_LAYOUT);
	sim.seed = seed;
	sim.net.random = seed << 32;
	sim.net.now = NS_PER_S;
	first_seq = draw_first_seq();
	lossy_network_draw_faults(&sim.net);
	draw_calls();
	/* This comes first in a layout, since the boxes must be set up anew after it. */
	if (seed % SEEDS_PER_LAYOUT == 0)
		run_plainly();
	else if (seed % SEEDS_PER_LAYOUT == 1)
		run(&network, SIMULATION_FINISHES, first_seq);
	else if (!below(3))
		run_in_part(first_seq);
	run(&network, SIMULATION_FINISHES, first_seq);
	lossy_network_free(&sim.net);
	for (unsigned int i = 0; i < sim.call_count; i++)
		if (!sim.calls[i].odd_rank)
			note_call(&sim.calls[i]);
}

static void expect_seen(const uint64_t *counts, size_t length, const char *what, int mode, int row)
{
	for (size_t i = 0; i < length; i++)
		if (!counts[i])
			fail_msg("no schedule had %s %zu in mode %d, row %d", what, i, mode, row);
}

static void expect_every_call(enum mode mode)
{
	for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
		expect_seen(seen.types[mode][collective],
			    collective == WEIR_COLLECTIVE_BARRIER ? 1 : TYPE_COUNT, "type", mode,
			    collective);
		expect_seen(seen.ops[mode][collective],
			    collective > WEIR_COLLECTIVE_REDUCE_SCATTER ? 1 : OP_COUNT, "operation",
			    mode, collective);
	}
	for (int type = 0; type < TYPE_COUNT; type++)
		if (vectors_are_floats(type))
			expect_seen(seen.precisions[mode][type], PRECISION_COUNT, "precision", mode,
				    type);
}

static void report(uint64_t count)
{
	const struct weir_counters box = box_counters(sim.box);
	const struct {
		const char *name;
		uint64_t count;
	} rows[] = {
		{ "calls", seen.calls },
		{ "coded", seen.coded_calls },
		{ "sparse on a rank", sim.sparse_calls },
		{ "streams", sim.streams },
		{ "longer than their ring", sim.long_streams },
		{ "with repairs", sim.repaired_streams },
		{ "short streams on a rank", sim.short_streams },
		{ "more with a standby", sim.held_short_streams },
		{ "missed", sim.missed_calls },
		{ "caught up", sim.catch_ups },
		{ "disagreed on", sim.conflicts },
		{ "aborted", sim.aborted_calls },
		{ "killed", sim.killed_calls },
		{ "moves with several calls", sim.moved_overlaps },
		{ "moves with a backlog", sim.moved_backlogs },
		{ "times fewer slots", sim.shrinks },
		{ "times more", sim.growths },
		{ "changes of the stripes' shares", sim.changed_shares },
		{ "batches to TC", sim.merged_batches },
		{ "from it", box.packets.batches },
		{ "packed results", sim.packed_results },
		{ "packets added", box.packets.contributions },
		{ "partial sums", box.packets.partials },
		{ "results sent again", box.packets.retries },
		{ "duplicates", box.drops.duplicate },
		{ "stale", box.drops.stale_round },
		{ "of old runs", box.drops.bad_token },
		{ "damaged", box.drops.bad_check },
		{ "without a check that they needed", box.drops.unchecked },
	};

	print_message("%lu schedules", count);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		print_message(", %lu %s", rows[i].count, rows[i].name);
	print_message("\n");
	for (size_t i = 0; i < ARRAY_SIZE(rows) && count >= SCHEDULES && sim.tap.has_batches; i++)
		assert_true(rows[i].count);
}

static uint64_t setting(const char *name, uint64_t usual)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : usual;
}

TEST(faults_never_change_a_result)
{
	uint64_t usual = setting("WEIR_SOAK", 0) ? SOAK_SCHEDULES :
			 getenv("WEIR_SEED")	 ? 1 :
						   SCHEDULES;
	uint64_t first = setting("WEIR_SEED", 1), count = setting("WEIR_SCHEDULES", usual);

	sim.box = *state;
	tap_open(&sim.tap, sim.box);
	for (uint64_t seed = first; seed < first + count; seed++)
		run_schedule(seed);
	sim.seed = 0;
	report(count);
	for (enum mode mode = 0; mode < MODES && count >= SCHEDULES && first == 1; mode++)
		expect_every_call(mode);
	for (int at_tc = 0; at_tc < 2 && count >= SCHEDULES; at_tc++) {
		expect_seen(sim.lanes[at_tc], WEIR_LANES_COUNT, "lanes", 0, at_tc);
		expect_seen(sim.directions[at_tc], ARRAY_SIZE(*sim.directions), "direction", 0,
			    at_tc);
	}
	tap_close(&sim.tap);
}

/* Also after a crash, or an assertion that knows of no seed. */
static int name_seed(void **state)
{
	(void)state;
	if (sim.seed)
		fprintf(stderr, "WEIR_SEED=%lu replays this\n", sim.seed);
	return 0;
}

void __asan_on_error(void);
void __ubsan_on_report(void);

void __asan_on_error(void)
{
	name_seed(NULL);
}

void __ubsan_on_report(void)
{
	name_seed(NULL);
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown, .after_each = name_seed)
