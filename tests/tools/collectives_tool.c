// SPDX-License-Identifier: MIT
/*
 * A rank that runs the scenarios named in its arguments. It prints a line for each, and exits at
 * the first thing that is wrong.
 */
#include <pthread.h>

#include "tools/calls.h"
#include "tools/tool.h"

#define LARGE	  100000
#define IN_FLIGHT 40
/* Enough for three threads to get a part each. */
#define CUT_BYTES 800000
#define THREADS	  3

#define FAILS(call, code, words) CHECK((call) == -(code) && strstr(weir_last_error(), words))

static struct weir_comm *world;
static int rank, size;
static _Thread_local uint64_t results_hash;

static void check_call(struct weir_comm *comm, struct vectors vectors)
{
	struct buffers buffers;

	vectors.size = weir_comm_size(comm);
	if (vectors_have_short_lanes(&vectors))
		vectors.partial_sums = 3;
	vectors.root = vectors.seed % vectors.size;
	buffers = vectors_prepare(&vectors, weir_comm_rank(comm), vectors_mix(vectors.seed) & 1);
	CHECK(!call(comm, &vectors, &buffers, NULL));
	CHECK(vectors_check(&vectors, weir_comm_rank(comm), &buffers));
	/* The hash is compared between runs whose ranks are grouped differently. */
	if (!vectors_have_short_lanes(&vectors))
		results_hash =
			vectors_mix(results_hash + vectors_hash(buffers.out, buffers.out_bytes));
	vectors_release(&buffers);
}

static void check_each_collective(struct weir_comm *comm, struct vectors vectors)
{
	for (; vectors.collective < WEIR_COLLECTIVE_BARRIER; vectors.collective++, vectors.seed++)
		if (vectors.collective <= WEIR_COLLECTIVE_REDUCE_SCATTER || vectors.op == WEIR_SUM)
			check_call(comm, vectors);
	CHECK(!weir_barrier(comm));
}

static void every_type_and_op(void)
{
	static const size_t counts[] = { 0, 1, 7, 300, 3001 };
	struct vectors v = { 0 };

	for (v.type = 0; v.type < VECTOR_TYPES; v.type++) {
		bool floats = vectors_are_floats(v.type);

		for (v.op = 0; v.op <= (floats ? WEIR_MAX : WEIR_BXOR); v.op++) {
			for (size_t i = 0; i < ARRAY_SIZE(counts) * (floats ? 3 : 1); i++) {
				v.seed += 11;
				v.count = counts[i % ARRAY_SIZE(counts)];
				v.precision = i / ARRAY_SIZE(counts);
				v.pattern = vectors_mix(v.seed) % PATTERN_COUNT;
				check_each_collective(world, v);
			}
		}
	}
}

static void large(void)
{
	for (enum weir_precision precision = 1; precision <= WEIR_PRECISION_LEVEL; precision++)
		check_each_collective(world, (struct vectors){ .type = WEIR_F32,
							       .count = LARGE,
							       .precision = precision });
}

static struct vectors cut_call(uint64_t seed, enum weir_type type, enum weir_precision precision)
{
	struct vectors v = { .seed = seed,
			     .pattern = seed % PATTERN_COUNT,
			     .type = type,
			     .size = size,
			     .collective = seed % WEIR_COLLECTIVE_BARRIER,
			     .root = seed % size,
			     .precision = precision,
			     .partial_sums = 3 };
	const bool has_segments = v.collective == WEIR_COLLECTIVE_REDUCE_SCATTER ||
				  v.collective == WEIR_COLLECTIVE_ALLGATHER;

	v.count = CUT_BYTES / vectors_width(type) / (has_segments ? size : 1) + seed;
	return v;
}

/* Unlike check_call(), this hashes 16-bit sums too, so compare only runs of the same grouping. */
static void cut(void)
{
	static const struct {
		enum weir_type type;
		enum weir_precision precision;
	} rows[] = {
		{ WEIR_F32, WEIR_PRECISION_DEFAULT },  { WEIR_F32, WEIR_PRECISION_BLOCK },
		{ WEIR_F32, WEIR_PRECISION_HALF },     { WEIR_F64, WEIR_PRECISION_ELEMENT },
		{ WEIR_BF16, WEIR_PRECISION_DEFAULT }, { WEIR_I64, WEIR_PRECISION_DEFAULT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows) * WEIR_COLLECTIVE_BARRIER; i++) {
		const size_t row = i / WEIR_COLLECTIVE_BARRIER;
		const struct vectors v = cut_call(i, rows[row].type, rows[row].precision);
		struct buffers buffers = vectors_prepare(&v, rank, i % 2);

		CHECK(!call(world, &v, &buffers, NULL));
		results_hash =
			vectors_mix(results_hash + vectors_hash(buffers.out, buffers.out_bytes));
		vectors_release(&buffers);
	}
}

/* Each call uses the end of the one before, which another thread than the first works on. */
static void cut_in_flight(void)
{
	const size_t count = CUT_BYTES / sizeof(int32_t), half = count / 2;
	static int32_t values[2 * CUT_BYTES], other[CUT_BYTES], last;
	const bool odd = rank == 1;
	struct weir_work *works[5];

	for (size_t i = 0; i < 2 * count; i++)
		values[i] = other[i] = (int32_t)i;
	FAILS(weir_allreduce(world, values, values, count + odd, WEIR_I32, WEIR_SUM), EINVAL,
	      "of 200001 int32");
	FAILS(weir_allreduce(world, values, values, odd ? 1 : count, WEIR_I32, WEIR_SUM), EINVAL,
	      "of 200000 int32");
	FAILS(weir_allreduce(world, values, odd ? NULL : values, count, WEIR_I32, WEIR_SUM), EINVAL,
	      odd ? "is NULL" : "bad argument");
	FAILS(weir_catch_up(world, values, count, WEIR_I32, NULL), EAGAIN, "not behind");
	CHECK(!weir_iallreduce(world, values, values, count, WEIR_I32, WEIR_SUM, &works[0]));
	CHECK(!weir_iallreduce(world, other, other, count, WEIR_I32, WEIR_SUM, &works[1]));
	CHECK(!weir_iallreduce(world, values + half, values + half, count, WEIR_I32, WEIR_SUM,
			       &works[2]));
	CHECK(!weir_iallreduce(world, values + half + count - 1, &last, 1, WEIR_I32, WEIR_SUM,
			       &works[3]));
	CHECK(!weir_ibarrier(world, &works[4]));
	for (size_t i = ARRAY_SIZE(works); i--;)
		CHECK((i + 1 == ARRAY_SIZE(works) || !weir_test(works[i])) && !weir_wait(works[i]));
	for (int32_t i = 0; i < (int32_t)(count + half); i++)
		CHECK(values[i] ==
		      i * size * (i >= (int32_t)half && i < (int32_t)count ? size : 1));
	CHECK(last == values[half + count - 1] * size);
	CHECK(other[count - 1] == (int32_t)(count - 1) * size);
	for (uint64_t seed = 0; seed < WEIR_COLLECTIVE_BARRIER; seed++)
		check_call(world, cut_call(seed, WEIR_I64, WEIR_PRECISION_DEFAULT));
}

/* Prints a hash of the results so far, to compare with another run's. */
static void digest(void)
{
	printf("%lu ", results_hash);
}

static struct weir_stats stats_now(void)
{
	struct weir_stats stats = { .sz = sizeof(stats) };

	CHECK(!weir_comm_stats(world, &stats));
	return stats;
}

/* Prints what each collective moved, in hundredths of count elements, with rank 0 as the root. */
static void traffic(void)
{
	struct vectors vectors = { .type = WEIR_F32, .count = LARGE };

	for (; vectors.collective < WEIR_COLLECTIVE_BARRIER; vectors.collective++) {
		struct weir_stats before = stats_now(), after;

		check_call(world, vectors);
		after = stats_now();
		CHECK(after.calls == before.calls + 1 && after.wait_ns > before.wait_ns);
		printf("%lu/%lu ", (after.bytes_sent - before.bytes_sent) * 25 / LARGE,
		       (after.bytes_received - before.bytes_received) * 25 / LARGE);
	}
}

/* Prints the hundredths of a byte that it sent for each value of a sum in half precision. */
static void half(void)
{
	const struct vectors vectors = { .type = WEIR_F32,
					 .count = LARGE,
					 .precision = WEIR_PRECISION_HALF,
					 .partial_sums = 3 };
	uint64_t before = stats_now().bytes_sent;

	check_call(world, vectors);
	printf("%lu ", (stats_now().bytes_sent - before) * 100 / LARGE);
}

/* One call, with rank 0 as the root, for a test that counts the bytes on the links. */
static void lone_call(void)
{
	check_call(world, (struct vectors){ .type = WEIR_I32,
					    .count = LARGE,
					    .collective = number(getenv("COLLECTIVE"), 0) });
}

static void small_allgather(void)
{
	check_call(world, (struct vectors){ .type = WEIR_I32,
					    .count = 25,
					    .collective = WEIR_COLLECTIVE_ALLGATHER });
}

static void splitting(void)
{
	static const struct {
		enum weir_type type;
		enum weir_precision precision;
		enum pattern pattern;
	} rows[] = {
		{ WEIR_F16, WEIR_PRECISION_ELEMENT, PATTERN_NONFINITE },
		{ WEIR_BF16, WEIR_PRECISION_ELEMENT, PATTERN_NONFINITE },
		{ WEIR_F32, WEIR_PRECISION_ELEMENT, PATTERN_NONFINITE },
		{ WEIR_F64, WEIR_PRECISION_ELEMENT, PATTERN_NONFINITE },
		{ WEIR_F32, WEIR_PRECISION_DEFAULT, PATTERN_NONFINITE },
		{ WEIR_F32, WEIR_PRECISION_DEFAULT, PATTERN_SCATTERED },
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(rows); i++) {
		struct vectors v = { i,
				     rows[i / 2].pattern,
				     rows[i / 2].type,
				     i % 2,
				     2 * LARGE,
				     size,
				     .precision = rows[i / 2].precision };
		struct buffers whole = vectors_prepare(&v, rank, false);
		struct buffers parts = vectors_prepare(&v, rank, true);

		CHECK(!call(world, &v, &whole, NULL));
		for (size_t first = 0, count = 1; first < v.count;
		     first += count, count += count / 2 + 1) {
			char *part = parts.in + first * vectors_width(v.type);

			CHECK(!weir_allreduce(world, part, part, MIN(count, v.count - first),
					      v.type, v.op));
		}
		CHECK(!memcmp(whole.out, parts.out, whole.out_bytes));
		vectors_release(&whole);
		vectors_release(&parts);
	}
}

static void overflow(void)
{
	static const struct {
		enum weir_type type;
		uint16_t largest, infinity;
	} rows[] = { { WEIR_F16, 0x7bff, 0x7c00 }, { WEIR_BF16, 0x7f7f, 0x7f80 } };
	uint16_t in[1000], out[1000];

	for (size_t row = 0; row < 2 * ARRAY_SIZE(rows); row++) {
		for (size_t i = 0; i < ARRAY_SIZE(in); i++)
			in[i] = rows[row / 2].largest;
		CHECK(!weir_comm_set_precision(world, 1 + row % 2));
		CHECK(!weir_allreduce(world, in, out, ARRAY_SIZE(in), rows[row / 2].type,
				      WEIR_AVG));
		CHECK(!memcmp(in, out, sizeof(in)));
		CHECK(!weir_allreduce(world, in, out, ARRAY_SIZE(in), rows[row / 2].type,
				      WEIR_SUM));
		CHECK(out[999] == rows[row / 2].infinity);
	}
}

static void in_flight(void)
{
	struct vectors vectors[IN_FLIGHT];
	struct buffers buffers[IN_FLIGHT];
	struct weir_work *works[IN_FLIGHT];

	for (size_t i = 0; i < IN_FLIGHT; i++) {
		vectors[i] = (struct vectors){ .seed = i,
					       .type = i % VECTOR_TYPES,
					       .count = 1UL << i % 16,
					       .size = size,
					       .collective = i % WEIR_COLLECTIVE_BARRIER,
					       .root = i % size };
		buffers[i] = vectors_prepare(&vectors[i], rank, i % 2);
		CHECK(!call(world, &vectors[i], &buffers[i], &works[i]));
	}
	/* Testing drives nothing, so this ends only if the background does. */
	while (weir_test(works[IN_FLIGHT / 2]) == -EINPROGRESS)
		sleep_ms(1);
	CHECK(!weir_test(works[0]) && !weir_barrier(world));
	for (size_t i = IN_FLIGHT; i--;) {
		CHECK(!weir_test(works[i]) && !weir_wait(works[i]));
		CHECK(vectors_check(&vectors[i], rank, &buffers[i]));
		vectors_release(&buffers[i]);
	}
}

static void dependent(void)
{
	static int32_t values[LARGE];
	struct weir_work *works[3];

	for (int i = 0; i < LARGE; i++)
		values[i] = i;
	CHECK(!weir_iallreduce(world, values, values, LARGE, WEIR_I32, WEIR_SUM, &works[0]));
	CHECK(!weir_ibarrier(world, &works[1]));
	CHECK(!weir_iallreduce(world, &values[LARGE - 1], values, 1, WEIR_I32, WEIR_SUM,
			       &works[2]));
	CHECK(!weir_wait(works[2]) && !weir_wait(works[1]) && !weir_wait(works[0]));
	CHECK(values[0] == (LARGE - 1) * size * size && values[1] == size);
}

static void disagreement(void)
{
	static float in[4 * LARGE], out[4 * LARGE];
	const bool odd = rank == 1;
	struct weir_work *work;

	in[0] = 1;
	CHECK(!weir_comm_set_precision(world, WEIR_PRECISION_DEFAULT));
	for (size_t count = 1; count <= LARGE; count *= LARGE) {
		FAILS(weir_reduce(world, in, out, count, WEIR_F32, WEIR_SUM, odd), EINVAL,
		      "on the root");
		FAILS(weir_reduce(world, in, out, count + odd, WEIR_I32, WEIR_SUM, 0), EINVAL,
		      "on the count");
		FAILS(weir_broadcast(world, out, count, WEIR_F32, odd), EINVAL, "from root 1");
		FAILS(weir_allgather(world, in, out, count, odd ? WEIR_U32 : WEIR_I32), EINVAL,
		      "on the type");
		FAILS(weir_reduce_scatter(world, in, out, count, WEIR_F32,
					  odd ? WEIR_MIN : WEIR_MAX),
		      EINVAL, "on the operation");
		FAILS(odd ? weir_barrier(world) : weir_broadcast(world, out, count, WEIR_F32, 0),
		      EINVAL, "rank 1 asked for a barrier");
		FAILS(weir_broadcast(world, out, count, WEIR_F32, odd ? size : 0), EINVAL,
		      odd ? "the root is" : "rank 1 made this call with a bad argument");
	}
	CHECK(!weir_comm_set_precision(world, odd ? WEIR_PRECISION_ELEMENT : WEIR_PRECISION_BLOCK));
	CHECK(!weir_iallreduce(world, in, out, LARGE, WEIR_F32, WEIR_SUM, &work));
	FAILS(weir_wait(work), EINVAL, "float32 in element precision");
	FAILS(weir_allreduce(world, in, out, 1, WEIR_F32, WEIR_BOR), EINVAL, "is for integers");
	CHECK(out[0] == 0);
	check_each_collective(world, (struct vectors){ .count = 1000 });
}

static void *use_own_subset(void *tag)
{
	int ranks[WEIR_MAX_RANKS];
	struct weir_comm *comm;

	for (int i = 0; i < size; i++)
		ranks[i] = i;
	CHECK(!weir_comm_subset(&comm, world, ranks, size, (uintptr_t)tag));
	check_each_collective(comm, (struct vectors){ .seed = (uintptr_t)tag, .count = 5000 });
	weir_comm_close(comm);
	return NULL;
}

static void *wait_for(void *work)
{
	CHECK(!weir_wait(work));
	return NULL;
}

static void threads(void)
{
	pthread_t others[2 * THREADS];
	struct weir_work *work;

	for (uintptr_t i = 0; i < THREADS; i++) {
		CHECK(!pthread_create(&others[i], NULL, use_own_subset, (void *)i));
		CHECK(!weir_ibarrier(world, &work));
		CHECK(!pthread_create(&others[THREADS + i], NULL, wait_for, work));
	}
	check_each_collective(world, (struct vectors){ .count = 5000 });
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		pthread_join(others[i], NULL);
}

/* Needs four ranks. */
static void subsets(void)
{
	const int pair[] = { rank | 2, rank & 1 };
	struct weir_comm *half, *again, *alone;
	int gathered[2];

	FAILS(weir_comm_subset(&half, world, (int[]){ rank, rank }, 2, 0), EINVAL, "twice");
	FAILS(weir_comm_subset(&half, world, (int[]){ rank, 4 }, 2, 0), EINVAL, "names rank 4");
	FAILS(weir_comm_subset(&half, world, (int[]){ rank ^ 1 }, 1, 0), EINVAL,
	      "not in the subset");
	CHECK(!weir_comm_subset(&half, world, pair, 2, 0));
	CHECK(!weir_comm_subset(&again, world, pair, 2, 0));
	CHECK(weir_comm_rank(half) == (rank < 2) && weir_comm_size(half) == 2);
	CHECK(!weir_comm_subset(&alone, half, (int[]){ rank < 2 }, 1, 0));
	CHECK(!weir_allgather(again, &rank, gathered, 1, WEIR_I32));
	CHECK(!memcmp(gathered, pair, sizeof(pair)));
	check_each_collective(
		half, (struct vectors){ .seed = rank & 1, .type = WEIR_F32, .count = 9000 });
	weir_comm_close(half);
	check_each_collective(alone, (struct vectors){ .seed = rank, .count = 9000 });
	weir_comm_close(alone);

	if (rank >= 2)
		FAILS(weir_barrier(again), ECONNRESET,
		      rank == 2 ?
			      "rank 1 closed the job without finishing this call (ranks count within the subset 2, 0)" :
			      "subset 3, 1)");
	weir_comm_close(again);
	CHECK(!weir_barrier(world));
}

/* Prints how many subsets the box has room for, twice over. */
static void exhaustion(void)
{
	struct weir_comm *comms[256];

	for (int pass = 0; pass < 2; pass++) {
		int count = 0;

		while (!weir_comm_subset(&comms[count], world, &rank, 1, 0))
			count++;
		FAILS(weir_comm_subset(&comms[count], world, &rank, 1, 0), ENOSPC, "no room");
		printf("%d ", count);
		while (count--)
			weir_comm_close(comms[count]);
	}
}

/* Keeps all the subsets that it can get, until its input ends. */
static void hoard(void)
{
	static struct weir_comm *comms[256];

	for (int count = 0; !weir_comm_subset(&comms[count], world, &rank, 1, 0);)
		count++;
	pause_after("full");
}

/* Keeps two subsets, until its input ends. */
static void hold(void)
{
	static struct weir_comm *comm;

	/* In turn, so that the box always numbers them alike. */
	for (int turn = 0; turn < 2; turn++) {
		CHECK(rank != turn || !weir_comm_subset(&comm, world, &rank, 1, 0));
		CHECK(!weir_barrier(world));
	}
	pause_after("held");
}

/* Rank 0 gives up on calls that the others never make. */
static void closing(void)
{
	struct weir_work *works[2];
	struct weir_comm *comm;

	CHECK(!weir_comm_subset(&comm, world, (int[]){ 0, 1, 2, 3 }, 4, 0));
	for (int i = 0; i < 2 && !rank; i++) {
		CHECK(!weir_ibarrier(comm, &works[i]));
		FAILS(weir_test(works[i]), EINPROGRESS, "barrier has not finished");
	}
	if (!rank) {
		weir_comm_close(comm);
		FAILS(weir_test(works[1]), ECANCELED, "was closed");
		CHECK(weir_wait(works[0]) == -ECANCELED && weir_wait(works[1]) == -ECANCELED);
	}
	CHECK(!weir_barrier(world));
	if (rank)
		weir_comm_close(comm);
}

#define SCENARIO(name)      \
	{                   \
#name, name \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		SCENARIO(every_type_and_op),
		SCENARIO(large),
		SCENARIO(cut),
		SCENARIO(cut_in_flight),
		SCENARIO(digest),
		SCENARIO(traffic),
		SCENARIO(splitting),
		SCENARIO(overflow),
		SCENARIO(in_flight),
		SCENARIO(dependent),
		SCENARIO(disagreement),
		SCENARIO(threads),
		SCENARIO(subsets),
		SCENARIO(exhaustion),
		SCENARIO(closing),
		SCENARIO(hoard),
		SCENARIO(hold),
		SCENARIO(half),
		SCENARIO(small_allgather),
		SCENARIO(lone_call),
	};
	const struct weir_comm_opts opts = { sizeof(opts), .timeout_ms = 40000,
					     .join_timeout_ms = 40000 };

	CHECK(!weir_comm_open(&world, &opts));
	rank = weir_comm_rank(world);
	size = weir_comm_size(world);
	for (int word = 1; word < argc; word++) {
		size_t i = 0;

		while (strcmp(scenarios[i].name, argv[word]) != 0)
			CHECK(++i < ARRAY_SIZE(scenarios));
		scenarios[i].run();
		puts("ok");
	}
	weir_comm_close(world);
	return EXIT_SUCCESS;
}
